//! The folders of an archive that each record goes in.

use std::fmt::Write;

use hubcap_settings::Archive;
use hubcap_settings::prefix::{MAX_VALUE_BYTES, Piece};
use jiff::Timestamp;
use jiff::tz::Offset;

use crate::records::Run;
use crate::{Origin, Records};

/// Stands in for a value that is missing or empty.
const NO_VALUE: &str = "none";

/// An archive's `prefix`.
#[derive(Clone, Debug)]
pub struct Prefix {
    pieces: Vec<Piece<String>>,
    has_slots: bool,
}

impl Prefix {
    pub(crate) fn new(settings: &Archive) -> Self {
        let owned = |piece: Piece<&str>| match piece {
            Piece::Literal(text) => Piece::Literal(text.to_owned()),
            Piece::Slot(text) => Piece::Slot(text.to_owned()),
            Piece::EventHub => Piece::EventHub,
            Piece::PartitionId => Piece::PartitionId,
            Piece::Time(field) => Piece::Time(field),
        };
        let pieces = settings.prefix().unwrap_or_default().into_iter().map(owned).collect();
        Self { pieces, has_slots: settings.slots().next().is_some() }
    }

    /// Gives the record that is being written its prefix. `values` are those of the slots.
    #[inline]
    pub(crate) fn place<'a>(
        &self,
        records: &mut Records,
        origin: Origin<'_>,
        seconds: i64,
        values: impl Iterator<Item = &'a [u8]>,
    ) {
        let minute = seconds.div_euclid(60);
        if !self.has_slots && records.runs.last().is_some_and(|run| run.minute == minute) {
            return;
        }
        let prefix = self.render(origin, seconds, values);
        match records.runs.last_mut() {
            Some(run) if run.prefix == prefix => run.minute = minute,
            _ => {
                records.prefix_bytes += prefix.capacity();
                records.runs.push(Run { first: records.rows.len(), minute, prefix });
            }
        }
    }

    fn render<'a>(
        &self,
        origin: Origin<'_>,
        seconds: i64,
        mut values: impl Iterator<Item = &'a [u8]>,
    ) -> String {
        let time = Offset::UTC.to_datetime(Timestamp::from_second(seconds).unwrap_or_default());
        let mut out = String::with_capacity(32);
        for piece in &self.pieces {
            match piece {
                Piece::Literal(text) => out.push_str(text),
                Piece::Slot(_) => write_segment(&mut out, values.next().unwrap_or_default()),
                Piece::EventHub => write_segment(&mut out, origin.hub.as_bytes()),
                Piece::PartitionId => write_segment(&mut out, origin.partition.as_bytes()),
                Piece::Time(field) => {
                    let _ = match field {
                        'Y' => write!(out, "{:04}", time.year()),
                        'm' => write!(out, "{:02}", time.month()),
                        'd' => write!(out, "{:02}", time.day()),
                        'H' => write!(out, "{:02}", time.hour()),
                        _ => write!(out, "{:02}", time.minute()),
                    };
                }
            }
        }
        out
    }
}

/// Appends `value` as a name, or part of one, that is safe in any path and that no reader takes for hidden.
pub fn write_segment(out: &mut String, value: &[u8]) {
    let (start, text) = (out.len(), String::from_utf8_lossy(value));
    for character in text.chars() {
        let before = out.len();
        if character.is_alphanumeric() || character == '-' || "_.".contains(character) && before > start {
            out.push(character);
        } else {
            for byte in character.encode_utf8(&mut [0; 4]).bytes() {
                let _ = write!(out, "%{byte:02X}");
            }
        }
        // Two bytes are kept for a final dot's escape.
        if out.len() - start > MAX_VALUE_BYTES - 2 {
            out.truncate(before);
            break;
        }
    }
    if out.len() == start {
        out.push_str(NO_VALUE);
    } else if out.ends_with('.') {
        // Azure drops a dot that ends a name.
        out.replace_range(out.len() - 1.., "%2E");
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_prefix_that_is_accepted_keeps_its_folders_whatever_its_slots_hold(
            prefix in r"(a|é|\.|/|%Y|%M|%|\(\(x\)\)|\(\(|\)\)|\(\(__eventHub\)\)){1,6}",
            value in prop_oneof![r"[./\\_a%\x00 ]{0,5}".prop_map(String::into_bytes), ".{0,150}".prop_map(String::into_bytes), any::<Vec<u8>>()],
            seconds: i64,
        ) {
            let settings: Archive = serde_json::from_value(serde_json::json!({"location": "x", "prefix": prefix})).unwrap();
            if settings.prefix().is_ok_and(|pieces| !pieces.is_empty()) {
                let origin = Origin { hub: "a/b", ..Origin::default() };
                let rendered = Prefix::new(&settings).render(origin, seconds, std::iter::repeat(&value[..]));
                prop_assert_eq!(rendered.split('/').count(), prefix.trim_matches('/').split('/').count());
                for name in rendered.split('/') {
                    prop_assert!((1..=255).contains(&name.len()) && !name.starts_with(['.', '_']) && !name.ends_with('.'));
                    prop_assert!(!name.contains(['\\', '\0', '*', '?']));
                }
            }
        }
    }
}
