use serde_json::json;

use crate::support::*;

/// The JSON of an expression's result for one body, or why the event was rejected.
fn evaluate(expression: &str, body: &str) -> String {
    let consumed = consume(json!({ "fields": { "result": expression } }), Format::Body, &bodies(&[body]));
    let Some(line) = consumed.lines("f").pop() else { return consumed.reason(0).into() };
    line.split_once("\"result\":").unwrap().1.strip_suffix('}').unwrap().into()
}

#[test]
fn a_number_that_is_only_moved_keeps_its_digits() {
    let body = r#"{"before":{"id":9007199254740992,"price":1.0},"after":{"id":9007199254740993,"price":1.50},
        "ids":[9007199254740993,9007199254740992,-9007199254740993],"odd":[1e400,-0.0,1E2,0.1234567890123456789]}"#;
    for (expression, result) in [
        ("after ?? before", r#"{"id":9007199254740993,"price":1.50}"#),
        ("({ ...before, x: 1 })", r#"{"id":9007199254740992,"price":1.0,"x":1}"#),
        ("[before.id, after.id, 9007199254740992]", "[9007199254740992,9007199254740993,9007199254740992]"),
        ("[...ids].reverse()", "[-9007199254740993,9007199254740992,9007199254740993]"),
        ("odd.map(n => n)", "[1e400,-0.0,1E2,0.1234567890123456789]"),
        ("ids[0]", "9007199254740993"),
        ("`order-${after.id}/${after.price}`", r#""order-9007199254740993/1.5""#),
        ("JSON.stringify({ id: after.id })", r#""{\"id\":9007199254740993}""#),
        ("after.id === 9007199254740993 ? [after.id] : []", "[9007199254740993]"),
    ] {
        assert_eq!(evaluate(expression, body), result, "{expression}");
    }
}

#[test]
fn a_number_that_is_computed_is_written_as_javascript_writes_it() {
    for (expression, result) in
        [("Math.ceil(a)", "1"), ("a + 1", "2"), ("[b - 1, null]", "[1,null]"), ("a === 1", "true")]
    {
        assert_eq!(evaluate(expression, r#"{"a":1.0,"b":2.00,"c":1e400}"#), result, "{expression}");
    }
}

#[test]
fn digits_are_never_guessed() {
    let reason =
        evaluate("ids.filter(id => id === ids[0])", r#"{"ids":[9007199254740993,9007199254740992]}"#);
    assert_has(&reason, "cannot tell apart");
}

#[test]
fn any_numbers_survive_being_moved() {
    let mut random = fastrand::Rng::with_seed(8);
    let connector = function("consume", json!({ "fields": { "list": "[...list].reverse()" } }));
    for _ in 0..300 {
        let base = random.u64(1 << 53..);
        let mut number = || match random.u8(..4) {
            0 => (u128::from(base) + random.u128(..4)).to_string(),
            1 => format!("-{}.{}0", random.u8(..3), random.u8(..3)),
            2 => format!("{}e{}", random.u8(1..), random.i16(-400..400)),
            _ => random.u8(..3).to_string(),
        };
        let mut list = Vec::from_iter((0..6).map(|_| number()));
        let events = bodies(&[&format!(r#"{{"list":[{}]}}"#, list.join(","))]);
        list.reverse();
        let consumed = run(&connector, Source::Function(("f".into(), Format::Body)), &events);
        assert_eq!(consumed.lines("f"), [format!(r#"{{"list":[{}]}}"#, list.join(","))]);
    }
}

#[test]
fn a_number_that_is_parsed_out_of_text_keeps_its_digits() {
    let body = r#"{"text":"{\"id\":9007199254740993,\"ref\":\"9007199254740992\"}"}"#;
    assert_eq!(evaluate("JSON.parse(text)", body), r#"{"id":9007199254740993,"ref":"9007199254740992"}"#);
    assert_eq!(evaluate("text.replace('993', '992').slice(6, 22)", body), r#""9007199254740992""#);
}
