//! Which hub a pipeline reads and where it keeps its checkpoints, as far as the settings show.

use hubcap_azure::Endpoint;
use hubcap_settings::{Connection, Consume, Pipeline, Settings, StoreKind};

use crate::SecretFacts;

/// A hub, as far as the settings show which one it is.
pub(super) struct Hub<'a> {
    label: &'a str,
    host: Option<&'a str>,
    name: Option<&'a str>,
}

impl<'a> Hub<'a> {
    pub fn of(secrets: &Secrets<'a>, (label, connection): (&'a str, &'a Connection)) -> Self {
        let facts = secrets.get(["connections", label, "connection_string"].as_slice()).copied();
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

    pub fn is(&self, other: &Self) -> bool {
        self.is_named_as(other) && (self.label == other.label || known_equal(self.host, other.host))
    }

    /// Blob names hold the host without its port.
    fn has_blob_names_of(&self, other: &Self) -> bool {
        let name = |hub: &Self| Some(Endpoint::parse(hub.host?)?.host);
        let same_host = known_equal(name(self).as_deref(), name(other).as_deref());
        self.is_named_as(other) && (self.label == other.label || same_host)
    }

    fn is_named_as(&self, other: &Self) -> bool {
        self.label == other.label && self.name == other.name || known_equal(self.name, other.name)
    }
}

fn known_equal(left: Option<&str>, right: Option<&str>) -> bool {
    left.zip(right).is_some_and(|(left, right)| left.eq_ignore_ascii_case(right))
}

/// What a pipeline reads, and where it keeps its place.
pub(super) struct Reader<'a> {
    pub hub: Hub<'a>,
    connection: &'a Connection,
    group: &'a str,
    environment: Option<&'a str>,
    /// The storage account, as far as the settings show.
    account: Option<&'a str>,
}

impl<'a> Reader<'a> {
    /// One for each hub of `pipeline`.
    pub fn all(settings: &'a Settings, secrets: &Secrets<'a>, pipeline: &Pipeline) -> Vec<Self> {
        let Some(consume) = settings.consume(&pipeline.source) else { return Vec::new() };
        let hubs = consume
            .event_hubs()
            .iter()
            .map(|hub| Some(hub.as_str()))
            .chain(consume.event_hubs.is_none().then_some(None));
        hubs.filter_map(|hub| Self::of(settings, secrets, consume, hub)).collect()
    }

    fn of(
        settings: &'a Settings,
        secrets: &Secrets<'a>,
        consume: &'a Consume,
        name: Option<&'a str>,
    ) -> Option<Self> {
        let (label, connection) = settings.connection(consume.common.connection.as_deref())?;
        let store = &connection.checkpoint;
        let storage =
            secrets.get(["connections", label, "checkpoint", "connection_string"].as_slice()).copied();
        let storage_host = storage.and_then(|facts| facts.host.as_deref());
        let own = Hub::of(secrets, (label, connection));
        Some(Self {
            hub: Hub { name: name.or(own.name), ..own },
            connection,
            group: connection.group(consume.consumer_group.as_deref()),
            environment: consume.common.environment.as_deref(),
            account: (store.account_name.as_deref())
                .or(storage_host.map(|host| host.split_once(".blob.").map_or(host, |(account, _)| account)))
                .or(store.endpoint.as_deref()),
        })
    }

    /// Only readers that share these can clash.
    pub fn hub_and_group(&self) -> (String, String) {
        (self.hub.name.unwrap_or(self.hub.label).to_lowercase(), self.group.to_lowercase())
    }

    /// What would go wrong if both ran, and the fix.
    pub fn clash(&self, other: &Self) -> Option<(&'static str, &'static str)> {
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

/// What is known of each secret, by its path.
pub(super) type Secrets<'a> = std::collections::HashMap<Vec<&'a str>, &'a SecretFacts>;
