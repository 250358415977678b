//! Where the records of a source go, and how each destination takes them.

use aws_lc_rs::digest::{SHA256, digest};
use hubcap_records::Encoding;
use hubcap_settings::plan::Plan;
use hubcap_settings::{Decode, Pipeline, Settings};
use serde_json::json;

/// Where the records of one source go.
#[derive(Clone, Default)]
pub(crate) struct Routing {
    /// Those that take `shaped.records`.
    pub plain: Vec<Target>,
    /// One for each selection. A send function has none.
    pub selected: Vec<Option<Target>>,
    pub raw: Vec<(String, Encoding)>,
    /// Those of its send functions.
    pub connections: Vec<String>,
    pub needs_bodies: bool,
    pub is_raw_only: bool,
    pub is_for_caller: bool,
}

#[derive(Clone)]
pub(crate) struct Target {
    pub name: String,
    pub encoding: Encoding,
    pub templates: usize,
    pub partial_routing: Option<String>,
}

impl Routing {
    pub fn to_caller(function: &str, encoding: Encoding) -> Self {
        let needs_bodies = !matches!(encoding, Encoding::Original);
        let caller = Target { name: function.to_owned(), encoding, templates: 0, partial_routing: None };
        Self { plain: vec![caller], needs_bodies, is_for_caller: true, ..Self::default() }
    }

    pub fn of(settings: &Settings, pipeline: &Pipeline, component_digest: &str) -> Self {
        let source = settings.consume(&pipeline.source);
        let splits =
            source.is_some_and(|source| source.split().is_some() || source.decode == Some(Decode::Avro));
        let routing = splits.then(|| {
            fingerprint(&json!([
                component_digest,
                source,
                pipeline.routes,
                pipeline.otherwise,
                settings.transforms
            ]))
        });
        let target = |name: &String, always: bool| {
            let destination = settings.destinations.get(name)?;
            let (templates, transforms) = (destination.templates().len(), destination.transforms());
            let is_partial = !always && !pipeline.routes.is_empty() || !transforms.is_empty();
            let partial_routing = routing
                .as_ref()
                .filter(|_| is_partial)
                .map(|routing| fingerprint(&json!([routing, transforms])));
            Some(Target {
                name: name.clone(),
                encoding: Encoding::of(destination),
                templates,
                partial_routing,
            })
        };
        let (plan, raw_to) = (Plan::of(settings, pipeline), pipeline.raw_to.names());
        let senders = plan.targets.iter().filter_map(|target| settings.functions.get(&target.name));
        let connections =
            senders.filter_map(|function| settings.connection(function.common().connection.as_deref()));
        Self {
            plain: plan.plain.iter().filter_map(|name| target(name, true)).collect(),
            selected: plan.targets.iter().map(|planned| target(&planned.name, planned.always)).collect(),
            raw: raw_to
                .iter()
                .filter_map(|name| Some((name.clone(), target(name, true)?.encoding)))
                .collect(),
            connections: connections.map(|(label, _)| label.to_owned()).collect(),
            needs_bodies: plan.needs_bodies,
            is_raw_only: !pipeline.shapes() && !raw_to.is_empty(),
            is_for_caller: false,
        }
    }

    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.plain.iter().chain(self.selected.iter().flatten())
    }
}

pub(crate) fn fingerprint(value: &serde_json::Value) -> String {
    format!("{:.16}", hex::encode(digest(&SHA256, value.to_string().as_bytes())))
}
