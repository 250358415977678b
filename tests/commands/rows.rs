//! `call --input` from CSV and JSON arrays.

use hubcap_testkit::{Output, Project, eventually};
use serde_json::json;

use crate::support::{Hub, column, counts, failures};

const FUNCTION: &str = r#"
    [functions.f]
    type = "send_event"
    payload = '{"id":((id)),"t":((t)),"on":((on))}'
    parameters = { id = { type = "string" }, t = { type = "number" }, on = { type = "boolean", default = false } }"#;

fn call(project: &Project, input: &str, flags: &[&str]) -> Output {
    project.run_with_input(&[&["call", "f", "--input", "-"], flags].concat(), input)
}

#[test]
fn each_way_of_saving_the_rows_gives_the_same_events() {
    let project = Hub::start(1).project(FUNCTION);
    for input in [
        "id,t,on\n007,1.50,true\n\"a;\"\"b\",-2,\n",
        "\u{feff}Readings of January;;;\r\n\r\nNote;ID;T;On\r\n\"two\r\nlines\";007;1.50;TRUE\r\n;;;\r\n;\"a;\"\"b\";-2;FALSE",
        "id\tt\ton\r007\t1.50\ttrue\ra;\"b\t-2\r",
        "\u{feff}[\n  {\"id\": \"007\",\n \"t\": 1.50, \"on\": true, \"more\": [\"],\"]},\n  {\"id\": \"a;\\\"b\", \"t\": -2}\n]\n",
    ] {
        let bodies = column(&call(&project, input, &["--dry-run"]).success().json_lines(), "body");
        assert_eq!(
            bodies,
            json!([r#"{"id":"007","t":1.50,"on":true}"#, r#"{"id":"a;\"b","t":-2,"on":false}"#]),
            "{input}"
        );
    }
}

#[test]
fn a_bad_row_is_named_and_takes_no_other_with_it() {
    let hub = Hub::start(1);
    let project = hub.project(FUNCTION);
    let output = call(&project, "id;t\n\na;1,5\nb;2;3\nc;4\n", &[]).exited_with(2).says(&[
        "line 3",
        "must be a number",
        "more cells",
    ]);
    assert_eq!(
        failures(&output),
        json!([{ "line": 3, "outcome": "rejected" }, { "line": 4, "outcome": "rejected" }])
    );
    assert_eq!(counts(&output), [1, 2, 0, 0]);
    let cut =
        call(&project, r#"[{"id":"d","t":1},{"id":"#, &[]).exited_with(2).says(&["cut short in element 2"]);
    assert_eq!((counts(&cut)[0], &cut.json()["linesRead"]), (1, &json!(1)));
    call(&project, "name,value\na,1\n", &[]).exited_with(2).says(&["no header that names `id`"]);
}

#[test]
fn rows_are_sent_as_they_arrive() {
    for start in ["id,t\na,1\n", r#"[{"id":"a","t":1},"#] {
        let hub = Hub::start(1);
        let project = hub.project(FUNCTION);
        let mut process = project.spawn(&["call", "f", "--input", "-"]);
        process.write(start);
        eventually("the first row", || (hub.stored().len() == 1).then_some(()));
    }
}
