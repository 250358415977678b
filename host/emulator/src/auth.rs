//! Keys, tokens, and what a connection may do with the tokens that it has put.

use std::collections::HashMap;

use aws_lc_rs::{constant_time, hmac};
use base64::{Engine, engine::general_purpose::STANDARD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::address::Address;
use crate::refusal::{LIMIT_EXCEEDED, Refusal, UNAUTHORIZED};

const SIGNATURE_PREFIX: &str = "SharedAccessSignature ";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const MAX_GRANTS: usize = 10_000;

/// What a key or token allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rights {
    /// Sending only.
    Send,
    /// Receiving only.
    Listen,
    /// Sending and receiving.
    Manage,
}

/// Makes a SAS token for `resource`, a URI such as `sb://127.0.0.1/hub`, that expires at `expiry` Unix seconds.
pub fn shared_access_signature(resource: &str, key_name: &str, key: &str, expiry: i64) -> String {
    let resource = utf8_percent_encode(resource, RESERVED).to_string();
    let signature = sign(key, &resource, &expiry.to_string());
    let signature = utf8_percent_encode(&signature, RESERVED);
    let key_name = utf8_percent_encode(key_name, RESERVED);
    format!("{SIGNATURE_PREFIX}sr={resource}&sig={signature}&se={expiry}&skn={key_name}")
}

fn sign(key: &str, resource: &str, expiry: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes());
    STANDARD.encode(hmac::sign(&key, format!("{resource}\n{expiry}").as_bytes()))
}

fn same_secret(left: &str, right: &str) -> bool {
    constant_time::verify_slices_are_equal(left.as_bytes(), right.as_bytes()).is_ok()
}

/// Rights over a part of the namespace until a time in Unix milliseconds.
#[derive(Clone, Debug)]
pub(crate) struct Grant {
    pub scope: Address,
    pub rights: Rights,
    pub expires: i64,
}

/// The secrets that the namespace knows.
#[derive(Clone, Default)]
pub(crate) struct Credentials {
    /// By key name.
    pub keys: HashMap<String, (String, Rights)>,
    /// By the token's whole text.
    pub jwts: HashMap<String, Grant>,
}

impl Credentials {
    /// Checks the user and password of SASL PLAIN.
    pub fn check_password(&self, key_name: &str, password: &str) -> Option<Grant> {
        let (key, rights) = self.keys.get(key_name)?;
        same_secret(key, password).then(|| Grant {
            scope: Address::default(),
            rights: *rights,
            expires: i64::MAX,
        })
    }

    /// Checks that a SAS token or JWT is good for `audience` at `now`.
    pub fn check_token(&self, token: &str, audience: &Address, now: i64) -> Result<Grant, Refusal> {
        let grant = match token.strip_prefix(SIGNATURE_PREFIX) {
            Some(fields) => self.check_signature(fields)?,
            None => self.jwts.get(token).cloned().ok_or_else(invalid_signature)?,
        };
        if grant.expires <= now {
            let time = jiff::Timestamp::from_millisecond(grant.expires).unwrap_or_default();
            let time = time.strftime("%Y-%m-%d %H:%M:%SZ");
            return Err(Refusal::auth_failed(format!(
                "ExpiredToken: The token is expired. Expiration time: '{time}'"
            )));
        }
        let (signed, asked) = (&grant.scope.host, &audience.host);
        if !grant.scope.covers(audience) || !(signed == asked || signed.is_empty() || asked.is_empty()) {
            return Err(Refusal::auth_failed("InvalidAudience: The token has an invalid audience."));
        }
        Ok(Grant { scope: audience.clone(), ..grant })
    }

    fn check_signature(&self, fields: &str) -> Result<Grant, Refusal> {
        let malformed =
            || Refusal::auth_failed("MalformedToken: The token is not a valid shared access signature.");
        let field = |name| fields.split('&').find_map(|pair| pair.strip_prefix(name)).ok_or_else(malformed);
        let decode = |text| percent_decode_str(text).decode_utf8_lossy();
        let (resource, expiry) = (field("sr=")?, field("se=")?);
        let seconds: i64 = expiry.parse().map_err(|_| malformed())?;
        let (key, rights) = self.keys.get(&*decode(field("skn=")?)).ok_or_else(invalid_signature)?;
        // SDKs differ in how they encode the resource, so it is signed exactly as received.
        if !same_secret(&sign(key, resource, expiry), &decode(field("sig=")?)) {
            return Err(invalid_signature());
        }
        let scope = Address::of_resource(&decode(resource));
        Ok(Grant { scope, rights: *rights, expires: seconds.saturating_mul(1000) })
    }
}

fn invalid_signature() -> Refusal {
    Refusal::auth_failed("InvalidSignature: The token has an invalid signature.")
}

/// Whether `token` is of the `type` that a put-token request names.
pub(crate) fn is_of_type(token: &str, token_type: &str) -> bool {
    token_type == if token.starts_with(SIGNATURE_PREFIX) { "servicebus.windows.net:sastoken" } else { "jwt" }
}

/// The tokens of one connection: the latest for each audience.
#[derive(Debug, Default)]
pub(crate) struct Grants(Vec<Grant>);

impl Grants {
    pub fn put(&mut self, grant: Grant) -> Result<(), Refusal> {
        self.0.retain(|earlier| earlier.scope.segments != grant.scope.segments);
        if self.0.len() >= MAX_GRANTS {
            return Err(Refusal::new(LIMIT_EXCEEDED, "The connection holds too many tokens."));
        }
        self.0.push(grant);
        Ok(())
    }

    /// Fails unless a token that has not expired allows `needed` on `address`.
    pub fn check(&self, address: &Address, needed: Rights, now: i64) -> Result<(), Refusal> {
        let suitable = |grant: &&Grant| {
            grant.scope.covers(address) && (grant.rights == needed || grant.rights == Rights::Manage)
        };
        let description = match self.0.iter().filter(suitable).map(|grant| grant.expires).max() {
            Some(expires) if expires > now => return Ok(()),
            Some(_) => format!("ExpiredToken: The token is expired. Resource: '{}'.", address.path()),
            None => format!(
                "Unauthorized access. '{needed:?}' claim(s) are required to perform this operation. \
                 Resource: '{}'.",
                address.path()
            ),
        };
        Err(Refusal::new(UNAUTHORIZED, description))
    }

    /// Whether a token for the hub, or for any part of it, lets the connection read its properties.
    pub fn reach(&self, hub: &Address, now: i64) -> bool {
        self.0
            .iter()
            .any(|grant| grant.expires > now && (grant.scope.covers(hub) || hub.covers(&grant.scope)))
    }
}
