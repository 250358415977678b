//! Which targets a record goes to.

use std::collections::HashMap;

use hubcap_settings::check::Place;

use super::record::Record;
use super::scope::{FieldInputs, Scope};
use super::shape::Shaper;
use super::step::Step;
use super::target::{Target, Writer};
use super::transform::Transforms;
use crate::contract::Pipeline;
use crate::expression::{Engine, Role};

/// A pipeline's `to`, `routes` and `otherwise`, as indexes into `targets`.
#[derive(Default)]
pub struct Routing {
    /// Whether the host wants every record.
    pub takes_all: bool,
    pub targets: Vec<Target>,
    always: Vec<usize>,
    routes: Vec<(Step, Vec<usize>)>,
    otherwise: Vec<usize>,
}

impl Routing {
    /// For a caller who reads a function itself, and not through a pipeline.
    pub fn to_caller() -> Self {
        Self { takes_all: true, ..Self::default() }
    }

    /// `writers` has the send functions, and the destinations with templates.
    pub fn compile(
        place: &Place<'_>,
        engine: &mut Engine,
        pipeline: &Pipeline,
        writers: &HashMap<&String, Writer>,
        transforms: &Transforms,
    ) -> Self {
        let mut routing = Self { takes_all: pipeline.takes_all, ..Self::default() };
        let mut by_route: HashMap<u32, Vec<usize>> = HashMap::new();
        for (index, target) in pipeline.targets.iter().enumerate() {
            let writer = writers.get(&target.name).cloned().unwrap_or(Writer::Select);
            routing.targets.push(Target::new(
                &target.name,
                writer,
                Shaper::of_destination(transforms.named(&target.transforms)),
            ));
            routing.always.extend(target.always.then_some(index));
            routing.otherwise.extend(target.otherwise.then_some(index));
            target.routes.iter().for_each(|route| by_route.entry(*route).or_default().push(index));
        }
        for (number, when) in (0..).zip(&pipeline.conditions) {
            let when = Step::compile(
                &place.at("routes").at(number).at("when"),
                engine,
                when,
                Role::Condition,
                |_| None,
            );
            routing.routes.extend(when.map(|when| (when, by_route.remove(&number).unwrap_or_default())));
        }
        routing
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Step> {
        self.routes.iter().map(|(when, _)| when)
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
            if when.test(scope, record, FieldInputs::default())? {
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
