//! What Hubcap's own stored files have in common: versioned JSON under harmless names.

use aws_lc_rs::digest;
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Error;

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u64,
    data: T,
}

pub(crate) fn encode(data: &impl Serialize) -> Result<Vec<u8>, Error> {
    serde_json::to_vec(&Versioned { version: VERSION, data }).map_err(Error::invalid)
}

/// Reads what [`encode`] wrote. `place` names it in an error.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8], place: &str) -> Result<T, Error> {
    #[derive(Deserialize)]
    struct Header {
        version: u64,
    }
    let bytes = without_byte_order_mark(bytes);
    let unreadable = |error: serde_json::Error| damaged(place, &error.to_string());
    match serde_json::from_slice::<Header>(bytes).map_err(unreadable)?.version {
        VERSION => Ok(serde_json::from_slice::<Versioned<T>>(bytes).map_err(unreadable)?.data),
        version => Err(Error::refused(format!(
            "{place} has format version {version}, and this Hubcap reads version {VERSION}; upgrade Hubcap"
        ))),
    }
}

pub(crate) fn without_byte_order_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

pub(crate) fn damaged(place: &str, problem: &str) -> Error {
    Error::refused(format!("{place} is damaged ({problem}); restore it, or remove it to go on without it"))
}

/// Makes any text one path segment, distinct from others even where file names ignore case.
pub(crate) fn escape(name: &str) -> String {
    let escape_byte = |byte| match byte {
        b'a'..=b'z' | b'0'..=b'9' | b'-' => char::from(byte).to_string(),
        _ => format!("%{byte:02x}"),
    };
    name.bytes().map(escape_byte).collect()
}

/// The text that [`escape`] partition_locks into exactly `escaped`.
pub(crate) fn unescape(escaped: &str) -> Option<String> {
    let name = percent_decode_str(escaped).decode_utf8().ok()?;
    (escape(&name) == escaped).then(|| name.into_owned())
}

/// Sixteen hexadecimal digits that stand for `value`.
pub(crate) fn fingerprint(value: &serde_json::Value) -> String {
    let mut digits = hex::encode(digest::digest(&digest::SHA256, value.to_string().as_bytes()));
    digits.truncate(16);
    digits
}

#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_name_becomes_one_segment_and_comes_back(name in "[./\\\\%_aA0\\x00é]{0,12}") {
            let escaped = escape(&name);
            prop_assert!(!escaped.contains(['/', '\\', '.', '_', 'A']));
            prop_assert_eq!(unescape(&escaped), Some(name));
        }

        #[test]
        fn a_file_that_was_cut_short_is_damaged(data: Vec<String>, cut: prop::sample::Index) {
            let bytes = encode(&data).unwrap();
            prop_assert_eq!(decode(&bytes, "file"), Ok(data));
            prop_assert!(decode::<Vec<String>>(&bytes[..cut.index(bytes.len())], "file").is_err());
        }
    }
}
