//! Settings only: nothing here connects.

use hubcap_azure::storage_account::{blob_endpoint, blob_identity};
use hubcap_settings::{Auth, Cloud, Connection};

use crate::{assert_fails, blob_connection};

#[test]
fn a_connection_string_gives_an_endpoint_without_its_secret() {
    for (text, expected) in [
        ("AccountName=plant;AccountKey=a2V5", "https://plant.blob.core.windows.net/"),
        (
            "DefaultEndpointsProtocol=http;AccountName=a;AccountKey=a2V5;EndpointSuffix=b.test",
            "http://a.blob.b.test/",
        ),
        ("AccountName=a;BlobEndpoint=https://b.test/c;SharedAccessSignature=?sig=x", "https://b.test/c"),
        ("BlobEndpoint=https://b.test/?sv=1&sig=x", "https://b.test/"),
        ("UseDevelopmentStorage=true", "http://127.0.0.1:10000/devstoreaccount1"),
    ] {
        let connection = blob_connection(text, "checkpoints");
        assert_eq!(blob_endpoint(&connection).unwrap().as_str(), expected);
        assert_eq!(blob_identity(&connection), None);
    }
}

#[test]
fn a_wrong_connection_string_is_explained_without_repeating_it() {
    for (text, problem) in [
        ("Endpoint=sb://hub/;SharedAccessKey=hidden", "storage account's"),
        ("AccountName=hidden", "neither AccountKey"),
        ("AccountName=a;AccountKey=hidden!", "not base64"),
        ("AccountName=hidden.test/;AccountKey=a2V5", "host name"),
        ("BlobEndpoint=https://me:hidden@b.test;SharedAccessSignature=x", "endpoint"),
    ] {
        let outcome = blob_endpoint(&blob_connection(text, "checkpoints"));
        assert!(!format!("{outcome:?}").contains("hidden"));
        assert_fails!(outcome, Invalid, problem);
    }
}

#[test]
fn an_account_name_is_completed_by_the_connections_cloud() {
    let mut connection = Connection::default();
    assert_fails!(blob_endpoint(&connection), Invalid, "account_name");
    connection.checkpoint.account_name = Some("plant".into());
    connection.checkpoint.identity.auth = Some(Auth::ManagedIdentity);
    connection.identity.cloud = Some(Cloud::China);
    assert_eq!(blob_endpoint(&connection).unwrap().as_str(), "https://plant.blob.core.chinacloudapi.cn/");
    let identity = blob_identity(&connection).unwrap();
    assert_eq!((identity.auth, identity.cloud), (Some(Auth::ManagedIdentity), Some(Cloud::China)));

    connection.checkpoint.endpoint = Some("http://plain.test".into());
    assert_fails!(blob_endpoint(&connection), Invalid, "checkpoint.endpoint");
}
