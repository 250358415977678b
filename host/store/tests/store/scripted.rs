//! What Azurite cannot be made to do.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use hubcap_net::Network;
use hubcap_settings::{Connection, Identity, Secret};
use hubcap_store::{Access, Advance, Store};
use hubcap_testkit::entra::Entra;
use hubcap_testkit::mock::{Mock, Reply, Request};
use tempfile::NamedTempFile;

use crate::{PATH, assert_fails, at, blob_connection, open_blob, scope};

const WRITTEN: &str = "Fri, 01 Jan 2021 00:00:00 GMT";

fn page(names: &[String], next: &str) -> Reply {
    let blob = |name| {
        format!(
            "<Blob><Name>{name}</Name><Properties><Last-Modified>{WRITTEN}</Last-Modified><Etag>0x1</Etag></Properties>\
             <Metadata><OwnerId>someone</OwnerId><sequencenumber>4</sequencenumber></Metadata></Blob>"
        )
    };
    let blobs: String = names.iter().map(blob).collect();
    let body = format!(
        "<EnumerationResults ContainerName=\"checkpoints\"><Blobs>{blobs}</Blobs>\
         <NextMarker>{next}</NextMarker></EnumerationResults>"
    );
    Reply::new(200, body).header("date", "Fri, 01 Jan 2021 00:00:21 GMT")
}

fn failure(status: u16, code: &str) -> Reply {
    Reply::new(status, "<Error><Message>sig=hidden</Message></Error>").header("x-ms-error-code", code)
}

/// An account that lists nothing and accepts every write.
fn empty(request: &Request) -> Reply {
    match (request.method.as_str(), request.parameter("comp").as_str()) {
        ("GET", "list") => page(&[], ""),
        ("PUT", "metadata") => Reply::new(200, "").header("etag", "\"0x2\""),
        ("PUT", _) => Reply::new(201, "").header("etag", "\"0x1\""),
        _ => failure(404, "BlobNotFound"),
    }
}

fn connection_string(mock: &Mock, signature: &str) -> String {
    format!("BlobEndpoint={}/account;SharedAccessSignature=sv=2023-11-03&sig={signature}", mock.url())
}

async fn open(mock: &Mock) -> Arc<dyn Store> {
    let connection = blob_connection(&connection_string(mock, "hidden%2B"), "checkpoints");
    open_blob(&connection, scope(), Access::Exclusive).await.unwrap()
}

#[tokio::test]
async fn a_listing_is_paged_skips_foreign_entries_and_goes_by_the_services_clock() {
    let mock = Mock::http(empty);
    let store = open(&mock).await;
    let names = |names: &[&str]| names.iter().map(|name| format!("{PATH}/{name}")).collect::<Vec<_>>();
    mock.reply_next(page(&names(&["ownership", "ownership/", "ownership/0", "ownership/0/old"]), "second"));
    mock.reply_next(page(&[], "third"));
    mock.reply_next(page(&names(&["ownership/1", "ownership/notes.txt"]), ""));
    let start = SystemTime::now();
    let records = store.ownership().await.unwrap();

    let owners: Vec<_> = records.iter().map(|record| (&*record.partition, &*record.owner)).collect();
    assert_eq!(owners, [("0", "someone"), ("1", "someone")]);
    assert!((start..=SystemTime::now()).contains(&(records[0].modified + Duration::from_secs(20))));
    let last = mock.requests().pop().unwrap();
    assert_eq!(
        (last.parameter("prefix"), &*last.parameter("marker")),
        (format!("{PATH}/ownership/"), "third")
    );
    assert_eq!(store.requests(), mock.requests().len() as u64);
}

#[tokio::test]
async fn a_large_container_is_not_read_whole_to_find_another_case() {
    let mock = Mock::http(|request| match request.parameter("prefix").as_str() {
        "" if request.method == "GET" => page(&["other/data".into()], "more"),
        "plant.example.test/" => page(&["plant.example.test/readings/$Default/checkpoint/3".into()], ""),
        _ => empty(request),
    });
    assert_eq!(open(&mock).await.checkpoints().await.unwrap()["3"].sequence_number, Some(4));
    assert!(mock.requests().iter().all(|request| request.parameter("marker").is_empty()));
}

#[tokio::test]
async fn a_blob_is_uploaded_only_when_it_is_absent() {
    let mock = Mock::http(empty);
    let store = open(&mock).await;
    for number in 1..=3 {
        assert_eq!(store.advance("0", &at(number)).await, Ok(Advance::Written));
    }
    mock.reply_next(failure(404, "BlobNotFound"));
    assert!(store.claim("0", "me", Some("0x9")).await.unwrap().is_some());

    let describe = |put: &Request| {
        format!("{} {}{}", put.parameter("comp"), put.header("if-match"), put.header("if-none-match"))
    };
    let writes: Vec<_> =
        mock.requests().iter().filter(|request| request.method == "PUT").map(describe).collect();
    assert_eq!(writes, [" *", "metadata \"0x1\"", "metadata \"0x2\"", "metadata \"0x9\"", " *"]);
}

#[tokio::test]
async fn failures_are_sorted_and_none_reads_as_no_checkpoint() {
    let mock = Mock::http(empty);
    let store = open(&mock).await;
    mock.reply_next(failure(412, "ConditionNotMet"));
    assert_eq!(store.claim("0", "me", Some("0x1")).await, Ok(None));
    mock.reply_next(failure(503, "ServerBusy"));
    assert_fails!(store.claim("0", "me", Some("0x1")).await, Retry, "503 ServerBusy");
    mock.reply_next(Reply::new(404, ""));
    assert_fails!(store.checkpoint("0").await, Refused, "404");
    for body in ["", "<html><body>Sign in to this network</body></html>"] {
        mock.reply_next(Reply::new(200, body));
        assert_fails!(store.checkpoints().await, Retry, "not what Azure Storage sends");
    }

    mock.reply_next(failure(404, "ContainerNotFound"));
    mock.reply_next(failure(403, "AuthorizationFailure"));
    let connection = blob_connection(&connection_string(&mock, "narrow"), "missing");
    assert_fails!(
        open_blob(&connection, scope(), Access::Exclusive).await,
        Refused,
        "create the missing container"
    );
}

#[tokio::test]
async fn a_secret_file_is_read_again_after_a_refusal_but_the_endpoint_stays() {
    let (mock, elsewhere, file) = (Mock::http(empty), Mock::http(empty), NamedTempFile::new().unwrap());
    let mut connection = blob_connection("", "checkpoints");
    connection.checkpoint.connection_string = Some(Secret::File { file: file.path().into() });
    std::fs::write(&file, connection_string(&mock, "first")).unwrap();
    let store = open_blob(&connection, scope(), Access::Exclusive).await.unwrap();

    std::fs::write(&file, connection_string(&mock, "second")).unwrap();
    mock.reply_next(failure(403, "AuthenticationFailed"));
    store.ownership().await.unwrap();
    assert_eq!(mock.requests().pop().unwrap().parameter("sig"), "second");

    std::fs::write(&file, connection_string(&elsewhere, "third")).unwrap();
    mock.reply_next(failure(403, "AuthenticationFailed"));
    assert_fails!(store.ownership().await, Refused, "another account");
    store.ownership().await.unwrap();
    assert_eq!(mock.requests().pop().unwrap().parameter("sig"), "second");
    assert!(elsewhere.requests().is_empty());
}

#[tokio::test]
async fn entra_id_signs_in_as_the_connection_or_as_the_stores_own_identity() {
    let entra = Entra::start();
    let tokens = entra.tokens().clone();
    let mock = Mock::http(move |request| match request.header("authorization").strip_prefix("Bearer ") {
        Some(token) if tokens.is_valid(token, "https://storage.azure.com/.default") => empty(request),
        _ => failure(401, "InvalidAuthenticationInfo"),
    });
    let identity: Identity = serde_json::from_value(entra.settings()).unwrap();
    let mut shared = Connection { identity: identity.clone(), ..blob_connection("", "checkpoints") };
    shared.checkpoint.connection_string = None;
    shared.checkpoint.endpoint = Some(mock.url().into());
    let mut own = shared.clone();
    own.identity.client_secret = Some(Secret::Text("only for the hub".into()));
    own.checkpoint.identity = identity;

    let network = Network::default().configured(None, Some(&entra.ca_file())).unwrap();
    for connection in [shared, own] {
        let before = entra.requests().len();
        let store = hubcap_store::open(
            &connection,
            &scope(),
            hubcap_store::Set::nowhere(),
            &network,
            Access::Exclusive,
        )
        .await
        .unwrap();
        mock.reply_next(failure(401, "InvalidAuthenticationInfo"));
        store.advance("0", &at(1)).await.unwrap();
        assert_eq!(entra.requests().len() - before, 2);
        mock.reply_next(failure(403, "AuthorizationPermissionMismatch"));
        assert_fails!(store.ownership().await, Refused, "Storage Blob Data Contributor");
    }
}

#[derive(Default)]
struct Log(Mutex<Vec<u8>>);

impl std::io::Write for &Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn no_error_or_log_line_holds_the_signature() {
    let log = Arc::new(Log::default());
    tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(log.clone()).init();
    let mock = Mock::http(empty);
    let store = open(&mock).await;
    mock.reply_next(failure(403, "AuthenticationFailed"));
    let refused = store.ownership().await.unwrap_err();
    assert_eq!(mock.requests().pop().unwrap().parameter("sig"), "hidden+");
    let closed = format!("BlobEndpoint=http://127.0.0.1:{}/a?sig=hidden", hubcap_testkit::closed_port());
    let unreachable =
        open_blob(&blob_connection(&closed, "checkpoints"), scope(), Access::Exclusive).await.err();

    let said = format!("{refused:?} {unreachable:?} {}", String::from_utf8_lossy(&log.0.lock().unwrap()));
    assert!(said.contains("cannot reach") && said.contains("sig=REDACTED"));
    assert_eq!(said.lines().find(|line| line.contains("hidden")), None);
}
