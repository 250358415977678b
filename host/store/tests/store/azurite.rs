//! One Azurite for the tests that run at the same time, and ways to reach it without the code under test.

use std::sync::{Arc, Mutex, Weak};

use hubcap_net::Network;
use hubcap_settings::Connection;
use hubcap_testkit::{Azurite, Process, peers};
use serde_json::Value;

use crate::blob_connection;

pub struct Account {
    pub azurite: Azurite,
    pub sas: String,
}

impl Account {
    pub fn shared() -> Arc<Self> {
        static RUNNING: Mutex<Weak<Account>> = Mutex::new(Weak::new());
        let mut running = RUNNING.lock().unwrap();
        let account = running.upgrade().unwrap_or_else(|| {
            let azurite = Azurite::start();
            let sas = microsoft(&["sas", &azurite.connection_string()]).as_str().unwrap().into();
            Arc::new(Self { azurite, sas })
        });
        *running = Arc::downgrade(&account);
        account
    }

    pub fn connection(&self, container: &str) -> Connection {
        blob_connection(&self.azurite.connection_string(), container)
    }

    /// Uploads `container/blob`.
    pub async fn upload(&self, path: &str, metadata: &[(&str, &str)], body: &str) {
        let mut request = self.put(path, "").header("x-ms-blob-type", "BlockBlob").body(body.to_owned());
        request = request.header("content-length", body.len());
        for (key, value) in metadata {
            request = request.header(format!("x-ms-meta-{key}"), *value);
        }
        request.send().await.unwrap().error_for_status().unwrap();
    }

    pub async fn lease(&self, path: &str) {
        let request = self.put(path, "&comp=lease").header("x-ms-lease-action", "acquire");
        request
            .header("x-ms-lease-duration", "-1")
            .body("")
            .send()
            .await
            .unwrap()
            .error_for_status()
            .unwrap();
    }

    fn put(&self, path: &str, query: &str) -> reqwest::RequestBuilder {
        Network::default().http().unwrap().put(format!(
            "{}/{path}?{}{query}",
            self.azurite.endpoint(),
            self.sas
        ))
    }
}

pub fn microsoft(arguments: &[&str]) -> Value {
    let mut command = peers::node(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/store/microsoft.cjs"));
    Process::spawn(command.env("NODE_PATH", peers::node_modules()).args(arguments)).wait().success().json()
}
