//! Makes the copy of a configuration that the connector sees.
//!
//! It keeps only what the schema knows to be no secret, so a secret under a misspelt key stays out too.

use std::path::Path;

use hubcap_azure::ConnectionString;
use hubcap_settings::{Secret, check};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::Value;

use crate::config::anchor_secret;
use crate::shapes::{Holds, gather_shapes, item_schema, member_schema};
use crate::{Policy, SecretFacts};

/// A configuration with no secrets in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Redacted {
    /// The configuration. Each secret is an empty string, and an unknown key holds null.
    pub json: Value,
    /// What is known of each secret.
    pub secrets: Vec<SecretFacts>,
}

/// What to make of a secret that cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unset {
    /// It is a problem now.
    Problem,
    /// It is an error only for a call that needs it.
    Later,
}

pub(crate) fn redact(config: &Value, base: &Path, policy: &Policy, unset: Unset) -> Redacted {
    let mut walk = Walk { base, policy, unset, path: Vec::new(), secrets: Vec::new() };
    Redacted { json: walk.copy(config, check::schema()), secrets: walk.secrets }
}

struct Walk<'a> {
    base: &'a Path,
    policy: &'a Policy,
    unset: Unset,
    path: Vec<String>,
    secrets: Vec<SecretFacts>,
}

impl Walk<'_> {
    fn copy(&mut self, value: &Value, schema: &'static Value) -> Value {
        let mut shapes = Vec::new();
        if !value.is_null() && gather_shapes(schema, &mut shapes) == Holds::Secret {
            let facts = self.facts(value);
            self.secrets.push(facts);
            return "".into();
        }
        match value {
            Value::Object(table) => {
                let copy_member = |(key, member): (&String, &Value)| {
                    self.path.push(key.clone());
                    let copy = match member_schema(&shapes, table.get("type"), key) {
                        Some(schema) => self.copy(member, schema),
                        None => Value::Null,
                    };
                    self.path.pop();
                    (key.clone(), copy)
                };
                table.iter().map(copy_member).collect()
            }
            Value::Array(items) => {
                let schema = item_schema(&shapes);
                let copy_item = |(index, item): (usize, &Value)| {
                    self.path.push(index.to_string());
                    let copy = schema.map_or(Value::Null, |schema| self.copy(item, schema));
                    self.path.pop();
                    copy
                };
                items.iter().enumerate().map(copy_item).collect()
            }
            Value::String(text) if self.is_misplaced_secret(text) => "<a secret in the wrong place>".into(),
            other => other.clone(),
        }
    }

    fn is_misplaced_secret(&self, text: &str) -> bool {
        holds_key(text) && self.path.first().is_some_and(|table| table != "functions")
    }

    fn facts(&self, value: &Value) -> SecretFacts {
        let mut facts = SecretFacts { path: self.path.clone(), ..SecretFacts::default() };
        let Ok(mut secret) = Secret::deserialize(value) else {
            facts.problem = Some(match value.get("default") {
                Some(_) => "a secret takes no `default`".into(),
                None => r#"a secret is text, { env = "NAME" } or { file = "path" }"#.into(),
            });
            return facts;
        };
        let is_certificate = self.path.last().is_some_and(|key| key == "client_certificate");
        anchor_secret(&mut secret, self.base, is_certificate);
        if is_secret_in_place_of_name(&secret) {
            facts.problem =
                Some("a variable's name or a path belongs here, and this looks like a secret".into());
            return facts;
        }
        if !self.policy.may_read(&secret) {
            return facts;
        }
        let text = if is_certificate { secret.read_bytes().map(|_| "".into()) } else { secret.read() };
        match text {
            Ok(text) => {
                facts.is_set = true;
                facts.problem = self.examine(text.expose_secret(), &mut facts).err();
            }
            Err(error) if self.unset == Unset::Problem => facts.problem = Some(error.to_string()),
            Err(_) => {}
        }
        facts
    }

    fn examine(&self, text: &str, facts: &mut SecretFacts) -> Result<(), String> {
        match self.path.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
            ["connections", _, "connection_string"] => {
                let parsed = ConnectionString::parse(text).map_err(|error| error.to_string())?;
                (facts.host, facts.entity_path) = (Some(parsed.endpoint.to_string()), parsed.entity_path);
            }
            ["connections", _, "checkpoint", "connection_string"] => {
                let endpoint = crate::address::storage_endpoint(Secret::Text(text.to_owned()))?;
                facts.host = endpoint.host_str().map(str::to_owned);
            }
            [_, _, "proxy"] => drop(hubcap_net::parse_proxy(text).map_err(|error| error.to_string())?),
            ["destinations", _, "url"] => {
                let url = url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
                facts.host = url.ok_or("it is not an http or https URL")?.host_str().map(str::to_owned);
            }
            _ => {}
        }
        Ok(())
    }
}

pub(crate) fn holds_key(text: &str) -> bool {
    let text = text.to_lowercase();
    ["sharedaccesskey=", "accountkey=", "sharedaccesssignature"].iter().any(|key| text.contains(key))
}

pub(crate) fn is_variable_name(name: &str) -> bool {
    name.chars().all(|letter| letter.is_alphanumeric() || "_-.".contains(letter))
}

/// An error would quote such a name, as when a tool has expanded `{ env = "${KEY}" }`.
fn is_secret_in_place_of_name(secret: &Secret) -> bool {
    /// Shorter than a certificate in base64.
    const LONGEST_PATH: usize = 1024;
    match secret {
        Secret::Text(_) => false,
        Secret::Env { env } => !is_variable_name(env),
        Secret::File { file } => file.as_os_str().len() > LONGEST_PATH || holds_key(&file.to_string_lossy()),
    }
}

#[cfg(test)]
mod tests {
    use crate::{Config, Policy, Unset};

    #[test]
    fn a_secret_stays_out_when_its_table_is_written_as_an_array() {
        let config = Config::parse(
            "[[destinations.s]]\ntoken = 'hidden'\n[pipelines.p]\nroutes = [{ to = ['kept'] }]",
        );
        let json = config.unwrap().redacted(&Policy::trusted(), Unset::Later).json.to_string();
        assert!(!json.contains("hidden") && json.contains("kept"), "{json}");
    }
}
