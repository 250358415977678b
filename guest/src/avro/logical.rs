//! Avro's logical types. A value that one cannot show is left to its underlying type, as the specification asks.

use hubcap_json::write::{self, hex, print};
use jiff::tz::Offset;
use jiff::{Timestamp, civil::DateTime};
use num_bigint::BigInt;
use serde_json::Value;

use super::datum::Reader;

/// Writing a decimal takes time with the square of its length.
const MAX_DECIMAL_BYTES: usize = 512;
const NANOS_PER_DAY: i128 = 86_400_000_000_000;

/// The times hold how many digits their fraction of a second has.
#[derive(Clone, Copy, Debug)]
pub enum Logical {
    Date,
    Time(u8),
    Timestamp(u8),
    LocalTimestamp(u8),
    Decimal { scale: u16 },
    BigDecimal,
    Uuid,
    Duration,
}

impl Logical {
    /// The logical type of `schema`, if it fits the underlying `kind`.
    pub fn of(kind: &str, schema: &Value) -> Option<Self> {
        let name = schema.get("logicalType")?.as_str()?;
        let (name, digits) = match name.rsplit_once('-') {
            Some((name, "millis")) => (name, 3),
            Some((name, "micros")) => (name, 6),
            Some((name, "nanos")) => (name, 9),
            _ => (name, 0),
        };
        Some(match (name, digits, kind) {
            ("date", 0, "int") => Self::Date,
            ("time", 3, "int") | ("time", 6, "long") => Self::Time(digits),
            ("timestamp", 1.., "long") => Self::Timestamp(digits),
            ("local-timestamp", 1.., "long") => Self::LocalTimestamp(digits),
            ("decimal", 0, "bytes" | "fixed") => {
                Self::Decimal { scale: schema.get("scale").map_or(Some(0), Value::as_u64)?.try_into().ok()? }
            }
            ("big-decimal", 0, "bytes") => Self::BigDecimal,
            ("uuid", 0, "fixed") => Self::Uuid,
            ("duration", 0, "fixed") => Self::Duration,
            _ => return None,
        })
    }

    pub fn write_integer(self, out: &mut Vec<u8>, number: i64) -> Option<()> {
        let nanos = |digits: u8| i128::from(number) * 10_i128.pow(9 - u32::from(digits));
        match self {
            Self::Date => {
                print(out, format_args!("\"{}\"", civil(i128::from(number) * NANOS_PER_DAY)?.date()))
            }
            Self::Time(digits) if (0..NANOS_PER_DAY).contains(&nanos(digits)) => {
                print(out, format_args!("\"{:.*}\"", digits.into(), civil(nanos(digits))?.time()));
            }
            Self::Timestamp(digits) => {
                print(out, format_args!("\"{:.*}Z\"", digits.into(), civil(nanos(digits))?))
            }
            Self::LocalTimestamp(digits) => {
                print(out, format_args!("\"{:.*}\"", digits.into(), civil(nanos(digits))?))
            }
            _ => return None,
        }
        Some(())
    }

    pub fn write_bytes(self, out: &mut Vec<u8>, bytes: &[u8]) -> Option<()> {
        match (self, bytes.len()) {
            (Self::Decimal { scale }, ..=MAX_DECIMAL_BYTES) => write_decimal(out, bytes, scale.into()),
            (Self::BigDecimal, ..=MAX_DECIMAL_BYTES) => {
                let mut reader = Reader(bytes);
                let (unscaled, scale) = (reader.bytes().ok()?, i16::try_from(reader.long().ok()?).ok()?);
                write_decimal(out, unscaled, scale.max(0).unsigned_abs().into());
                if scale < 0 {
                    print(out, format_args!("e{}", scale.unsigned_abs()));
                }
            }
            (Self::Uuid, 16) => {
                out.push(b'"');
                for (index, byte) in bytes.iter().enumerate() {
                    out.extend([4, 6, 8, 10].contains(&index).then_some(b'-'));
                    out.extend(hex(*byte));
                }
                out.push(b'"');
            }
            (Self::Duration, 12) => {
                for (key, part) in
                    ["{\"months\":", ",\"days\":", ",\"milliseconds\":"].into_iter().zip(bytes.as_chunks().0)
                {
                    out.extend_from_slice(key.as_bytes());
                    write::integer(out, u32::from_le_bytes(*part));
                }
                out.push(b'}');
            }
            _ => return None,
        }
        Some(())
    }
}

/// The date and time that many nanoseconds after 1970, in the years 1 to 9999.
fn civil(nanos: i128) -> Option<DateTime> {
    // A timestamp ends a day before the calendar does, and the last day is a common way to say "never".
    let earlier = Offset::UTC.to_datetime(Timestamp::from_nanosecond(nanos - 2 * NANOS_PER_DAY).ok()?);
    earlier.checked_add(jiff::SignedDuration::from_hours(48)).ok().filter(|time| time.year() > 0)
}

fn write_decimal(out: &mut Vec<u8>, unscaled: &[u8], scale: usize) {
    let number = BigInt::from_signed_bytes_be(unscaled).to_string();
    let (sign, digits) = number.split_at(usize::from(number.starts_with('-')));
    let padded = "0".repeat((scale + 1).saturating_sub(digits.len())) + digits;
    let (whole, fraction) = padded.split_at(padded.len() - scale);
    print(out, format_args!("{sign}{whole}{}{fraction}", if scale > 0 { "." } else { "" }));
}
