//! A record while `fields` change it.

use super::record::Record;
use crate::contract::BodyFormat;
use hubcap_json::RAW;
use hubcap_json::bytes::same;
use hubcap_json::{Builder, Document, Invalid, Kind, Name, Nested, Parser, Place, Step};

/// What differs from the record so far. Its buffers are reused from one record to the next.
#[derive(Debug, Default)]
pub struct Draft {
    has_body: bool,
    body: Builder,
    spare: Builder,
    parser: Parser,
    nested: Nested,
    /// The body was not an object, and is now the `_raw` of one.
    pub is_wrapped: bool,
    /// What replaces the metadata, or no bytes.
    pub metadata: Vec<u8>,
}

impl Draft {
    pub fn clear(&mut self) {
        self.has_body = false;
        self.nested.forget();
        self.is_wrapped = false;
        self.metadata.clear();
    }

    /// `record` with the changes.
    #[inline]
    pub fn view<'a>(&'a self, mut record: Record<'a>) -> Record<'a> {
        if !self.metadata.is_empty() {
            record.amended = &self.metadata;
        }
        if self.has_body {
            record.body = self.body.document();
            record.format = BodyFormat::Json;
            record.is_reshaped = true;
        }
        record
    }

    /// Makes the body an object, if it is not one.
    #[inline]
    pub fn wrap(&mut self, original: Document<'_>) {
        let body = if self.has_body { self.body.document() } else { original };
        if body.kind() != Kind::Object {
            self.spare.clear();
            self.spare.push(&RAW, body.json);
            self.is_wrapped = true;
            self.spare.finish();
            self.swap_in_spare();
        }
    }

    /// Sets a key where it first stands, or else at the end. A value with no bytes removes it.
    pub fn set(&mut self, original: Document<'_>, key: &Name, value: &[u8]) {
        self.wrap(original);
        let body = if self.has_body { self.body.document() } else { original };
        match body.position(key, body.len()) {
            None if value.is_empty() => return,
            Some(last) if same(body.member(last).value, value) && body.position(key, last).is_none() => {
                return;
            }
            None => return self.push(original, key, value),
            _ => {}
        }
        self.spare.set(body, key, value);
        self.swap_in_spare();
    }

    /// Adds a key that an object lacks.
    #[inline]
    pub fn push(&mut self, original: Document<'_>, key: &Name, value: &[u8]) {
        self.own(original);
        self.nested.forget();
        self.body.reopen();
        self.body.push(key, value);
        self.body.finish();
    }

    /// Replaces the whole body with valid JSON. If it `may_be_deeper` than before, it is checked against the limit.
    pub fn replace(&mut self, json: &[u8], may_be_deeper: bool) -> Result<(), Invalid> {
        self.body.load(if may_be_deeper { self.parser.parse(json, true)? } else { self.parser.skim(json) });
        self.nested.forget();
        self.has_body = true;
        Ok(())
    }

    /// The value that the first two steps of `path` lead to, if it can be edited in place.
    #[inline]
    pub fn find_nested(&mut self, original: Document<'_>, path: &[Step]) -> Option<Place> {
        self.nested.find(if self.has_body { self.body.document() } else { original }, path)
    }

    /// Like [`set`](Self::set), for a place that was just found.
    #[inline]
    pub fn set_nested(
        &mut self,
        original: Document<'_>,
        place: Place,
        value: &[u8],
        may_be_deeper: bool,
    ) -> Result<(), Invalid> {
        self.own(original);
        self.nested.set(&mut self.body, place, value);
        if may_be_deeper {
            self.parser.parse(self.body.document().json, false)?;
        }
        Ok(())
    }

    #[inline]
    fn own(&mut self, original: Document<'_>) {
        if !std::mem::replace(&mut self.has_body, true) {
            self.body.load(original);
        }
    }

    fn swap_in_spare(&mut self) {
        self.nested.forget();
        std::mem::swap(&mut self.body, &mut self.spare);
        self.has_body = true;
    }
}
