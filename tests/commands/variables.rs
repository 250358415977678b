//! Settings from the environment.

use hubcap_testkit::Project;

use crate::support::{Hub, consume, project_for};

const HUB: &str = "Endpoint=sb://plant.invalid;SharedAccessKeyName=a;SharedAccessKey=b;EntityPath=h";

fn with_splunk(keys: &str) -> Project {
    project_for(
        HUB,
        &format!("[destinations.s]\ntype = 'splunk_hec'\nurl = 'https://splunk.invalid'\n{keys}"),
    )
}

#[test]
fn text_and_numbers_come_from_variables_or_their_defaults() {
    let hub = Hub::start_with(hubcap_emulator::Emulator::builder().group("audit"), 1);
    hub.put(0, "1");
    let project = hub.project(
        "consumer_group = { env = 'GROUP', default = 'audit' }\nreceive.prefetch = { env = 'PREFETCH' }\n\
        [destinations.unused]\ntype = 'file'\npath = { env = 'NEVER_SET' }",
    );
    project.run(&["validate"]).exited_with(2).says(&[
        "hubcap.toml:4: connections.plant.receive.prefetch",
        "PREFETCH",
        "not set",
    ]);
    project.run(&["validate", "--no-secrets"]).success();
    let project = project.env("PREFETCH", "many");
    project.run(&["validate"]).exited_with(2).says(&["must be a number"]);
    let project = project.env("PREFETCH", "0");
    project.run(&["validate"]).exited_with(2).says(&["from 1 to"]);
    let project = project.env("PREFETCH", "10\n");
    assert_eq!(consume(&project, &[]).len(), 1);
    project.env("GROUP", "other").run(&["consume", "--until-end"]).exited_with(1).says(&["other"]);
}

#[test]
fn a_variable_is_neither_code_nor_a_secret() {
    for (keys, said) in [
        ("token = 't'\nsourcetype = { env = 'PLAIN' }", "cannot come from a variable"),
        ("token = 't'\n[transforms.t]\nfilter = { env = 'PLAIN' }", "cannot come from a variable"),
        ("index = { env = 'HIDDEN' }\ntoken = { env = 'HIDDEN' }", "also used as a secret"),
        ("token = 't'\nindex = { env = 'SLOT' }", "holds a slot"),
        ("token = { env = 'HIDDEN', default = 't' }", "a secret takes no `default`"),
        ("token = 't'\nindex = '${SPLUNK_INDEX}'", "index = { env = \"SPLUNK_INDEX\" }"),
        ("token = '${HEC_TOKEN}'", "token = { env = \"HEC_TOKEN\" }"),
        (
            "token = 't'\n[destinations.f]\ntype = 'file'\npath = 'out/((category))/%Y.jsonl.gz'",
            "takes no slots or dates",
        ),
    ] {
        let project = with_splunk(keys).env("PLAIN", "1").env("HIDDEN", "hunter2").env("SLOT", "((a))");
        project.run(&["validate"]).exited_with(2).says(&[said]).hides(&["hunter2"]);
    }
    with_splunk("token = 't'\nindex = { env = 'PLAIN' }\n[transforms.t]\nfields = { env = '`${a}`' }")
        .env("PLAIN", "main")
        .run(&["validate"])
        .success();
}

#[test]
fn a_policy_grants_a_variable_by_its_own_list_alone() {
    let project =
        with_splunk("token = 't'\nindex = { env = 'INDEX', default = 'main' }").env("INDEX", "hunter2");
    let validate = |grant: &str| {
        project.write("policy.toml", format!("hosts = ['plant.invalid', 'splunk.invalid']\n{grant}"));
        project.run(&["validate", "--policy", "policy.toml"])
    };
    validate("[secrets.INDEX]\nhosts = ['splunk.invalid']")
        .exited_with(2)
        .says(&["variables = [\"INDEX\"]"])
        .hides(&["hunter2"]);
    validate("variables = ['INDEX']").success();
}
