//! Stand-ins for Entra ID's token endpoint and for App Service's managed identity endpoint.

use std::collections::HashSet;
use std::ops::Deref;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_lc_rs::digest;
use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::mock::{Mock, Reply, Request};

/// A token that was handed out.
#[derive(Clone, Debug)]
pub struct Issued {
    /// The bearer text.
    pub token: String,
    /// What it is for, ending in `/.default`.
    pub scope: String,
    /// Who got it; empty for a system-assigned identity.
    pub client_id: String,
    /// When it stops working.
    pub expires_at: SystemTime,
}

/// Makes tokens and remembers them. Clones share everything.
#[derive(Clone, Default)]
pub struct Tokens(Arc<Mutex<Mint>>);

#[derive(Default)]
struct Mint {
    text: Option<String>,
    lifetime: Option<Duration>,
    issued: Vec<Issued>,
}

impl Tokens {
    /// Every later token is `text`. Otherwise each one is different.
    pub fn set_text(&self, text: &str) {
        self.0.lock().text = Some(text.into());
    }

    /// How long later tokens last, in whole seconds. Otherwise it is an hour.
    pub fn set_lifetime(&self, lifetime: Duration) {
        self.0.lock().lifetime = Some(lifetime);
    }

    /// Every token so far.
    pub fn issued(&self) -> Vec<Issued> {
        self.0.lock().issued.clone()
    }

    /// Whether `token` was issued for `scope` and is still valid.
    pub fn is_valid(&self, token: &str, scope: &str) -> bool {
        let now = SystemTime::now();
        self.issued()
            .iter()
            .any(|issued| issued.token == token && issued.scope == scope && issued.expires_at > now)
    }

    fn issue(&self, scope: String, client_id: String) -> (String, u64) {
        let mut mint = self.0.lock();
        let token = mint.text.clone().unwrap_or_else(|| format!("access-token-{}", mint.issued.len() + 1));
        let lifetime = mint.lifetime.unwrap_or(Duration::from_secs(3600));
        mint.issued.push(Issued {
            token: token.clone(),
            scope,
            client_id,
            expires_at: SystemTime::now() + lifetime,
        });
        (token, lifetime.as_secs())
    }
}

/// An application's self-signed RSA certificate, with its key.
pub struct ClientCertificate {
    certificate: rcgen::Certificate,
    key: rcgen::KeyPair,
}

impl ClientCertificate {
    /// Makes a new one.
    pub fn generate() -> Self {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
        Self { certificate: rcgen::CertificateParams::default().self_signed(&key).unwrap(), key }
    }

    /// The certificate without its key.
    pub fn public_pem(&self) -> String {
        self.certificate.pem()
    }

    /// The key and then the certificate.
    pub fn pem(&self) -> String {
        self.key.serialize_pem() + &self.public_pem()
    }

    /// Both as PKCS#12, written by `openssl pkcs12 -export` with further `flags`.
    pub fn pkcs12(&self, password: &str, flags: &[&str]) -> Vec<u8> {
        self.openssl(&[&["pkcs12", "-export", "-passout", &format!("pass:{password}")], flags].concat())
    }

    /// What `openssl` prints, given `arguments` and [`Self::pem`] as its input.
    pub fn openssl(&self, arguments: &[&str]) -> Vec<u8> {
        let input = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&input, self.pem()).unwrap();
        let output = Command::new("openssl").args(arguments).arg("-in").arg(input.path()).output();
        let output = output.expect("the tests need the openssl command");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }
}

/// Entra ID, over HTTPS, with one tenant and one application. It is also a [`Mock`].
pub struct Entra {
    mock: Mock,
    tokens: Tokens,
    application: Arc<Mutex<Application>>,
}

#[derive(Default)]
struct Application {
    secret: String,
    /// Each thumbprint, with its public key.
    certificates: Vec<(String, Vec<u8>)>,
    federated_token: Option<String>,
    used_assertions: HashSet<String>,
}

type Refusal = (u32, &'static str);

fn require(condition: bool, code: u32, text: &'static str) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err((code, text)) }
}

impl Entra {
    /// The tenant.
    pub const TENANT_ID: &str = "11111111-1111-4111-8111-111111111111";
    /// The application.
    pub const CLIENT_ID: &str = "22222222-2222-4222-8222-222222222222";
    /// The application's first secret. It has characters that a form must escape.
    pub const CLIENT_SECRET: &str = "client~secret+of&the=tests";

    /// Starts it.
    pub fn start() -> Self {
        let application = Application { secret: Self::CLIENT_SECRET.into(), ..Application::default() };
        let (application, tokens) = (Arc::new(Mutex::new(application)), Tokens::default());
        let (registered, mint) = (application.clone(), tokens.clone());
        let mock = Mock::https(move |request| match registered.lock().check(request) {
            Ok(()) => {
                let (token, lifetime) =
                    mint.issue(request.parameter("scope"), request.parameter("client_id"));
                Reply::json(
                    200,
                    &json!({ "token_type": "Bearer", "expires_in": lifetime, "access_token": token }),
                )
            }
            Err((code, text)) => {
                let description = format!("AADSTS{code}: {text}\r\nTrace ID: 0\r\nCorrelation ID: 0");
                let (status, error) =
                    if code >= 700_000 { (401, "invalid_client") } else { (400, "invalid_request") };
                Reply::json(
                    status,
                    &json!({ "error": error, "error_description": description, "error_codes": [code] }),
                )
            }
        });
        Self { mock, tokens, application }
    }

    /// What it issues.
    pub fn tokens(&self) -> &Tokens {
        &self.tokens
    }

    /// The settings that sign in here with the application's first secret.
    pub fn settings(&self) -> Value {
        json!({
            "auth": "service_principal",
            "tenant_id": Self::TENANT_ID,
            "client_id": Self::CLIENT_ID,
            "client_secret": Self::CLIENT_SECRET,
            "authority_host": self.url(),
        })
    }

    /// Accepts assertions signed with the key of `certificate`.
    pub fn register(&self, certificate: &ClientCertificate) {
        let thumbprint = digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, certificate.certificate.der());
        let entry = (BASE64_URL_SAFE_NO_PAD.encode(thumbprint), certificate.key.public_key_raw().to_vec());
        self.application.lock().certificates.push(entry);
    }

    /// Replaces the federated token that it accepts as an assertion.
    pub fn set_federated_token(&self, token: &str) {
        self.application.lock().federated_token = Some(token.into());
    }
}

impl Deref for Entra {
    type Target = Mock;

    fn deref(&self) -> &Mock {
        &self.mock
    }
}

impl Application {
    fn check(&mut self, request: &Request) -> Result<(), Refusal> {
        let is_form = request.header("content-type").starts_with("application/x-www-form-urlencoded");
        require(request.method == "POST" && is_form && request.query.is_empty(), 90014, "Post a form.")?;
        require(
            request.path == format!("/{}/oauth2/v2.0/token", Entra::TENANT_ID),
            90002,
            "Tenant not found.",
        )?;
        require(request.parameter("grant_type") == "client_credentials", 70003, "Unsupported grant type.")?;
        require(request.parameter("scope").ends_with("/.default"), 70011, "The scope is not valid.")?;
        require(request.parameter("client_id") == Entra::CLIENT_ID, 700_016, "Application not found.")?;
        let (secret, assertion) = (request.parameter("client_secret"), request.parameter("client_assertion"));
        require(secret.is_empty() != assertion.is_empty(), 7_000_218, "Send one secret or one assertion.")?;
        if assertion.is_empty() {
            return require(secret == self.secret, 7_000_215, "Invalid client secret provided.");
        }
        let kind = request.parameter("client_assertion_type");
        require(
            kind == "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
            90023,
            "Wrong assertion type.",
        )?;
        if self.federated_token.as_ref() == Some(&assertion) {
            return Ok(());
        }
        self.check_signed(&assertion, &format!("https://{}{}", request.header("host"), request.path))
    }

    fn check_signed(&mut self, assertion: &str, audience: &str) -> Result<(), Refusal> {
        let malformed = (50027, "The JWT is invalid or malformed.");
        let decode = |part: &str| BASE64_URL_SAFE_NO_PAD.decode(part).map_err(|_| malformed);
        let object = |part: &str| serde_json::from_slice::<Value>(&decode(part)?).map_err(|_| malformed);
        let (signed, signature) = assertion.rsplit_once('.').ok_or(malformed)?;
        let (header, claims) = signed.split_once('.').ok_or(malformed)?;
        let (header, claims) = (object(header)?, object(claims)?);

        let known = self.certificates.iter().find(|(thumbprint, _)| header["x5t"] == *thumbprint);
        let (_, key) = known.ok_or((700_027, "The certificate is not registered on the application."))?;
        let verdict = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key)
            .verify(signed.as_bytes(), &decode(signature)?);
        require(header["alg"] == "RS256" && verdict.is_ok(), 700_027, "The signature is invalid.")?;
        require(claims["aud"] == audience, 700_023, "The audience does not match the token endpoint.")?;
        let is_own = claims["iss"] == Entra::CLIENT_ID && claims["sub"] == Entra::CLIENT_ID;
        require(is_own, 700_021, "The assertion is another application's.")?;
        let (from, to) = claims["nbf"].as_u64().zip(claims["exp"].as_u64()).ok_or(malformed)?;
        require((from..to).contains(&unix_time()), 700_024, "The assertion is not within its time range.")?;
        let is_new = self.used_assertions.insert(claims["jti"].as_str().ok_or(malformed)?.into());
        require(is_new, 50013, "The assertion has been used before.")
    }
}

/// The managed identity endpoint of App Service and Container Apps, over HTTP. It is also a [`Mock`].
pub struct AppService {
    mock: Mock,
    tokens: Tokens,
}

impl AppService {
    /// The secret that callers must send.
    pub const HEADER: &str = "identity-header-of-the-tests";
    /// The one user-assigned identity. There is a system-assigned one too.
    pub const CLIENT_ID: &str = "33333333-3333-4333-8333-333333333333";

    /// Starts it.
    pub fn start() -> Self {
        let tokens = Tokens::default();
        let mint = tokens.clone();
        let mock = Mock::http(move |request| {
            let refuse = |status: u16, message: &str| {
                Reply::json(status, &json!({ "statusCode": status, "message": message }))
            };
            let (resource, client_id) = (request.parameter("resource"), request.parameter("client_id"));
            let is_call = request.method == "GET" && request.path == "/msi/token";
            if request.header("x-identity-header") != Self::HEADER {
                refuse(401, "The identity header is missing or wrong.")
            } else if !is_call || request.parameter("api-version") != "2019-08-01" {
                refuse(400, "The method, the path or api-version is wrong.")
            } else if resource.is_empty() || resource.ends_with("/.default") {
                refuse(400, "The resource is missing, or is a scope.")
            } else if !["", Self::CLIENT_ID].contains(&client_id.as_str()) {
                refuse(400, "Unable to load the proper Managed Identity.")
            } else {
                let (token, lifetime) = mint.issue(format!("{resource}/.default"), client_id);
                let expires_on = (unix_time() + lifetime).to_string();
                let body = json!({
                    "access_token": token, "expires_on": expires_on, "resource": resource, "token_type": "Bearer",
                });
                Reply::json(200, &body)
            }
        });
        Self { mock, tokens }
    }

    /// The variables that send a process here. Without both, it would call the real metadata address.
    pub fn environment(&self) -> [(&'static str, String); 2] {
        [("IDENTITY_ENDPOINT", format!("{}/msi/token", self.url())), ("IDENTITY_HEADER", Self::HEADER.into())]
    }

    /// What it issues.
    pub fn tokens(&self) -> &Tokens {
        &self.tokens
    }
}

impl Deref for AppService {
    type Target = Mock;

    fn deref(&self) -> &Mock {
        &self.mock
    }
}

fn unix_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}
