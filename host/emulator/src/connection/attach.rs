//! Reads an `attach`, decides on it, and answers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use hubcap_amqp::message::lookup;
use hubcap_amqp::{Items, Malformed, Reader, Value, code, write};

use super::Context;
use super::deliver::Cursor;
use super::ingest::Intake;
use super::link::{Destination, Kind, Link, Node};
use super::performative::{self, text};
use super::session::{Session, unused_number};
use crate::address::Address;
use crate::auth::Rights;
use crate::hub::Hub;
use crate::readers::{self, Attached, ReaderInfo};
use crate::refusal::{LIMIT_EXCEEDED, Refusal};
use crate::selector;

const SELECTOR: &[u8] = b"apache.org:selector-filter:string";
const SELECTOR_CODE: u64 = 0x0000_468c_0000_0004;
const RUNTIME_METRIC: &[u8] = b"com.microsoft:enable-receiver-runtime-metric";
const SETTLED: u8 = 1;

static NEXT_LINK_ID: AtomicU64 = AtomicU64::new(0);

/// A source or target.
#[derive(Debug, Default)]
struct Terminus<'a> {
    address: Option<&'a str>,
    /// The encoded filter set of a source.
    filter: Option<&'a [u8]>,
}

impl<'a> Terminus<'a> {
    fn read(fields: &mut Items<'a>) -> Result<Self, Malformed> {
        let mut reader = Reader::new(fields.encoded_field()?);
        if matches!(reader.clone().read()?, Value::Null) {
            return Ok(Self::default());
        }
        reader.descriptor()?;
        let mut fields = reader.list()?;
        let address = text(fields.field()?)?;
        for _durable_to_distribution_mode in 0..6 {
            fields.encoded_field()?;
        }
        Ok(Self { address, filter: Some(fields.encoded_field()?) })
    }

    fn write(&self, out: &mut Vec<u8>, code: u64, length: u32) {
        performative::composite(out, code, length, |out| {
            match self.address {
                Some(address) => write::string(out, address),
                None => write::null(out),
            }
            let Some(filter) = self.filter.filter(|_| code == code::SOURCE) else { return 1 };
            (1..7).for_each(|_| write::null(out));
            out.extend_from_slice(filter);
            8
        });
    }

    fn selector(&self) -> Result<Option<&'a str>, Refusal> {
        let Some(filter) = self.filter.and_then(|filters| lookup(filters, SELECTOR)) else { return Ok(None) };
        if let Value::Described(mut described) = filter
            && let Value::Unsigned(SELECTOR_CODE) | Value::Symbol(SELECTOR) = described.read()?
        {
            return Ok(text(described.read()?)?);
        }
        Err(Refusal::not_allowed("The selector filter must be a described string."))
    }
}

#[derive(Debug)]
pub(super) struct Attach<'a> {
    name: &'a str,
    handle: u32,
    pub peer_receives: bool,
    send_settle_mode: &'a [u8],
    source: Terminus<'a>,
    target: Terminus<'a>,
    initial_delivery_count: u32,
    max_message_size: Option<usize>,
    wants_runtime_metrics: bool,
    properties: &'a [u8],
}

impl<'a> Attach<'a> {
    pub fn read(body: &mut Reader<'a>) -> Result<Self, Malformed> {
        let mut fields = body.list()?;
        let name = text(fields.field()?)?.ok_or(Malformed("an attach has no name"))?;
        let handle = fields.uint_field()?.ok_or(Malformed("an attach has no handle"))?;
        let (peer_receives, send_settle_mode) = (fields.flag_field()?, fields.encoded_field()?);
        fields.encoded_field()?; // rcv-settle-mode
        let (source, target) = (Terminus::read(&mut fields)?, Terminus::read(&mut fields)?);
        fields.encoded_field()?; // unsettled
        fields.encoded_field()?; // incomplete-unsettled
        let initial_delivery_count = fields.uint_field()?.unwrap_or(0);
        let max_message_size = fields.field()?.integer().and_then(|size| size.try_into().ok());
        fields.encoded_field()?; // offered-capabilities
        let wants_runtime_metrics = match fields.field()? {
            Value::Array(desired) => desired.flatten().any(|name| name.text() == Some(RUNTIME_METRIC)),
            single => single.text() == Some(RUNTIME_METRIC),
        };
        Ok(Self {
            name,
            handle,
            peer_receives,
            send_settle_mode,
            source,
            target,
            initial_delivery_count,
            max_message_size: max_message_size.filter(|size| *size > 0),
            wants_runtime_metrics,
            properties: fields.encoded_field()?,
        })
    }

    fn size_limit(&self, context: &Context) -> usize {
        self.max_message_size.unwrap_or(usize::MAX).min(context.switches.max_message_size)
    }

    /// A refusal has no source and no target; its reason follows in a detach.
    fn answer(&self, context: &mut Context, channel: u16, handle: u32, accepted: bool) {
        let (size_limit, first_counter) = (self.size_limit(context), context.switches.first_counter);
        performative::send(&mut context.out, channel, code::ATTACH, 14, |out| {
            write::string(out, self.name);
            write::uint(out, handle);
            write::boolean(out, !self.peer_receives);
            if self.peer_receives {
                write::ubyte(out, SETTLED);
            } else {
                out.extend_from_slice(self.send_settle_mode);
            }
            write::null(out);
            if accepted {
                self.source.write(out, code::SOURCE, 11);
                self.target.write(out, code::TARGET, 7);
            }
            (if accepted { 7 } else { 5 }..9).for_each(|_| write::null(out));
            if self.peer_receives {
                write::uint(out, first_counter);
            } else {
                write::null(out);
            }
            write::ulong(out, size_limit as u64);
            11
        });
    }

    fn open_node(&self, context: &Context, node: Node) -> Kind {
        if self.peer_receives {
            Kind::Replies(node, VecDeque::new())
        } else {
            Kind::Requests(node, Intake::new(context.now, usize::MAX))
        }
    }

    fn open_entity(&self, context: &Context, link: u64, address: &Address) -> Result<Kind, Refusal> {
        if let Some(refusal) = context.namespace.script.lock().attaches.pop_front() {
            return Err(refusal);
        }
        let needed = if self.peer_receives { Rights::Listen } else { Rights::Send };
        context.grants.check(address, needed, context.switches.now())?;
        let not_found = || Refusal::not_found(&address.path());
        let parts = address.parts();
        let (name, rest) = parts.split_first().ok_or_else(not_found)?;
        let hub = context.namespace.hub(name).ok_or_else(not_found)?.clone();
        let partition = match (self.peer_receives, rest) {
            (true, ["consumergroups", group, "partitions", id]) => {
                if context
                    .namespace
                    .groups
                    .as_ref()
                    .is_some_and(|known| !known.iter().any(|name| name == group))
                {
                    return Err(not_found());
                }
                return self.open_receiver(context, link, hub, group, id);
            }
            (false, []) => None,
            (false, ["partitions", id]) => Some(hub.state.lock().find(id)?.0),
            _ => return Err(not_found()),
        };
        Ok(Kind::Sender(Destination { hub, partition }, Intake::new(context.now, self.size_limit(context))))
    }

    fn open_receiver(
        &self,
        context: &Context,
        link: u64,
        hub: Arc<Hub>,
        group: &str,
        id: &str,
    ) -> Result<Kind, Refusal> {
        let selector = self.source.selector()?;
        let epoch = match lookup(self.properties, b"com.microsoft:epoch") {
            None | Some(Value::Null) => None,
            Some(Value::Signed(epoch)) => Some(epoch),
            Some(_) => {
                return Err(Refusal::not_allowed("The link property com.microsoft:epoch must be a long."));
            }
        };
        let name = lookup(self.properties, b"com.microsoft:receiver-name").map(text).transpose()?.flatten();
        let mut state = hub.state.lock();
        let (index, partition) = state.find(id)?;
        let info = ReaderInfo {
            hub: hub.name.clone(),
            group: group.to_owned(),
            partition: index,
            epoch,
            name: name.map(str::to_owned),
            selector: selector.map(str::to_owned),
            next_sequence_number: selector::start(selector, &partition.log)?,
        };
        readers::admit(
            &mut partition.readers,
            Attached { link, peer: context.peer.clone(), info, stalled: false },
        )?;
        drop(state);
        Ok(Kind::Receiver(Cursor {
            hub,
            partition: index,
            link,
            runtime_metrics: self.wants_runtime_metrics,
        }))
    }
}

impl Session {
    /// `cbs_taken` says that the connection has a `$cbs` link in this direction already.
    pub fn on_attach(
        &mut self,
        context: &mut Context,
        attach: &Attach<'_>,
        cbs_taken: bool,
    ) -> Result<(), Refusal> {
        if self.links.iter().any(|link| link.their_handle == attach.handle) {
            return Err(Refusal::new(
                "amqp:session:handle-in-use",
                format!("Handle {} is in use.", attach.handle),
            ));
        }
        let handle = unused_number(self.links.iter().map(|link| link.handle), self.handle_max)
            .ok_or_else(|| Refusal::new(LIMIT_EXCEEDED, "The session has too many links."))?;
        let id = NEXT_LINK_ID.fetch_add(1, Ordering::Relaxed);
        let (ours, delivery_count) = if attach.peer_receives {
            (&attach.source, context.switches.first_counter)
        } else {
            (&attach.target, attach.initial_delivery_count)
        };
        let address = Address::of_link(ours.address.unwrap_or_default());
        let is_offline = matches!(address.parts()[..], [hub, .., "partitions", id] if context.namespace.is_offline(hub, id));
        let opened = match address.parts().as_slice() {
            _ if is_offline => Ok(Kind::Detached),
            ["$cbs"] if cbs_taken => Err(Refusal::not_allowed("A link to $cbs has already been opened.")),
            ["$cbs"] => Ok(attach.open_node(context, Node::Cbs)),
            ["$management"] | [_, "$management"] => Ok(attach.open_node(context, Node::Management)),
            _ => {
                let opened = attach.open_entity(context, id, &address);
                let mut counters = context.namespace.counters.lock();
                counters.attaches += 1;
                counters.refused_attaches += u64::from(opened.is_err());
                opened
            }
        };
        if !is_offline {
            let is_late =
                |refusal: &Refusal| context.switches.late_position_errors && refusal.is_about_a_position();
            let is_complete = opened.as_ref().err().is_none_or(is_late);
            attach.answer(context, self.window.channel, handle, is_complete);
        }
        let kind = opened.unwrap_or_else(|refusal| {
            tracing::debug!(link = address.path(), ?refusal, "the emulator refuses a link");
            performative::detach(&mut context.out, self.window.channel, handle, true, Some(&refusal));
            Kind::Detached
        });
        let mut link = Link {
            id,
            name: attach.name.to_owned(),
            their_handle: attach.handle,
            handle,
            address,
            their_address: attach.target.address.map(str::to_owned),
            delivery_count,
            credit: 0,
            draining: false,
            kind,
        };
        link.adjust_credit(context, &mut self.window);
        self.links.push_back(link);
        Ok(())
    }
}
