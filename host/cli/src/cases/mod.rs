//! A file of test cases.

pub mod diff;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use hubcap_host::OFFLINE_TIME_MILLIS;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::offline::MadeUp;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cases {
    /// Values for variables and secrets, in place of the environment's.
    #[serde(default)]
    pub env: HashMap<String, String>,
    #[serde(default, rename = "case")]
    pub cases: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub name: String,
    pub pipeline: Option<String>,
    pub events: Vec<Event>,
    /// All the records of each destination that is named, in order.
    #[serde(default)]
    pub to: IndexMap<String, Vec<toml::Value>>,
    /// How many events go nowhere because of a filter.
    pub dropped: Option<usize>,
    /// Some text of each dead letter's reason. Without the key, there must be none.
    pub dead_letters: Option<Vec<String>>,
    /// Whether a record may have keys besides those that are expected.
    #[serde(default)]
    pub partial: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Event {
    body: Option<toml::Value>,
    body_base64: Option<String>,
    body_file: Option<PathBuf>,
    key: Option<String>,
    #[serde(default)]
    properties: toml::Table,
    content_type: Option<String>,
    content_encoding: Option<String>,
    enqueued_time: Option<toml::Value>,
    pub event_hub: Option<String>,
    pub partition_id: Option<String>,
}

impl Cases {
    pub fn read(path: &Path) -> Result<Self, String> {
        let text = std::fs::read_to_string(path).map_err(|error| error.to_string())?;
        let file: Self = toml::from_str(&text.replace("\r\n", "\n")).map_err(|error| error.to_string())?;
        let is_idle = |case: &&Case| {
            case.events.is_empty()
                || case.to.is_empty() && case.dropped.is_none() && case.dead_letters.is_none()
        };
        match file.cases.iter().find(is_idle) {
            Some(case) => Err(format!(
                "the case '{}' needs `events`, and one of `to`, `dropped` and `dead_letters`",
                case.name
            )),
            None if file.cases.is_empty() => Err("it has no [[case]]".into()),
            None => Ok(file),
        }
    }
}

impl Event {
    /// The message as a hub would deliver it. A `body_file` is relative to `folder`.
    pub fn encode(&self, sequence_number: i64, folder: &Path) -> Result<Vec<u8>, String> {
        let body = match (&self.body, &self.body_base64, &self.body_file) {
            (Some(body), None, None) => text_of(body).into_bytes(),
            (None, Some(text), None) => BASE64_STANDARD
                .decode(text)
                .map_err(|error| format!("`body_base64` is not base64: {error}"))?,
            (None, None, Some(file)) => {
                std::fs::read(folder.join(file)).map_err(|error| format!("{}: {error}", file.display()))?
            }
            _ => return Err("an event takes one of `body`, `body_base64` and `body_file`".into()),
        };
        let enqueued_time = self.enqueued_time.as_ref().map_or(Some(OFFLINE_TIME_MILLIS), |time| {
            Some(hubcap_json::parse_time(json_of(time).to_string().as_bytes())? / 1000)
        });
        let enqueued_time =
            enqueued_time.ok_or("`enqueued_time` is not a time such as 2027-01-02T10:05:00Z")?;
        let properties = json_of(&self.properties.clone().into());
        let metadata = json!({ "properties": properties, "contentType": self.content_type, "contentEncoding": self.content_encoding });
        let mut header = Vec::new();
        hubcap_records::write_header(&mut header, metadata.to_string().as_bytes(), None)?;
        Ok(MadeUp { sequence_number, enqueued_time, key: self.key.as_deref(), header: &header, body: &body }
            .encode())
    }
}

/// A string stands for itself, and any other value for its JSON.
pub fn text_of(value: &toml::Value) -> String {
    value.as_str().map_or_else(|| json_of(value).to_string(), str::to_owned)
}

fn json_of(value: &toml::Value) -> Value {
    match value {
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.iter().map(json_of).collect(),
        toml::Value::Table(table) => table.iter().map(|(key, value)| (key.clone(), json_of(value))).collect(),
        scalar => json!(scalar),
    }
}
