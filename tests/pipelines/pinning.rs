//! `certificate_sha256`, against certificates that OpenSSL makes as Splunk's are made.

use std::process::Command;

use hubcap_testkit::mock::{Mock, Reply, TlsVersion};
use serde_json::json;

use crate::support::Rig;

/// It has no extensions, and so no subjectAltName.
struct Stock {
    certificate: String,
    key: String,
    /// As OpenSSL prints it.
    fingerprint: String,
}

impl Stock {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let openssl = |arguments: &str| {
            let output =
                Command::new("openssl").args(arguments.split(' ')).current_dir(&folder).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            String::from_utf8(output.stdout).unwrap()
        };
        openssl(
            "req -new -newkey rsa:2048 -nodes -keyout key -out request -subj /CN=SplunkServerDefaultCert",
        );
        openssl("x509 -req -in request -signkey key -out certificate");
        let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
        let printed = openssl("x509 -noout -fingerprint -sha256 -in certificate");
        let fingerprint = printed.split_once('=').unwrap().1.trim().to_owned();
        Self { certificate: read("certificate"), key: read("key"), fingerprint }
    }

    fn serve(&self, key: &str, version: TlsVersion) -> Mock {
        Mock::https_as(&self.certificate, key, version, |_| Reply::json(200, &json!({"code": 0})))
    }

    fn digits(&self) -> String {
        self.fingerprint.replace(':', "").to_lowercase()
    }
}

fn destination(kind: &str, url: &str, fingerprint: Option<&str>) -> String {
    let keys = if kind == "http" { "" } else { "token = 't'\ngzip = false" };
    let pin = fingerprint.map(|digits| format!("certificate_sha256 = '{digits}'")).unwrap_or_default();
    format!("type = '{kind}'\nurl = '{url}'\n{keys}\n{pin}")
}

#[test]
fn the_error_gives_the_fingerprint_that_makes_a_stock_certificate_work() {
    let stock = Stock::new();
    for (kind, version) in [("splunk_hec", TlsVersion::V1_2), ("http", TlsVersion::V1_3)] {
        let server = stock.serve(&stock.key, version);
        let rig = Rig::simple("", &destination(kind, server.url(), None));
        rig.append_ids(0..1);
        let said = rig.run_to_pause();
        assert!(said.contains(&format!("certificate_sha256 = \"{}\"", stock.digits())), "{said}");
        rig.deliver("", &destination(kind, server.url(), Some(&stock.fingerprint)));
        rig.run_to_end();
        assert_eq!(server.requests().len(), 1);
    }
}

#[test]
fn another_certificate_gets_nothing_and_neither_does_a_copy_without_its_key() {
    let (stock, other) = (Stock::new(), Stock::new());
    for version in [TlsVersion::V1_2, TlsVersion::V1_3] {
        let servers = [
            (other.serve(&other.key, version), other.digits()),
            (stock.serve(&other.key, version), "BadSignature".into()),
        ];
        for (server, cause) in servers {
            let rig = Rig::simple("", &destination("splunk_hec", server.url(), Some(&stock.digits())));
            rig.append_ids(0..1);
            let said = rig.run_to_pause();
            assert!(said.contains(&cause) && server.requests().is_empty(), "{said}");
        }
    }
}

#[test]
fn a_pin_that_would_protect_nothing_is_refused() {
    let digits = "ab".repeat(32);
    let rig = Rig::simple("", &destination("http", "https://127.0.0.1:1", Some(&digits[2..])));
    rig.project.run(&["validate"]).exited_with(2).says(&["64 hex digits", "openssl"]);
    rig.deliver("", &destination("http", "http://127.0.0.1:1", Some(&digits)));
    rig.project.run(&["run", "--until-end"]).exited_with(2).says(&["needs an https address"]);
}
