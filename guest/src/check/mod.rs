//! Every rule of a configuration, other than that its templates and expressions compile.

mod address;
mod connection;
mod destination;
mod identity;
mod pipeline;
mod report;
mod schema;

use hubcap_settings::{Decode, Function, Settings};
pub use report::{Place, Report, choose_from, did_you_mean};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::contract::{self, SecretFacts};
use crate::template::is_time;

/// Reports every problem, and returns the entries that could be read.
pub fn settings(top: &Place<'_>, given: &contract::Settings) -> Settings {
    let json: Value = match serde_json::from_str(&given.json) {
        Ok(json) => json,
        Err(error) => {
            top.report(
                format!("the configuration cannot be read: {error}"),
                "Write valid JSON, and nest it less deeply.",
            );
            return Settings::default();
        }
    };
    schema::Schema(Settings::schema()).check(top, &json);
    for secret in &given.secrets {
        if let Some(problem) = &secret.problem {
            let place = secret.path.iter().fold(top.clone(), |place, key| place.at(key));
            place.report(
                problem,
                "Give a valid secret as text, as { env = \"NAME\" } or as { file = \"path\" }.",
            );
        }
    }
    let settings = Settings {
        connections: entries(top, &json, "connections"),
        functions: entries(top, &json, "functions"),
        destinations: entries(top, &json, "destinations"),
        pipelines: entries(top, &json, "pipelines"),
        ..Settings::default()
    };
    let context = Context { json: &json, settings: &settings, secrets: &given.secrets };
    for (label, connection) in &settings.connections {
        connection::check(&top.at("connections").at(label), &context, connection);
    }
    for (name, function) in &settings.functions {
        check_function(&top.at("functions").at(name), &context, function);
    }
    for (name, destination) in &settings.destinations {
        destination::check(&top.at("destinations").at(name), &context, destination);
    }
    pipeline::check_all(&top.at("pipelines"), &context);
    settings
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
    secrets: &'a [SecretFacts],
}

impl<'a> Context<'a> {
    /// The keys of a section, including those of entries that could not be read.
    fn names(&self, section: &str) -> Vec<&'a str> {
        let entries = self.json.get(section).and_then(Value::as_object);
        entries.into_iter().flat_map(|entries| entries.keys()).map(String::as_str).collect()
    }

    fn has(&self, section: &str, name: &str) -> bool {
        self.json.get(section).is_some_and(|entries| entries.get(name).is_some())
    }

    /// What is known of the secret at `path`, if it is well formed.
    fn facts(&self, path: &[impl AsRef<str>]) -> Option<&'a SecretFacts> {
        let is_there = |facts: &&SecretFacts| facts.path.iter().eq(path.iter().map(AsRef::as_ref));
        self.secrets.iter().find(is_there).filter(|facts| facts.is_set && facts.problem.is_none())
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

fn check_function(place: &Place<'_>, context: &Context<'_>, function: &Function) {
    context.check_connection_key(place, function.common().connection.as_deref());
    let Function::Consume(consume) = function else { return };
    connection::check_group(place, consume.consumer_group.as_deref());
    if let Some(start) = &consume.start_position
        && !matches!(start.as_str(), "earliest" | "latest")
        && !is_time(start.as_bytes())
    {
        let fix = did_you_mean(start, ["earliest", "latest"]);
        place.at("start_position").report(
            "`start_position` is not `earliest`, `latest` or a time",
            fix.as_deref().unwrap_or("Write a time with its offset, such as 2027-01-02T10:05:00Z."),
        );
    }
    if consume.split.as_deref() == Some("") {
        place.at("split").report(
            "`split` is empty",
            "Name the key of the array, or write \".\" if the body is the array.",
        );
    }
    if matches!(consume.decode, Some(Decode::Text | Decode::Bytes)) {
        for (key, _) in [("split", consume.split.is_some()), ("repair_json", consume.repair_json)]
            .iter()
            .filter(|key| key.1)
        {
            place.at(key).report(
                format!("`{key}` needs a JSON body, which this `decode` never gives"),
                "Remove one of the two.",
            );
        }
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
