//! Offsets, and the selectors that say where a reader starts.

use hubcap_amqp::write;

use crate::log::Log;
use crate::refusal::Refusal;

/// How a byte position is spelled as an offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Offsets {
    #[default]
    Numeric,
    /// Stands in for geo-replication, whose offsets are not numbers.
    Opaque,
}

impl Offsets {
    pub fn text(self, position: i64) -> String {
        match self {
            Self::Opaque if position >= 0 => format!("g2-{position}-x"),
            _ => position.to_string(),
        }
    }

    pub fn write(self, out: &mut Vec<u8>, position: i64) {
        match self {
            Self::Numeric => write::string(out, itoa::Buffer::new().format(position)),
            Self::Opaque => write::string(out, self.text(position)),
        }
    }

    fn parse(self, offset: &str) -> Option<i64> {
        match self {
            Self::Opaque if offset != "-1" => offset.strip_prefix("g2-")?.strip_suffix("-x")?.parse().ok(),
            _ => offset.parse().ok(),
        }
    }
}

/// The sequence number that a reader with this selector starts at.
pub(crate) fn start(selector: Option<&str>, log: &Log) -> Result<i64, Refusal> {
    let Some(selector) = selector else { return Ok(log.first()) };
    let unreadable = || Refusal::not_allowed(format!("The filter '{selector}' is not supported."));
    let (field, inclusive, value) = split(selector).ok_or_else(unreadable)?;
    let is_before = |found: i64, wanted: i64| found < wanted || (found == wanted && !inclusive);
    let past_the_end = |what: &str, last: String| {
        let text =
            format!("The supplied {what} '{value}' is invalid. The last {what} in the system is '{last}'");
        Refusal::new("com.microsoft:argument-error", text)
    };
    match field {
        "x-opt-offset" if value == "@latest" => Ok(log.end()),
        "x-opt-offset" => {
            let invalid = || past_the_end("offset", log.offsets.text(log.last.position));
            match log.offsets.parse(value) {
                Some(position) if position > log.last.position => Err(invalid()),
                Some(position) => Ok(log.search(|stamp| is_before(stamp.position, position))),
                None if log.offsets == Offsets::Numeric => Err(invalid()),
                None => Err(Refusal::new(
                    "com.microsoft:georeplication:invalid-offset",
                    format!("The supplied offset '{value}' is not valid for a geo-replicated namespace."),
                )),
            }
        }
        "x-opt-sequence-number" => match value.parse().map_err(|_| unreadable())? {
            number if number > log.last.sequence_number => {
                Err(past_the_end("sequence number", log.last.sequence_number.to_string()))
            }
            number => Ok(log.search(|stamp| is_before(stamp.sequence_number, number))),
        },
        "x-opt-enqueued-time" => {
            let time = value.parse().map_err(|_| unreadable())?;
            Ok(log.search(|stamp| is_before(stamp.time, time)))
        }
        _ => Err(unreadable()),
    }
}

/// The annotation, whether the comparison is inclusive, and the value.
fn split(selector: &str) -> Option<(&str, bool, &str)> {
    let (field, rest) = selector.trim().strip_prefix("amqp.annotation.")?.split_once('>')?;
    let value = rest.strip_prefix('=').unwrap_or(rest).trim();
    let value = match value.strip_prefix('\'') {
        Some(quoted) => quoted.strip_suffix('\'')?,
        None => value,
    };
    Some((field.trim(), rest.starts_with('='), value))
}
