//! Writes the `begin` and `attach` of a receiver.

use hubcap_amqp::{code, write};

use super::{Position, ReceiveOptions};
use crate::performative::{HANDLE, begin, nulls, performative, terminus};

const SELECTOR_FILTER: &str = "apache.org:selector-filter:string";
const SELECTOR_DESCRIPTOR: u64 = 0x0000_468c_0000_0004;
const GEO_REPLICATION: &str = "com.microsoft:georeplication";
const RUNTIME_METRIC: &str = "com.microsoft:enable-receiver-runtime-metric";

pub(super) fn write(
    out: &mut Vec<u8>,
    channel: u16,
    address: &str,
    from: &Position,
    options: &ReceiveOptions,
) {
    begin(out, channel);
    let name = uuid::Uuid::new_v4().to_string();
    performative(out, channel, code::ATTACH, |out| {
        write::string(out, &name);
        write::uint(out, HANDLE);
        write::boolean(out, true); // role: receiver
        nulls(out, 2); // settle modes: the hub's choice
        source(out, address, from);
        terminus(out, code::TARGET, &name);
        nulls(out, 5); // unsettled, incomplete-unsettled, initial-delivery-count, max-message-size, offered
        write::symbol_array(
            out,
            [GEO_REPLICATION].into_iter().chain(options.reports_end.then_some(RUNTIME_METRIC)),
        );
        link_properties(out, options);
        14
    });
}

fn source(out: &mut Vec<u8>, address: &str, from: &Position) {
    write::descriptor(out, code::SOURCE);
    write::list(out, |out| {
        write::string(out, address);
        nulls(out, 6); // durable to distribution-mode
        write::map(out, |out| {
            write::symbol(out, SELECTOR_FILTER);
            write::descriptor(out, SELECTOR_DESCRIPTOR);
            write::string(out, selector(from));
            1
        });
        8
    });
}

fn link_properties(out: &mut Vec<u8>, options: &ReceiveOptions) {
    write::map(out, |out| {
        write::symbol(out, "com.microsoft:receiver-name");
        write::string(out, &options.name);
        let Some(epoch) = options.epoch else { return 1 };
        write::symbol(out, "com.microsoft:epoch");
        write::long(out, epoch);
        2
    });
}

fn selector(from: &Position) -> String {
    let (annotation, after) = match from {
        Position::Earliest => ("offset", "-1".into()),
        Position::Latest => ("offset", "@latest".into()),
        Position::Time(millis) => ("enqueued-time", millis.saturating_sub(1).to_string()),
        Position::AfterOffset(offset) => ("offset", offset.replace('\'', "''")),
        Position::AfterSequence(number) => ("sequence-number", number.to_string()),
    };
    format!("amqp.annotation.x-opt-{annotation} > '{after}'")
}
