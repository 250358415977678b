//! Divides a pipeline's work between the connector and the host.

use crate::{Destination, Pipeline, Settings, SplunkHec, Syntax};

/// The version of the keys that a connector is given.
pub const SETTINGS_VERSION: u32 = 1;

/// Which of a pipeline's destinations need what.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Those that take every record as it is.
    pub plain: Vec<String>,
    /// Those that the connector chooses or renders records for.
    pub targets: Vec<Target>,
    /// False if only hubs get records, which take an unchanged event as it came.
    pub needs_bodies: bool,
}

/// A destination that gets only some records, has templates, or is a send function.
#[derive(Clone, Debug)]
pub struct Target {
    /// Its name.
    pub name: String,
    /// It gets every record.
    pub always: bool,
    /// The routes that lead to it.
    pub routes: Vec<u32>,
    /// It gets the records that match no route.
    pub otherwise: bool,
    /// What its records go through first.
    pub transforms: Vec<String>,
}

impl Plan {
    /// The plan of `pipeline`. A name that `settings` lacks counts as plain.
    pub fn of(settings: &Settings, pipeline: &Pipeline) -> Self {
        let mut targets = indexmap::IndexMap::new();
        for name in pipeline.targets() {
            let transforms =
                settings.destinations.get(name).map(|found| found.transforms().to_vec()).unwrap_or_default();
            let otherwise = pipeline.otherwise.as_deref() == Some(name);
            targets.insert(
                name,
                Target { name: name.to_owned(), always: false, routes: Vec::new(), otherwise, transforms },
            );
        }
        let routed = (0..).zip(&pipeline.routes).map(|(index, route)| (Some(index), &route.to));
        for (route, names) in routed.chain([(None, &pipeline.to)]) {
            for name in names.names() {
                let Some(target) = targets.get_mut(name.as_str()) else { continue };
                target.always |= route.is_none();
                target.routes.extend(route);
            }
        }
        let mut plan = Self::default();
        for (name, target) in targets {
            let destination = settings.destinations.get(name);
            plan.needs_bodies |= !matches!(destination, Some(Destination::EventHub(_)));
            let has_templates = destination.is_some_and(|found| !found.templates().is_empty());
            if target.always
                && target.transforms.is_empty()
                && !has_templates
                && !settings.functions.contains_key(name)
            {
                plan.plain.push(target.name);
            } else {
                plan.targets.push(target);
            }
        }
        plan
    }
}

impl Destination {
    /// The keys that the connector renders for each record, with their text.
    pub fn templates(&self) -> Vec<(&'static str, &str)> {
        match self {
            Self::SplunkHec(splunk) => {
                splunk.templates().filter(|(_, text)| SplunkHec::has_slot(text)).collect()
            }
            Self::Http(http) => http.body.iter().map(|body| ("body", body.as_str())).collect(),
            Self::Archive(archive) => archive.slots().map(|slot| ("prefix", slot)).collect(),
            _ => Vec::new(),
        }
    }

    /// The language of its templates, and their declared parameters as JSON.
    pub fn template_language(&self) -> (&'static str, Option<String>) {
        let Self::Http(http) = self else { return ("slots", None) };
        let syntax = if http.syntax == Syntax::Slots { "slots" } else { "handlebars" };
        (syntax, Some(serde_json::json!(http.parameters).to_string()))
    }
}

impl SplunkHec {
    /// Whether one of its templates may differ from record to record.
    pub fn has_slot(template: &str) -> bool {
        template.contains("((")
    }
}
