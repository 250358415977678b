//! What a pipeline's `raw_to` may name. The host writes those records, so nothing that needs a connector applies.

use hubcap_settings::{Destination, Format, Function, Pipeline, Settings};

use super::{Finding, finding, listed};

pub(super) fn findings(settings: &Settings, name: &str, pipeline: &Pipeline) -> Vec<Finding> {
    let (mut found, mut seen) = (Vec::new(), Vec::new());
    let shaped = pipeline.targets();
    for (path, target) in listed(&["pipelines", name, "raw_to"], &pipeline.raw_to) {
        let problem = match settings.destinations.get(target) {
            None if settings.functions.contains_key(target) => Some((
                format!("`{target}` is a function, and `raw_to` takes only destinations"),
                "To copy events to a hub, name a destination with type = \"event_hub\".".to_owned(),
            )),
            None => {
                Some((format!("there is no destination `{target}`"), format!("Add [destinations.{target}].")))
            }
            Some(_) if shaped.contains(&target) => Some((
                format!(
                    "`{target}` is in `raw_to` and also gets shaped records, so it would hold what they mask"
                ),
                "Remove it from one of the two, or add a second destination.".to_owned(),
            )),
            Some(_) if seen.contains(&target) => {
                Some((format!("`{target}` is named twice"), "Keep one.".to_owned()))
            }
            Some(destination) => shaping_key(destination).map(|key| {
                (
                    format!(
                        "`{target}` gets each event as an envelope of what came, so its `{key}` cannot apply"
                    ),
                    format!("Remove `{key}`, or name `{target}` in `to`."),
                )
            }),
        };
        found.extend(problem.map(|(message, fix)| (path, message, fix)));
        seen.push(target);
    }
    if let Some(Function::Consume(source)) = settings.functions.get(&pipeline.source)
        && !seen.is_empty()
        && !pipeline.shapes()
        && (source.filter.is_some()
            || source.split.is_some()
            || !source.fields.is_empty()
            || !source.transforms.is_empty())
    {
        found.push(finding(
            &["pipelines", name, "raw_to"],
            format!("`raw_to` gets events before the `split`, `filter` and `fields` of `{}`, and nothing gets them after", pipeline.source),
            "Name the destination in `to` if it is to get shaped records, or read from a function with no steps.",
        ));
    }
    found
}

/// A key of `destination` that decides how a record is written.
fn shaping_key(destination: &Destination) -> Option<&'static str> {
    if !destination.transforms().is_empty() {
        return Some("transforms");
    }
    let format = match destination {
        Destination::File(file) => Some(file.format),
        Destination::Stdout(stdout) => Some(stdout.format),
        Destination::Http(http) if http.body.is_some() => return Some("body"),
        Destination::Http(http) => http.format,
        Destination::SplunkHec(splunk) => {
            match splunk.templates().find(|(_, text)| hubcap_settings::SplunkHec::has_slot(text)) {
                Some((key, _)) => return Some(key),
                None => splunk.format,
            }
        }
        Destination::Archive(archive) if archive.slots().next().is_some() => return Some("prefix"),
        Destination::Archive(archive) => Some(archive.format),
        Destination::EventHub(_) | Destination::Iceberg(_) => None,
    };
    format.is_some_and(|format| format != Format::Envelope).then_some("format")
}
