//! A record while `fields` change it.

use hubcap_wire::Event;
use hubcap_wire::table::Received;

use super::body::BodyFormat;
use super::record::{RAW, Record};
use crate::bytes::same;
use crate::json::{Builder, Document, Invalid, Kind, Name, Parser};

/// What differs from the record so far. Its buffers are reused from one record to the next.
#[derive(Debug, Default)]
pub struct Draft {
    has_body: bool,
    body: Builder,
    spare: Builder,
    parser: Parser,
    /// The body was not an object, and is now the `_raw` of one.
    pub is_wrapped: bool,
    /// A message with the new metadata and no body.
    amended: Option<(Vec<u8>, Received)>,
}

impl Draft {
    pub fn clear(&mut self) {
        self.has_body = false;
        self.is_wrapped = false;
        self.amended = None;
    }

    /// `record` with the changes.
    #[inline]
    pub fn view<'a>(&'a self, mut record: Record<'a>) -> Record<'a> {
        record.amended = self.amended.as_ref().map(|(message, row)| Event::new(message, row));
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
            self.take_spare();
        }
    }

    /// Sets a key where it first stands, or else at the end. A value with no bytes removes it.
    pub fn set(&mut self, original: Document<'_>, key: &Name, value: &[u8]) {
        self.wrap(original);
        let body = if self.has_body { self.body.document() } else { original };
        let places = std::iter::successors(body.position(key, body.len()), |last| body.position(key, *last));
        let mut places: smallvec::SmallVec<[usize; 2]> = places.collect();
        match places.as_slice() {
            [] if value.is_empty() => return,
            [only] if same(body.member(*only).value, value) => return,
            [] if self.has_body => {
                self.body.reopen();
                self.body.push(key, value);
                return self.body.finish();
            }
            _ => {}
        }
        self.spare.clear();
        let first = places.pop().unwrap_or(body.len());
        self.spare.copy(body, 0..first);
        self.spare.push(key, value);
        let mut kept = first + 1;
        for repeat in places.into_iter().rev() {
            self.spare.copy(body, kept..repeat);
            kept = repeat + 1;
        }
        self.spare.copy(body, kept..body.len());
        self.take_spare();
    }

    /// Replaces the whole body.
    pub fn replace(&mut self, json: &[u8]) -> Result<(), Invalid> {
        self.body.load(self.parser.parse(json, true)?);
        self.has_body = true;
        Ok(())
    }

    /// Replaces the metadata with that of `message`.
    pub fn amend(&mut self, original: Event<'_>, message: Vec<u8>) {
        let mut row = Received::index(&message, 0);
        row.set_sequence_number(original.sequence_number());
        self.amended = Some((message, row));
    }

    fn take_spare(&mut self) {
        self.spare.finish();
        std::mem::swap(&mut self.body, &mut self.spare);
        self.has_body = true;
    }
}
