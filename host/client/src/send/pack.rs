//! Fills one AMQP message with as many events as the link allows.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use hubcap_amqp::message::PARTITION_KEY;
use hubcap_amqp::{code, write};

use super::report::Run;
use super::route::Route;
use super::{OutgoingEvent, SendStatus};
use crate::{Error, ErrorKind};

const DESCRIPTOR_BYTES: usize = 3;
const PLAIN_FORMAT: u32 = 0;

/// One message for the hub, and the events in it.
pub(super) struct Request {
    pub route: Route,
    pub message: Bytes,
    pub format: u32,
    pub runs: Vec<Run>,
}

/// Takes events off the front of `queue`. One that can never fit is rejected on the way.
pub(super) fn pack(route: &Route, queue: &mut VecDeque<Run>, limit: usize, target: usize) -> Option<Request> {
    let mut message = route.key().map(key_annotation).unwrap_or_default();
    let annotation = message.len();
    let (runs, bytes) = take_what_fits(queue, annotation, limit, target);
    message.reserve_exact(bytes - annotation);
    let mut last_start = annotation;
    for run in &runs {
        let batch = &run.submission.batch;
        for event in run.events.clone().filter_map(|index| batch.get(index)) {
            write::descriptor(&mut message, code::DATA);
            write::binary_header(&mut message, encoded_size(&event, annotation, batch.is_encoded));
            last_start = message.len();
            if !batch.is_encoded {
                message.extend_from_within(..annotation);
                message.extend_from_slice(event.header);
                write::descriptor(&mut message, code::DATA);
                write::binary_header(&mut message, event.body.len());
            }
            message.extend_from_slice(event.body);
        }
    }
    let (message, format) = match runs.as_slice() {
        [] => return None,
        // With no envelope, an event may be as large as the limit.
        [run] if run.events.len() == 1 && !run.submission.batch.is_encoded => {
            (Bytes::from(message).slice(last_start..), PLAIN_FORMAT)
        }
        _ => (message.into(), code::BATCH_FORMAT),
    };
    Some(Request { route: route.clone(), message, format, runs })
}

/// Returns the events, and the size of their envelope.
fn take_what_fits(
    queue: &mut VecDeque<Run>,
    annotation: usize,
    limit: usize,
    target: usize,
) -> (Vec<Run>, usize) {
    let (mut runs, mut bytes) = (Vec::new(), annotation);
    while let Some(run) = queue.front_mut() {
        let batch = &run.submission.batch;
        let (mut taken, mut too_large) = (0, None);
        for event in run.events.clone().filter_map(|index| batch.get(index)) {
            let size = encoded_size(&event, annotation, batch.is_encoded);
            let total = bytes + DESCRIPTOR_BYTES + write::variable_size(size);
            let is_first = bytes == annotation;
            if is_first {
                let alone = if batch.is_encoded { total } else { size };
                too_large = (alone > limit).then_some(alone);
            }
            if too_large.is_some() || (total > target.min(limit) && !is_first) {
                break;
            }
            (bytes, taken) = (total, taken + 1);
        }
        if taken > 0 {
            runs.push(run.take_front(taken));
        }
        if let Some(size) = too_large {
            let message =
                format!("the event is too large: {size} bytes encoded, and the hub's limit is {limit}");
            run.take_front(1).fail(SendStatus::Rejected, &Arc::new(Error::new(ErrorKind::TooLarge, message)));
        } else if !run.events.is_empty() {
            break;
        }
        if queue.pop_front_if(|run| run.events.is_empty()).is_some_and(|run| run.ends_request)
            && !runs.is_empty()
        {
            break;
        }
    }
    (runs, bytes)
}

#[inline]
fn encoded_size(event: &OutgoingEvent<'_>, annotation: usize, is_encoded: bool) -> usize {
    if is_encoded {
        return event.body.len();
    }
    annotation + event.header.len() + DESCRIPTOR_BYTES + write::variable_size(event.body.len())
}

/// The message annotations that carry `key`. The envelope and each event in it have them.
fn key_annotation(key: &[u8]) -> Vec<u8> {
    const ROOM_BESIDES_KEY: usize = 48;
    let mut out = Vec::with_capacity(ROOM_BESIDES_KEY + key.len());
    write::descriptor(&mut out, code::MESSAGE_ANNOTATIONS);
    write::map(&mut out, |out| {
        write::symbol(out, PARTITION_KEY);
        write::string(out, key);
        1
    });
    out
}
