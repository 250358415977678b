//! Checks a configuration on the host, and cuts out the part that a connector is given.

use hubcap_bindings::lifecycle;
use hubcap_config::{Config, Policy, Unset};
use hubcap_error::Problem;
use hubcap_settings::Settings;
use hubcap_settings::check::{self, Diagnostic, Report};
use hubcap_settings::plan::{Plan, SETTINGS_VERSION};

/// What the host made of a configuration.
pub(crate) struct Checked {
    /// With their secrets. An error if they cannot be read.
    pub settings: Result<Settings, Problem>,
    /// Whatever of the connector's part could be read.
    pub for_guest: lifecycle::Settings,
    pub diagnostics: Vec<Diagnostic>,
    /// What would lose events, and what the policy refuses.
    pub problems: Vec<Problem>,
}

/// It reads secrets from files, so it may block.
pub(crate) fn check(config: &Config, policy: &Policy, unset: Unset) -> Checked {
    let (redacted, report, settings) = (config.redacted(policy, unset), Report::default(), config.settings());
    let readable = check::settings(&report.top(), &redacted.json, &redacted.secrets);
    let problems = settings
        .iter()
        .flat_map(|settings| [config.hazards(settings, &redacted), config.refusals(settings, policy)]);
    let problems = problems.flatten().collect();
    Checked {
        settings,
        for_guest: for_guest(&readable, &redacted.json),
        diagnostics: report.finish(),
        problems,
    }
}

fn for_guest(settings: &Settings, json: &serde_json::Value) -> lifecycle::Settings {
    let functions = settings.functions.iter().filter_map(|(name, function)| {
        let connection = settings.connection(function.common().connection.as_deref());
        Some(lifecycle::Function {
            name: name.clone(),
            connection: connection.map_or("", |(label, _)| label).to_owned(),
            json: json.get("functions")?.get(name)?.to_string(),
        })
    });
    let pipelines = settings.pipelines.iter().map(|(name, pipeline)| {
        let plan = Plan::of(settings, pipeline);
        let targets = plan.targets.into_iter().map(|target| lifecycle::Target {
            name: target.name,
            always: target.always,
            routes: target.routes,
            otherwise: target.otherwise,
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
    }
}
