//! A record while `fields` change it.

use super::record::Record;
use crate::contract::BodyFormat;
use hubcap_json::RAW;
use hubcap_json::bytes::same;
use hubcap_json::{Builder, Document, Invalid, Kind, Name, Parser};

/// What differs from the record so far. Its buffers are reused from one record to the next.
#[derive(Debug, Default)]
pub struct Draft {
    has_body: bool,
    body: Builder,
    spare: Builder,
    parser: Parser,
    /// The body was not an object, and is now the `_raw` of one.
    pub is_wrapped: bool,
    /// What replaces the metadata, or no bytes.
    pub metadata: Vec<u8>,
}

impl Draft {
    pub fn clear(&mut self) {
        self.has_body = false;
        self.is_wrapped = false;
        self.metadata.clear();
    }

    /// `record` with the changes.
    #[inline]
    pub fn view<'a>(&'a self, mut record: Record<'a>) -> Record<'a> {
        record.amended = &self.metadata;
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
            None if self.has_body => {
                self.body.reopen();
                self.body.push(key, value);
                return self.body.finish();
            }
            _ => {}
        }
        self.spare.set(body, key, value);
        self.swap_in_spare();
    }

    /// Replaces the whole body.
    pub fn replace(&mut self, json: &[u8]) -> Result<(), Invalid> {
        self.body.load(self.parser.parse(json, true)?);
        self.has_body = true;
        Ok(())
    }

    fn swap_in_spare(&mut self) {
        std::mem::swap(&mut self.body, &mut self.spare);
        self.has_body = true;
    }
}
