//! The rules of a pipeline, and those between pipelines.

use hubcap_settings::{Connection, DROP, Destination, Function, Names, Pipeline, StoreKind};

use super::address::host_of;
use super::report::choose_from;
use super::{Context, Place};

pub fn check_all(section: &Place<'_>, context: &Context<'_>) {
    let mut earlier: Vec<(&str, Reader<'_>)> = Vec::new();
    for (name, pipeline) in &context.settings.pipelines {
        let place = section.at(name);
        let reader = check_source(&place.at("source"), context, &pipeline.source);
        check_targets(&place, context, pipeline, reader.as_ref().filter(|_| !pipeline.allow_loop));
        check_copies(&place, context, pipeline);
        let Some(reader) = reader else { continue };
        if let Some((other, (clash, fix))) =
            earlier.iter().find_map(|(other, theirs)| Some((other, reader.clash(theirs)?)))
        {
            place.at("source").report(format!("the pipelines `{other}` and `{name}` {clash}"), fix);
        }
        earlier.push((name, reader));
    }
}

/// A hub, as far as the settings show which one it is.
struct Hub<'a> {
    label: &'a str,
    host: Option<&'a str>,
    name: Option<&'a str>,
}

impl<'a> Hub<'a> {
    fn of(context: &Context<'a>, (label, connection): (&'a str, &'a Connection)) -> Self {
        let facts = context.facts(&["connections", label, "connection_string"]);
        Self {
            label,
            host: connection
                .namespace_host
                .as_deref()
                .or_else(|| facts?.host.as_deref())
                .map(|host| host.trim_end_matches(":5671")),
            name: connection.event_hub.as_deref().or_else(|| facts?.entity_path.as_deref()),
        }
    }

    fn is(&self, other: &Self) -> bool {
        self.label == other.label || known_equal(self.host, other.host) && known_equal(self.name, other.name)
    }

    /// Blob names hold the host without its port.
    fn has_blob_names_of(&self, other: &Self) -> bool {
        let same_host = known_equal(self.host.and_then(host_of), other.host.and_then(host_of));
        self.label == other.label || same_host && known_equal(self.name, other.name)
    }
}

fn known_equal(left: Option<&str>, right: Option<&str>) -> bool {
    left.zip(right).is_some_and(|(left, right)| left.eq_ignore_ascii_case(right))
}

/// What a pipeline reads, and where it keeps its place.
struct Reader<'a> {
    hub: Hub<'a>,
    connection: &'a Connection,
    group: &'a str,
    environment: Option<&'a str>,
    /// The storage account, as far as the settings show.
    account: Option<&'a str>,
}

impl Reader<'_> {
    /// What would go wrong if both ran, and the fix.
    fn clash(&self, other: &Self) -> Option<(&'static str, &'static str)> {
        let apart = self.environment.zip(other.environment).is_some_and(|(ours, theirs)| ours != theirs);
        if apart || !self.group.eq_ignore_ascii_case(other.group) {
            return None;
        }
        let (ours, theirs) = (&self.connection.checkpoint, &other.connection.checkpoint);
        let same_account = self.hub.label == other.hub.label || known_equal(self.account, other.account);
        let both_blob = ours.store == StoreKind::Blob && theirs.store == StoreKind::Blob;
        if both_blob
            && same_account
            && ours.container == theirs.container
            && self.hub.has_blob_names_of(&other.hub)
        {
            return Some((
                "would share one set of checkpoints, and each would miss the events that the other read",
                "Give one its own `consumer_group`, or make them one pipeline with several destinations.",
            ));
        }
        (self.hub.is(&other.hub) && self.connection.epoch().or(other.connection.epoch()).is_some()).then_some((
            "read one consumer group, and one would evict the other from each partition",
            "Give one its own `consumer_group`, or set receive.owner_level = \"none\" on both connections.",
        ))
    }
}

fn check_source<'a>(place: &Place<'_>, context: &Context<'a>, source: &str) -> Option<Reader<'a>> {
    let functions = &context.settings.functions;
    let Some(function @ Function::Consume(consume)) = functions.get(source) else {
        let problem = match functions.get(source) {
            Some(function) => format!("the type of `{source}` is {}, not consume", function.kind()),
            None if context.has("functions", source) => return None,
            None => format!("there is no function `{source}`"),
        };
        let consumers = functions.iter().filter(|(_, function)| matches!(function, Function::Consume(_)));
        let known: Vec<_> = consumers.map(|(name, _)| name.as_str()).collect();
        let fix = if known.is_empty() {
            "Add a function with type = \"consume\".".into()
        } else {
            choose_from(source, &known)
        };
        place.report(problem, fix);
        return None;
    };
    let (label, connection) = context.connection_of(function)?;
    let store = &connection.checkpoint;
    let storage = context.facts(&["connections", label, "checkpoint", "connection_string"]);
    let storage_host = storage.and_then(|facts| facts.host.as_deref());
    Some(Reader {
        hub: Hub::of(context, (label, connection)),
        connection,
        group: connection.group(consume.consumer_group.as_deref()),
        environment: consume.common.environment.as_deref(),
        account: (store.account_name.as_deref())
            .or(storage_host.map(|host| host.split_once(".blob.").map_or(host, |(account, _)| account)))
            .or(store.endpoint.as_deref()),
    })
}

/// An `event_hub` destination gets the original event, so it must not undo what the source leaves out.
fn check_copies(place: &Place<'_>, context: &Context<'_>, pipeline: &Pipeline) {
    let Some(Function::Consume(source)) = context.settings.functions.get(&pipeline.source) else { return };
    let is_copy =
        |name: &&str| matches!(context.settings.destinations.get(*name), Some(Destination::EventHub(_)));
    let targets = pipeline.targets();
    let removed = source.fields.iter().find(|(_, expression)| removes(expression));
    for name in targets.iter().copied().filter(is_copy) {
        let gets_all = source.filter.is_none() && pipeline.to.names().iter().any(|to| to == name);
        let consequence = match removed {
            Some((field, _)) => format!("it would still hold the field `{field}` that `fields` removes"),
            None if source.split.is_some() && !gets_all => {
                "it would hold the records of a `split` that a filter or route leaves out".into()
            }
            None if !source.fields.is_empty() && targets.iter().all(is_copy) => {
                "`fields` would change nothing that is sent".into()
            }
            None => continue,
        };
        place.report(
            format!("`{name}` gets a copy of the original event, so {consequence}"),
            "Name a send function with payload = \"((__record))\" in its place, or copy in a pipeline of its own.",
        );
    }
}

/// Whether an expression is `undefined`, or has that as a branch of `?:`.
fn removes(expression: &str) -> bool {
    expression.split(['?', ':']).any(|part| part.trim().trim_end_matches([')', ';']) == "undefined")
}

/// Checks each name that records go to. With `reader`, none may lead back to its hub.
fn check_targets(place: &Place<'_>, context: &Context<'_>, pipeline: &Pipeline, reader: Option<&Reader<'_>>) {
    let check_names = |place: Place<'_>, names: &Names| match names {
        Names::One(name) => check_target(&place, context, name, reader),
        Names::Many(names) => {
            names
                .iter()
                .enumerate()
                .for_each(|(index, name)| check_target(&place.at(index), context, name, reader));
        }
    };
    check_names(place.at("to"), &pipeline.to);
    for (index, route) in pipeline.routes.iter().enumerate() {
        let to = place.at("routes").at(index).at("to");
        if route.to.names().is_empty() {
            to.report("the route goes nowhere", "Name a destination or a send function.");
        }
        check_names(to, &route.to);
    }
    match pipeline.otherwise.as_deref() {
        None if pipeline.to.names().is_empty() => place.report(
            format!("`{}` does not say what happens to records that match no route", place.key()),
            "Add `to`, or add `otherwise` with a destination or \"drop\".",
        ),
        None | Some(DROP) => {}
        Some(name) => check_target(&place.at("otherwise"), context, name, reader),
    }
}

fn check_target(place: &Place<'_>, context: &Context<'_>, name: &str, reader: Option<&Reader<'_>>) {
    let settings = context.settings;
    let sends_to = match (settings.destinations.get(name), settings.functions.get(name)) {
        (Some(Destination::EventHub(copy)), _) => settings.connection(Some(&copy.connection)),
        (None, Some(function)) if function.sends() => context.connection_of(function),
        _ if context.has("destinations", name) => None,
        (_, None) if context.has("functions", name) => None,
        (_, function) => {
            let problem = match function {
                Some(function) => {
                    format!("`{name}` is a {} function, which takes no records", function.kind())
                }
                None => format!("there is no destination or send function `{name}`"),
            };
            let senders = settings.functions.iter().filter(|(_, function)| function.sends());
            let known: Vec<_> = context
                .names("destinations")
                .into_iter()
                .chain(senders.map(|(name, _)| name.as_str()))
                .collect();
            let fix = if known.is_empty() {
                format!("Add [destinations.{name}].")
            } else {
                choose_from(name, &known)
            };
            return place.report(problem, fix);
        }
    };
    if sends_to.zip(reader).is_some_and(|(connection, reader)| Hub::of(context, connection).is(&reader.hub)) {
        place.report(
            format!(
                "`{name}` sends to the hub that this pipeline reads, so its records would come round again"
            ),
            "Send to another hub, or add allow_loop = true if a filter ends the loop.",
        );
    }
}
