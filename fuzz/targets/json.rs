//! The scanner accepts what serde_json does, and finds the same members.
#![no_main]

use hubcap_json::{Invalid, Kind, Parser};
use serde_json::value::RawValue;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let text = str::from_utf8(hubcap_json::trim(data));
    let is_json = text.is_ok_and(|text| serde_json::from_str::<&RawValue>(text).is_ok());
    let mut parser = Parser::default();
    let is_accepted = parser.parse(data, false).is_ok();
    match parser.parse(data, true) {
        Ok(document) => {
            assert!(is_json && is_accepted && !document.json.contains(&b'\n'));
            for member in document.members() {
                serde_json::from_slice::<&RawValue>(member.value).unwrap();
                let _ = (member.name(), hubcap_json::text(member.value), hubcap_json::unwrap(member.value));
            }
            if document.kind() == Kind::Array {
                assert_eq!(
                    serde_json::from_slice::<Vec<&RawValue>>(document.json).unwrap().len(),
                    document.len()
                );
            }
        }
        Err(Invalid::TooDeep) => {}
        Err(_) => {
            assert!(!is_json && !is_accepted);
            hubcap_json::repair(&mut Vec::new(), data);
        }
    }
});
