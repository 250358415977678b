//! The steps that a record goes through, in order.

use std::rc::Rc;

use hubcap_json::{self as json, Kind, Name, Parser};
use hubcap_settings::check::Place;
use hubcap_settings::{Consume, Preset};

use super::draft::Draft;
use super::record::Record;
use super::scope::Scope;
use super::time::TimePaths;
use super::transform::{Transform, Transforms};
use crate::expression::Engine;

/// The steps of a consume function or a destination.
#[derive(Default)]
pub struct Shaper {
    pub is_for_azure_logs: bool,
    time: Option<TimePaths>,
    transforms: Vec<Rc<Transform>>,
}

/// Buffers that are reused from one record to the next.
#[derive(Debug, Default)]
pub struct Scratch {
    draft: Draft,
    result: Vec<u8>,
    /// How many records had no time at any path.
    pub untimed: u32,
}

impl Shaper {
    pub fn of_function(
        place: &Place<'_>,
        engine: &mut Engine,
        function: &Consume,
        named: &Transforms,
    ) -> Self {
        let own = Transform::compile(place, engine, function.filter.as_deref(), &function.fields);
        let own = (!own.is_empty()).then(|| Rc::new(own));
        Self {
            is_for_azure_logs: function.preset == Some(Preset::AzureLogs),
            time: TimePaths::compile(&place.at("time"), &function.time_paths()),
            transforms: own.into_iter().chain(named.named(&function.transforms)).collect(),
        }
    }

    pub fn of_destination(transforms: Vec<Rc<Transform>>) -> Self {
        Self { transforms, ..Self::default() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.transforms.is_empty() && self.time.is_none() && !self.is_for_azure_logs
    }

    /// Whether it needs the body to be JSON. What follows a step that parses text reads that step's result.
    pub fn reads_body(&self) -> bool {
        let deciding =
            self.transforms.iter().find(|transform| transform.reads_body() || transform.expects_text());
        deciding.is_some_and(|transform| transform.reads_body())
    }

    pub fn reads_metadata(&self) -> bool {
        self.transforms.iter().any(|transform| transform.reads_metadata())
    }

    /// Whether it reads or sets a member of the body.
    pub fn names_members(&self) -> bool {
        self.transforms.iter().any(|transform| transform.names_members())
    }

    /// The record after every step, or `None` if a filter drops it.
    #[inline]
    pub fn shape<'a>(
        &self,
        scratch: &'a mut Scratch,
        scope: &mut Scope<'_>,
        record: Record<'a>,
    ) -> Result<Option<Record<'a>>, String> {
        if self.is_empty() {
            return Ok(Some(record));
        }
        let Scratch { draft, result, untimed } = scratch;
        draft.clear();
        if self.is_for_azure_logs {
            parse_properties(draft, record);
        }
        let mut time = self.time.as_ref();
        let mut set_time = |draft: &mut Draft, text: &mut Vec<u8>| {
            *untimed += u32::from(time.take().is_some_and(|time| !time.apply(draft, text, record)));
        };
        for transform in &self.transforms {
            if !transform.filters_without_time() {
                set_time(draft, result);
            }
            if !transform.keeps(draft, scope, record)? {
                return Ok(None);
            }
            set_time(draft, result);
            transform.set_fields(draft, result, scope, record)?;
        }
        set_time(draft, result);
        Ok(Some(draft.view(record)))
    }
}

/// App Service and some others write `properties` as a string of JSON.
#[inline]
fn parse_properties(draft: &mut Draft, record: Record<'_>) {
    for member in record.body.keys_like("properties").map(|index| record.body.member(index)) {
        if Kind::of(member.value) == Kind::String
            && json::is_same_key(&member.name(), "properties")
            && let Some(inner) = json::unwrap(member.value)
            && let Ok(inner) = Parser::default().parse(&inner, false)
        {
            draft.set(record.body, &Name::new(&String::from_utf8_lossy(&member.name())), inner.json);
        }
    }
}
