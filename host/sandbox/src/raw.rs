//! The records for a pipeline's `raw_to`. The host writes them, so that no fault of a guest can leave one out.

use std::borrow::Cow;
use std::ops::Range;

use hubcap_settings::Destination;
use hubcap_wire::envelope::Metadata;
use hubcap_wire::splunk::{self, IndexedField};
use hubcap_wire::table::body;
use hubcap_wire::{Reader, Value, code, json, message};

use crate::{Event, EventBatch, Lane};

/// One record for each event in `range`.
pub(crate) fn lane(
    name: &str,
    destination: &Destination,
    partition: &str,
    events: &EventBatch,
    range: Range<usize>,
) -> Lane {
    let events = range.filter_map(|index| Some((index, events.get(index)?)));
    let mut metadata = Metadata::default();
    metadata.set_partition(partition);
    match destination {
        Destination::EventHub(_) => Lane::raw(name, events, |_, _| {}),
        Destination::SplunkHec(settings) => {
            let fields: Vec<_> = settings.metadata().into_iter().filter_map(IndexedField::parse).collect();
            let mut keys = Vec::new();
            for (key, text) in settings.templates().filter(|(_, text)| !text.is_empty()) {
                keys.extend(format!(",\"{key}\":").bytes());
                json::string(&mut keys, text);
            }
            Lane::raw(name, events, |out, event| {
                out.extend_from_slice(b"{\"time\":");
                json::seconds(out, event.enqueued_time());
                out.extend_from_slice(&keys);
                out.extend_from_slice(b",\"event\":");
                write_envelope(out, &mut metadata, event);
                let end = out.len();
                if splunk::write_fields(out, &fields, &mut metadata, event).is_err() {
                    out.truncate(end);
                }
                out.extend_from_slice(b"}\n");
            })
        }
        _ => Lane::raw(name, events, |out, event| {
            write_envelope(out, &mut metadata, event);
            out.push(b'\n');
        }),
    }
}

/// The body is always a string, since JSON that is embedded does not give its bytes back.
fn write_envelope(out: &mut Vec<u8>, metadata: &mut Metadata, event: Event<'_>) {
    let start = out.len();
    let is_readable = metadata.write_envelope(out, event).is_ok();
    if !is_readable {
        out.truncate(start);
        // The position was read when the event was indexed, so this cannot fail.
        let _ = metadata.write_position(out, event);
    }
    out.extend_from_slice(b",\"_time\":");
    json::seconds(out, event.enqueued_time());
    let body = body_bytes(event).filter(|_| is_readable);
    match body.as_deref().map(|bytes| (bytes, str::from_utf8(bytes))) {
        Some((_, Ok(text))) => {
            out.extend_from_slice(b",\"bodyFormat\":\"text\",\"body\":");
            json::string(out, text);
        }
        Some((bytes, Err(_))) => {
            out.extend_from_slice(b",\"bodyFormat\":\"base64\",\"body\":");
            json::base64(out, bytes);
        }
        None => {
            out.extend_from_slice(b",\"bodyFormat\":\"amqp\",\"body\":");
            json::base64(out, event.message());
        }
    }
    out.push(b'}');
}

/// The body, unless it is an AMQP value or sequence, or the message is damaged.
fn body_bytes(event: Event<'_>) -> Option<Cow<'_, [u8]>> {
    match event.row().body_kind {
        body::BYTES => return Some(event.body().into()),
        body::SECTIONS => {}
        _ => return None,
    }
    let mut joined = Vec::new();
    for section in message::sections(event.body()) {
        let section = section.ok().filter(|section| section.code == code::DATA)?;
        match Reader::new(section.value).read().ok()? {
            Value::Binary(bytes) => joined.extend_from_slice(bytes),
            Value::Null => {}
            _ => return None,
        }
    }
    Some(joined.into())
}
