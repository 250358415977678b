//! A `filter` and `fields`: a consume function's own, or those of a named transform.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use hubcap_json::{Kind, RAW};
use hubcap_settings::check::{self, Place};
use indexmap::IndexMap;

use super::draft::Draft;
use super::field::Field;
use super::record::Record;
use super::scope::{FieldInputs, Scope};
use super::step::Step;
use crate::expression::{Engine, Role};

pub struct Transform {
    filter: Option<Step>,
    fields: Vec<Field>,
    /// A field decides what becomes of a body that is not an object.
    sets_raw: bool,
}

/// The configuration's `transforms`. Each is compiled once, however many use it.
pub struct Transforms(HashMap<String, Rc<Transform>>);

impl Transforms {
    pub fn compile(top: &Place<'_>, engine: &mut Engine, given: &[(String, String)]) -> Self {
        let tables = given.iter().map(|(name, json)| (name.clone(), json.parse().unwrap_or_default()));
        let compile = |(name, step): (String, hubcap_settings::Transform)| {
            let transform = Transform::compile(
                &top.at("transforms").at(&name),
                engine,
                step.filter.as_deref(),
                &step.fields,
            );
            (name, Rc::new(transform))
        };
        Self(check::transforms(top, tables.collect()).into_iter().map(compile).collect())
    }

    /// The host refuses a name that is missing.
    pub fn named(&self, names: &[String]) -> Vec<Rc<Transform>> {
        names.iter().filter_map(|name| self.0.get(name).cloned()).collect()
    }
}

impl Transform {
    pub fn compile(
        place: &Place<'_>,
        engine: &mut Engine,
        filter: Option<&str>,
        given: &IndexMap<String, String>,
    ) -> Self {
        let filter = filter
            .and_then(|source| Step::compile(&place.at("filter"), engine, source, Role::Condition, |_| None));
        let (mut keys, mut fields) = (HashSet::new(), Vec::new());
        for (path, source) in given {
            let field = Field::compile(&place.at("fields").at(path), engine, source, &keys);
            keys.extend(field.as_ref().and_then(Field::key).map(str::to_owned));
            fields.extend(field);
        }
        Self { filter, sets_raw: keys.contains(RAW.as_str()), fields }
    }

    pub fn is_empty(&self) -> bool {
        self.filter.is_none() && self.fields.is_empty()
    }

    /// Whether it needs the body to be JSON.
    pub fn reads_body(&self) -> bool {
        self.filter.as_ref().is_some_and(Step::reads_body) || self.fields.iter().any(Field::reads_body)
    }

    /// Whether it makes an object of any body, as one that parses `_raw` does.
    pub fn expects_text(&self) -> bool {
        self.fields.iter().any(|field| field.step.reads.raw)
    }

    pub fn reads_metadata(&self) -> bool {
        self.filter.iter().any(Step::reads_metadata) || self.fields.iter().any(Field::reads_metadata)
    }

    /// Whether it reads or sets a member of the body.
    pub fn names_members(&self) -> bool {
        self.filter.as_ref().is_some_and(|filter| filter.reads.member)
            || self.fields.iter().any(Field::names_member)
    }

    /// Whether it can drop a record before that has its `_time`.
    pub fn filters_without_time(&self) -> bool {
        self.filter.as_ref().is_none_or(|filter| !filter.reads.time && !filter.reads.record)
    }

    /// Whether its filter keeps what `draft` has made of `record`.
    #[inline]
    pub fn keeps(&self, draft: &Draft, scope: &mut Scope<'_>, record: Record<'_>) -> Result<bool, String> {
        let field = FieldInputs { value: &[], is_wrapped: draft.is_wrapped };
        self.filter.as_ref().map_or(Ok(true), |filter| filter.test(scope, &draft.view(record), field))
    }

    /// `result` is a spare buffer.
    #[inline]
    pub fn set_fields(
        &self,
        draft: &mut Draft,
        result: &mut Vec<u8>,
        scope: &mut Scope<'_>,
        record: Record<'_>,
    ) -> Result<(), String> {
        if self.fields.is_empty() {
            return Ok(());
        }
        let given = draft.view(record);
        if given.body.kind() != Kind::Object && !self.sets_raw {
            for field in &self.fields {
                field.step.check_members(scope.decode, &given)?;
                field.check_masks(scope.decode, &given)?;
            }
        }
        self.fields.iter().try_for_each(|field| field.apply(draft, result, scope, record))?;
        // To the next transform, the object is the record.
        draft.is_wrapped = false;
        Ok(())
    }
}
