use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;
use serde_json::value::RawValue;

use super::*;
use crate::bytes::{append, same};

fn any_value() -> impl Strategy<Value = Value> {
    let text = "[a-c\"\\\\/ !#\n\x01\x7fé😀]{0,40}";
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        (-99..99).prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        text.prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 24, 5, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
            prop::collection::vec((text, inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}

fn assert_agrees(bytes: &[u8]) {
    let expected = serde_json::from_slice::<&RawValue>(bytes).is_ok();
    for with_members in [false, true] {
        assert_eq!(
            Parser::default().parse(bytes, with_members).is_ok(),
            expected,
            "{}",
            bytes.escape_ascii()
        );
    }
}

#[test]
fn agrees_with_serde_json_on_every_short_text_across_a_block_boundary() {
    const ALPHABET: &[u8] = b"{}[]\":,01-.e\\ ";
    for length in 0..=4 {
        for number in 0..ALPHABET.len().pow(length) {
            let text: Vec<_> = (0..length)
                .map(|place| ALPHABET[number / ALPHABET.len().pow(place) % ALPHABET.len()])
                .collect();
            assert_agrees(&text);
            // Put each of its bytes at the end of a block, and the text's end there too.
            for padding in (56..63).filter(|_| length < 4).chain([56 + number % 11 % 7]) {
                let blanks = vec![b' '; padding];
                assert_agrees(&[b"[", &blanks[..], &text, b"]"].concat());
                assert_agrees(&[b"{\"", &blanks[..], b"\":", &text, b"}"].concat());
                assert_agrees(&[b"\"", &blanks[..], &text].concat());
                assert_agrees(&[&vec![b'1'; padding + 1][..], &text].concat());
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn agrees_with_serde_json_on_damaged_text(
        value in any_value(),
        damage in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![any::<u8>(), prop::sample::select(&b"{}[]\":,0-+.eEu\\ \n"[..])]), 12),
    ) {
        let json = value.to_string().into_bytes();
        for (place, byte) in damage {
            let (before, after) = json.split_at(place.index(json.len()));
            for damaged in [before.to_vec(), [before, &[byte], after].concat(), [before, &[byte], &after[1..]].concat(), [before, &after[1..]].concat()] {
                assert_agrees(&damaged);
                repair(&mut Vec::new(), &damaged);
            }
        }
    }

    #[test]
    fn compacting_keeps_every_string_wherever_a_block_ends(texts in proptest::collection::vec(r#"[ a"\\]{0,70}"#, 0..8)) {
        let (value, mut compacted) = (serde_json::json!(texts), Vec::new());
        compact(&mut compacted, format!("{value:#}").as_bytes());
        prop_assert_eq!(String::from_utf8(compacted).unwrap(), value.to_string());
    }

    #[test]
    fn finds_the_members_of_pretty_json_on_one_line(value in any_value()) {
        let (pretty, mut parser) = (format!("{value:#}"), Parser::default());
        let document = parser.parse(pretty.as_bytes(), true).unwrap();
        prop_assert_eq!(document.json, value.to_string().into_bytes());
        match &value {
            Value::Object(members) => {
                prop_assert_eq!(document.len(), members.len());
                for (key, member) in members {
                    prop_assert_eq!(document.get(&Name::new(key)).unwrap(), member.to_string().into_bytes());
                }
            }
            Value::Array(elements) => prop_assert!(document.values().eq(elements.iter().map(|element| element.to_string().into_bytes()))),
            _ => prop_assert!(document.is_empty()),
        }
    }

    #[test]
    fn strings_are_written_as_they_are_read(original in "[a-z\"\\\\\x00-\x20\x7fé😀]{0,40}|[a-z ]{0,40}") {
        let mut json = Vec::new();
        write_string(&mut json, original.as_bytes());
        prop_assert_eq!(&serde_json::from_slice::<String>(&json).unwrap(), &original);
        prop_assert_eq!(text(&json), original.as_bytes());
    }

    #[test]
    fn numbers_are_written_as_they_are_read(original in prop_oneof![any::<f64>(), any::<i64>().prop_map(|whole| whole as f64), (-99_999..99_999).prop_map(|cents| f64::from(cents) / 100.0)]) {
        let mut json = Vec::new();
        write_number(&mut json, original);
        prop_assert_eq!(number(&json), Some(original));
    }

    #[test]
    fn short_slices_are_copied_and_compared_whole(bytes in prop::collection::vec(any::<u8>(), 1..70), place in any::<prop::sample::Index>()) {
        let mut copy = vec![9];
        append(&mut copy, &bytes);
        prop_assert!(copy[0] == 9 && copy[1..] == bytes && same(&copy[1..], &bytes));
        copy[1 + place.index(bytes.len())] ^= 1;
        prop_assert!(!same(&copy[1..], &bytes));
    }
}
