//! The records for a pipeline's `raw_to`. The host writes them, so that no fault of a guest can leave one out.

use std::borrow::Cow;
use std::ops::Range;

use hubcap_amqp::table::BodyKind;
use hubcap_amqp::{Event, Events, Reader, Value, code, message};
use hubcap_json::{Time, write as json};

use crate::envelope::Metadata;
use crate::{Encoding, Origin, Records};

/// One record for each event in `range`.
pub fn raw_records(
    encoding: &Encoding,
    origin: Origin<'_>,
    events: Events<'_>,
    range: Range<usize>,
) -> Records {
    let (mut records, mut metadata) = (Records::default(), Metadata::new(origin));
    for (index, event) in range.clone().zip(events.slice(range).iter()) {
        if let Encoding::Archive(_, prefix) = encoding {
            prefix.place(
                &mut records,
                origin,
                Time::Absent.seconds(event.enqueued_time()),
                std::iter::empty(),
            );
        }
        let out = &mut records.data;
        match encoding {
            Encoding::Hub => {}
            Encoding::Splunk(splunk) => {
                splunk.open(out, event, Time::Absent, std::iter::empty());
                write_envelope(out, &mut metadata, event);
                let end = out.len();
                if splunk.write_fields(out, &mut metadata, event).is_err() {
                    out.truncate(end);
                }
                out.extend_from_slice(b"}\n");
            }
            _ => {
                write_envelope(out, &mut metadata, event);
                out.push(b'\n');
            }
        }
        records.end_row(index);
    }
    records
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
        BodyKind::Bytes => return Some(event.body().into()),
        BodyKind::Sections => {}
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
