use std::time::{Duration, SystemTime};

use hubcap_settings::Secret;
use hubcap_store::{Access, Advance, Checkpoint, DeadLetter, Scope};
use hubcap_testkit::Azurite;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::azurite::{Account, microsoft};
use crate::contract::{self, all_letters};
use crate::{PATH, assert_fails, at, blob_connection, letter, open_blob, position, scope};

#[tokio::test]
async fn the_contract_holds_with_a_key_and_with_a_sas_in_a_container_that_was_missing() {
    let account = Account::shared();
    let with_sas =
        format!("BlobEndpoint={}/;SharedAccessSignature={}", account.azurite.endpoint(), account.sas);
    for connection in [account.connection("with-key"), blob_connection(&with_sas, "with-sas")] {
        let store = open_blob(&connection, scope(), Access::Exclusive).await.unwrap();
        contract::check(&*store).await;
        assert!(store.is_shared());
    }
    let store = open_blob(&account.connection("made-late"), scope(), Access::Inspect).await.unwrap();
    contract::check(&*store).await;
}

#[tokio::test]
async fn a_former_owner_cannot_move_a_checkpoint_back_and_the_usual_write_is_one_request() {
    let account = Account::shared();
    let connection = account.connection("rewind");
    let former = open_blob(&connection, scope(), Access::Exclusive).await.unwrap();
    let current = open_blob(&connection, scope(), Access::Exclusive).await.unwrap();
    assert_eq!(position(&*former, "0").await, None);
    let before = former.requests();
    for number in 1..=9 {
        former.advance("0", &at(number)).await.unwrap();
    }
    assert_eq!(former.requests() - before, 9);

    current.advance("0", &at(500)).await.unwrap();
    let outcome = former.advance("0", &at(19)).await.unwrap();
    assert!(matches!(outcome, Advance::Behind(Checkpoint { sequence_number: Some(500), .. })));
    current.reset("0", &at(2)).await.unwrap();
    assert_eq!(former.advance("0", &at(19)).await, Ok(Advance::Written));
}

#[tokio::test]
async fn of_two_claims_on_one_version_the_second_loses() {
    let account = Account::shared();
    let store = open_blob(&account.connection("claims"), scope(), Access::Exclusive).await.unwrap();
    let first = store.claim("0", "a", None).await.unwrap().unwrap();
    assert_eq!(store.claim("0", "b", None).await, Ok(None));
    let listed = store.ownership().await.unwrap().remove(0);
    assert_eq!((&listed.owner, &listed.etag), (&first.owner, &first.etag));
    assert!(listed.is_active(SystemTime::now(), Duration::from_secs(60)));

    let stolen = store.claim("0", "b", listed.etag.as_deref()).await.unwrap().unwrap();
    assert_eq!(store.claim("0", "a", first.etag.as_deref()).await, Ok(None));
    store.claim("0", "", stolen.etag.as_deref()).await.unwrap().unwrap();
    assert_eq!(store.ownership().await.unwrap()[0].owner, "");
    assert_fails!(store.claim("../1", "a", None).await, Invalid, "partition");
}

#[tokio::test]
async fn microsofts_checkpoint_store_and_this_one_read_each_other() {
    let account = Account::shared();
    let store = open_blob(&account.connection("interop"), scope(), Access::Exclusive).await.unwrap();
    store.advance("0", &Checkpoint::before_first(Some(1000))).await.unwrap();
    store.advance("1", &at(25)).await.unwrap();
    store.claim("0", "hubcap", None).await.unwrap();
    store.claim("1", "", None).await.unwrap();
    store.add_dead_letters(&[letter("0", 1)]).await.unwrap();

    let found = microsoft(&["exchange", &account.azurite.connection_string(), "interop"]);
    let column = |list: &str, key: &str| {
        json!(found[list].as_array().unwrap().iter().map(|row| &row[key]).collect::<Vec<_>>())
    };
    assert_eq!(column("checkpoints", "offset"), json!(["-1", "g2-25-x"]));
    assert_eq!(column("checkpoints", "sequenceNumber"), json!([-1, 25]));
    assert_eq!(column("ownership", "ownerId"), json!(["hubcap", ""]));
    assert!(
        matches!(store.advance("1", &at(30)).await, Ok(Advance::Behind(stored)) if stored.offset.as_deref() == Some("800"))
    );
    assert_eq!(store.ownership().await.unwrap()[1].owner, "javascript");
}

#[tokio::test]
async fn either_key_is_enough_and_a_garbled_one_is_an_error() {
    let account = Account::shared();
    let store = open_blob(&account.connection("quirks"), scope(), Access::Exclusive).await.unwrap();
    let blob = format!("quirks/{PATH}/checkpoint/0");
    let cases: [(&[_], _); 5] = [
        (&[("SequenceNumber", "7")], Some((Some(7), None))),
        (&[("offset", "no offset"), ("sequencenumber", "7")], Some((Some(7), None))),
        (
            &[("offset", "96"), ("sequencenumber", "-9223372036854775808")],
            Some((None, Some("96".to_owned()))),
        ),
        (&[("offset", ""), ("sequencenumber", "")], None),
        (&[], None),
    ];
    for (metadata, expected) in cases {
        account.upload(&blob, metadata, "").await;
        let read = store.checkpoint("0").await.unwrap();
        assert_eq!(store.checkpoints().await.unwrap().get("0"), read.as_ref());
        assert_eq!(read.map(|checkpoint| (checkpoint.sequence_number, checkpoint.offset)), expected);
        assert_eq!(store.advance("0", &at(8)).await, Ok(Advance::Written));
    }
    account.upload(&blob, &[("sequencenumber", "seven")], "").await;
    assert_fails!(store.checkpoint("0").await, Refused, "checkpoint/0", "not a number");
    store.reset("0", &at(1)).await.unwrap();
    assert_eq!(position(&*store, "0").await, Some(1));
}

#[tokio::test]
async fn a_set_in_another_case_is_refused_while_in_use_and_adopted_afterwards() {
    let account = Account::shared();
    let connection = account.connection("cases");
    let mut keeping_case = connection.clone();
    keeping_case.checkpoint.keep_case = true;
    let java_scope = || Scope { host: "Plant.Example.test".into(), hub: "Readings".into(), ..scope() };
    let java = open_blob(&keeping_case, java_scope(), Access::Exclusive).await.unwrap();
    java.advance("0", &at(40)).await.unwrap();
    java.advance("1", &at(41)).await.unwrap();
    let claim = java.claim("0", "java", None).await.unwrap().unwrap();
    account.upload(&format!("cases/{PATH}/checkpoint/1"), &[("sequencenumber", "5")], "").await;

    let refused = open_blob(&connection, scope(), Access::Exclusive).await;
    assert_fails!(refused, Refused, "Plant.Example.test/Readings/$Default/", "keep_case");
    let inspector = open_blob(&connection, scope(), Access::Inspect).await.unwrap();
    assert_eq!(inspector.checkpoints().await.unwrap()["0"].sequence_number, Some(40));

    java.claim("0", "", claim.etag.as_deref()).await.unwrap().unwrap();
    let store = open_blob(&connection, scope(), Access::Exclusive).await.unwrap();
    java.advance("0", &at(45)).await.unwrap();
    assert_eq!((position(&*store, "0").await, position(&*store, "1").await), (Some(40), Some(5)));
    store.advance("0", &at(50)).await.unwrap();
    let restarted = open_blob(&connection, Scope { group: "$default".into(), ..scope() }, Access::Exclusive)
        .await
        .unwrap();
    assert_eq!((position(&*restarted, "0").await, position(&*java, "0").await), (Some(50), Some(45)));
}

#[tokio::test]
async fn dead_letters_take_one_write_and_belong_to_one_pipeline() {
    let account = Account::shared();
    let connection = account.connection("letters");
    let open = async |pipeline: &str| {
        open_blob(&connection, Scope { pipeline: pipeline.into(), ..scope() }, Access::Exclusive)
            .await
            .unwrap()
    };
    let (first, second, other) = (open("A b/é").await, open("A b/é").await, open("A b").await);
    let mut letters: Vec<_> = (0..300).map(|number| letter("0", number)).collect();
    letters[150] = DeadLetter { message: vec![7; 5 << 20], ..letter("0", 150) };
    first.add_dead_letters(&letters[..100]).await.unwrap();
    let before = first.requests();
    first.add_dead_letters(&letters[100..200]).await.unwrap();
    assert_eq!(first.requests() - before, 1);

    second.add_dead_letters(&letters[190..250]).await.unwrap();
    first.checkpoint("0").await.unwrap();
    first.add_dead_letters(&letters[240..]).await.unwrap();
    assert!(all_letters(&*second).await == letters);
    assert_eq!(other.dead_letter_groups().await, Ok(Vec::new()));
}

#[tokio::test]
async fn a_wrong_key_is_named_and_a_key_file_may_be_untidy() {
    let (account, file) = (Account::shared(), NamedTempFile::new().unwrap());
    let mut connection = account.connection("rotation");
    connection.checkpoint.connection_string = Some(Secret::File { file: file.path().into() });
    let right = account.azurite.connection_string();
    std::fs::write(&file, right.replace(Azurite::KEY, "c3RhbGU=")).unwrap();
    assert_fails!(open_blob(&connection, scope(), Access::Exclusive).await, Refused, "403", "AccountKey");
    std::fs::write(&file, format!("\u{feff}{right}\r\n")).unwrap();
    let store = open_blob(&connection, scope(), Access::Exclusive).await.unwrap();
    assert_eq!(store.advance("0", &at(1)).await, Ok(Advance::Written));
}
