use std::time::{Duration, Instant};

use hubcap_azure::arm::{ConsumerGroup, endpoint, list_consumer_groups};
use hubcap_azure::{Credential, Error};
use hubcap_settings::{Cloud, Connection};
use hubcap_testkit::arm::Arm;
use hubcap_testkit::entra::Entra;
use hubcap_testkit::mock::{Mock, Reply};
use serde_json::json;

use crate::{assert_fails, service_principal, trusting};

const GROUPS: [&str; 5] = ["$Default", "archive", "splunk", "alerts", "lake"];

struct Azure {
    entra: Entra,
    arm: Arm,
    connection: Connection,
}

impl Azure {
    fn start() -> Self {
        let entra = Entra::start();
        let arm = Arm::start(entra.tokens(), "plant", "readings", &GROUPS);
        let mut connection = Connection { identity: service_principal(&entra), ..Connection::default() };
        connection.management.subscription_id = Some(Arm::SUBSCRIPTION_ID.into());
        connection.management.resource_group = Some(Arm::RESOURCE_GROUP.into());
        connection.management.endpoint = Some(arm.url().into());
        connection.retry.initial_interval_ms = 1;
        Self { entra, arm, connection }
    }

    async fn list(&self, hub: &str) -> Result<Vec<ConsumerGroup>, Error> {
        let network = trusting(&self.entra);
        let credential = Credential::new(&self.connection.identity, &network)?;
        list_consumer_groups(&self.connection, "plant.servicebus.windows.net", hub, &credential, &network)
            .await
    }
}

#[tokio::test]
async fn every_page_is_read_with_one_token() {
    let azure = Azure::start();
    let expected = GROUPS.map(|name| ConsumerGroup {
        name: name.into(),
        created_at: Some(Arm::CREATED_AT.into()),
        updated_at: Some(Arm::UPDATED_AT.into()),
        user_metadata: Some(format!("about {name}")),
    });
    assert_eq!(azure.list("readings").await.unwrap(), expected);
    assert_eq!((azure.arm.requests().len(), azure.entra.requests().len()), (3, 1));

    azure.arm.reply_next(Reply::json(200, &json!({ "value": [{ "name": "bare" }, {}], "nextLink": "" })));
    assert_eq!(
        azure.list("readings").await.unwrap(),
        [ConsumerGroup { name: "bare".into(), ..Default::default() }]
    );
}

#[tokio::test]
async fn missing_settings_are_named_before_any_token_is_asked_for() {
    let mut azure = Azure::start();
    azure.connection.management.subscription_id = None;
    azure.connection.management.resource_group = Some(" ".into());
    assert_fails!(
        azure.list("readings").await,
        Invalid,
        "subscription_id",
        "resource_group",
        "SAS key cannot"
    );
    assert!(azure.entra.requests().is_empty());
}

#[tokio::test]
async fn names_stay_single_segments() {
    let azure = Azure::start();
    assert_fails!(azure.list("../a?b#c").await, Refused, "ResourceNotFound", "event_hub");
    assert!(azure.arm.requests()[0].path.ends_with("/eventhubs/..%2Fa%3Fb%23c/consumergroups"));
    assert_fails!(azure.list("..").await, Invalid, "event_hub");
}

#[tokio::test]
async fn the_token_follows_no_link_or_redirect_to_another_origin() {
    let (azure, elsewhere) = (Azure::start(), Mock::http(|_| Reply::json(200, &json!({}))));
    azure.arm.reply_next(Reply::json(200, &json!({ "value": [], "nextLink": elsewhere.url() })));
    assert_fails!(azure.list("readings").await, Refused, "nextLink");
    azure.arm.reply_next(Reply::new(307, "").header("location", elsewhere.url()));
    assert_fails!(azure.list("readings").await, Refused, "307");
    assert!(elsewhere.requests().is_empty());
}

#[tokio::test]
async fn pages_that_go_round_in_a_circle_end() {
    let azure = Azure::start();
    for _ in 0..2 {
        azure.arm.reply_next(Reply::json(200, &json!({ "nextLink": format!("{}/again", azure.arm.url()) })));
    }
    assert_fails!(azure.list("readings").await, Refused, "never end");
}

#[tokio::test]
async fn throttling_is_waited_out_within_the_retry_settings() {
    let mut azure = Azure::start();
    azure.connection.retry.limit = 1;
    azure.arm.reply_next(Arm::failure(429, "TooManyRequests").header("retry-after", "1"));
    let start = Instant::now();
    assert_eq!(azure.list("readings").await.unwrap().len(), GROUPS.len());
    assert!(start.elapsed() >= Duration::from_secs(1));

    azure.arm.reply_next(Arm::failure(503, "First"));
    azure.arm.reply_next(Arm::failure(503, "Second"));
    assert_fails!(azure.list("readings").await, Retry, "Second");
    azure.arm.reply_next(Arm::failure(429, "TooManyRequests").header("retry-after", "86400"));
    assert_fails!(azure.list("readings").await, Retry, "86400 s");
}

#[tokio::test]
async fn a_rejected_token_is_replaced_and_a_missing_role_is_named() {
    let azure = Azure::start();
    azure.arm.reply_next(Arm::failure(401, "ExpiredAuthenticationToken"));
    azure.arm.reply_next(Arm::failure(403, "AuthorizationFailed"));
    assert_fails!(azure.list("readings").await, Refused, "AuthorizationFailed", "Reader role");
    assert_eq!((azure.arm.requests().len(), azure.entra.requests().len()), (2, 2));
}

#[test]
fn the_endpoint_is_the_clouds_and_never_plain_http_to_another_machine() {
    let mut connection = Connection::default();
    for (cloud, address) in [
        (None, "https://management.azure.com/"),
        (Some(Cloud::UsGovernment), "https://management.usgovcloudapi.net/"),
        (Some(Cloud::China), "https://management.chinacloudapi.cn/"),
    ] {
        connection.identity.cloud = cloud;
        assert_eq!(endpoint(&connection).unwrap().as_str(), address);
    }
    connection.management.endpoint = Some("http://arm.example.test".into());
    assert_fails!(endpoint(&connection), Invalid, "management.endpoint");
}
