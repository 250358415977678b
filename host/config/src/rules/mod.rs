//! The rules that protect events and checkpoints. A connector can be replaced, so the host enforces them.

mod raw;
mod readers;

use std::collections::HashMap;

use hubcap_settings::{Checkpoint, Connection, DROP, Destination, Names, Pipeline, Settings};

use self::readers::{Hub, Reader, Secrets};
use crate::{Finding, SecretFacts};

fn finding(path: &[&str], message: impl Into<String>, fix: &str) -> Finding {
    (path.iter().map(ToString::to_string).collect(), message.into(), fix.to_owned())
}

pub(crate) fn hazards(settings: &Settings, secrets: &[SecretFacts]) -> Vec<Finding> {
    let mut found = Vec::from_iter(
        settings.connections.iter().filter_map(|(label, connection)| short_expiry(label, connection)),
    );
    let secrets =
        &secrets.iter().map(|facts| (facts.path.iter().map(String::as_str).collect(), facts)).collect();
    let mut readers: HashMap<_, Vec<(&str, Reader<'_>)>> = HashMap::new();
    for (name, pipeline) in &settings.pipelines {
        found.extend(raw::findings(settings, name, pipeline));
        found.extend(shared_table(settings, name, pipeline));
    }
    let read = |(name, pipeline)| {
        Reader::all(settings, secrets, pipeline).into_iter().map(move |reader| (name, pipeline, reader))
    };
    for (name, pipeline, reader) in settings.pipelines.iter().flat_map(read) {
        let name: &String = name;
        for (path, target) in named_targets(name, pipeline).filter(|_| !pipeline.allow_loop) {
            if hub_of_target(settings, secrets, target).is_some_and(|hub| hub.is(&reader.hub)) {
                let message = format!(
                    "`{target}` sends to the hub that this pipeline reads, so its records would come round again"
                );
                found.push((
                    path,
                    message,
                    "Send to another hub, or add allow_loop = true if a filter ends the loop.".into(),
                ));
            }
        }
        let earlier = readers.entry(reader.hub_and_group()).or_default();
        if let Some((other, (clash, fix))) =
            earlier.iter().find_map(|(other, theirs)| Some((other, reader.clash(theirs)?)))
        {
            found.push(finding(
                &["pipelines", name, "source"],
                format!("the pipelines `{other}` and `{name}` {clash}"),
                fix,
            ));
        }
        earlier.push((name, reader));
    }
    // Pipelines that share several hubs clash on each.
    found.dedup();
    found
}

fn short_expiry(label: &str, connection: &Connection) -> Option<Finding> {
    let Checkpoint { ownership_expiry_secs: expiry, balance_interval_secs: interval, .. } =
        connection.checkpoint;
    // The margin forgives the rounding in sums such as 3 × 0.4.
    (expiry < 3.0 * interval - 1e-9).then(|| {
        finding(
            &["connections", label, "checkpoint", "ownership_expiry_secs"],
            format!("`ownership_expiry_secs` ({expiry}) is less than three times `balance_interval_secs` ({interval})"),
            "Raise the expiry or lower the interval, so that one late renewal does not lose a partition.",
        )
    })
}

/// A table keeps one position per pipeline, so a second destination's rows would be taken for repeats.
fn shared_table(settings: &Settings, name: &str, pipeline: &Pipeline) -> Option<Finding> {
    let mut tables = HashMap::new();
    for target in pipeline.all_targets() {
        let Some(Destination::Iceberg(table)) = settings.destinations.get(target) else { continue };
        let place =
            (&table.uri, &table.warehouse, table.table.strip_prefix("default.").unwrap_or(&table.table));
        if let Some(other) = tables.insert(place, target).filter(|other| *other != target) {
            let message =
                format!("`{other}` and `{target}` write one table, which would skip the second one's rows");
            return Some(finding(
                &["pipelines", name],
                message,
                "Use one of them, or give each its own table.",
            ));
        }
    }
    None
}

/// Each name under `key`, with its place.
fn listed<'a>(key: &[&str], names: &'a Names) -> Vec<(Vec<String>, &'a str)> {
    let path = |index: usize| {
        let index = matches!(names, Names::Many(_)).then(|| index.to_string());
        key.iter().map(ToString::to_string).chain(index).collect()
    };
    names.names().iter().enumerate().map(|(index, name)| (path(index), name.as_str())).collect()
}

/// Every name that a pipeline delivers to, with its place.
fn named_targets<'a>(
    name: &str,
    pipeline: &'a Pipeline,
) -> impl Iterator<Item = (Vec<String>, &'a str)> + use<'a> {
    let mut targets = listed(&["pipelines", name, "to"], &pipeline.to);
    targets.extend(listed(&["pipelines", name, "raw_to"], &pipeline.raw_to));
    for (index, route) in pipeline.routes.iter().enumerate() {
        targets.extend(listed(&["pipelines", name, "routes", &index.to_string(), "to"], &route.to));
    }
    if let Some(rest) = pipeline.otherwise.as_deref().filter(|rest| *rest != DROP) {
        targets.push((["pipelines", name, "otherwise"].map(String::from).into(), rest));
    }
    targets.into_iter()
}

fn hub_of_target<'a>(settings: &'a Settings, secrets: &Secrets<'a>, target: &str) -> Option<Hub<'a>> {
    let label = match (settings.destinations.get(target), settings.functions.get(target)) {
        (Some(Destination::EventHub(hub)), _) => Some(hub.connection.as_str()),
        (None, Some(function)) if function.sends() => function.common().connection.as_deref(),
        _ => return None,
    };
    Some(Hub::of(secrets, settings.connection(label)?))
}
