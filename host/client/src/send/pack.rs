//! Fills one AMQP message with as many events as the link allows.

use std::collections::VecDeque;
use std::sync::Arc;

use fe2o3_amqp::Sendable;
use fe2o3_amqp_types::messaging::message::__private::Deserializable;
use fe2o3_amqp_types::messaging::{Batch, Body, Data, Message, MessageAnnotations};
use fe2o3_amqp_types::primitives::{Binary, Value};
use hubcap_wire::{code, write};

use super::batch::key_annotation;
use super::report::Run;
use super::{Fate, OutgoingEvent};
use crate::{Error, ErrorKind};

const DESCRIPTOR_BYTES: usize = 3;
/// The library may write the envelope's map with a long header where ours would be short.
const ENVELOPE_SLACK: usize = 6;

/// Where events go. At most one of the two is not empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Route {
    pub key: Box<[u8]>,
    pub partition: Box<[u8]>,
}

impl Route {
    pub fn of(event: &OutgoingEvent<'_>) -> Self {
        Self { key: event.key.into(), partition: event.partition.into() }
    }

    pub fn partition_id(&self) -> Option<&str> {
        str::from_utf8(&self.partition).ok().filter(|id| !id.is_empty())
    }
}

/// One message for the hub, and the events in it.
pub(super) struct Request {
    pub route: Route,
    pub message: Sendable<Body<Value>>,
    pub runs: Vec<Run>,
    pub bytes: usize,
}

/// Takes events off the front of `queue`. One that can never fit is rejected on the way.
pub(super) fn pack(route: &Route, queue: &mut VecDeque<Run>, limit: usize, target: usize) -> Option<Request> {
    let annotation = key_annotation(&route.key);
    let mut bytes = annotation.len() + if annotation.is_empty() { 0 } else { ENVELOPE_SLACK };
    let (mut sections, mut runs) = (Vec::new(), Vec::new());
    let mut lone_and_plain = false;
    while let Some(run) = queue.front_mut() {
        let batch = &run.submission.batch;
        let mut taken = 0;
        let mut too_large = None;
        for event in run.events.clone().filter_map(|index| batch.get(index)) {
            let size = encoded_size(&event, &annotation, batch.is_encoded);
            let total = bytes + DESCRIPTOR_BYTES + write::variable_size(size);
            if sections.is_empty() {
                lone_and_plain = !batch.is_encoded;
                let alone = if lone_and_plain { size } else { total };
                too_large = (alone > limit).then_some(alone);
            }
            if too_large.is_some() || (total > target.min(limit) && !sections.is_empty()) {
                break;
            }
            sections.push(Data(Binary::from(encode(&event, &annotation, batch.is_encoded, size))));
            (bytes, taken) = (total, taken + 1);
        }
        if taken > 0 {
            runs.push(run.take_front(taken));
        }
        if let Some(size) = too_large {
            let message =
                format!("the event is too large: {size} bytes encoded, and the hub's limit is {limit}");
            run.take_front(1).fail(Fate::Rejected, &Arc::new(Error::new(ErrorKind::TooLarge, message)));
        } else if !run.events.is_empty() {
            break;
        }
        if run.events.is_empty() {
            queue.pop_front();
        }
    }
    let message = match sections.as_slice() {
        [] => return None,
        [Data(lone)] if lone_and_plain => single(lone).unwrap_or_else(|| envelope(route, sections)),
        _ => envelope(route, sections),
    };
    Some(Request { route: route.clone(), message, runs, bytes })
}

#[inline]
fn encoded_size(event: &OutgoingEvent<'_>, annotation: &[u8], is_encoded: bool) -> usize {
    if is_encoded {
        return event.body.len();
    }
    annotation.len() + event.header.len() + DESCRIPTOR_BYTES + write::variable_size(event.body.len())
}

#[inline]
fn encode(event: &OutgoingEvent<'_>, annotation: &[u8], is_encoded: bool, size: usize) -> Vec<u8> {
    let mut out = Vec::with_capacity(size);
    if !is_encoded {
        out.extend_from_slice(annotation);
        out.extend_from_slice(event.header);
        write::descriptor(&mut out, code::DATA);
        write::binary_header(&mut out, event.body.len());
    }
    out.extend_from_slice(event.body);
    out
}

fn single(encoded: &[u8]) -> Option<Sendable<Body<Value>>> {
    let Deserializable(message) = serde_amqp::from_slice(encoded).ok()?;
    Some(Sendable { message, message_format: 0, settled: Some(false) })
}

fn envelope(route: &Route, sections: Vec<Data>) -> Sendable<Body<Value>> {
    let annotations = (!route.key.is_empty()).then(|| {
        let key = String::from_utf8_lossy(&route.key).into_owned();
        MessageAnnotations::builder().insert("x-opt-partition-key", key).build()
    });
    let message =
        Message::builder().message_annotations(annotations).body(Body::Data(Batch::new(sections))).build();
    Sendable { message, message_format: code::BATCH_FORMAT, settled: Some(false) }
}
