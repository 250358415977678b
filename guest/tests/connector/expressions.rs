use serde_json::json;

use crate::support::*;

/// The JSON of an expression's result for one body.
fn evaluate(expression: &str, body: &str) -> String {
    let consumed = consume(json!({ "fields": { "result": expression } }), Format::Body, &bodies(&[body]));
    assert!(consumed.shaped.rejections.is_empty(), "{expression}: {}", consumed.reason(0));
    let line = consumed.lines("f")[0];
    line.split_once("\"result\":").map_or("undefined", |(_, result)| &result[..result.len() - 1]).into()
}

#[test]
fn a_filter_drops_and_a_broken_body_is_not_filtered_out_unseen() {
    let events = bodies(&[r#"{"t":21}"#, r#"{"t":20}"#, "{}", "{broken"]);
    assert_eq!(
        consume(json!({ "filter": "t > 20" }), Format::Body, &events).shaped.verdicts,
        [EMITTED, DROPPED, DROPPED, REJECTED]
    );
    let of_metadata = json!({ "filter": "Math.abs(__sequenceNumber) > 43 && __partitionKey != 't'" });
    assert_eq!(consume(of_metadata, Format::Body, &events).lines("f"), ["\"{broken\""]);
}

#[test]
fn fields_apply_in_order_and_leave_the_rest_exact() {
    let fields = json!({ "t": "t * 2", "twice": "t * 2", "gone": "undefined", "bad": "0 / 0", "copy": "id", "a\"b": "1" });
    let body = r#"{"id":12345678901234567890123, "t":1.25,"gone":1,"z":{"b":1.0,"a":2},"t":1.5}"#;
    assert_eq!(
        consume(json!({ "fields": fields }), Format::Body, &bodies(&[body])).lines("f"),
        [
            r#"{"id":12345678901234567890123,"t":3,"z":{"b":1.0,"a":2},"twice":6,"bad":null,"copy":12345678901234567890123,"a\"b":1}"#
        ]
    );
}

#[test]
fn fields_on_text_keep_it_in_raw_and_may_set_the_time() {
    let keys = json!({ "fields": { "size": "_raw.length", "_time": "1700000000000" } });
    assert_eq!(
        consume(keys, Format::Event, &bodies(&["four"])).lines("f"),
        [r#"{"_raw":"four","size":4,"_time":1700000000,"__origTime":1700000000000}"#]
    );
}

#[test]
fn expressions_are_javascript() {
    let body =
        r#"{"a":6,"b":2,"s":"x\n\u00e9","list":[1,2],"o":{"k":null},"content-type":"c","escape":"mine"}"#;
    for (expression, result) in [
        ("`${__inputId}/${__partitionId}/${`${a}`}`", r#""f/0/6""#),
        ("a / b / 2 // b isn't", "1.5"),
        ("/[/']x/.test(s) ? a : /* ' */ b;", "2"),
        ("s.toUpperCase()", r#""X\nÉ""#),
        ("[...list].map(n => n * b)", "[2,4]"),
        ("({ a, k: o?.k ?? lacking?.deep })", r#"{"a":6}"#),
        ("typeof lacking + typeof toString", r#""undefinedundefined""#),
        ("Math.max(a, JSON.parse('7'))", "7"),
        ("new Date(_time * 1000)", r#""2027-01-02T10:05:00.000Z""#),
        ("Date.now() > 0", "true"),
        ("__record['content-type'] + escape", r#""cmine""#),
        ("2n ** 70n", "1180591620717411303424"),
        ("0.1 + 0.2", "0.30000000000000004"),
        ("__partitionKey", "undefined"),
        ("list.reduce((sum, n) => { sum.n += n; return sum }, { n: 0 })", r#"{"n":3}"#),
    ] {
        assert_eq!(evaluate(expression, body), result, "{expression}");
    }
}

#[test]
fn a_throw_rejects_that_event_alone() {
    let consumed =
        consume(json!({ "fields": { "x": "a.b" } }), Format::Body, &bodies(&["{}", r#"{"a":{"b":1}}"#]));
    assert_eq!(consumed.shaped.verdicts, [REJECTED, EMITTED]);
    assert_has(consumed.reason(0), "functions.f.fields.x threw TypeError");
    let consumed = consume(
        json!({ "filter": "(function again() { return 1 + again() })()" }),
        Format::Body,
        &bodies(&["{}"]),
    );
    assert_has(consumed.reason(0), "stack");
}

#[test]
fn assignment_carries_nothing_to_the_next_event() {
    let events = bodies(&["{}", "{}"]);
    assert_eq!(
        consume(json!({ "fields": { "n": "seen = (seen || 0) + 1" } }), Format::Body, &events).lines("f"),
        [r#"{"n":1}"#; 2]
    );
    for expression in
        ["globalThis.n = 1", "Math.n++", "Object.prototype.n ||= 1", "Object.assign(JSON, { n: 1 })"]
    {
        assert_eq!(
            consume(json!({ "fields": { "n": expression } }), Format::Body, &events).shaped.verdicts,
            [REJECTED; 2],
            "{expression}"
        );
    }
}

#[test]
fn a_missing_field_named_like_a_global_is_undefined() {
    for (expression, result) in [
        ("!Error", "true"),
        ("!Error || Error.code == 5", "true"),
        ("[typeof Map, Boolean(Date)]", r#"["undefined",false]"#),
        ("['1'].map(Number).concat(Array.from('2', Number))", "[1,2]"),
        ("new Date instanceof Date && Math['abs'](-Infinity) > 0", "true"),
        ("({ Date: Date.UTC(1970) })", r#"{"Date":0}"#),
    ] {
        assert_eq!(evaluate(expression, r#"{"x":1}"#), result, "{expression}");
    }
}

#[test]
fn a_path_is_copied_exactly() {
    let body = r#"{"o":{"id":9007199254740993,"in":{"n":1.10},"list":[1,2],"s":"abc"}}"#;
    for (expression, result) in [
        ("o.id", "9007199254740993"),
        ("o?.in.n", "1.10"),
        ("o.list.length", "2"),
        ("o.s.length", "3"),
        ("o.lacking", "undefined"),
        ("o.in.n + 1", "2.1"),
        ("Math.PI", "3.141592653589793"),
    ] {
        assert_eq!(evaluate(expression, body), result, "{expression}");
    }
}

#[test]
fn only_an_expression_that_reads_the_body_needs_json() {
    for (filter, verdict) in [
        ("_time > 0", REJECTED),
        ("!__origTime", REJECTED),
        ("['0'].some(id => id == __partitionId)", EMITTED),
        ("[1].reduce((sum, n) => Math.max(sum, n), 0)", EMITTED),
        ("({ a: 1, b: 2 }).b", EMITTED),
        ("[1].some(n => n) && !n", REJECTED),
        ("({ a: true ? b : 1 })", REJECTED),
    ] {
        let consumed = consume(json!({ "filter": filter }), Format::Body, &bodies(&["{broken"]));
        assert_eq!(consumed.shaped.verdicts, [verdict], "{filter}");
    }
}

#[test]
fn a_call_carries_nothing_to_the_next_event_but_may_change_its_own_objects() {
    for filter in ["Array.prototype.push(1)", "Object.defineProperty(Math.abs, 'n', { value: 1 })"] {
        let consumed = consume(json!({ "filter": filter }), Format::Body, &bodies(&["{}"]));
        assert_has(consumed.reason(0), "TypeError");
    }
    let count = "words.reduce((seen, word) => { seen[word] = 1; return seen }, {})";
    assert_eq!(evaluate(count, r#"{"words":["constructor","valueOf"]}"#), r#"{"constructor":1,"valueOf":1}"#);
    let consumed =
        consume(json!({ "fields": { "n": "Object.prototype.valueOf = 1" } }), Format::Body, &bodies(&["{}"]));
    assert_has(consumed.reason(0), "TypeError");
}
