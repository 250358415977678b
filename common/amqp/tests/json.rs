//! AMQP values as JSON.

#![allow(clippy::unwrap_used)]

use hubcap_amqp::{Malformed, Reader, Value, json, write};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn render(value: Value<'_>) -> Result<String, Malformed> {
    let mut out = Vec::new();
    json::value(&mut out, value).map(|()| String::from_utf8(out).unwrap())
}

#[test]
fn each_type_keeps_its_exact_value() {
    for (value, expected) in [
        (Value::Signed(i64::MIN), "-9223372036854775808"),
        (Value::Unsigned(u64::MAX), "18446744073709551615"),
        (Value::Double(2.0), "2.0"),
        (Value::Float(0.1), "0.1"),
        (Value::Double(f64::NAN), "null"),
        (Value::Binary(&[0, 255]), r#""AP8=""#),
        (Value::Timestamp(-1), r#""1969-12-31T23:59:59.999Z""#),
        (Value::Timestamp(i64::MAX), "9223372036854775807"),
        (Value::Uuid(&[0x1f; 16]), r#""1f1f1f1f-1f1f-1f1f-1f1f-1f1f1f1f1f1f""#),
        (Value::String(b"\"\\\n\x1b\xff"), "\"\\\"\\\\\\n\\u001b\u{fffd}\""),
        (Value::Char('é' as u32), "\"é\""),
    ] {
        assert_eq!(render(value).unwrap(), expected);
    }
}

#[test]
fn keys_that_are_not_text_become_text() {
    let (mut map, mut out) = (Vec::new(), Vec::new());
    write::map(&mut map, |out| {
        write::long(out, 7);
        write::string_array(out, ["a", "b"]);
        1
    });
    json::map(&mut out, &map).unwrap();
    json::map(&mut out, &[]).unwrap();
    assert_eq!(out, br#"{"7":["a","b"]}{}"#);
}

#[test]
fn nesting_stops_at_the_limit() {
    let nested = |depth| {
        let encoded = (0..depth).fold(vec![0x40], |inner, _| {
            let mut list = Vec::new();
            write::list(&mut list, |out| {
                out.extend(inner);
                1
            });
            list
        });
        render(Reader::new(&encoded).read().unwrap())
    };
    assert!(nested(json::MAX_DEPTH).is_ok());
    assert!(nested(json::MAX_DEPTH + 1).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn whatever_a_list_holds_gives_one_line_or_an_error(
        members in prop::collection::vec(prop_oneof![any::<u8>(), 0..4u8, 0x40..0x57u8, Just(0xa1), Just(0xc1)], 0..40),
        count in 0..4u32,
    ) {
        let mut list = Vec::new();
        write::list(&mut list, |out| {
            out.extend(members);
            count
        });
        if let Ok(line) = render(Reader::new(&list).read().unwrap()) {
            prop_assert!(line.starts_with('[') && line.ends_with(']') && line.bytes().all(|byte| byte >= b' '));
        }
    }
}
