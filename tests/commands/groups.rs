//! `hubcap consumer-groups`, through a stand-in for Azure Resource Manager.

use hubcap_testkit::Project;
use hubcap_testkit::arm::Arm;
use hubcap_testkit::entra::{AppService, Entra};
use serde_json::{Value, json};

use crate::support::{HUB, Hub, column, merged};

const GROUPS: [&str; 5] = ["$Default", "audit", "lake", "splunk", "trial"];
const LIST: [&str; 4] = ["consumer-groups", "--json", "--log-level", "trace"];

fn with_service_principal() -> (Project, Arm, Entra) {
    let entra = Entra::start();
    let arm = Arm::start(entra.tokens(), "plant", HUB, &GROUPS);
    let management = json!({ "subscription_id": Arm::SUBSCRIPTION_ID, "resource_group": Arm::RESOURCE_GROUP, "endpoint": arm.url() });
    let keys = merged(&entra.settings(), &json!({ "management": management }));
    (Hub::start(1).entra_project(&entra, &keys), arm, entra)
}

fn names(listing: &Value) -> Value {
    column(listing["consumerGroups"].as_array().unwrap(), "name")
}

#[test]
fn every_page_is_listed_after_a_wait_that_arm_asks_for() {
    let (project, arm, _entra) = with_service_principal();
    arm.reply_next(Arm::failure(429, "TooManyRequests").header("retry-after", "1"));
    let listing = project.run(&LIST).success().hides(&["access-token-", "client~secret"]).json();
    assert_eq!(names(&listing), json!(GROUPS));
    assert_eq!(listing["consumerGroups"][1]["userMetadata"], "about audit");
    assert_eq!(arm.requests().len(), 4);

    let table = project.run(&["consumer-groups"]).success().stdout;
    let first_words: Vec<_> = table.lines().skip(1).filter_map(|row| row.split_whitespace().next()).collect();
    assert_eq!(first_words, GROUPS);
}

#[test]
fn a_refusal_names_the_role_or_the_settings() {
    let (project, arm, _entra) = with_service_principal();
    for (status, code, advice) in
        [(403, "AuthorizationFailed", "Reader"), (404, "ResourceNotFound", "resource_group")]
    {
        arm.reply_next(Arm::failure(status, code));
        project.run(&LIST).exited_with(1).says(&[code, advice]).hides(&["access-token-"]);
    }
}

#[test]
fn a_connection_string_needs_settings_and_then_uses_the_default_credential() {
    let (hub, machine) = (Hub::start(1), AppService::start());
    hub.project("").run(&LIST).exited_with(2).says(&["a SAS key cannot do this", "subscription_id"]);

    let arm = Arm::start(machine.tokens(), "plant", HUB, &GROUPS);
    let project = hub.project(&format!(
        "management = {{ subscription_id = '{}', resource_group = '{}', namespace_name = 'plant', endpoint = '{}' }}\n\
         [functions.groups]\ntype = 'list_consumer_groups'",
        Arm::SUBSCRIPTION_ID,
        Arm::RESOURCE_GROUP,
        arm.url()
    ));
    let project =
        machine.environment().into_iter().fold(project, |project, (name, value)| project.env(name, value));
    assert_eq!(names(&project.run(&["call", "groups"]).success().json()), json!(GROUPS));
}
