//! The functions of expressions, and the mistakes that are found before any event.

use hubcap_guest::contract::{self, Batch, BodyKind, Error, Span};
use proptest::prelude::*;
use serde_json::json;

use crate::support::*;

/// What `expression` gives for a record whose `v` is the JSON `value`.
fn result(expression: &str, value: &str) -> String {
    let records =
        records_of(json!({ "fields": { "r": expression, "v": "undefined" } }), format!(r#"{{"v":{value}}}"#));
    records[0].trim_start_matches(r#"{"r":"#).strip_suffix('}').unwrap().into()
}

fn hex(text: &str) -> String {
    format!("\"{}\"", String::from_iter(text.bytes().map(|byte| format!("{byte:02x}"))))
}

#[test]
fn a_hash_is_of_the_exact_text() {
    // This host's `hmac` gives its data back.
    for text in ["9007199254740993", "1.50", "-1e3", "true"] {
        assert_eq!(result("hmac('pii', v)", text), hex(text));
    }
    assert_eq!(
        result("hmac('pii', v.b)", r#"{"a":9007199254740992,"b":9007199254740993}"#),
        hex("9007199254740993")
    );
    assert_eq!(result("hmac('pii', v)", r#""\u00e9""#), hex("é"));
    assert_eq!([result("sha256(v)", "null"), result("typeof sha256(v.x)", "{}")], ["null", r#""undefined""#]);
    for (expression, cause) in [
        ("sha256(v)", "not an array"),
        ("hmac(v[0] + '')", "the name of a key"),
        ("v.map(sha256)", "cannot tell apart"),
        ("atob('*')", "not base64"),
        ("btoa('€')", "U+00FF"),
        ("v.toLowerCase()", "`toLowerCase` is not a function"),
    ] {
        assert_has(
            rejection_of(
                json!({ "fields": { "r": expression } }),
                r#"{"v":[9007199254740992,9007199254740993]}"#,
            ),
            cause,
        );
    }
}

#[test]
fn a_row_keeps_its_digits_and_base64_is_a_browsers() {
    assert_eq!(
        result("lookup('teams', v)", "9007199254740993"),
        r#"{"team":"blue","id":9007199254740993,"share":1.50}"#
    );
    assert_eq!(result("lookup('teams', v)?.id", r#""a""#), "9007199254740993");
    assert_eq!(
        result("[lookup('teams', v) === undefined, lookup('teams', 'z') === undefined]", "null"),
        "[true,true]"
    );
    assert_eq!(result("[btoa(v), atob('/ w'), atob('YQ==')]", r#""ÿ""#), r#"["/w==","ÿ","a"]"#);
    assert_eq!(
        records_of(json!({ "fields": { "r": "btoa('')" } }), r#"{"btoa":1}"#),
        [r#"{"btoa":1,"r":""}"#]
    );
}

#[test]
fn a_key_that_the_host_lacks_fails_the_call_even_if_it_is_caught() {
    let connector = function(
        "consume",
        json!({ "fields": { "r": "(() => { try { return hmac('unset', 'a') } catch { return 1 } })()" } }),
    );
    let [offset, partition_key, metadata, content_type, content_encoding] = [Span::EMPTY; 5];
    let (body, body_kind) = (Span { start: 0, length: 2 }, BodyKind::Bytes);
    let events = vec![contract::Event {
        sequence_number: 0,
        enqueued_time: 0,
        body,
        offset,
        partition_key,
        metadata,
        content_type,
        content_encoding,
        body_kind,
    }];
    let batch = Batch {
        event_hub: "h".into(),
        partition_id: "0".into(),
        data: b"{}".into(),
        events,
        needs_bodies: true,
        only_records: Vec::new(),
    };
    let outcome =
        connector.consume(&mut Recorder::default(), &contract::Source::Function("f".into()), &batch);
    assert!(matches!(outcome, Err(Error::Refused(_))));
}

#[test]
fn an_expression_sees_the_same_whichever_parts_it_is_given() {
    let value = r#"{"a":{"b":[1,{"c":2},3],"length":4},"d":null,"e":"text","0":5}"#;
    for expression in [
        "v.a.b[1].c + v['a'].length",
        "[v.a.b.length, v.a.b[2], v.a.b[7], v.a.b['01']]",
        "v.a.b.map(x => x.c ?? x)",
        "[v.d?.x, v.z?.y, v.e.length, v.e[0], v[0]]",
        "[v.hasOwnProperty('e'), v.a.length]",
        "Object.keys(v.a).concat(v.a.b[0])",
        "(k => v.a[k])('length')",
        "`${v.a.b[0]}${v . e}`",
    ] {
        assert_eq!(
            result(expression, value),
            result(&format!("(v => {expression})(v)"), value),
            "{expression}"
        );
    }
}

#[test]
fn mistakes_that_would_compile_are_refused_with_a_fix() {
    let problems = |filter: &str| {
        try_configure(json!({ "functions": { "f": { "type": "consume", "filter": filter } } }), Vec::new())
            .err()
    };
    for (filter, said) in [
        ("category = 'x'", "`===`"),
        ("a && list.some(item => item.kind = 'x')", "`===`"),
        ("nosuch(email)", "no function `nosuch`"),
        ("sha265(email)", "`sha256`?"),
        ("email.toLowercase()", "`toLowerCase`?"),
        ("C.Mask.md5(email)", "no method `md5`"),
        ("hmac('pi', email)", "`pii`?"),
        ("lookup('team', id)", "`teams`?"),
        ("lookup('teams', (id))?.Team", "`team`?"),
    ] {
        let [problem] = problems(filter).expect(filter).try_into().unwrap();
        assert_has(&format!("{} {}", problem.message, problem.fix), said);
    }
    for filter in [
        "a >= 1 && b <= 2 && c != '=' && /=/.test(d)",
        "(f => f(1))(x => x)",
        "(() => { const f = x => x; function g() {} return f(1) && g() })()",
        "({ twice(x) { return 2 * x } }).twice(1)",
        "new Date(a).getUTCHours() && [...a.matchAll(/b/g)].at(0) && new Uint8Array(1).subarray(0) && a.keys().next()",
    ] {
        assert_eq!(problems(filter), None, "{filter}");
    }
}

fn simple_expression() -> impl Strategy<Value = String> {
    let pattern =
        r"(\^|\$|\.|a|B|\\d|\\w|\\s|\\b|\\\.|\[\^@\]|\[a-c/\]|\(a\|\)|\(\?=b\)|\(\?<!a\))(\*|\+|\*\?|\{2\})?";
    let leaf = "[vw](\\??\\.(a|length)|\\[0\\]|\\['a'\\]){0,2}|'a?'|0|1|1\\.5|null|undefined|true";
    leaf.prop_recursive(3, 8, 2, move |inner| {
        prop_oneof![
            (inner.clone(), r"===|!==|==|!=|<|<=|>|>=|&&|\|\|", inner.clone())
                .prop_map(|(a, operator, b)| format!("{a} {operator} {b}")),
            (inner.clone(), "!|sha256|").prop_map(|(a, before)| format!("{before}({a})")),
            (inner.clone(), inner.clone()).prop_map(|(a, b)| format!("(({a}) ?? ({b}))")),
            inner.prop_map(|a| format!("lookup('teams', {a})?.team")),
            (prop::collection::vec(pattern, 1..3), "g?i?m?s?")
                .prop_map(|(parts, flags)| { format!("v.replace(/{}/{flags}, '#')", parts.concat()) }),
        ]
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_simple_expression_gives_what_quickjs_gives(expression in simple_expression()) {
        let values = ["null", "0", "-0.0", "1", "1.5", "true", "\"\"", "\"a\"", "\"1\"", r#""aab@B.c\n1\u00a0""#, r#""é\u2028ſa/""#, "\"😀a\"", "[]", "[\"a\"]", r#"{"a":{"a":1},"length":0}"#];
        let texts = values.iter().flat_map(|v| ["", r#","w":1"#, r#","w":"\u0061""#].map(|w| format!(r#"{{"v":{v}{w}}}"#)));
        let events = Vec::from_iter(texts.map(|body| Event::bare().body(body)));
        // A comment is syntax that only QuickJS reads.
        let settings = |source: &str| json!({ "functions": { "f": { "type": "consume", "fields": { "r": source } } } });
        let Ok(direct) = try_configure(settings(&expression), Vec::new()) else { return Ok(()) };
        let results = [direct, configure(settings(&format!("/**/{expression}")))].map(|connector| {
            let consumed = run(&connector, Source::Function(("f".into(), Format::Body)), &events);
            let plain = |line: &&str| line.replace(r"\u0061", "a").replace(r"\u00a0", "\u{a0}").replace(r"\u2028", "\u{2028}").replace("-0.0", "0");
            (Vec::from_iter(consumed.lines("f").iter().map(plain)), consumed.shaped.rejections.len())
        });
        prop_assert_eq!(&results[0], &results[1]);
    }
}
