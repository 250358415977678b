//! Every rule of a configuration, other than that its templates and expressions compile.

mod address;
mod connection;
mod consume;
mod destination;
mod identity;
mod pipeline;
mod report;
mod schema;

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use indexmap::IndexMap;
pub use report::{Diagnostic, Place, Report, choose_from, did_you_mean};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Function, Settings, Transform};

static SCHEMA: LazyLock<schema::Schema> = LazyLock::new(|| schema::Schema(Settings::schema()));

/// What is known of a secret that was left out of the settings.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SecretFacts {
    /// Its place in the configuration.
    pub path: Vec<String>,
    /// Why it is unusable.
    pub problem: Option<String>,
    /// Whether it could be read.
    pub is_set: bool,
    /// The host that it names.
    pub host: Option<String>,
    /// Its `EntityPath`.
    pub entity_path: Option<String>,
}

/// The host's check of a configuration without its secrets. Returns the entries that could be read.
pub fn settings(top: &Place<'_>, json: &Value, secrets: &[SecretFacts]) -> Settings {
    SCHEMA.check(top, json);
    for secret in secrets {
        if let Some(problem) = &secret.problem {
            let place = secret.path.iter().fold(top.clone(), |place, key| place.at(key));
            place.report(
                problem,
                "Give a valid secret as text, as { env = \"NAME\" } or as { file = \"path\" }.",
            );
        }
    }
    let settings = Settings {
        connections: entries(top, json, "connections"),
        functions: entries(top, json, "functions"),
        transforms: entries(top, json, "transforms"),
        lookups: entries(top, json, "lookups"),
        destinations: entries(top, json, "destinations"),
        pipelines: entries(top, json, "pipelines"),
        ..Settings::default()
    };
    let secrets = secrets.iter().map(|facts| (facts.path.as_slice(), facts)).collect();
    let mut context = Context { json, settings: &settings, secrets, namespaces: HashSet::new() };
    context.namespaces = consume::namespace_connections(&context);
    for (label, connection) in &settings.connections {
        connection::check(&top.at("connections").at(label), &context, connection);
    }
    for (name, function) in &settings.functions {
        let place = top.at("functions").at(name);
        context.check_connection_key(&place, function.common().connection.as_deref());
        check_function(&place, function);
        if let Function::Consume(function) = function {
            context.check_transforms(&place, &function.transforms);
        }
    }
    consume::check_hubs(top, &context);
    for (name, _) in
        settings.transforms.iter().filter(|(_, step)| step.filter.is_none() && step.fields.is_empty())
    {
        top.at("transforms").at(name).report(format!("`{name}` does nothing"), "Add `filter` or `fields`.");
    }
    for (name, destination) in &settings.destinations {
        let place = top.at("destinations").at(name);
        destination::check(&place, &context, destination);
        context.check_transforms(&place, destination.transforms());
    }
    pipeline::check_all(&top.at("pipelines"), &context);
    settings
}

/// A connector's check of the table `functions`, since its host may be another than ours.
pub fn functions(top: &Place<'_>, table: serde_json::Map<String, Value>) -> IndexMap<String, Function> {
    let json = Value::from_iter([("functions", table)]);
    SCHEMA.check(top, &json);
    let functions: IndexMap<_, _> = entries(top, &json, "functions");
    for (name, function) in &functions {
        check_function(&top.at("functions").at(name), function);
    }
    functions
}

/// A connector's check of the table `transforms`.
pub fn transforms(top: &Place<'_>, table: serde_json::Map<String, Value>) -> IndexMap<String, Transform> {
    let json = Value::from_iter([("transforms", table)]);
    SCHEMA.check(top, &json);
    entries(top, &json, "transforms")
}

/// The JSON Schema of a configuration, made once.
pub fn schema() -> &'static Value {
    &SCHEMA.0
}

/// Whether `text` is an RFC 3339 time with an offset.
pub fn is_time(text: &[u8]) -> bool {
    jiff::fmt::temporal::DateTimeParser::new().parse_timestamp(text).is_ok()
}

/// The entries of a section that deserialise. The schema has said what is wrong with nearly all others.
fn entries<T: DeserializeOwned, C: FromIterator<(String, T)>>(
    top: &Place<'_>,
    json: &Value,
    section: &str,
) -> C {
    let all = json.get(section).and_then(Value::as_object).into_iter().flatten();
    let readable = all.filter_map(|(name, value)| {
        let entry = T::deserialize(value).ok();
        let place = top.at(section).at(name);
        if entry.is_none() && !place.has_problem() {
            place.report(
                format!("a value in `{name}` is out of its type's range"),
                "Look for a number that is too large.",
            );
        }
        Some((name.clone(), entry?))
    });
    readable.collect()
}

/// The whole configuration, for rules that reach from one entry to another.
struct Context<'a> {
    json: &'a Value,
    settings: &'a Settings,
    secrets: HashMap<&'a [String], &'a SecretFacts>,
    /// The connections that need not name a hub.
    namespaces: HashSet<&'a str>,
}

impl<'a> Context<'a> {
    /// The first keys of a section, including those of entries that could not be read.
    fn names(&self, section: &str) -> Vec<&'a str> {
        let entries = self.json.get(section).and_then(Value::as_object);
        entries
            .into_iter()
            .flat_map(|entries| entries.keys())
            .take(report::MAX_CANDIDATES)
            .map(String::as_str)
            .collect()
    }

    fn names_of_functions(&self, is_wanted: fn(&Function) -> bool) -> Vec<&'a str> {
        let first = self.settings.functions.iter().take(report::MAX_CANDIDATES);
        first.filter(|(_, function)| is_wanted(function)).map(|(name, _)| name.as_str()).collect()
    }

    fn has(&self, section: &str, name: &str) -> bool {
        self.json.get(section).is_some_and(|entries| entries.get(name).is_some())
    }

    /// What is known of the secret at `path`, if it is well formed.
    fn facts(&self, path: &[String]) -> Option<&'a SecretFacts> {
        self.secrets.get(path).copied().filter(|facts| facts.is_set && facts.problem.is_none())
    }

    fn check_transforms(&self, place: &Place<'_>, names: &[String]) {
        for (index, name) in names.iter().enumerate().filter(|(_, name)| !self.has("transforms", name)) {
            let known = self.names("transforms");
            let fix = if known.is_empty() {
                format!("Add [transforms.{name}].")
            } else {
                choose_from(name, &known)
            };
            place.at("transforms").at(index).report(format!("there is no transform `{name}`"), fix);
        }
    }

    /// Checks the `connection` key of the entry at `place`. It quotes nothing, as that key invites a secret.
    fn check_connection_key(&self, place: &Place<'_>, named: Option<&str>) {
        if named.is_some_and(|label| self.has("connections", label)) {
            return;
        }
        match (named, self.names("connections").as_slice()) {
            (None, [_only]) => {}
            (_, []) => place.report("there is no connection to use", "Add one, such as [connections.main]."),
            (None, labels) => place.report(
                format!("`{}` does not say which connection it uses", place.key()),
                format!("Add `connection`. {}", report::choose_from("", labels)),
            ),
            (Some(label), labels) => {
                place
                    .at("connection")
                    .report("no connection has this key", report::choose_from(label, labels));
            }
        }
    }
}

fn check_function(place: &Place<'_>, function: &Function) {
    if let Function::Consume(function) = function {
        consume::check(place, function);
    }
}

/// Reports each of `keys` that is set, though it means nothing `when` it is.
fn refuse_keys(place: &Place<'_>, keys: &[(&str, bool)], when: &str, otherwise: &str) {
    for (key, _) in keys.iter().filter(|(_, is_set)| *is_set) {
        place.at(key).report(format!("`{key}` is not used {when}"), format!("Remove it, or {otherwise}."));
    }
}

/// Reports that `key` is missing.
fn require(place: &Place<'_>, key: &str, needed_by: &str, what: &str) {
    place.report(format!("{needed_by} needs `{key}`"), format!("Add `{key}`: {what}."));
}
