//! The names in a pipeline.

use crate::{DROP, Function, Names, Pipeline};

use super::report::choose_from;
use super::{Context, Place};

pub fn check_all(section: &Place<'_>, context: &Context<'_>) {
    for (name, pipeline) in &context.settings.pipelines {
        let place = section.at(name);
        check_source(&place.at("source"), context, &pipeline.source);
        check_targets(&place, context, pipeline);
    }
}

fn check_source(place: &Place<'_>, context: &Context<'_>, source: &str) {
    let functions = &context.settings.functions;
    let problem = match functions.get(source) {
        Some(Function::Consume(_)) => return,
        Some(function) => format!("the type of `{source}` is {}, not consume", function.kind()),
        None if context.has("functions", source) => return,
        None => format!("there is no function `{source}`"),
    };
    let known = context.names_of_functions(|function| matches!(function, Function::Consume(_)));
    let fix = if known.is_empty() {
        "Add a function with type = \"consume\".".into()
    } else {
        choose_from(source, &known)
    };
    place.report(problem, fix);
}

/// Checks each name that records go to.
fn check_targets(place: &Place<'_>, context: &Context<'_>, pipeline: &Pipeline) {
    let check_names = |place: Place<'_>, names: &Names| match names {
        Names::One(name) => check_target(&place, context, name),
        Names::Many(names) => {
            names.iter().enumerate().for_each(|(index, name)| check_target(&place.at(index), context, name));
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
        None if pipeline.to.names().is_empty()
            && (pipeline.shapes() || pipeline.raw_to.names().is_empty()) =>
        {
            place.report(
                format!("`{}` does not say what happens to records that match no route", place.key()),
                "Add `to`, or add `otherwise` with a destination or \"drop\".",
            )
        }
        None | Some(DROP) => {}
        Some(name) => check_target(&place.at("otherwise"), context, name),
    }
}

fn check_target(place: &Place<'_>, context: &Context<'_>, name: &str) {
    let settings = context.settings;
    let problem = match settings.functions.get(name) {
        _ if context.has("destinations", name) => return,
        Some(function) if function.sends() => return,
        Some(function) => format!("`{name}` is a {} function, which takes no records", function.kind()),
        None if context.has("functions", name) => return,
        None => format!("there is no destination or send function `{name}`"),
    };
    let known = [context.names("destinations"), context.names_of_functions(Function::sends)].concat();
    let fix =
        if known.is_empty() { format!("Add [destinations.{name}].") } else { choose_from(name, &known) };
    place.report(problem, fix);
}
