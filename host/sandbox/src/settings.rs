//! Checks a configuration on the host, and cuts out the part that a connector is given.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use hubcap_bindings::lifecycle;
use hubcap_config::{Config, Files, Policy, Unset};
use hubcap_error::{Problem, Problems};
use hubcap_net::Network;
use hubcap_settings::Settings;
use hubcap_settings::check::{self, Diagnostic, Report};
use hubcap_settings::plan::{Plan, SETTINGS_VERSION};

use crate::resources::Resources;

/// What the host made of a configuration.
pub(crate) struct Checked {
    /// With their secrets. An error if they cannot be read.
    pub settings: Result<Settings, Problem>,
    /// Whatever of the connector's part could be read.
    pub for_guest: lifecycle::Settings,
    pub resources: Arc<Resources>,
    /// The hub of each connection, where that is known.
    pub hub_names: HashMap<String, String>,
    pub findings: Findings,
}

/// What is wrong with a configuration.
pub(crate) struct Findings {
    pub diagnostics: Vec<Diagnostic>,
    /// What would lose events, and what the policy refuses.
    problems: Vec<Problem>,
    of_variables: Vec<Problem>,
    /// The settings whose variables gave no value.
    placeholders: Vec<Vec<String>>,
}

impl Findings {
    /// Places each in the file, once.
    pub fn report(mut self, config: &Config) -> Result<(), Problems> {
        let mut seen = HashSet::new();
        self.diagnostics.retain(|found| seen.insert(found.clone()));
        let mut located =
            config.locate(self.diagnostics.into_iter().map(|found| (found.path, found.message, found.fix)));
        located.extend(self.problems);
        let placeholders: HashSet<_> = self.placeholders.iter().map(|path| path.join(".")).collect();
        let explained: HashSet<_> =
            self.of_variables.iter().map(|problem| &problem.path).chain(&placeholders).collect();
        located.retain(|problem| !explained.contains(&problem.path));
        located.extend(self.of_variables);
        Problems::check(located)
    }
}

/// It reads files, so it may block.
pub(crate) fn check(config: &Config, policy: &Policy, network: &Network, unset: Unset) -> Checked {
    let (config, of_variables, placeholders) = config.resolved(policy);
    let (redacted, report, settings) = (config.redacted(policy, unset), Report::default(), config.settings());
    let (readable, blank) =
        (check::settings(&report.top(), &redacted.json, &redacted.secrets), Settings::default());
    let whole = settings.as_ref().unwrap_or(&blank);
    let (files, mut problems) = Files::read(&config, whole, policy);
    problems.extend(config.hazards(whole, &redacted).into_iter().chain(config.refusals(whole, policy)));
    let in_strings = redacted
        .secrets
        .iter()
        .filter_map(|facts| Some((facts.path.get(1)?.clone(), facts.entity_path.clone()?)));
    let in_keys = readable
        .connections
        .iter()
        .filter_map(|(label, connection)| Some((label.clone(), connection.event_hub.clone()?)));
    Checked {
        for_guest: for_guest(&readable, &redacted.json, &files),
        resources: Resources::new(whole, policy, files, network, config.is_offline()).into(),
        hub_names: in_keys.chain(in_strings).collect(),
        findings: Findings { diagnostics: report.finish(), problems, of_variables, placeholders },
        settings,
    }
}

fn for_guest(settings: &Settings, json: &serde_json::Value, files: &Files) -> lifecycle::Settings {
    let entries = |table: &str| json.get(table).and_then(serde_json::Value::as_object).into_iter().flatten();
    let columns =
        |name: &String| files.tables.get(name).map(hubcap_config::Table::columns).unwrap_or_default();
    let functions = settings.functions.iter().filter_map(|(name, function)| {
        let connection = settings.connection(function.common().connection.as_deref());
        Some(lifecycle::Function {
            name: name.clone(),
            connection: connection.map_or("", |(label, _)| label).to_owned(),
            json: json.get("functions")?.get(name)?.to_string(),
            avro_schema: files.avro_schemas.get(name).cloned(),
        })
    });
    let pipelines = settings.pipelines.iter().map(|(name, pipeline)| {
        let plan = Plan::of(settings, pipeline);
        let targets = plan.targets.into_iter().map(|target| lifecycle::Target {
            name: target.name,
            always: target.always,
            routes: target.routes,
            otherwise: target.otherwise,
            transforms: target.transforms,
        });
        lifecycle::Pipeline {
            name: name.clone(),
            function: pipeline.source.clone(),
            conditions: pipeline.routes.iter().map(|route| route.when.clone()).collect(),
            takes_all: !plan.plain.is_empty(),
            targets: targets.collect(),
        }
    });
    let templates = settings.destinations.iter().filter_map(|(name, destination)| {
        let sources: Vec<_> =
            destination.templates().into_iter().map(|(key, text)| (key.into(), text.into())).collect();
        let (syntax, parameters) = destination.template_language();
        (!sources.is_empty()).then(|| lifecycle::Templates {
            destination: name.clone(),
            syntax: syntax.into(),
            parameters,
            sources,
        })
    });
    lifecycle::Settings {
        version: SETTINGS_VERSION,
        functions: functions.collect(),
        pipelines: pipelines.collect(),
        templates: templates.collect(),
        transforms: entries("transforms").map(|(name, table)| (name.clone(), table.to_string())).collect(),
        hash_keys: entries("hash_keys").map(|(name, _)| name.clone()).collect(),
        lookups: entries("lookups").map(|(name, _)| (name.clone(), columns(name))).collect(),
    }
}
