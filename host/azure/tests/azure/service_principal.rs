use std::time::Duration;

use azure_core::credentials::TokenCredential;
use base64::prelude::{BASE64_STANDARD, Engine};
use hubcap_azure::{Credential, Error, authority};
use hubcap_net::Network;
use hubcap_settings::{Cloud, Identity, Secret};
use hubcap_testkit::Proxy;
use hubcap_testkit::entra::{ClientCertificate, Entra};
use hubcap_testkit::mock::Reply;
use secrecy::ExposeSecret;
use tempfile::NamedTempFile;

use crate::{SCOPE, assert_fails, service_principal, trusting};

async fn text(credential: &Credential) -> Result<String, Error> {
    credential.token(SCOPE).await.map(|token| token.secret.expose_secret().to_owned())
}

async fn with_certificate(entra: &Entra, bundle: &[u8], password: Option<&str>) -> Result<String, Error> {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bundle).unwrap();
    let identity = Identity {
        client_secret: None,
        client_certificate: Some(Secret::File { file: file.path().into() }),
        client_certificate_password: password.map(|password| Secret::Text(password.into())),
        ..service_principal(entra)
    };
    text(&Credential::new(&identity, &trusting(entra))?).await
}

#[tokio::test]
async fn callers_share_one_token_per_scope_until_it_is_invalidated() {
    let entra = Entra::start();
    let credential = Credential::new(&service_principal(&entra), &trusting(&entra)).unwrap();
    assert!(entra.requests().is_empty());
    let clone = credential.clone();
    let (first, second) = tokio::join!(text(&credential), text(&clone));
    let first = first.unwrap();
    assert!(entra.tokens().is_valid(&first, SCOPE));
    assert_eq!(second.unwrap(), first);
    assert_eq!(credential.get_token(&[SCOPE], None).await.unwrap().token.secret(), first);

    let other = credential.token("https://storage.azure.com/.default").await.unwrap();
    assert!(!format!("{other:?} {credential:?}").contains(other.secret.expose_secret()));
    clone.invalidate();
    assert_ne!(text(&credential).await.unwrap(), first);
    assert_eq!(entra.requests().len(), 3);
}

#[tokio::test]
async fn a_token_is_renewed_halfway_and_outlives_a_failed_renewal() {
    let entra = Entra::start();
    entra.tokens().set_lifetime(Duration::from_secs(8));
    let credential = Credential::new(&service_principal(&entra), &trusting(&entra)).unwrap();
    let first = text(&credential).await.unwrap();
    entra.reply_next(Reply::new(503, "busy"));
    while text(&credential).await.unwrap() == first {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    assert_eq!(entra.requests().len(), 3);
}

#[tokio::test]
async fn a_refusal_has_entras_words_and_a_rotated_secret_is_picked_up() {
    let (entra, file) = (Entra::start(), NamedTempFile::new().unwrap());
    std::fs::write(&file, "stale-secret").unwrap();
    let identity = Identity {
        client_secret: Some(Secret::File { file: file.path().into() }),
        ..service_principal(&entra)
    };
    let credential = Credential::new(&identity, &trusting(&entra)).unwrap();
    let refused = text(&credential).await;
    assert!(!format!("{refused:?}").contains("stale-secret"));
    assert_fails!(
        refused,
        Refused,
        "AADSTS7000215: Invalid client secret provided. Trace ID",
        "client_secret"
    );

    std::fs::write(&file, format!("\u{feff}{}\r\n", Entra::CLIENT_SECRET)).unwrap();
    assert!(entra.tokens().is_valid(&text(&credential).await.unwrap(), SCOPE));
}

#[tokio::test]
async fn outages_and_broken_replies_are_transient() {
    let entra = Entra::start();
    let credential = Credential::new(&service_principal(&entra), &trusting(&entra)).unwrap();
    for (status, body) in [(429, ""), (502, "<html>"), (200, "{}"), (200, r#"{"expires_in":"hidden"}"#)] {
        entra.reply_next(Reply::new(status, body));
        assert!(matches!(text(&credential).await, Err(Error::Retry(text)) if !text.contains("hidden")));
    }
    let untrusting = Credential::new(&service_principal(&entra), &Network::default()).unwrap();
    assert_fails!(text(&untrusting).await, Refused, entra.url(), "certificate");
}

#[tokio::test]
async fn sign_in_goes_through_the_proxy() {
    let (entra, proxy) = (Entra::start(), Proxy::start());
    let network = Network::default().configured(Some(&proxy.url().into()), Some(&entra.ca_file())).unwrap();
    text(&Credential::new(&service_principal(&entra), &network).unwrap()).await.unwrap();
    assert_eq!(proxy.requests()[0].target, format!("127.0.0.1:{}", entra.port()));
}

#[tokio::test]
async fn a_certificate_signs_in_in_every_usual_form() {
    let (entra, certificate, other) =
        (Entra::start(), ClientCertificate::generate(), ClientCertificate::generate());
    entra.register(&certificate);
    let pkcs1 = certificate.openssl(&["rsa", "-traditional"]);
    let triple_des = ["-keypbe", "PBE-SHA1-3DES", "-certpbe", "PBE-SHA1-3DES", "-macalg", "sha1"];
    let forms = [
        (certificate.pem().into_bytes(), None),
        (format!("\u{feff}{}", certificate.pem().replace('\n', " \r\n  ")).into_bytes(), None),
        ((other.public_pem() + &certificate.pem()).into_bytes(), None),
        ([certificate.public_pem().into_bytes(), pkcs1].concat(), None),
        (certificate.pkcs12("word", &[]), Some("word")),
        (certificate.pkcs12("word", &triple_des), Some("word")),
        (certificate.pkcs12("", &[]), None),
        (BASE64_STANDARD.encode(certificate.pkcs12("", &triple_des)).into_bytes(), Some("")),
    ];
    for (bundle, password) in forms {
        assert!(entra.tokens().is_valid(&with_certificate(&entra, &bundle, password).await.unwrap(), SCOPE));
    }
    assert_fails!(with_certificate(&entra, other.pem().as_bytes(), None).await, Refused, "AADSTS700027");
}

#[tokio::test]
async fn an_unusable_certificate_is_explained_before_anything_is_sent() {
    let (entra, certificate) = (Entra::start(), ClientCertificate::generate());
    for (bundle, problem) in [
        (certificate.pkcs12("another", &[]), "client_certificate_password"),
        (certificate.public_pem().into_bytes(), "no private key"),
        (certificate.openssl(&["pkey"]), "no certificate"),
        (certificate.openssl(&["pkcs8", "-topk8", "-passout", "pass:word"]), "encrypted PEM key"),
        (b"not a certificate!".to_vec(), "neither PEM nor PKCS#12"),
    ] {
        assert_fails!(with_certificate(&entra, &bundle, Some("word")).await, Invalid, problem);
    }
    assert!(entra.requests().is_empty());
}

#[test]
fn wrong_settings_are_named() {
    let good = service_principal(&Entra::start());
    for (identity, setting) in [
        (Identity { tenant_id: None, ..good.clone() }, "tenant_id"),
        (Identity { tenant_id: Some("..".into()), ..good.clone() }, "tenant_id"),
        (Identity { client_id: None, ..good.clone() }, "client_id"),
        (Identity { client_secret: None, ..good.clone() }, "client_secret or client_certificate"),
        (Identity { client_certificate: good.client_secret.clone(), ..good.clone() }, "not both"),
        (Identity { authority_host: Some("http://127.0.0.1".into()), ..good.clone() }, "authority_host"),
    ] {
        assert_fails!(Credential::new(&identity, &Network::default()), Invalid, setting);
    }
}

#[test]
fn each_cloud_has_its_authority() {
    for (cloud, address) in [
        (Cloud::Public, "https://login.microsoftonline.com/"),
        (Cloud::UsGovernment, "https://login.microsoftonline.us/"),
        (Cloud::China, "https://login.chinacloudapi.cn/"),
    ] {
        let identity = Identity { cloud: Some(cloud), ..Identity::default() };
        assert_eq!(authority(&identity).unwrap().as_str(), address);
        let replaced =
            Identity { authority_host: Some("https://login.example.test/path".into()), ..identity };
        assert_eq!(authority(&replaced).unwrap().as_str(), "https://login.example.test/");
    }
}
