//! These identities come from the environment, so each sign-in runs in a copy of this program.
#![cfg(unix)]

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use hubcap_azure::Credential;
use hubcap_net::Network;
use hubcap_testkit::entra::{AppService, ClientCertificate, Entra};
use hubcap_testkit::mock::Reply;
use hubcap_testkit::{Process, Proxy};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::SCOPE;

/// The test that, in the copy, signs in instead.
const ENTRY: &str = "machine_identity::a_managed_identity_never_uses_the_proxy";

struct Machine {
    entra: Entra,
    endpoint: AppService,
    proxy: Proxy,
    /// Also the whole `PATH`, so that no real `az` can run.
    folder: TempDir,
}

impl Machine {
    fn new() -> Self {
        Self {
            entra: Entra::start(),
            endpoint: AppService::start(),
            proxy: Proxy::start(),
            folder: TempDir::new().unwrap(),
        }
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.folder.path().join(name);
        std::fs::write(&path, contents).unwrap();
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o700)).unwrap();
        path.to_str().unwrap().into()
    }

    /// The token, or the error in its debug form. It also checks that the fullest log holds no secret.
    fn sign_in(&self, identity: Value, variables: &[(&str, &str)]) -> String {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", ENTRY, "--nocapture"]).env_clear().env("PATH", self.folder.path());
        command.envs(self.endpoint.environment()).env("AZURE_AUTHORITY_HOST", self.entra.url());
        command.env("SIGN_IN", json!([identity, self.proxy.url(), self.entra.ca_file()]).to_string());
        let output = Process::spawn(command.envs(variables.iter().copied())).wait().success();
        for secret in [AppService::HEADER, "client~secret", "from-kubernetes", "access-token-", "eyJ"] {
            assert!(!output.stderr.contains(secret), "the log holds {secret}: {}", output.stderr);
        }
        output.stdout.split_once("outcome: ").unwrap().1.lines().next().unwrap().into()
    }

    fn as_application(&self, variables: &[(&str, &str)]) -> String {
        let ids = [("AZURE_TENANT_ID", Entra::TENANT_ID), ("AZURE_CLIENT_ID", Entra::CLIENT_ID)];
        self.sign_in(json!({ "auth": "default_credential" }), &[&ids, variables].concat())
    }
}

async fn sign_in_here(request: &str) {
    tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(std::io::stderr).init();
    let (identity, proxy, ca_file): (_, String, String) = serde_json::from_str(request).unwrap();
    let network = Network::default().configured(Some(&proxy.into()), Some(ca_file.as_ref())).unwrap();
    match Credential::new(&identity, &network).unwrap().token(SCOPE).await {
        Ok(token) => println!("outcome: {}", token.secret.expose_secret()),
        Err(error) => println!("outcome: {error:?}"),
    }
}

#[tokio::test]
async fn a_managed_identity_never_uses_the_proxy() {
    if let Ok(request) = std::env::var("SIGN_IN") {
        return sign_in_here(&request).await;
    }
    let machine = Machine::new();
    for client_id in [None, Some(AppService::CLIENT_ID)] {
        let token = machine.sign_in(json!({ "auth": "managed_identity", "client_id": client_id }), &[]);
        let issued = machine.endpoint.tokens().issued().pop().unwrap();
        assert_eq!(
            (issued.token, &*issued.scope, &*issued.client_id),
            (token, SCOPE, client_id.unwrap_or_default())
        );
    }
    let refused = machine.sign_in(json!({ "auth": "managed_identity", "client_id": "unknown" }), &[]);
    assert!(refused.starts_with("Refused") && refused.contains("client_id is unknown"), "{refused}");
    assert!(machine.proxy.requests().is_empty());
}

#[test]
fn the_chain_begins_with_the_environment_and_then_workload_identity() {
    let (machine, certificate) = (Machine::new(), ClientCertificate::generate());
    machine.entra.register(&certificate);
    machine.entra.set_federated_token("from-kubernetes");
    let (bundle, federated) = (
        machine.write("app.pfx", certificate.pkcs12("word", &[])),
        machine.write("token", "from-kubernetes\n"),
    );
    let variables = [
        ("AZURE_CLIENT_SECRET", Entra::CLIENT_SECRET),
        ("AZURE_CLIENT_CERTIFICATE_PATH", &bundle),
        ("AZURE_CLIENT_CERTIFICATE_PASSWORD", "word"),
        ("AZURE_FEDERATED_TOKEN_FILE", &federated),
    ];
    for (from, sent) in
        [(0, "client_secret="), (1, "client_assertion=ey"), (3, "client_assertion=from-kubernetes&")]
    {
        let token = machine.as_application(&variables[from..]);
        assert!(machine.entra.tokens().is_valid(&token, SCOPE), "{token}");
        assert!(machine.entra.requests().pop().unwrap().body.contains(sent));
    }
    assert!(machine.endpoint.requests().is_empty());
}

#[test]
fn a_broken_environment_credential_does_not_become_another_identity() {
    let machine = Machine::new();
    assert!(machine.as_application(&[("AZURE_CLIENT_SECRET", "wrong")]).contains("AADSTS7000215"));
    assert!(
        machine
            .sign_in(json!({}), &[("AZURE_CLIENT_SECRET", "alone")])
            .contains("AZURE_TENANT_ID is not set")
    );
    assert!(machine.endpoint.requests().is_empty());
}

#[test]
fn the_chain_ends_with_managed_identity_and_then_the_cli() {
    let machine = Machine::new();
    let token = machine.sign_in(json!({}), &[("AZURE_CLIENT_ID", AppService::CLIENT_ID)]);
    let issued = machine.endpoint.tokens().issued().pop().unwrap();
    assert_eq!((issued.token, &*issued.client_id), (token, AppService::CLIENT_ID));

    let unassigned = [("AZURE_CLIENT_ID", "unassigned")];
    let nothing = machine.sign_in(json!({}), &unassigned);
    for words in ["Refused", "AZURE_CLIENT_SECRET", "Unable to load", "az not found"] {
        assert!(nothing.contains(words), "{nothing}");
    }

    let reply = r#"{\"accessToken\": \"az $*\", \"expires_on\": 4102444800, \"tokenType\": \"Bearer\"}"#;
    machine.write("az", format!("#!/bin/sh\necho \"{reply}\"\n"));
    let token = machine.sign_in(json!({ "tenant_id": "plant" }), &unassigned);
    assert_eq!(token, format!("az account get-access-token -o json --scope {SCOPE} --tenant plant"));

    (0..6).for_each(|_| machine.endpoint.reply_next(Reply::new(503, "")));
    assert!(machine.sign_in(json!({}), &[]).starts_with("Retry"));
}

#[test]
fn a_managed_identity_is_asked_again_after_a_passing_fault() {
    for statuses in [[404, 410], [429, 500]] {
        let machine = Machine::new();
        statuses.into_iter().for_each(|status| machine.endpoint.reply_next(Reply::new(status, "")));
        let token = machine.sign_in(json!({}), &[]);
        assert_eq!(token, machine.endpoint.tokens().issued()[0].token);
    }
}

#[test]
fn under_workload_identity_a_managed_identity_uses_the_federated_token() {
    let machine = Machine::new();
    machine.entra.set_federated_token("from-kubernetes");
    let federated = machine.write("token", "from-kubernetes");
    let token = machine.sign_in(
        json!({ "auth": "managed_identity", "client_id": Entra::CLIENT_ID, "cloud": "china" }),
        &[("AZURE_TENANT_ID", Entra::TENANT_ID), ("AZURE_FEDERATED_TOKEN_FILE", &federated)],
    );
    assert!(machine.entra.tokens().is_valid(&token, SCOPE), "{token}");
    assert!(machine.endpoint.requests().is_empty());
}
