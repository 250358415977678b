//! The rules of a consume function, and which hubs each connection must name.

use std::collections::HashSet;

use super::address::{WEB, check_url};
use super::connection::{self, NAME_FIX, is_name};
use super::{Context, Place, did_you_mean, is_time, refuse_keys};
use crate::{Consume, Decode, Destination, Function, RegistryType};

pub fn check(place: &Place<'_>, consume: &Consume) {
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
        let keys = [
            ("split", consume.split.is_some()),
            ("repair_json", consume.repair_json == Some(true)),
            ("time", consume.time.is_some()),
            ("preset", consume.preset.is_some()),
        ];
        for (key, _) in keys.iter().filter(|key| key.1) {
            place.at(key).report(
                format!("`{key}` needs a JSON body, which this `decode` never gives"),
                "Remove one of the two.",
            );
        }
    }
    check_avro(place, consume);
    if consume.event_hubs.as_ref().is_some_and(Vec::is_empty) {
        place.at("event_hubs").report("`event_hubs` is empty", "Name at least one hub, or remove the key.");
    }
    let mut seen = HashSet::new();
    for (index, hub) in consume.event_hubs().iter().enumerate() {
        let place = place.at("event_hubs").at(index);
        if !is_name(hub) || hub.len() > 256 {
            place.report("this is not a hub's name", NAME_FIX);
        } else if !seen.insert(hub.to_lowercase()) {
            place.report(format!("`{hub}` is named twice"), "Keep one.");
        }
    }
}

fn check_avro(place: &Place<'_>, consume: &Consume) {
    let (has_file, has_registry) = (consume.avro_schema.is_some(), consume.schema_registry.is_some());
    if consume.decode != Some(Decode::Avro) {
        let keys = [("avro_schema", has_file), ("schema_registry", has_registry)];
        refuse_keys(place, &keys, "unless bodies are Avro", "set decode = \"avro\"");
    }
    refuse_keys(
        place,
        &[("avro_schema", has_file && has_registry)],
        "with a registry",
        "remove `schema_registry`",
    );
    check_url(
        place,
        "schema_registry",
        consume.schema_registry.as_deref(),
        WEB,
        "https://plant.servicebus.windows.net",
    );
    let (has_type, has_auth) =
        (consume.schema_registry_type.is_some(), consume.schema_registry_auth.is_some());
    match consume.registry_type() {
        None => {
            let keys = [("schema_registry_type", has_type), ("schema_registry_auth", has_auth)];
            refuse_keys(place, &keys, "without a registry", "add `schema_registry`");
        }
        Some(RegistryType::Azure) => {
            let (when, otherwise) =
                ("by Azure's registry, which takes Entra ID", "set schema_registry_type = \"confluent\"");
            refuse_keys(place, &[("schema_registry_auth", has_auth)], when, otherwise);
        }
        Some(RegistryType::Confluent) => {}
    }
}

/// The connections that may name no hub, since a function names the hubs for them.
pub fn namespace_connections<'a>(context: &Context<'a>) -> HashSet<&'a str> {
    let with_hubs =
        context.settings.functions.values().filter(
            |function| matches!(function, Function::Consume(consume) if consume.event_hubs.is_some()),
        );
    let connections =
        with_hubs.filter_map(|function| context.settings.connection(function.common().connection.as_deref()));
    connections.map(|(label, _)| label).collect()
}

pub fn check_hubs(top: &Place<'_>, context: &Context<'_>) {
    let settings = context.settings;
    let facts = |label: &str| context.facts(&top.at("connections").at(label).at("connection_string").path);
    let require_hub = |place: Place<'_>, named: Option<&str>| {
        let Some((label, connection)) = settings.connection(named) else { return };
        let may_be_in_string = connection.connection_string.is_some()
            && facts(label).is_none_or(|facts| facts.entity_path.is_some());
        if context.namespaces.contains(label) && connection.event_hub.is_none() && !may_be_in_string {
            let message = format!("`{}` needs one hub, and the connection `{label}` names none", place.key());
            place.report(message, "Add `event_hub` to the connection, or give --event-hub.");
        }
    };
    let sources: HashSet<_> = settings.pipelines.values().map(|pipeline| &pipeline.source).collect();
    for (name, function) in &settings.functions {
        let (place, named) = (top.at("functions").at(name), function.common().connection.as_deref());
        match function {
            Function::Consume(Consume { event_hubs: Some(hubs), .. }) => {
                let only =
                    settings.connection(named).and_then(|(label, _)| facts(label)?.entity_path.as_ref());
                if let Some(only) = only.filter(|only| hubs.iter().any(|hub| !hub.eq_ignore_ascii_case(only)))
                {
                    place.at("event_hubs").report(
                        format!("the connection string is for the hub `{only}` alone"),
                        "Use a connection string for the namespace, which has no EntityPath.",
                    );
                }
            }
            Function::Consume(_) if !sources.contains(name) => {}
            _ => require_hub(place, named),
        }
    }
    for (name, destination) in &settings.destinations {
        if let Destination::EventHub(copy) = destination {
            require_hub(top.at("destinations").at(name), Some(&copy.connection));
        }
    }
}
