use hubcap_net::Network;
use hubcap_store::{Error, Scope, legacy};

use crate::azurite::Account;
use crate::{assert_fails, scope};

const DOTNET: &str =
    r#"{"PartitionId":"0","Owner":"","Token":"","Epoch":9,"Offset":"4096","SequenceNumber":12}"#;
const JAVA: &str = r#"{"offset":"512","sequenceNumber":3,"partitionId":"0","epoch":2,"owner":"","token":""}"#;

/// Each checkpoint as `partition:sequence number:offset`.
async fn read(
    account: &Account,
    hub: &str,
    container: Option<&str>,
    prefix: Option<&str>,
) -> Result<Vec<String>, Error> {
    let (connection, scope) = (account.connection("current"), Scope { hub: hub.into(), ..scope() });
    let found = legacy::read(&connection, &scope, &Network::default(), container, prefix).await?;
    Ok(found
        .into_iter()
        .map(|(id, at)| format!("{id}:{}:{}", at.sequence_number.unwrap(), at.offset.unwrap()))
        .collect())
}

#[tokio::test]
async fn each_known_layout_is_found_without_being_named() {
    let account = Account::shared();
    for container in ["logstash", "newer-logstash", "azure-webjobs-eventhub"] {
        account.azurite.create_container(container);
    }
    for (name, body) in [
        ("0", JAVA),
        ("1", r#"{"sequenceNumber":0}"#),
        ("2", r#"{"offset":"-1","sequenceNumber":0}"#),
        ("3", r#"{"Offset":null,"SequenceNumber":0}"#),
        ("4", ""),
        ("eventhub.info", "not a lease"),
    ] {
        account.upload(&format!("logstash/$Default/{name}"), &[], body).await;
    }
    assert_eq!(read(&account, "Logstash", None, None).await.unwrap(), ["0:3:512", "2:-1:-1"]);

    account.upload("azure-webjobs-eventhub/plant.example.test/from_functions/$default/0", &[], DOTNET).await;
    assert_eq!(read(&account, "from_functions", None, None).await.unwrap(), ["0:12:4096"]);

    let blob = "newer-logstash/plant.example.test/newer-logstash/$Default/checkpoint/0";
    account.upload(blob, &[("offset", "64"), ("sequencenumber", "1")], "").await;
    assert_eq!(read(&account, "newer-logstash", None, None).await.unwrap(), ["0:1:64"]);

    account.upload("azure-webjobs-eventhub/plant.example.test/logstash/$Default/0", &[], DOTNET).await;
    assert_fails!(
        read(&account, "logstash", None, None).await,
        Invalid,
        "logstash/$Default/ and logstash/$Default/"
    );
    assert_fails!(
        read(&account, "unread", None, None).await,
        Invalid,
        "no old checkpoints",
        "unread/$Default/"
    );
}

#[tokio::test]
async fn a_named_place_is_read_unless_it_is_damaged_or_still_leased() {
    let account = Account::shared();
    account.azurite.create_container("leases");
    account.upload("leases/team/$Default/0", &[], DOTNET).await;
    for prefix in ["team", "team/"] {
        assert_eq!(read(&account, "readings", Some("leases"), Some(prefix)).await.unwrap(), ["0:12:4096"]);
    }
    account.upload("leases/team/$Default/1", &[], "{\"Offset\":").await;
    assert_fails!(
        read(&account, "readings", Some("leases"), Some("team")).await,
        Refused,
        "$Default/1 is damaged"
    );
    account.lease("leases/team/$Default/0").await;
    assert_fails!(read(&account, "readings", Some("leases"), Some("team")).await, Refused, "$Default/0");
    assert_fails!(read(&account, "readings", Some("a/../b"), None).await, Invalid, "lower-case");
}
