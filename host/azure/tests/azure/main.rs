//! Sign-in and ARM, against stand-ins on loopback.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod arm;
mod machine_identity;
mod service_principal;

use hubcap_net::Network;
use hubcap_settings::Identity;
use hubcap_testkit::entra::Entra;

const SCOPE: &str = "https://eventhubs.azure.net/.default";

fn service_principal(entra: &Entra) -> Identity {
    serde_json::from_value(entra.settings()).unwrap()
}

fn trusting(entra: &Entra) -> Network {
    Network::default().configured(None, Some(&entra.ca_file())).unwrap()
}

/// Asserts that a result is an error of one kind, whose text holds each of some words.
#[macro_export]
macro_rules! assert_fails {
    ($result:expr, $kind:ident, $($words:expr),+) => {
        match $result {
            Err(hubcap_azure::Error::$kind(text)) => { $(assert!(text.contains($words), "{text}");)+ }
            other => panic!("expected {}, got {other:?}", stringify!($kind)),
        }
    };
}
