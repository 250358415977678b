//! Settings from the environment: `{ env = "NAME", default = "..." }`.

use std::collections::{HashMap, HashSet};

use hubcap_settings::{Settings, check};
use serde_json::{Map, Value, json};

use crate::redact::{holds_key, is_variable_name};
use crate::shapes::{Holds, admits, gather_shapes, item_schema, member_schema};
use crate::{Finding, Policy, reach};

/// The keys that hold code, where a variable's text would be run.
const TEMPLATES: [&str; 8] = [
    "payload",
    "events",
    "partition_key",
    "partition_id",
    "content_type",
    "message_id",
    "correlation_id",
    "body",
];
const SPLUNK_TEMPLATES: [&str; 3] = ["source", "sourcetype", "host"];
const EXPRESSIONS: [&str; 2] = ["filter", "when"];

/// A configuration with its variables filled in.
pub(crate) struct Resolved {
    pub value: Value,
    pub findings: Vec<Finding>,
    /// The settings that hold a placeholder, about which nothing else is worth saying.
    pub placeholders: Vec<Vec<String>>,
}

/// `offline` has values that win over the environment's, and makes an unset variable no problem.
/// Nor is one of a destination's, unless the caller `delivers`.
pub(crate) fn resolve(
    config: &Value,
    policy: &Policy,
    offline: Option<&HashMap<String, String>>,
    delivers: bool,
) -> Resolved {
    let resolved = Resolved { value: Value::Null, findings: Vec::new(), placeholders: Vec::new() };
    let mut walk = Walk {
        policy,
        offline,
        delivers,
        path: Vec::new(),
        secrets: HashSet::new(),
        is_gathering: true,
        resolved,
    };
    // The first pass finds the secrets' variables, so that none of them is read as a setting.
    walk.copy(config, check::schema());
    walk.is_gathering = false;
    let value = walk.copy(config, check::schema()).unwrap_or_default();
    Resolved { value, ..walk.resolved }
}

struct Walk<'a> {
    policy: &'a Policy,
    offline: Option<&'a HashMap<String, String>>,
    delivers: bool,
    path: Vec<String>,
    secrets: HashSet<String>,
    is_gathering: bool,
    resolved: Resolved,
}

impl Walk<'_> {
    /// `None` leaves the setting at its default.
    fn copy(&mut self, value: &Value, schema: &'static Value) -> Option<Value> {
        let (mut shapes, name) = (Vec::new(), value.get("env").and_then(Value::as_str));
        let is_secret = gather_shapes(schema, &mut shapes) == Holds::Secret;
        let takes_scalar =
            ["string", "integer", "number", "boolean"].iter().any(|kind| admits(&shapes, kind));
        Some(match (value, name) {
            (_, Some(name)) if is_secret => {
                self.secrets.insert(name.to_owned());
                self.given(name).map_or_else(|| value.clone(), Value::from)
            }
            (Value::Object(table), Some(name)) if takes_scalar && !admits(&shapes, "object") => {
                return (!self.is_gathering).then(|| self.variable(name, table, &shapes))?;
            }
            (Value::Object(table), _) => {
                let member = |(key, member): (&String, &Value)| {
                    Some((
                        key.clone(),
                        self.enter(key, member, member_schema(&shapes, table.get("type"), key))?,
                    ))
                };
                table.iter().filter_map(member).collect()
            }
            (Value::Array(items), _) => {
                let item = |(index, item): (usize, &Value)| {
                    self.enter(&index.to_string(), item, item_schema(&shapes))
                };
                items.iter().enumerate().filter_map(item).collect()
            }
            (Value::String(text), _) if !self.is_gathering && !admits(&shapes, "object") => {
                self.refuse_shell_syntax(text, is_secret);
                value.clone()
            }
            _ => value.clone(),
        })
    }

    fn enter(&mut self, key: &str, value: &Value, schema: Option<&'static Value>) -> Option<Value> {
        self.path.push(key.to_owned());
        let copy = schema.map_or_else(|| Some(value.clone()), |schema| self.copy(value, schema));
        self.path.pop();
        copy
    }

    fn key(&self) -> &str {
        self.path.iter().rfind(|key| key.parse::<usize>().is_err()).map_or("", String::as_str)
    }

    fn given(&self, name: &str) -> Option<String> {
        self.offline?.get(name).cloned()
    }

    /// Whether the present setting is an expression or a function's template.
    fn is_code(&self) -> bool {
        let is_field = matches!(self.path.as_slice(), [_, _, fields, _] if fields == "fields");
        is_field || TEMPLATES.contains(&self.key()) || EXPRESSIONS.contains(&self.key())
    }

    fn is_splunk_template(&self) -> bool {
        matches!(self.path.as_slice(), [table, _, key] if table == "destinations" && SPLUNK_TEMPLATES.contains(&key.as_str()))
    }

    fn variable(
        &mut self,
        name: &str,
        table: &Map<String, Value>,
        shapes: &[&'static Value],
    ) -> Option<Value> {
        match self
            .read(name, table)
            .and_then(|found| found.map(|found| self.convert(name, found, shapes)).transpose())
        {
            Ok(Some(value)) => return Some(value),
            Ok(None) => {}
            Err((message, fix)) => self.resolved.findings.push((self.path.clone(), message, fix)),
        }
        self.resolved.placeholders.push(self.path.clone());
        let is_choice = shapes.iter().any(|shape| shape.get("enum").or(shape.get("const")).is_some());
        let word = name.to_lowercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "");
        Some(Value::from(match self.key() {
            key if is_choice || !admits(shapes, "string") || key == "start_position" => return None,
            "url" | "uri" | "endpoint" | "authority_host" | "schema_registry" => {
                "https://unset.invalid".into()
            }
            "namespace_host" | "custom_endpoint" => "unset.invalid".into(),
            _ if self.is_code() => "0".into(),
            _ if is_variable_name(name) => format!("unset{word:.15}"),
            _ => "unset".into(),
        }))
    }

    fn read(&self, name: &str, table: &Map<String, Value>) -> Result<Option<Value>, (String, String)> {
        let (key, refuse) = (self.key(), |message: String, fix: &str| Err((message, fix.to_owned())));
        if let Some(other) = table.keys().find(|other| !matches!(other.as_str(), "env" | "default")) {
            return refuse(format!("unknown key `{other}`"), "A variable takes `env` and `default`.");
        }
        if self.is_code() || self.is_splunk_template() || key == "type" {
            return refuse(
                format!("`{key}` cannot come from a variable"),
                "Write it out. Templates, expressions and types take no variables.",
            );
        }
        if name.is_empty() || !is_variable_name(name) {
            return refuse(
                "`env` is not a variable's name".into(),
                "Write the name alone, as in { env = \"GROUP\" }.",
            );
        }
        if self.secrets.contains(name) {
            let message =
                format!("the variable {name} is also used as a secret, and `{key}` is not kept secret");
            return refuse(message, "Use another variable for one of the two.");
        }
        if self.given(name).is_none() && !self.policy.may_read_variable(name) {
            return Err(reach::refusal(
                &format!("reading the variable {name} is not granted"),
                &format!("variables = [\"{name}\"]"),
            ));
        }
        let text = self.given(name).or_else(|| Some(std::env::var_os(name)?.to_string_lossy().into_owned()));
        match (text.as_deref().map(str::trim), table.get("default")) {
            (Some(text), _) if holds_key(text) => refuse(
                format!("the variable {name} holds a secret, and `{key}` is not kept secret"),
                "Name another variable.",
            ),
            (Some(text), _) if key == "index" && text.contains("((") => {
                refuse(format!("the variable {name} holds a slot"), "Give it the name of one index.")
            }
            (Some(text), _) if !text.is_empty() => Ok(Some(text.into())),
            (_, Some(default)) => Ok(Some(default.clone())),
            _ if self.offline.is_some()
                || !self.delivers && self.path.first().is_some_and(|table| table == "destinations") =>
            {
                Ok(None)
            }
            (text, None) => {
                let state = if text.is_some() { "empty" } else { "not set" };
                refuse(
                    format!("`{key}` comes from the environment variable {name}, which is {state}"),
                    "Set the variable, or add a `default`.",
                )
            }
        }
    }

    fn convert(
        &self,
        name: &str,
        value: Value,
        shapes: &[&'static Value],
    ) -> Result<Value, (String, String)> {
        let takes_number = admits(shapes, "integer") || admits(shapes, "number");
        match value.as_str().map(|text| text.to_lowercase().parse::<Value>()) {
            Some(Ok(number @ Value::Number(_))) if takes_number => Ok(number),
            Some(Ok(flag @ Value::Bool(_))) if admits(shapes, "boolean") => Ok(flag),
            Some(_) if !admits(shapes, "string") => {
                let wanted = if takes_number { "a number" } else { "true or false" };
                Err((
                    format!("`{}` must be {wanted}, and the variable {name} is not", self.key()),
                    "Correct the variable.".into(),
                ))
            }
            _ => Ok(value),
        }
    }

    /// Other tools expand these. Here they would be taken letter for letter.
    fn refuse_shell_syntax(&mut self, text: &str, is_secret: bool) {
        let is_name = |name: &&str| {
            name.starts_with(char::is_alphabetic)
                && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
        };
        let braced = text
            .split_once("${")
            .and_then(|(_, rest)| rest.split_once('}')?.0.split(':').find(|word| *word != "env"));
        let bare = text.strip_prefix('$').or_else(|| text.strip_prefix('%')?.strip_suffix('%'));
        let bare = bare.filter(|name| {
            !is_secret && **name == name.to_uppercase() && name.len() > 2 && *name != "DEFAULT"
        });
        // A password can have braces in it, and the fix would quote what is between them.
        let braced = braced.filter(|name| !is_secret || **name == name.to_uppercase());
        let Some(name) =
            braced.or(bare).filter(is_name).filter(|_| !self.is_code() && self.key() != "description")
        else {
            return;
        };
        let fix = match self.is_splunk_template() {
            true => "Write the text itself, or a slot such as ((category)).".into(),
            false => format!(
                "Write {} = {{ env = \"{name}\" }}, with the whole value in the variable.",
                self.key()
            ),
        };
        self.resolved.findings.push((
            self.path.clone(),
            "variables inside text are not expanded".into(),
            fix,
        ));
    }
}

/// The JSON Schema of a configuration as people write it, which is with variables.
pub fn editor_schema() -> Value {
    let mut schema = Settings::schema();
    allow_variables(&mut schema, check::schema());
    let variable = json!({
        "description": "A value from an environment variable.",
        "type": "object",
        "properties": { "env": { "type": "string" }, "default": { "type": ["string", "number", "boolean"] } },
        "required": ["env"],
        "additionalProperties": false,
    });
    schema
        .get_mut("$defs")
        .and_then(Value::as_object_mut)
        .map(|definitions| definitions.insert("Variable".into(), variable));
    schema
}

/// `schema` starts as a copy of `original`.
fn allow_variables(schema: &mut Value, original: &'static Value) {
    match (schema, original) {
        (Value::Array(items), Value::Array(originals)) => {
            items.iter_mut().zip(originals).for_each(|(item, original)| allow_variables(item, original))
        }
        (Value::Object(table), Value::Object(originals)) => {
            for ((keyword, member), original) in table.iter_mut().zip(originals.values()) {
                match (keyword.as_str(), member, original) {
                    ("Secret", ..) => {}
                    ("items", member, _) => allow_variable("", member, original),
                    ("properties", Value::Object(keys), Value::Object(originals)) => {
                        keys.iter_mut()
                            .zip(originals.values())
                            .for_each(|((key, member), original)| allow_variable(key, member, original));
                    }
                    (_, member, _) => allow_variables(member, original),
                }
            }
        }
        _ => {}
    }
}

fn allow_variable(key: &str, schema: &mut Value, original: &'static Value) {
    let mut shapes = Vec::new();
    let is_code = TEMPLATES.contains(&key) || EXPRESSIONS.contains(&key) || key == "type";
    if is_code
        || gather_shapes(original, &mut shapes) == Holds::Secret
        || admits(&shapes, "object")
        || admits(&shapes, "array")
    {
        return allow_variables(schema, original);
    }
    let (variable, Some(rules)) = (json!({ "$ref": "#/$defs/Variable" }), schema.as_object_mut()) else {
        return;
    };
    // Ranges and lengths do not apply to an object, so they stay where they are.
    let kinds: Map<_, _> = ["type", "enum", "$ref", "anyOf", "oneOf"]
        .into_iter()
        .filter_map(|rule| rules.shift_remove_entry(rule))
        .collect();
    rules.insert("anyOf".into(), json!([kinds, variable]));
}
