//! A record, and the formats that it is written in.

use hubcap_settings::Format;
use hubcap_wire::table::Received;

use super::body::BodyFormat;
use super::metadata::{Metadata, three_digits};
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
    pub event: &'a Received,
    pub body: Document<'a>,
    pub format: BodyFormat,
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
        match (time, self.event.enqueued_time()) {
            (Time::Seconds(seconds), _) => append(out, seconds),
            (Time::Milliseconds(_, millis), _) => json::write_number(out, millis / 1000.0),
            (_, millis @ ..0) => json::write_number(out, millis as f64 / 1000.0),
            (_, millis) => {
                json::write_integer(out, millis / 1000);
                if millis % 1000 != 0 {
                    let [tenths, hundredths, thousandths] = three_digits((millis % 1000) as u32);
                    out.extend_from_slice(&[b'.', tenths, hundredths, thousandths]);
                }
            }
        }
    }

    /// Appends the record with no line feed.
    #[inline]
    pub fn write(
        &self,
        out: &mut Vec<u8>,
        format: Format,
        metadata: &mut Metadata<'_>,
    ) -> Result<(), String> {
        // Without this, the last brace of a large record would double the buffer.
        make_room(out, self.body.json.len() + OVERHEAD);
        match format {
            Format::Envelope => {
                metadata.write_envelope(out, self.event)?;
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
