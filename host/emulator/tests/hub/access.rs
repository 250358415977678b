//! Tokens, rights and `$management`.

use fe2o3_amqp::Connection;
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp_types::messaging::{AmqpValue, Body};
use fe2o3_amqp_types::primitives::{Array, Value};
use hubcap_emulator::{Emulator, Refusal, Rights, shared_access_signature};

use crate::client::{Client, Event, SAS, event, next, next_sequence_number};
use crate::*;

const VECTOR: &str = "SharedAccessSignature sr=sb%3A%2F%2Fcontoso.servicebus.windows.net%2Fhub1\
                      &sig=acxGQs6M2O5OgkXxYKJfySk5NiffwQlAJUUBLJii5dU%3D&se=1900000000&skn=send";

#[tokio::test]
async fn signatures_made_by_microsofts_sdks_are_accepted_as_received() {
    let (key, resource) = ("c2VjcmV0LWtleQ==", "sb://contoso.servicebus.windows.net/hub1");
    assert_eq!(shared_access_signature(resource, "send", key, 1_900_000_000), VECTOR);
    let emulator = builder().hub("hub1", 1).key("send", key, Rights::Send).start().await.unwrap();
    emulator.set_clock_skew(1_800_000_000 - std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64);
    let lower_case = "SharedAccessSignature sr=sb%3a%2f%2fcontoso.servicebus.windows.net%2fhub1\
                      &sig=Lodg1sW6QfUFmvSadL4yHAsHiqYP8mI9KokeStrlXCo%3D&se=1900000000&skn=send";
    let mut client = Client::anonymous(&emulator).await;
    let request = [("operation", "put-token"), ("type", SAS), ("name", resource)];
    for (token, status) in [(VECTOR, 202), (lower_case, 202), (&VECTOR.replace("%3A", "%3a"), 401)] {
        assert_eq!(client.request("$cbs", &request, token).await.0, status, "{token}");
    }
    client.sender("hub1").await.unwrap();
    let listening = client.receiver("hub1/ConsumerGroups/g/Partitions/0", "", None).await;
    assert_mentions(listening.unwrap_err(), "'Listen' claim");
}

#[tokio::test]
async fn bad_tokens_are_refused_with_their_cause() {
    let emulator = builder().hub("hub2", 1).start().await.unwrap();
    let signed =
        |key: &str, expiry| shared_access_signature("sb://127.0.0.1/", Emulator::KEY_NAME, key, expiry);
    let mut client = Client::anonymous(&emulator).await;
    for (token, path, status, cause) in [
        (signed("wrong", i64::MAX), HUB, 401, "InvalidSignature"),
        (signed(&emulator.key(), 1000), HUB, 401, "ExpiredToken"),
        (emulator.signature(HUB, HOUR), "hub2", 401, "InvalidAudience"),
        (emulator.signature("hub/Partitions/0", HOUR), HUB, 401, "InvalidAudience"),
        ("SharedAccessSignature sr=x".into(), HUB, 401, "MalformedToken"),
        ("unregistered.jwt".into(), HUB, 401, "InvalidSignature"),
        (emulator.signature("", HOUR), "other", 404, "could not be found"),
    ] {
        let (found, reply) = client.put_token(&token, path).await;
        assert_eq!(found, status, "{cause}");
        assert_mentions(reply, cause);
    }
    assert_mentions(client.sender(HUB).await.unwrap_err(), "UnauthorizedAccess");
    assert_eq!(emulator.counters().refused_put_tokens, 7);
    assert_mentions(client.sender("$cbs").await.unwrap_err(), "NotAllowed");
}

#[tokio::test]
async fn a_token_opens_only_its_audience() {
    let emulator = start().await;
    emulator.accept_jwt("a.b.c", HOUR);
    let mut client = Client::anonymous(&emulator).await;
    assert_eq!(client.put_token("a.b.c", "hub/partitions/1").await.0, 202);
    client.sender("amqps://127.0.0.1/HUB/Partitions/1").await.unwrap();
    assert_mentions(client.sender("hub/Partitions/2").await.unwrap_err(), "'Send' claim");
}

#[tokio::test]
async fn links_outlive_a_renewed_token_and_end_with_an_expired_one() {
    let emulator = start().await;
    let mut client = Client::signed_in(&emulator).await;
    let mut reader = client.reader(0, "").await.unwrap();
    assert_eq!(client.put_token(&emulator.signature("", 4 * HOUR), "").await.0, 202);
    emulator.set_clock_skew(3 * 3600);
    tokio::time::sleep(Duration::from_millis(200)).await;
    fill(&emulator, 0, 1);
    assert_eq!(next_sequence_number(&mut reader).await, 0);
    emulator.set_clock_skew(5 * 3600);
    assert_mentions(next(&mut reader).await.unwrap_err(), "ExpiredToken");
}

#[tokio::test]
async fn put_token_fails_on_request_and_after_the_key_rotates() {
    let emulator = start().await;
    let (mut client, old) = (Client::anonymous(&emulator).await, emulator.signature("", HOUR));
    emulator.fail_put_tokens(1, Refusal::internal_error());
    assert_eq!(client.put_token(&old, HUB).await.0, 500);
    assert_eq!(client.put_token(&old, HUB).await.0, 202);
    let key = emulator.rotate_key();
    assert!(emulator.connection_string().contains(&key));
    assert_eq!(client.put_token(&old, HUB).await.0, 401);
    assert_eq!(client.put_token(&emulator.signature("", HOUR), HUB).await.0, 202);
}

#[tokio::test]
async fn sasl_plain_signs_in_with_the_key() {
    let emulator = start().await;
    let url = format!("amqp://127.0.0.1:{}", emulator.port());
    let open = |password| {
        let profile = SaslProfile::Plain { username: Emulator::KEY_NAME.into(), password };
        Connection::builder().container_id("test").sasl_profile(profile).open(url.as_str())
    };
    assert_mentions(open("wrong".into()).await.unwrap_err(), "Auth");
    let mut client = Client::over(open(emulator.key()).await.unwrap());
    assert!(client.sender(HUB).await.unwrap().send(event(None, "x")).await.unwrap().is_accepted());
}

fn field<'a>(reply: &'a Event, name: &str) -> &'a Value {
    let Body::Value(AmqpValue(Value::Map(map))) = &reply.body else { panic!("no map in {reply:?}") };
    map.get(&Value::from(name)).unwrap()
}

#[tokio::test]
async fn management_describes_hubs_and_partitions_in_azures_types() {
    let emulator = start().await;
    fill(&emulator, 1, 10);
    emulator.trim(HUB, 1, 4).unwrap();
    emulator.add_partitions(HUB, 1).unwrap();
    let mut client = Client::anonymous(&emulator).await;
    let mut read = async |token: &str, hub, partition: &str| {
        let kind = if partition.is_empty() { "com.microsoft:eventhub" } else { "com.microsoft:partition" };
        let request = [
            ("operation", "READ"),
            ("type", kind),
            ("name", hub),
            ("partition", partition),
            ("security_token", token),
        ];
        client.request("$management", &request, "").await
    };
    let token = emulator.signature("", HOUR);
    let (_, hub) = read(&token, HUB, "").await;
    let ids = ["0", "1", "2", "3", "4"].map(Value::from);
    assert_eq!(field(&hub, "partition_ids"), &Value::Array(Array(ids.into())));
    assert_eq!(field(&hub, "created_at"), &Value::Timestamp(emulator.created_at(HUB).unwrap().into()));

    let (_, written) = read(&token, HUB, "1").await;
    assert_eq!(field(&written, "begin_sequence_number"), &Value::Long(4));
    assert_eq!(field(&written, "last_enqueued_sequence_number"), &Value::Long(9));
    assert_eq!(field(&written, "is_partition_empty"), &Value::Bool(false));
    let (_, empty) = read(&token, HUB, "4").await;
    assert_eq!(field(&empty, "begin_sequence_number"), &Value::Long(-1));
    assert_eq!(field(&empty, "last_enqueued_offset"), &Value::from("-1"));
    assert_eq!(field(&empty, "last_enqueued_time_utc"), &Value::Timestamp((-62_135_596_800_000).into()));

    assert_eq!(read(&token, HUB, "5").await.0, 400);
    assert_eq!(read(&token, "other", "").await.0, 404);
    assert_eq!(read("forged", HUB, "").await.0, 401);
    emulator.fail_management(1, Refusal::server_busy());
    assert_eq!(read(&token, HUB, "").await.0, 503);
}
