//! Events that no hub delivered, and where they would go. Dry runs and tests share it.

use std::collections::BTreeSet;
use std::io;

use hubcap_amqp::{code, message, write};
use hubcap_host::settings::{Destination, Settings};
use hubcap_host::{EventBatch, Shaped};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::preview;

/// What a producer sent, and where the hub put it.
pub struct MadeUp<'a> {
    pub sequence_number: i64,
    /// In Unix milliseconds.
    pub enqueued_time: i64,
    pub key: Option<&'a str>,
    /// The encoded sections between the annotations and the body.
    pub header: &'a [u8],
    pub body: &'a [u8],
}

impl MadeUp<'_> {
    /// The message as a hub would deliver it.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        write::descriptor(&mut out, code::MESSAGE_ANNOTATIONS);
        write::map(&mut out, |out| {
            write::symbol(out, message::SEQUENCE_NUMBER);
            write::long(out, self.sequence_number);
            write::symbol(out, message::OFFSET);
            write::string(out, self.sequence_number.to_string());
            write::symbol(out, message::ENQUEUED_TIME);
            write::timestamp(out, self.enqueued_time);
            if let Some(key) = self.key {
                write::symbol(out, message::PARTITION_KEY);
                write::string(out, key);
            }
            3 + u32::from(self.key.is_some())
        });
        out.extend_from_slice(self.header);
        write::descriptor(&mut out, code::DATA);
        write::binary(&mut out, self.body);
        out
    }
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum Outlet<'a> {
    Record {
        to: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        prefix: Option<&'a str>,
        record: Box<RawValue>,
    },
    Event {
        to_connection: &'a str,
        event: Box<RawValue>,
    },
    DeadLetter {
        dead_letter: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        failed_records: Option<&'a BTreeSet<u32>>,
    },
    Dropped {
        dropped: bool,
    },
}

/// Each outcome, after the index of its event.
pub fn outlets<'a>(
    shaped: &'a Shaped,
    events: &EventBatch,
    settings: &Settings,
) -> io::Result<Vec<(usize, Outlet<'a>)>> {
    let mut outlets = Vec::new();
    for output in &shaped.outputs {
        if let Some((to_connection, sends)) = output.connection().zip(output.sends.as_ref()) {
            for event in sends.iter() {
                let mut line = Vec::new();
                preview::write_event(&mut line, &event);
                outlets
                    .push((event.origin as usize, Outlet::Event { to_connection, event: as_json(&line)? }));
            }
            continue;
        }
        let is_hub = matches!(settings.destinations.get(&output.target), Some(Destination::EventHub(_)));
        for (position, (index, record)) in output.records.iter().enumerate() {
            // A hub's record is empty, since it gets an event.
            let event = output.records.event(position, events.view()).filter(|_| is_hub);
            outlets.push((
                index,
                Outlet::Record {
                    to: &output.target,
                    prefix: output.records.prefix(position),
                    record: as_json(event.map_or(record, |event| event.body()))?,
                },
            ));
        }
    }
    outlets.extend(shaped.rejections.iter().map(|rejected| {
        (
            rejected.index,
            Outlet::DeadLetter {
                dead_letter: &rejected.reason,
                failed_records: rejected.failed.as_ref().map(|failed| &failed.indexes),
            },
        )
    }));
    let is_raw = |to: &str| shaped.outputs.iter().any(|output| output.is_raw && output.target == to);
    let is_verdict = |outlet: &Outlet<'_>| {
        shaped.dropped == 0 || !matches!(outlet, Outlet::Record { to, .. } if is_raw(to))
    };
    let seen: std::collections::HashSet<usize> =
        outlets.iter().filter(|(_, outlet)| is_verdict(outlet)).map(|(index, _)| *index).collect();
    outlets.extend(
        shaped
            .range
            .clone()
            .filter(|index| !seen.contains(index))
            .map(|index| (index, Outlet::Dropped { dropped: true })),
    );
    outlets.sort_by_key(|(index, _)| *index);
    Ok(outlets)
}

/// A one-line JSON record as it is, so that its digits are kept; anything else as a string.
fn as_json(record: &[u8]) -> serde_json::Result<Box<RawValue>> {
    let text = String::from_utf8_lossy(record);
    match serde_json::from_str::<Box<RawValue>>(&text) {
        Ok(json) if !json.get().contains('\n') => Ok(json),
        _ => serde_json::value::to_raw_value(&text),
    }
}
