//! Named transforms, on functions and on destinations.

use serde_json::{Value, json};

use crate::support::*;

fn through(mut function: Value, for_second: &[&str], events: &[Event]) -> Consumed {
    function["type"] = "consume".into();
    let connector = configure(json!({
        "functions": { "f": function },
        "transforms": {
            "double": { "fields": { "n": "n * 2" } },
            "large": { "filter": "n > 4" },
            "mask": { "fields": { "user": "'*'", "__partitionKey": "__value[0]" } },
            "parse": { "fields": { "n": "Number(_raw.slice(2))", "_raw": "undefined" } },
        },
        "destinations": {
            "first": { "type": "stdout", "format": "body" },
            "second": { "type": "splunk_hec", "url": "https://a.invalid", "token": "", "format": "body", "source": "((user))/((__partitionKey))", "metadata": [], "transforms": for_second },
        },
        "pipelines": { "p": { "source": "f", "to": ["first", "second"] } },
    }));
    run(&connector, Source::Pipeline("p".into()), events)
}

#[test]
fn they_run_in_order_and_a_destinations_change_nothing_for_the_others() {
    let event = |body: &str| Event::bare().annotation("x-opt-partition-key", string("key")).body(body);
    let function = json!({ "fields": { "n": "n + 1" }, "transforms": ["double"] });
    let consumed = through(
        function,
        &["large", "mask", "double"],
        &[event(r#"{"n":1}"#), event(r#"{"n":2,"user":"a"}"#)],
    );
    assert_eq!(consumed.lines("first"), [r#"{"n":4}"#, r#"{"n":6,"user":"a"}"#]);
    assert_eq!(
        consumed.values("second"),
        [json!({ "time": ENQUEUED / 1000, "source": "*/k", "event": { "n": 12, "user": "*" } })]
    );
}

#[test]
fn text_is_kept_from_a_destination_that_reads_fields_unless_a_step_parses_it() {
    let consumed = through(json!({}), &["double"], &bodies(&["n=3"]));
    assert_eq!((consumed.lines("first"), consumed.lines("second")), (vec![r#""n=3""#], vec![]));
    assert_eq!(consumed.shaped.rejections[0].destination.as_deref(), Some("second"));
    assert_eq!(
        through(json!({}), &["parse", "double"], &bodies(&["n=3"])).values("second")[0]["event"],
        json!({ "n": 6 })
    );
}
