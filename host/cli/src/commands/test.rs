//! `hubcap test`

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use hubcap_host::settings::Settings;
use hubcap_host::{Connector, EventBatch, Source};

use crate::args::{Global, Test};
use crate::cases::diff::diff;
use crate::cases::{Case, Cases, Event, text_of};
use crate::failure::{Failure, Outcome};
use crate::offline::{Outlet, outlets};
use crate::output::{self, printable};

const ENDING: &str = ".test.toml";

pub async fn run(global: &Global, args: Test) -> Outcome {
    let config = global.read_config()?;
    let files = if args.files.is_empty() { beside(config.base_dir())? } else { args.files };
    let (mut passed, mut failed) = (0, 0);
    for path in files {
        let in_file = |problem: String| format!("{}: {problem}", path.display());
        let Cases { env, cases } = Cases::read(&path).map_err(in_file).map_err(Failure::Usage)?;
        let connector = global.load_config(config.clone().offline(env)).await?;
        for case in cases {
            let results = Results::of(&connector, &case, path.parent().unwrap_or(Path::new(""))).await;
            let differences = results.and_then(|results| results.compare(&case, &connector.settings()));
            let differences = differences
                .map_err(|failure| Failure::Usage(in_file(format!("case '{}': {failure}", case.name))))?;
            let (count, verdict) =
                if differences.is_empty() { (&mut passed, "ok  ") } else { (&mut failed, "FAIL") };
            *count += 1;
            output::line(format_args!("{verdict} {}", printable(&in_file(case.name))))?;
            differences.iter().try_for_each(|line| output::line(format_args!("     {}", printable(line))))?;
        }
    }
    let summary = format!("{passed} passed, {failed} failed");
    if failed == 0 { Ok(output::line(summary)?) } else { Err(Failure::Running(summary)) }
}

fn beside(folder: &Path) -> Outcome<Vec<PathBuf>> {
    let names = std::fs::read_dir(folder.join("."))?.flatten().map(|entry| entry.file_name());
    let mut files: Vec<_> =
        names.filter(|name| name.to_string_lossy().ends_with(ENDING)).map(|name| folder.join(name)).collect();
    files.sort();
    if files.is_empty() {
        return Err(Failure::Usage(format!("there is no *{ENDING} beside the configuration")));
    }
    Ok(files)
}

/// What a pipeline made of a case's events.
#[derive(Default)]
struct Results {
    pipeline: String,
    /// By destination.
    records: HashMap<String, Vec<String>>,
    /// What send functions made, by connection.
    events: HashMap<String, Vec<String>>,
    dropped: usize,
    dead_letters: Vec<String>,
}

impl Results {
    async fn of(connector: &Connector, case: &Case, folder: &Path) -> Outcome<Self> {
        let pipelines = hubcap_pipeline::select(connector, case.pipeline.as_slice())?;
        let [pipeline] = pipelines.as_slice() else {
            return Err(Failure::Usage(format!("name its `pipeline`: {}", pipelines.join(", "))));
        };
        let (settings, mut results) =
            (connector.settings(), Self { pipeline: pipeline.clone(), ..Self::default() });
        for (number, event) in (0..).zip(&case.events) {
            let events =
                EventBatch::from_messages([event.encode(number, folder).map_err(Failure::Usage)?.as_slice()]);
            let (source, partition) =
                (source_of(event, pipeline, &settings)?, event.partition_id.as_deref().unwrap_or("0"));
            for shaped in connector.shape(&source, partition, &events).await? {
                outlets(&shaped, &events, &settings)?.into_iter().for_each(|(_, outlet)| results.add(outlet));
            }
        }
        Ok(results)
    }

    fn add(&mut self, outlet: Outlet<'_>) {
        match outlet {
            Outlet::Record { to, record, .. } => {
                self.records.entry(to.into()).or_default().push(record.get().into())
            }
            Outlet::Event { to_connection, event } => {
                self.events.entry(to_connection.into()).or_default().push(event.get().into())
            }
            Outlet::DeadLetter { dead_letter, .. } => self.dead_letters.push(dead_letter.into()),
            Outlet::Dropped { .. } => self.dropped += 1,
        }
    }

    /// The lines that say how they differ from what `case` expects.
    fn compare(&self, case: &Case, settings: &Settings) -> Outcome<Vec<String>> {
        let (mut lines, targets) = (Vec::new(), settings.all_targets(&self.pipeline));
        let mut section = |title: String, differences: Vec<String>| {
            lines.extend((!differences.is_empty()).then_some(title).into_iter().chain(differences));
        };
        for (name, expected) in &case.to {
            if !targets.contains(&name.as_str()) {
                return Err(Failure::Usage(format!(
                    "the pipeline has no destination '{name}'; it has: {}",
                    targets.join(", ")
                )));
            }
            let connection = settings
                .functions
                .get(name)
                .and_then(|send| settings.connection(send.common().connection.as_deref()));
            let actual = connection.map_or(self.records.get(name), |(label, _)| self.events.get(label));
            let (expected, actual) =
                (Vec::from_iter(expected.iter().map(text_of)), actual.map_or(&[][..], Vec::as_slice));
            for (number, differences) in (1..)
                .zip(pairwise(&expected, actual, |expected, actual| diff(expected, actual, case.partial)))
            {
                section(format!("{name}, record {number}:"), differences);
            }
        }
        if let Some(expected) = case.dropped.filter(|expected| *expected != self.dropped) {
            section("dropped events:".into(), vec![format!("- {expected}"), format!("+ {}", self.dropped)]);
        }
        let lacks = |text: &str, reason: &str| {
            if reason.contains(text) { Vec::new() } else { vec![format!("- {text}"), format!("+ {reason}")] }
        };
        section(
            "dead letters:".into(),
            pairwise(case.dead_letters.as_deref().unwrap_or_default(), &self.dead_letters, lacks).concat(),
        );
        Ok(lines)
    }
}

/// The differences at each place of two lists.
fn pairwise(
    expected: &[String],
    actual: &[String],
    differ: impl Fn(&str, &str) -> Vec<String>,
) -> Vec<Vec<String>> {
    let missing = expected.iter().skip(actual.len()).map(|item| vec![format!("- {item}")]);
    let extra = actual.iter().skip(expected.len()).map(|item| vec![format!("+ {item}")]);
    expected
        .iter()
        .zip(actual)
        .map(|(expected, actual)| differ(expected, actual))
        .chain(missing)
        .chain(extra)
        .collect()
}

/// Of `event_hubs`, an event comes from the first unless it names another.
fn source_of(event: &Event, pipeline: &str, settings: &Settings) -> Outcome<Source> {
    let (mut sources, named) =
        (Source::Pipeline(pipeline.into()).by_hub(settings).into_iter(), event.event_hub.as_deref());
    sources.find(|source| named.is_none() || source.hub() == named).ok_or_else(|| {
        Failure::Usage(format!("'{}' is not among the pipeline's `event_hubs`", named.unwrap_or_default()))
    })
}
