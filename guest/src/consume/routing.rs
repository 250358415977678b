//! Which targets a record goes to.

use hubcap_settings::Pipeline;
use hubcap_wire::table::Received;

use super::record::Record;
use super::scope::Scope;
use super::step::Step;
use super::target::{Collected, Target, Writer};
use crate::check::Place;
use crate::expression::Engine;

/// A pipeline's `to`, `routes` and `otherwise`, as indexes into `targets`.
#[derive(Default)]
pub struct Routing {
    pub targets: Vec<Target>,
    always: Vec<usize>,
    routes: Vec<(Step, Vec<usize>)>,
    otherwise: Vec<usize>,
}

impl Routing {
    /// Everything goes to one lane, named after the function.
    pub fn to_caller(function: &str, writer: Writer) -> Self {
        Self { targets: vec![Target::new(function, writer, function)], always: vec![0], ..Self::default() }
    }

    /// Compiles a pipeline. Names that `writer` does not know are reported elsewhere.
    pub fn compile(
        place: &Place<'_>,
        engine: &mut Engine,
        pipeline: &Pipeline,
        writer: impl Fn(&str) -> Option<Writer>,
    ) -> Self {
        let (names, targets): (Vec<_>, Vec<_>) = (pipeline.targets().into_iter())
            .filter_map(|name| Some((name, Target::new(name, writer(name)?, &pipeline.source))))
            .unzip();
        let indexes = |wanted: &[String]| -> Vec<usize> {
            let named =
                |(index, name): (usize, &&str)| wanted.iter().any(|wanted| wanted == name).then_some(index);
            names.iter().enumerate().filter_map(named).collect()
        };
        let routes = pipeline.routes.iter().enumerate().filter_map(|(number, route)| {
            let place = place.at("routes").at(number).at("when");
            Some((
                Step::compile(&place, engine, &route.when, &pipeline.source, |_| None)?,
                indexes(route.to.names()),
            ))
        });
        Self {
            routes: routes.collect(),
            always: indexes(pipeline.to.names()),
            otherwise: indexes(pipeline.otherwise.as_slice()),
            targets,
        }
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Step> {
        self.routes.iter().map(|(when, _)| when)
    }

    /// An empty output for each target.
    pub fn start(&self, events: &[Received]) -> Vec<Collected> {
        let targets = self.targets.iter().enumerate();
        targets.map(|(index, target)| target.start(events, self.always.contains(&index))).collect()
    }

    /// The targets of `record`, each once.
    #[inline]
    pub fn choose<'a>(
        &'a self,
        chosen: &'a mut Vec<usize>,
        scope: &mut Scope<'_>,
        record: &Record<'_>,
    ) -> Result<&'a [usize], String> {
        if self.routes.is_empty() && self.otherwise.is_empty() {
            return Ok(&self.always);
        }
        chosen.clear();
        let mut matched = false;
        for (when, targets) in &self.routes {
            if when.test(scope, record)? {
                matched = true;
                chosen.extend(targets.iter().copied());
            }
        }
        chosen.extend(self.always.iter().chain(self.otherwise.iter().filter(|_| !matched)).copied());
        chosen.sort_unstable();
        chosen.dedup();
        Ok(chosen)
    }
}
