//! Each way of signing in, from the configuration to a token that the hub accepts.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use hubcap_testkit::entra::{AppService, ClientCertificate, Entra, Tokens};
use hubcap_testkit::{Output, Project, eventually};
use serde_json::{Value, json};

use crate::support::{HOUR, HUB, Hub, TOKEN, consume, counts, merged, project, project_for};

const SCOPE: &str = "https://eventhubs.azure.net/.default";
const PASSWORD: &str = "password-of-the-bundle";
const FEDERATED_TOKEN: &str = "token-from-kubernetes";
/// `eyJ` begins every signed assertion, and `MII` every key.
const SECRETS: [&str; 7] =
    [TOKEN, "client~secret", PASSWORD, FEDERATED_TOKEN, AppService::HEADER, "eyJ", "MII"];

/// A hub, and both places that hand out the token it accepts.
struct Azure {
    hub: Hub,
    entra: Entra,
    machine: AppService,
}

impl Azure {
    fn start() -> Self {
        let azure = Self { hub: Hub::start(1), entra: Entra::start(), machine: AppService::start() };
        azure.entra.tokens().set_text(TOKEN);
        azure.machine.tokens().set_text(TOKEN);
        azure
    }

    fn project(&self, keys: &Value) -> Project {
        let project = self.hub.entra_project(&self.entra, keys).env("AZURE_AUTHORITY_HOST", self.entra.url());
        self.machine
            .environment()
            .into_iter()
            .fold(project, |project, (name, value)| project.env(name, value))
    }

    fn service_principal(&self, keys: &Value) -> Project {
        self.project(&merged(&self.entra.settings(), keys))
    }

    fn default_credential(&self) -> Project {
        let project = self.project(&json!({ "auth": "default_credential" }));
        project.env("AZURE_TENANT_ID", Entra::TENANT_ID).env("AZURE_CLIENT_ID", Entra::CLIENT_ID)
    }

    /// Sends an event, and checks that `issuer` gave `client_id` the token for it.
    #[track_caller]
    fn assert_signs_in(&self, project: &Project, issuer: &Tokens, client_id: &str) {
        let (events, tokens) = (self.hub.stored().len(), issuer.issued().len());
        send(project).success();
        assert_eq!(self.hub.stored().len(), events + 1);
        let issued = issuer.issued().split_off(tokens);
        let asked: Vec<_> = issued.iter().map(|token| (&*token.scope, &*token.client_id)).collect();
        assert_eq!(asked, [(SCOPE, client_id)]);
    }

    fn certificate(&self) -> ClientCertificate {
        let certificate = ClientCertificate::generate();
        self.entra.register(&certificate);
        certificate
    }
}

#[track_caller]
fn send(project: &Project) -> Output {
    project.run(&["send", "x", "--log-level", "trace"]).hides(&SECRETS)
}

#[test]
fn a_service_principal_signs_in_with_a_secret() {
    let azure = Azure::start();
    let project = azure.service_principal(&json!({ "client_secret": { "env": "APP_SECRET" } }));
    let project = project.env("APP_SECRET", Entra::CLIENT_SECRET);
    azure.assert_signs_in(&project, azure.entra.tokens(), Entra::CLIENT_ID);
    let output = project.run(&["consume", "--until-end", "--log-level", "trace", "--log-format", "json"]);
    assert_eq!(output.success().hides(&SECRETS).json()["body"], "x");
}

#[test]
fn a_service_principal_signs_in_with_a_pem_or_pkcs12_certificate() {
    let azure = Azure::start();
    let certificate = azure.certificate();
    let application = merged(&azure.entra.settings(), &json!({ "client_secret": null }));
    for keys in [
        json!({ "client_certificate": "app.pem" }),
        json!({ "client_certificate": certificate.pem() }),
        json!({ "client_certificate": { "file": "app.pfx" }, "client_certificate_password": PASSWORD }),
    ] {
        let project = azure.project(&merged(&application, &keys));
        project.write("app.pem", certificate.pem());
        project.write("app.pfx", certificate.pkcs12(PASSWORD, &[]));
        azure.assert_signs_in(&project, azure.entra.tokens(), Entra::CLIENT_ID);
    }
}

#[test]
fn a_managed_identity_is_the_systems_or_the_one_named() {
    let azure = Azure::start();
    for client_id in [None, Some(AppService::CLIENT_ID)] {
        let project = azure.project(&json!({ "auth": "managed_identity", "client_id": client_id }));
        azure.assert_signs_in(&project, azure.machine.tokens(), client_id.unwrap_or_default());
    }
}

#[test]
fn the_default_chain_takes_an_application_from_the_environment() {
    let azure = Azure::start();
    azure.entra.set_federated_token(FEDERATED_TOKEN);
    let certificate = azure.certificate();
    for (name, value) in [
        ("AZURE_CLIENT_SECRET", Entra::CLIENT_SECRET),
        ("AZURE_CLIENT_CERTIFICATE_PATH", "app.pem"),
        ("AZURE_FEDERATED_TOKEN_FILE", "token"),
    ] {
        let project = azure.default_credential().env(name, value);
        project.write("app.pem", certificate.pem());
        project.write("token", FEDERATED_TOKEN);
        azure.assert_signs_in(&project, azure.entra.tokens(), Entra::CLIENT_ID);
    }
    assert!(azure.machine.requests().is_empty());
}

#[test]
fn the_default_chain_goes_on_to_managed_identity_and_then_the_azure_cli() {
    let azure = Azure::start();
    azure.assert_signs_in(
        &azure.project(&json!({ "auth": "default_credential" })),
        azure.machine.tokens(),
        "",
    );

    // This machine has no managed identity with the application's id.
    let project = azure.default_credential();
    send(&project).exited_with(1).says(&["AZURE_CLIENT_SECRET", "Managed Identity", "az not found"]);
    let reply = json!({ "accessToken": TOKEN, "expires_on": 4_102_444_800_u64, "tokenType": "Bearer" });
    let az = project.write("bin/az", format!("#!/bin/sh\necho '{reply}'\n"));
    std::fs::set_permissions(az, std::fs::Permissions::from_mode(0o700)).unwrap();
    send(&project).success();
    assert_eq!(azure.hub.stored().len(), 2);
}

#[test]
fn a_failed_sign_in_names_the_cause_or_the_role() {
    let azure = Azure::start();
    let wrong = azure.service_principal(&json!({ "client_secret": "client~secret-that-expired" }));
    send(&wrong).exited_with(1).says(&["AADSTS7000215", "client_secret"]);

    azure.entra.tokens().set_text(&format!("{TOKEN}-with-no-role"));
    send(&azure.service_principal(&json!({}))).exited_with(1).says(&["Azure Event Hubs Data Sender"]);
    assert!(azure.hub.stored().is_empty());
}

#[test]
fn a_ready_made_signature_works_until_it_expires() {
    let hub = Hub::start(1);
    let signed = |lifetime| {
        let key = format!("SharedAccessKeyName=RootManageSharedAccessKey;SharedAccessKey={}", hub.key());
        let signature = format!("SharedAccessSignature={}", hub.signature(HUB, lifetime));
        project_for(&hub.connection_string().replace(&key, &signature), "")
    };
    let project = signed(HOUR);
    send(&project).success().hides(&["sig="]);
    assert_eq!(consume(&project, &[]).len(), 1);
    send(&signed(Duration::ZERO)).exited_with(1).says(&["expired"]).hides(&["sig="]);
}

#[test]
fn a_key_in_a_file_rotates_without_a_restart() {
    let hub = Hub::start(1);
    let project = project().config("[connections.plant]\nconnection_string = { file = 'key.txt' }");
    project.write("key.txt", hub.connection_string());
    let mut sender = project.spawn(&["send", "--log-level", "trace"]);
    let mut reader = project.spawn(&["consume", "--format", "body", "--log-level", "trace"]);
    sender.write("1\n");
    assert_eq!(reader.next_line(), "1");

    let keys = [hub.key(), hub.rotate_key()];
    project.write("key.txt", hub.connection_string());
    hub.cut_connections();
    eventually("the reader to sign in again", || (hub.counters().refused_put_tokens > 0).then_some(()));
    sender.write("2\n");
    assert_eq!(reader.next_line(), "2");
    assert_eq!(counts(&sender.wait().success().hides(&[&keys[0], &keys[1]]))[..3], [2, 0, 0]);
    reader.terminate().success().hides(&[&keys[0], &keys[1]]);
}
