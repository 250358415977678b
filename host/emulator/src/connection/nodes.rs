//! The `$cbs` and `$management` nodes: requests, replies, and which link a reply takes.

use std::collections::BTreeMap;

use hubcap_amqp::message::{lookup, section};
use hubcap_amqp::{Items, Reader, code, write};

use super::Context;
use super::link::{Kind, Node};
use super::performative::{composite, text};
use super::session::Session;
use crate::address::Address;
use crate::auth;

use crate::hub::HubState;
use crate::log::Log;
use crate::refusal::{LIMIT_EXCEEDED, Refusal, UNAUTHORIZED};
use crate::selector::Offsets;

const MAX_WAITING_REPLIES: usize = 10_000;
const HUB: &str = "com.microsoft:eventhub";
const PARTITION: &str = "com.microsoft:partition";

pub(super) struct Reply {
    node: Node,
    to: Option<String>,
    message: Vec<u8>,
}

impl Reply {
    /// Queues the reply on the link that `reply-to` names by address or by name, or else on the request's session.
    pub fn route(self, sessions: &mut BTreeMap<u16, Session>, request_channel: u16) -> Result<(), Refusal> {
        let mut best = None;
        for (channel, session) in sessions {
            for link in &mut session.links {
                let by_address = self.to.is_some() && link.their_address == self.to;
                let rank = (by_address, self.to.as_ref() == Some(&link.name), *channel == request_channel);
                if let Kind::Replies(node, replies) = &mut link.kind
                    && *node == self.node
                    && best.as_ref().is_none_or(|(best, _)| rank > *best)
                {
                    best = Some((rank, replies));
                }
            }
        }
        match best {
            Some((_, replies)) if replies.len() >= MAX_WAITING_REPLIES => {
                return Err(Refusal::new(LIMIT_EXCEEDED, "Too many replies are waiting for credit."));
            }
            Some((_, replies)) => replies.push_back(self.message),
            None => {}
        }
        Ok(())
    }
}

struct Request<'a>(&'a [u8]);

impl<'a> Request<'a> {
    fn property(&self, name: &str) -> Option<&'a str> {
        text(lookup(section(self.0, code::APPLICATION_PROPERTIES)?, name.as_bytes())?).ok()?
    }

    fn required(&self, name: &str) -> Result<&'a str, Refusal> {
        let missing =
            || Refusal::new("com.microsoft:argument-error", format!("The property '{name}' is missing."));
        self.property(name).ok_or_else(missing)
    }

    fn text_body(&self) -> Option<&'a str> {
        text(Reader::new(section(self.0, code::VALUE)?).read().ok()?).ok()?
    }
}

/// Carries out a request. An error here rejects the transfer; other failures travel in the reply.
pub(super) fn answer(context: &mut Context, node: Node, request: &[u8]) -> Result<Option<Reply>, Refusal> {
    let properties = section(request, code::PROPERTIES).map(|list| Reader::new(list).list());
    let mut fields: Items<'_> = properties.transpose()?.unwrap_or_default();
    let message_id = fields.encoded_field()?;
    for _user_id_to_subject in 0..3 {
        fields.encoded_field()?;
    }
    let to = text(fields.field()?)?.map(str::to_owned);

    let request = Request(request);
    let mut body = Vec::new();
    let result = match (node, request.property("operation")) {
        (Node::Cbs, Some("put-token")) => {
            let result = put_token(context, &request);
            let mut counters = context.namespace.counters.lock();
            counters.put_tokens += 1;
            counters.refused_put_tokens += u64::from(result.is_err());
            result.map(|()| (202, "Accepted"))
        }
        (Node::Management, Some("READ")) => {
            context.namespace.counters.lock().management_requests += 1;
            let partition = request.property("name").zip(request.property("partition"));
            if partition.is_some_and(|(hub, id)| context.namespace.is_offline(hub, id)) {
                return Ok(None);
            }
            read(context, &request, &mut body).map(|()| (200, "OK"))
        }
        (_, operation) => {
            let operation = operation.unwrap_or_default();
            return Err(Refusal::not_allowed(format!("The operation '{operation}' is not supported.")));
        }
    };
    Ok(Some(Reply { node, to, message: encode_reply(message_id, &result, &body) }))
}

fn encode_reply(message_id: &[u8], result: &Result<(i32, &str), Refusal>, body: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    composite(&mut out, code::PROPERTIES, 13, |out| {
        (0..5).for_each(|_| write::null(out));
        out.extend_from_slice(message_id); // as correlation-id, in the type that it came in
        6
    });
    write::descriptor(&mut out, code::APPLICATION_PROPERTIES);
    write::map(&mut out, |out| {
        let (status, description) =
            result.as_ref().map_or_else(|no| (no.status(), &*no.description), |ok| *ok);
        write::string(out, "status-code");
        write::int(out, status);
        write::string(out, "status-description");
        write::string(out, description);
        let Err(refusal) = result else { return 2 };
        tracing::debug!(?refusal, "the emulator refuses a request");
        write::string(out, "error-condition");
        write::symbol(out, &refusal.condition);
        3
    });
    write::descriptor(&mut out, code::VALUE);
    if body.is_empty() {
        write::null(&mut out);
    }
    out.extend_from_slice(body);
    out
}

fn put_token(context: &mut Context, request: &Request<'_>) -> Result<(), Refusal> {
    if let Some(refusal) = context.namespace.script.lock().put_tokens.pop_front() {
        return Err(refusal);
    }
    let (name, token_type) = (request.required("name")?, request.required("type")?);
    let token = request.text_body().filter(|token| auth::is_of_type(token, token_type));
    let token = token
        .ok_or_else(|| Refusal::auth_failed("MalformedToken: The body is no token of the stated type."))?;
    let audience = Address::of_resource(name);
    let grant = context.namespace.credentials.lock().check_token(token, &audience, context.switches.now())?;
    if audience
        .segments
        .first()
        .is_some_and(|hub| !hub.starts_with('$') && context.namespace.hub(hub).is_none())
    {
        return Err(Refusal::not_found(name));
    }
    context.grants.put(grant)
}

fn read(context: &mut Context, request: &Request<'_>, body: &mut Vec<u8>) -> Result<(), Refusal> {
    let namespace = &context.namespace;
    if let Some(refusal) = namespace.script.lock().management.pop_front() {
        return Err(refusal);
    }
    if !context.reads.admit(request.property("name").unwrap_or_default(), context.now) {
        namespace.counters.lock().throttled_management_requests += 1;
        return Err(Refusal::server_busy());
    }
    let (name, now) = (request.required("name")?, context.switches.now());
    if !context.grants.reach(&Address::of_link(name), now) {
        let no_token =
            || Refusal::new(UNAUTHORIZED, format!("Unauthorized access. No token covers '{name}'."));
        let token = request.property("security_token").ok_or_else(no_token)?;
        namespace.credentials.lock().check_token(
            token,
            &Address::of_link(&format!("{name}/$management")),
            now,
        )?;
    }
    let hub = namespace.hub(name).ok_or_else(|| Refusal::not_found(name))?;
    let mut state = hub.state.lock();
    let kind = request.required("type")?;
    let partition = match kind {
        HUB => None,
        PARTITION => Some(state.find(request.required("partition")?)?.0),
        _ => return Err(Refusal::not_allowed(format!("The type '{kind}' is not supported."))),
    };
    write::map(body, |out| {
        for text in ["name", &hub.name, "type", kind] {
            write::string(out, text);
        }
        2 + match partition.and_then(|index| Some((index, state.partitions.get(index)?))) {
            Some((index, partition)) => describe_partition(out, index, &partition.log),
            None => describe_hub(out, &state),
        }
    });
    Ok(())
}

fn describe_hub(out: &mut Vec<u8>, hub: &HubState) -> u32 {
    write::string(out, "created_at");
    write::timestamp(out, hub.created_at);
    write::string(out, "partition_count");
    write::int(out, hub.partitions.len() as i32);
    write::string(out, "partition_ids");
    write::string_array(out, (0..hub.partitions.len()).map(|index| index.to_string()));
    write::string(out, "georeplication_factor");
    write::int(out, if hub.offsets == Offsets::Opaque { 2 } else { 1 });
    4
}

fn describe_partition(out: &mut Vec<u8>, index: usize, log: &Log) -> u32 {
    let info = log.info();
    write::string(out, "partition");
    write::string(out, index.to_string());
    write::string(out, "begin_sequence_number");
    write::long(out, info.begin_sequence_number);
    let first = log.read(0).next().map_or(log.last, |(stamp, ..)| stamp);
    for (name, stamp) in
        [("begin_sequence_number_epoch", first), ("last_enqueued_sequence_number_epoch", log.last)]
    {
        write::string(out, name);
        write::int(out, stamp.epoch);
    }
    write::string(out, "is_partition_empty");
    write::boolean(out, info.events == 0);
    5 + log.write_last_enqueued(out, write::string)
}
