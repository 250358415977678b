use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::support::*;

fn render(payload: &str, parameters: &str) -> String {
    send(json!({ "payload": payload }), parameters, &[]).unwrap().text().into()
}

fn handlebars(payload: &str, parameters: &str) -> Result<String, String> {
    send(json!({ "payload": payload, "syntax": "handlebars" }), parameters, &[])
        .map(|sent| sent.text().into())
}

#[test]
fn slots_keep_digits_and_key_order() {
    let parameters = r#"{"id":"m-1","t":62.0,"more":{"z":12345678901234567890123,"a":1.10}}"#;
    assert_eq!(
        render(r#"{"id": "((id))", "t": ((t)), "more": ((more)), "text": "((t)) ((more))"}"#, parameters),
        r#"{"id": "m-1", "t": 62.0, "more": {"z":12345678901234567890123,"a":1.10}, "text": "62.0 {\"z\":12345678901234567890123,\"a\":1.10}"}"#
    );
}

#[test]
fn values_are_not_expanded_again() {
    assert_eq!(render("((a)) ((b))", r#"{"a":"((b))","b":"x"}"#), "((b)) x");
}

#[test]
fn brackets_around_anything_but_a_name_are_text() {
    assert_eq!(render("((1 + 2)) (((a))) (( a )) (()) ((a", r#"{"a":"x"}"#), "((1 + 2)) (x) x (()) ((a");
}

#[test]
fn paths_reach_into_objects_and_arrays() {
    assert_eq!(render("[((a.b)), \"((a.c.1))\"]", r#"{"a":{"b":1.0,"c":["x","y"]}}"#), "[1.0, \"y\"]");
    assert_has(&send(json!({ "payload": "((a.b))" }), r#"{"a":{}}"#, &[]).unwrap_err(), "`a.b` is missing");
    assert_eq!(send(json!({ "payload": "((a.b))" }), "", &[("a", r#"{"b":2}"#)]).unwrap().text(), "2");
}

#[test]
fn one_slot_sends_a_value_in_its_own_form() {
    assert_eq!(render("((v))", r#"{"v":"a\n\"b\" \ud83d\ude00 \ud800"}"#), "a\n\"b\" 😀 \u{fffd}");
    assert_eq!(render("((v))", r#"{"v":{"a":1.50}}"#), r#"{"a":1.50}"#);
    assert_eq!(render("((v))", r#"{"v":null}"#), "null");
    let buffer = json!({ "payload": "((v))", "parameters": { "v": { "type": "buffer" } } });
    assert_eq!(send(buffer, r#"{"v":"AP8="}"#, &[]).unwrap().body, [0, 255]);
}

#[test]
fn absent_parameters_take_their_default_or_are_null_or_empty() {
    let keys = json!({
        "payload": r#"[((a)), "((a))", ((b)), ((a.x))]"#,
        "parameters": { "a": { "required": false }, "b": { "type": "number", "default": 1.5 } },
    });
    assert_eq!(send(keys.clone(), "{}", &[]).unwrap().text(), r#"[null, "", 1.5, null]"#);
    assert_eq!(send(keys, r#"{"b":null}"#, &[]).unwrap().text(), r#"[null, "", 1.5, null]"#);
}

#[test]
fn each_type_accepts_its_values_and_names_the_parameter_otherwise() {
    for (kind, good, text, bad) in [
        ("string", r#""7""#, "7", "7"),
        ("number", "-1.50", "-1.50", r#""7""#),
        ("boolean", "true", "true", "1"),
        ("datetime", r#""2027-01-02T10:05:00+01:00""#, "2027-01-02T10:05:00+01:00", r#""2027-01-02""#),
        ("buffer", r#""AP8=""#, "AP8=", r#""not base64""#),
    ] {
        let keys = json!({ "payload": "[((v))]", "parameters": { "v": { "type": kind } } });
        assert_eq!(
            send(keys.clone(), &format!("{{\"v\":{good}}}"), &[]).unwrap().text(),
            format!("[{good}]")
        );
        assert_eq!(send(keys.clone(), "", &[("v", text)]).unwrap().text(), format!("[{good}]"));
        assert_has(
            &send(keys, &format!("{{\"v\":{bad}}}"), &[]).unwrap_err(),
            &format!("`v` must be a {kind}"),
        );
    }
    let keys = json!({ "payload": "[((v))]", "parameters": { "v": { "type": "json" } } });
    assert_eq!(send(keys.clone(), "", &[("v", "{\"a\":\n1}")]).unwrap().text(), r#"[{"a":1}]"#);
    assert_has(&send(keys, "", &[("v", "{")]).unwrap_err(), "`v` is not JSON");
}

#[test]
fn undeclared_text_is_a_number_or_boolean_only_if_json_spells_it_so() {
    for (text, json) in
        [("1.50", "1.50"), ("true", "true"), ("007", "\"007\""), ("null", "\"null\""), ("[1]", "\"[1]\"")]
    {
        assert_eq!(
            send(json!({ "payload": "[((v))]" }), "", &[("v", text)]).unwrap().text(),
            format!("[{json}]")
        );
    }
}

#[test]
fn text_format_and_literal_syntax_switch_json_and_slots_off() {
    let text = json!({ "payload": "[((level))] \"x\"", "format": "text" });
    assert_eq!(send(text, r#"{"level":"a\"b"}"#, &[]).unwrap().text(), "[a\"b] \"x\"");
    assert_eq!(send(json!({ "payload": "{((a))", "syntax": "literal" }), "", &[]).unwrap().text(), "{((a))");
}

#[test]
fn handlebars_loops_and_conditions_keep_digits() {
    let payload = r#"{"site":"{{site}}","n":{{len rows}},"rows":[{{#each rows}}{"at":"{{../site}}/{{@index}}","v":{{v}},"all":{{this}} }{{#unless @last}},{{/unless}}{{/each}}]{{#if (gt limit 5)}},"limit":{{limit}}{{/if}} }"#;
    assert_eq!(
        handlebars(
            payload,
            r#"{"site":"a\"<b","rows":[{"v":1.10},{"v":"x"}],"limit":12345678901234567890123}"#
        )
        .unwrap(),
        r#"{"site":"a\"<b","n":2,"rows":[{"at":"a\"<b/0","v":1.10,"all":{"v":1.10} },{"at":"a\"<b/1","v":"x","all":{"v":"x"} }],"limit":12345678901234567890123 }"#
    );
    assert_eq!(
        handlebars("{{#each rows as |row|}}{{row}};{{/each}}{{a.b}}", r#"{"rows":[1.0,"<"],"a":{"b":2.50}}"#)
            .unwrap(),
        "1.0;<;2.50"
    );
}

#[test]
fn handlebars_checks_parameters_and_its_result() {
    assert_has(&handlebars("{{#each rows}}{{v}}{{/each}}", "{}").unwrap_err(), "`rows` is missing");
    assert_has(
        &handlebars("{{#each rows}}{{v}}{{/each}}", r#"{"rows":[],"v":1}"#).unwrap_err(),
        "unknown parameter `v`",
    );
    assert_has(&handlebars("[{{#each rows}}{{this}},{{/each}}]", r#"{"rows":[1]}"#).unwrap_err(), "not JSON");
}

#[test]
fn a_block_that_can_write_nothing_does_not_decide_the_format() {
    let parameters = r#"{"a":false,"m":"\",\"x\":\""}"#;
    for block in ["{{#if a}} {{/if}}", "{{#if a}}note{{/if}}", "{{#if a}}note{{else}}{{! nothing }}{{/if}}"] {
        let payload = [block, r#"{"m":"{{m}}"}"#].concat();
        assert_eq!(handlebars(&payload, parameters).unwrap(), r#"{"m":"\",\"x\":\""}"#);
    }
    assert_eq!(handlebars("{{#if a}}x{{else}}y{{/if}}[{{m}}", parameters).unwrap(), r#"y[","x":""#);
}

#[test]
fn blocks_refuse_values_that_are_missing_or_cannot_be_looped_over() {
    let each = "{{#each rows}}{{v}}{{/each}}";
    for (payload, parameters, words) in [
        (each, r#"{"rows":"text"}"#, "`rows` must be an array"),
        (each, r#"{"rows":null}"#, "`rows` must be an array"),
        (each, r#"{"rows":[{"v":1},{}]}"#, "`v` is missing"),
        ("{{v}}{{#each rows}}{{v}}{{/each}}", r#"{"v":1,"rows":[{}]}"#, "@root"),
        ("{{#if a}}{{a.b}}{{/if}}", r#"{"a":{"c":1}}"#, "`a.b` is missing"),
    ] {
        assert_has(&handlebars(payload, parameters).unwrap_err(), words);
    }
    for (payload, parameters, text) in [
        (each, r#"{"rows":[]}"#, ""),
        (each, r#"{"rows":[{"v":null}]}"#, ""),
        ("{{#each rows}}x{{else}}none{{/each}}", r#"{"rows":null}"#, "none"),
        ("{{#each rows}}{{#if v}}{{v}}{{/if}}{{@root.n}}{{/each}}", r#"{"n":1,"rows":[{}]}"#, "1"),
    ] {
        assert_eq!(handlebars(payload, parameters).unwrap(), text);
    }
    let keys = json!({
        "payload": "{{#each rows}}x{{else}}{{a.b}}{{/each}}{{#each rows}}x{{/each}}",
        "syntax": "handlebars",
        "parameters": { "rows": { "required": false }, "a.b": { "default": "d" } },
    });
    assert_eq!(send(keys, "{}", &[]).unwrap().text(), "d");
}

#[test]
fn parameters_are_listed_in_order_of_first_use() {
    let keys = json!({
        "payload": "((b)) ((a.x)) ((b))",
        "partition_key": "((c))",
        "parameters": { "c": { "type": "string", "default": "k", "description": "The key" } },
    });
    let listed = function("send_event", keys).configured().functions.remove(0).parameters;
    let summary: Vec<_> = listed
        .iter()
        .map(|p| (p.name.as_str(), p.required, p.default.as_deref(), p.kind.as_deref()))
        .collect();
    assert_eq!(
        summary,
        [("b", true, None, None), ("a", true, None, None), ("c", false, Some("\"k\""), Some("string"))]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_value_changes_the_structure(value in r#"["\\,:{}()\x00\n é😀a]{0,24}"#) {
        let parameters = json!({ "v": value }).to_string();
        for rendered in [
            render(r#"{"in":"<((v))>","bare":((v))}"#, &parameters),
            handlebars(r#"{"in":"<{{{v}}}>","bare":{{v}} }"#, &parameters).unwrap(),
            handlebars(r#"{"in":"<{{{v}}}>"{{#if true}},"bare":{{v}}{{/if}} }"#, &parameters).unwrap(),
        ] {
            let parsed: Value = serde_json::from_str(&rendered).unwrap();
            prop_assert_eq!(parsed, json!({ "in": format!("<{value}>"), "bare": value }));
        }
    }
}
