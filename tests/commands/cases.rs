//! `hubcap test`

use hubcap_testkit::Project;

use crate::support::project;

fn with_cases(cases: &str) -> Project {
    let project = project().config(
        r#"
        [connections.plant]
        connection_string = { env = "NOT_SET" }
        event_hub = "readings"
        [functions.readings]
        type = "consume"
        filter = "id > 0"
        fields = { key = "__partitionKey", site = "__properties.site", now = "Date.now()", luck = "Math.random() < 1" }
        [destinations.out]
        type = "file"
        path = { env = "ALSO_NOT_SET" }
        format = "event"
        [pipelines.main]
        source = "readings"
        to = "out""#,
    );
    project.write("main.test.toml", cases);
    project
}

const CASE: &str = r#"
    [[case]]
    name = "a reading"
    events = [
        { body = { id = 9007199254740993 }, key = "k", properties = { site = "s" }, enqueued_time = "2027-01-02T10:05:00Z" },
        { body = '{"id": 0}' },
        { body_base64 = "/w==" },
    ]
    to.out = ['{"_time": 1798884300.0, "id": 9007199254740993, "key": "k", "site": "s", "now": 946684800000, "luck": true}']
    dropped = 1
    dead_letters = ["not JSON"]"#;

#[test]
fn a_case_that_holds_passes_offline_and_writes_nothing() {
    let project = with_cases(&format!("\u{feff}{}", CASE.replace('\n', "\r\n")));
    assert_eq!(
        project.run(&["test"]).success().stdout,
        "ok   main.test.toml: a reading\n1 passed, 0 failed\n"
    );
    assert!(!project.path(".hubcap").exists());
}

#[test]
fn each_kind_of_mismatch_is_shown_and_exits_1() {
    for (old, new, shown) in [
        (
            r#""id": 9007199254740993"#,
            r#""id": 9007199254740992"#,
            "- id: 9007199254740992\n     + id: 9007199254740993",
        ),
        (r#""key": "k", "#, "", "out, record 1:\n     + key: \"k\""),
        ("true}']", "true}', '{}']", "out, record 2:\n     - {}"),
        ("dropped = 1", "dropped = 0", "dropped events:\n     - 0\n     + 1"),
        (r#"dead_letters = ["not JSON"]"#, "", "dead letters:\n     + the body is not JSON"),
    ] {
        let output =
            with_cases(&CASE.replace(old, new)).run(&["test"]).exited_with(1).says(&["0 passed, 1 failed"]);
        assert!(output.stdout.contains(shown), "{}", output.stdout);
    }
    with_cases(&CASE.replace(r#""key": "k", "#, "").replace("dropped = 1", "partial = true"))
        .run(&["test"])
        .success();
}

#[test]
fn a_file_that_would_check_nothing_is_refused() {
    for (cases, said) in [
        (CASE.replace("to.out", "to.oot"), "no destination 'oot'"),
        (CASE.replace("dropped", "droped"), "droped"),
        ("[[case]]\nname = 'idle'\nevents = [{ body = '1' }]".into(), "one of `to`"),
        (String::new(), "no [[case]]"),
    ] {
        with_cases(&cases).run(&["test"]).exited_with(2).says(&[said]);
    }
}

#[test]
fn a_dry_run_does_not_depend_on_the_clock() {
    let output =
        with_cases("").run_with_input(&["run", "--dry-run", "--input", "-"], r#"{"id":1}"#).success().json();
    assert_eq!([&output["record"]["_time"], &output["record"]["now"]], [946_684_800_u64, 946_684_800_000]);
}
