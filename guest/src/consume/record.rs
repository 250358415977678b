//! A record, and the formats that it is written in.

use hubcap_settings::Format;
use hubcap_wire::envelope::Metadata;
use hubcap_wire::{Event, Malformed};

use super::body::BodyFormat;

use crate::bytes::{append, make_room};
use crate::json::{self, Document, Kind, Name};

pub static TIME: Name = Name::fixed("\"_time\"");
pub static ORIGINAL_TIME: Name = Name::fixed("\"__origTime\"");
pub static RAW: Name = Name::fixed("\"_raw\"");

/// About what an envelope adds to a body.
pub const OVERHEAD: usize = 256;

/// Up to here a body's `_time` is Unix seconds.
const MAX_SECONDS: f64 = 1e11;
/// Up to here it is Unix milliseconds.
const MAX_MILLISECONDS: f64 = 1e14;

/// An event's body, or one element of it, at some stage of shaping.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// The event as it came.
    pub original: Event<'a>,
    /// Its metadata as `fields` left it, if they changed any.
    pub amended: Option<Event<'a>>,
    pub body: Document<'a>,
    pub format: BodyFormat,
    /// Whether the body says anything else than the event's own does.
    pub is_reshaped: bool,
}

/// What the body's own `_time` turned out to be.
#[derive(Clone, Copy, Debug)]
pub enum Time<'a> {
    Absent,
    Seconds(&'a [u8]),
    Milliseconds(&'a [u8], f64),
    Unusable(&'a [u8]),
}

impl<'a> Time<'a> {
    /// The value that goes to `__origTime`.
    pub fn original(self) -> Option<&'a [u8]> {
        match self {
            Self::Milliseconds(original, _) | Self::Unusable(original) => Some(original),
            Self::Absent | Self::Seconds(_) => None,
        }
    }
}

impl<'a> Record<'a> {
    /// Where to read metadata.
    #[inline(always)]
    pub fn event(&self) -> Event<'a> {
        self.amended.unwrap_or(self.original)
    }

    #[inline]
    pub fn time(&self) -> Time<'a> {
        let Some(value) = self.body.get(&TIME) else { return Time::Absent };
        match json::number(value) {
            Some(0.0..=MAX_SECONDS) => Time::Seconds(value),
            Some(millis @ MAX_SECONDS..=MAX_MILLISECONDS) => Time::Milliseconds(value, millis),
            _ => Time::Unusable(value),
        }
    }

    /// Appends `_time` in Unix seconds.
    #[inline]
    pub fn write_time(&self, out: &mut Vec<u8>, time: Time<'_>) {
        match time {
            Time::Seconds(seconds) => append(out, seconds),
            Time::Milliseconds(_, millis) => json::write_number(out, millis / 1000.0),
            Time::Absent | Time::Unusable(_) => {
                hubcap_wire::json::seconds(out, self.original.enqueued_time())
            }
        }
    }

    /// Appends the record with no line feed.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>, format: Format, metadata: &mut Metadata) -> Result<(), String> {
        // Without this, the last brace of a large record would double the buffer.
        make_room(out, self.body.json.len() + OVERHEAD);
        match format {
            Format::Envelope => {
                metadata.write_envelope(out, self.event()).map_err(unreadable)?;
                out.extend_from_slice(b",\"bodyFormat\":");
                append(out, self.format.json());
                out.extend_from_slice(b",\"body\":");
                out.extend_from_slice(self.body.json);
                out.push(b'}');
            }
            Format::Event => self.write_event(out),
            Format::Body => out.extend_from_slice(self.body.json),
        }
        Ok(())
    }

    fn write_event(&self, out: &mut Vec<u8>) {
        let (body, time) = (self.body, self.time());
        match (time, body.json.split_last()) {
            (Time::Seconds(_), _) => return out.extend_from_slice(body.json),
            (Time::Absent, Some((_brace, open))) if body.kind() == Kind::Object => {
                out.extend_from_slice(open);
                if !body.is_empty() {
                    out.push(b',');
                }
            }
            (Time::Absent, _) => {
                out.extend_from_slice(b"{\"_raw\":");
                out.extend_from_slice(body.json);
                out.push(b',');
            }
            (Time::Milliseconds(original, _) | Time::Unusable(original), _) => {
                return self.write_retimed(out, time, original);
            }
        }
        out.extend_from_slice(b"\"_time\":");
        self.write_time(out, time);
        out.push(b'}');
    }

    /// Appends the body with a new `_time` in its old place, and the old value at the end.
    fn write_retimed(&self, out: &mut Vec<u8>, time: Time<'_>, original: &[u8]) {
        out.push(b'{');
        for member in
            self.body.members().filter(|member| *member.name() != *ORIGINAL_TIME.as_str().as_bytes())
        {
            json::write_key(out, member.key);
            if *member.name() == *TIME.as_str().as_bytes() {
                self.write_time(out, time);
            } else {
                append(out, member.value);
            }
            out.push(b',');
        }
        json::write_key(out, ORIGINAL_TIME.as_str().as_bytes());
        append(out, original);
        out.push(b'}');
    }
}

#[cold]
pub fn unreadable(malformed: Malformed) -> String {
    format!("the event's metadata is {malformed}")
}
