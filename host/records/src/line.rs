//! A record in one of the formats `envelope`, `event` and `body`.

use hubcap_amqp::{Event, Malformed};
use hubcap_json::bytes::{append, since};
use hubcap_json::{self as json, Document, Kind, ORIGINAL_TIME, Parser, TIME, Time};
use hubcap_settings::Format;
use memchr::memmem::Finder;

use crate::BodyFormat;
use crate::envelope::Metadata;

/// How near a body's end `_time` is first looked for.
const TAIL_BYTES: usize = 256;

/// Finds a body's `_time`, and parses only a body that may have one.
pub(crate) struct TimeFinder {
    /// The key, and the only escape that can spell it another way.
    signs: [Finder<'static>; 2],
    parser: Parser,
    /// The members from `_time` on, as an object.
    tail: Vec<u8>,
}

impl TimeFinder {
    pub fn new() -> Self {
        Self {
            signs: [Finder::new(b"\"_time\""), Finder::new(br"\u00")],
            parser: Parser::default(),
            tail: Vec::new(),
        }
    }

    /// The body, with its members if they may be needed, and its time.
    #[inline]
    pub fn read<'a>(&'a mut self, body: &'a [u8]) -> Result<(Document<'a>, Time<'a>), String> {
        if Kind::of(body) != Kind::Object {
            return Ok((Document::opaque(body), Time::Absent));
        }
        if let Some(seconds) = self.seconds_near_end(body) {
            return Ok((Document::opaque(body), Time::Seconds(seconds)));
        }
        if self.signs.iter().all(|sign| sign.find(body).is_none()) {
            return Ok((Document::opaque(body), Time::Absent));
        }
        let document = self
            .parser
            .parse(body, true)
            .map_err(|invalid| format!("the connector's record is {invalid}"))?;
        Ok((document, Time::of(document)))
    }

    /// A `_time` that a step set is among the last members. It is the body's own if it and the rest make an object.
    #[inline]
    fn seconds_near_end<'a>(&mut self, body: &'a [u8]) -> Option<&'a [u8]> {
        let ([key, _], end) = (&self.signs, since(body, body.len().saturating_sub(TAIL_BYTES)));
        let rest = since(end, key.find(end)?.checked_sub(1)?);
        self.tail.clear();
        self.tail.push(b'{');
        self.tail.extend_from_slice(rest.strip_prefix(b",")?);
        let tail = self
            .parser
            .parse(&self.tail, true)
            .ok()
            .filter(|tail| tail.json.as_ptr() == self.tail.as_ptr())?;
        let Time::Seconds(seconds) = Time::of(tail) else { return None };
        since(rest, seconds.as_ptr().addr() - tail.json.as_ptr().addr()).get(..seconds.len())
    }
}

/// Appends a record with no line feed. For the format `event`, `body` must come from a [`TimeFinder`].
#[inline]
pub(crate) fn write(
    out: &mut Vec<u8>,
    format: Format,
    metadata: &mut Metadata,
    event: Event<'_>,
    (body, time): (Document<'_>, Time<'_>),
    (body_format, part): (BodyFormat, Option<u32>),
) -> Result<(), Malformed> {
    match format {
        Format::Envelope => {
            metadata.write_envelope(out, event)?;
            if let Some(index) = part {
                out.extend_from_slice(b",\"recordIndex\":");
                json::write::integer(out, index);
            }
            out.extend_from_slice(match body_format {
                BodyFormat::Json => b",\"bodyFormat\":\"json\",\"body\":".as_slice(),
                BodyFormat::Text => b",\"bodyFormat\":\"text\",\"body\":",
                BodyFormat::Base64 => b",\"bodyFormat\":\"base64\",\"body\":",
            });
            out.extend_from_slice(body.json);
            out.push(b'}');
        }
        Format::Event => write_event(out, body, time, event.enqueued_time()),
        Format::Body => out.extend_from_slice(body.json),
    }
    Ok(())
}

/// Whether it is an empty array or object, null, or a string of blanks.
pub(crate) fn is_blank(body: &[u8]) -> bool {
    match Kind::of(body) {
        Kind::Array | Kind::Object => json::inside(body).trim_ascii_start().is_empty(),
        _ => json::text(body).trim_ascii().is_empty(),
    }
}

fn write_event(out: &mut Vec<u8>, body: Document<'_>, time: Time<'_>, enqueued: i64) {
    match (time, body.json.split_last()) {
        (Time::Seconds(_), _) => return out.extend_from_slice(body.json),
        (Time::Absent, Some((_brace, open))) if body.kind() == Kind::Object => {
            out.extend_from_slice(open);
            if !is_blank(body.json) {
                out.push(b',');
            }
        }
        (Time::Absent, _) => {
            out.extend_from_slice(b"{\"_raw\":");
            out.extend_from_slice(body.json);
            out.push(b',');
        }
        (Time::Milliseconds(original, _) | Time::Unusable(original), _) => {
            return write_retimed(out, body, original, |out| time.write(out, enqueued));
        }
    }
    out.extend_from_slice(b"\"_time\":");
    time.write(out, enqueued);
    out.push(b'}');
}

/// Appends the body with a new `_time` in its old place, and the old value at the end.
fn write_retimed(out: &mut Vec<u8>, body: Document<'_>, original: &[u8], write_time: impl Fn(&mut Vec<u8>)) {
    out.push(b'{');
    for member in body.members().filter(|member| *member.name() != *ORIGINAL_TIME.as_str().as_bytes()) {
        json::write_key(out, member.key);
        if *member.name() == *TIME.as_str().as_bytes() {
            write_time(out);
        } else {
            append(out, member.value);
        }
        out.push(b',');
    }
    json::write_key(out, ORIGINAL_TIME.as_str().as_bytes());
    append(out, original);
    out.push(b'}');
}
