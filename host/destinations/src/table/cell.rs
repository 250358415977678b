//! Whether a JSON value fits a column, and what it is there.

use std::borrow::Cow;

use iceberg::spec::{NestedField, PrimitiveType};
use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::Offset;

use super::members::unquote;

/// The comment on a string column that holds JSON.
pub(super) const JSON_DOC: &str = "json";
/// A double holds every decimal of this many digits.
const SAFE_DIGITS: usize = 15;
const MAX_SAFE_INTEGER: f64 = ((1_u64 << 53) - 1) as f64;

/// What a column takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Decimal {
        precision: u32,
        scale: u32,
    },
    Date,
    Timestamp,
    Timestamptz,
    String,
    Json,
    /// Always null.
    Unsupported,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Cell<'a> {
    #[default]
    Null,
    Boolean(bool),
    /// Also days, and microseconds.
    Integer(i64),
    Real(f64),
    Decimal(i128),
    Text(Cow<'a, str>),
}

impl Kind {
    pub fn of(field: &NestedField) -> Self {
        match field.field_type.as_primitive_type() {
            Some(PrimitiveType::Boolean) => Self::Boolean,
            Some(PrimitiveType::Int) => Self::Int,
            Some(PrimitiveType::Long) => Self::Long,
            Some(PrimitiveType::Float) => Self::Float,
            Some(PrimitiveType::Double) => Self::Double,
            Some(&PrimitiveType::Decimal { precision, scale }) => Self::Decimal { precision, scale },
            Some(PrimitiveType::Date) => Self::Date,
            Some(PrimitiveType::Timestamp) => Self::Timestamp,
            Some(PrimitiveType::Timestamptz) => Self::Timestamptz,
            Some(PrimitiveType::String) if field.doc.as_deref() == Some(JSON_DOC) => Self::Json,
            Some(PrimitiveType::String) => Self::String,
            _ => Self::Unsupported,
        }
    }

    /// The cell for the valid JSON value `json`, if it fits.
    pub fn fit(self, json: &str) -> Option<Cell<'_>> {
        Some(match self {
            _ if json == "null" => Cell::Null,
            Self::Boolean => Cell::Boolean(json.parse().ok()?),
            Self::Int => Cell::Integer(i32::try_from(scaled(json, 0)?).ok()?.into()),
            Self::Long => Cell::Integer(scaled(json, 0)?.try_into().ok()?),
            Self::Float => Cell::Real(json.parse().ok().filter(|number: &f32| number.is_finite())?.into()),
            Self::Double => Cell::Real(double(json)?),
            Self::Decimal { precision, scale } => {
                let bound = 10_u128.checked_pow(precision)?;
                Cell::Decimal(scaled(json, scale as usize).filter(|number| number.unsigned_abs() < bound)?)
            }
            Self::Date => {
                let date: Date =
                    unquote(json).filter(|text| text.len() == "2027-01-02".len())?.parse().ok()?;
                Cell::Integer(date.duration_since(Date::constant(1970, 1, 1)).as_hours() / 24)
            }
            Self::Timestamp | Self::Timestamptz => {
                Cell::Integer(microseconds(json, self == Self::Timestamp)?)
            }
            Self::String => Cell::Text(unquote(json)?),
            Self::Json => Cell::Text(json.into()),
            Self::Unsupported => return None,
        })
    }
}

/// The number times ten to the power of `scale`, if that is whole.
fn scaled(json: &str, scale: usize) -> Option<i128> {
    let (whole, fraction) = json.split_once('.').unwrap_or((json, ""));
    let fraction = fraction.trim_end_matches('0');
    match scale {
        _ if fraction.len() > scale => None,
        0 => whole.parse().ok(),
        _ => format!("{whole}{fraction:0<scale$}").parse().ok(),
    }
}

/// The number, if a double gives its digits back.
fn double(json: &str) -> Option<f64> {
    let number: f64 = json.parse().ok()?;
    if number.is_normal() && json.len() <= SAFE_DIGITS {
        return Some(number);
    }
    // Such an integer is likely to be an id, whose neighbours would not fit.
    if number.abs() > MAX_SAFE_INTEGER && !json.contains(['.', 'e', 'E']) {
        return None;
    }
    let digits = significant_digits(json);
    let is_exact = match digits.len() {
        0 => true,
        _ if !number.is_normal() => false,
        1..=SAFE_DIGITS => true,
        // Writers print either the fewest digits that tell doubles apart, or 17.
        count @ (16 | 17) => {
            significant_digits(&format!("{number:e}")) == digits
                || significant_digits(&format!("{number:.*e}", count - 1)) == digits
        }
        _ => false,
    };
    is_exact.then_some(number)
}

fn significant_digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa.trim_matches(['-', '0', '.']).replace('.', "")
}

/// A number follows the rule of `_time`. Text is RFC 3339, where a local time may lack the offset.
fn microseconds(json: &str, is_local: bool) -> Option<i64> {
    let Some(text) = unquote(json) else {
        return match json.parse::<f64>().ok()? {
            seconds @ 0.0..=1e11 => Some((seconds * 1e6).round() as i64),
            millis @ 1e11..=1e14 => Some((millis * 1e3).round() as i64),
            _ => None,
        };
    };
    let local = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok().filter(|_| is_local)?).ok();
    text.parse::<Timestamp>().ok().or_else(local).map(Timestamp::as_microsecond)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_value_fits_only_if_nothing_of_it_is_lost() {
        let money = Kind::Decimal { precision: 5, scale: 2 };
        for (kind, json, cell) in [
            (Kind::Long, "62.00", Some(Cell::Integer(62))),
            (Kind::Long, "62.5", None),
            (Kind::Long, "1.0e10", None),
            (Kind::Long, "9223372036854775808", None),
            (Kind::Int, "2147483648", None),
            (Kind::Double, "0.10000000000000001", Some(Cell::Real(0.1))),
            (Kind::Double, "0.0", Some(Cell::Real(0.0))),
            (Kind::Double, "0.1234567890123456789", None),
            (Kind::Double, "9007199254740993", None),
            (Kind::Double, "1e400", None),
            (Kind::Double, "1e-400", None),
            (Kind::Double, "\"1\"", None),
            (money, "-1.5", Some(Cell::Decimal(-150))),
            (money, "1.505", None),
            (money, "1000", None),
            (Kind::Date, "\"1969-12-31\"", Some(Cell::Integer(-1))),
            (Kind::Date, "\"1970-01-02T10:00:00\"", None),
            (Kind::Timestamptz, "\"1970-01-01T01:00:01+01:00\"", Some(Cell::Integer(1_000_000))),
            (Kind::Timestamptz, "\"1970-01-01T00:00:01\"", None),
            (Kind::Timestamp, "\"1970-01-01T00:00:01\"", Some(Cell::Integer(1_000_000))),
            (Kind::Timestamptz, "1798884300.123", Some(Cell::Integer(1_798_884_300_123_000))),
            (Kind::String, "5", None),
            (Kind::Boolean, "\"true\"", None),
            (Kind::Unsupported, "null", Some(Cell::Null)),
        ] {
            assert_eq!(kind.fit(json), cell, "{json} as {kind:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_printed_number_fits_its_own_type(real in prop::num::f64::NORMAL, whole: i64) {
            let (real_json, whole_json) = (serde_json::to_string(&real).unwrap(), whole.to_string());
            prop_assert_eq!(Kind::Double.fit(&real_json), Some(Cell::Real(real)));
            prop_assert_eq!(Kind::Long.fit(&whole_json), Some(Cell::Integer(whole)));
        }
    }
}
