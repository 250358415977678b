//! A record's `_time`.

use crate::bytes::append;
use crate::{Document, Name, number, write, write_number};

/// The key of a record's time.
pub static TIME: Name = Name::fixed("\"_time\"");
/// The key that keeps a `_time` which was not Unix seconds.
pub static ORIGINAL_TIME: Name = Name::fixed("\"__origTime\"");
/// The key that holds a body which is not an object.
pub static RAW: Name = Name::fixed("\"_raw\"");

/// Up to here a body's `_time` is Unix seconds.
const MAX_SECONDS: f64 = 1e11;
/// Up to here it is Unix milliseconds.
const MAX_MILLISECONDS: f64 = 1e14;

/// What a body's own `_time` turned out to be.
#[derive(Clone, Copy, Debug)]
pub enum Time<'a> {
    /// It has none.
    Absent,
    /// Unix seconds.
    Seconds(&'a [u8]),
    /// Unix milliseconds, as JSON and as a number.
    Milliseconds(&'a [u8], f64),
    /// Anything else.
    Unusable(&'a [u8]),
}

impl<'a> Time<'a> {
    /// Reads it from a body that was parsed with its members.
    #[inline]
    pub fn of(body: Document<'a>) -> Self {
        let Some(value) = body.get(&TIME) else { return Self::Absent };
        match number(value) {
            Some(0.0..=MAX_SECONDS) => Self::Seconds(value),
            Some(millis @ MAX_SECONDS..=MAX_MILLISECONDS) => Self::Milliseconds(value, millis),
            _ => Self::Unusable(value),
        }
    }

    /// The value that goes to `__origTime`.
    pub fn original(self) -> Option<&'a [u8]> {
        match self {
            Self::Milliseconds(original, _) | Self::Unusable(original) => Some(original),
            Self::Absent | Self::Seconds(_) => None,
        }
    }

    /// In whole Unix seconds, or else the enqueued time.
    #[inline]
    pub fn seconds(self, enqueued_millis: i64) -> i64 {
        match self {
            Self::Seconds(seconds) => number(seconds).unwrap_or_default() as i64,
            Self::Milliseconds(_, millis) => (millis / 1000.0) as i64,
            Self::Absent | Self::Unusable(_) => enqueued_millis.div_euclid(1000),
        }
    }

    /// Appends it in Unix seconds, or else the enqueued time.
    #[inline]
    pub fn write(self, out: &mut Vec<u8>, enqueued_millis: i64) {
        match self {
            Self::Seconds(seconds) => append(out, seconds),
            Self::Milliseconds(_, millis) => write_number(out, millis / 1000.0),
            Self::Absent | Self::Unusable(_) => write::seconds(out, enqueued_millis),
        }
    }
}
