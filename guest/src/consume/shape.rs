//! A consume function's `filter` and `fields`.

use hubcap_settings::Consume;

use super::draft::Draft;
use super::field::Field;
use super::record::Record;
use super::scope::Scope;
use super::step::Step;
use crate::expression::Engine;
use hubcap_json::Kind;
use hubcap_json::RAW;
use hubcap_settings::check::Place;

/// A consume function's expressions.
pub struct Shaper {
    filter: Option<Step>,
    fields: Vec<Field>,
    /// A field decides what becomes of a body that is not an object.
    sets_raw: bool,
}

/// Buffers that are reused from one record to the next.
#[derive(Debug, Default)]
pub struct Scratch {
    draft: Draft,
    result: Vec<u8>,
}

impl Shaper {
    pub fn compile(place: &Place<'_>, engine: &mut Engine, input_id: &str, function: &Consume) -> Self {
        let filter = function.filter.as_ref();
        let filter =
            filter.and_then(|source| Step::compile(&place.at("filter"), engine, source, input_id, |_| None));
        let mut keys = std::collections::HashSet::new();
        let mut fields = Vec::new();
        for (path, source) in &function.fields {
            let field = Field::compile(&place.at("fields").at(path), engine, source, input_id, &keys);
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

    pub fn reads_metadata(&self) -> bool {
        self.filter.iter().any(Step::reads_metadata) || self.fields.iter().any(Field::reads_metadata)
    }

    /// Whether it reads or sets a member of the body.
    pub fn names_members(&self) -> bool {
        self.filter.as_ref().is_some_and(|filter| filter.reads.member)
            || self.fields.iter().any(Field::names_member)
    }

    /// The record with its fields set, or `None` if the filter drops it.
    #[inline]
    pub fn shape<'a>(
        &self,
        scratch: &'a mut Scratch,
        scope: &mut Scope<'_>,
        record: Record<'a>,
    ) -> Result<Option<Record<'a>>, String> {
        if let Some(filter) = &self.filter
            && !filter.test(scope, &record)?
        {
            return Ok(None);
        }
        if self.fields.is_empty() {
            return Ok(Some(record));
        }
        self.set_fields(scratch, scope, record)?;
        Ok(Some(scratch.draft.view(record)))
    }

    fn set_fields(
        &self,
        scratch: &mut Scratch,
        scope: &mut Scope<'_>,
        record: Record<'_>,
    ) -> Result<(), String> {
        scratch.draft.clear();
        for field in &self.fields {
            if record.body.kind() != Kind::Object && !self.sets_raw {
                field.step.check_members(scope.decode, &record)?;
                field.check_masks(scope.decode, &record)?;
            }
            field.apply(&mut scratch.draft, &mut scratch.result, scope, record)?;
        }
        Ok(())
    }
}
