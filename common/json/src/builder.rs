//! Writes an object, and keeps track of where its members are.

use std::ops::Range;

use crate::bytes::append;
use crate::{Document, Name};

/// A document being written, with its members' places, so that it need not be scanned.
#[derive(Debug, Default)]
pub struct Builder {
    json: Vec<u8>,
    starts: Vec<u32>,
    escaped_keys: bool,
}

impl Builder {
    /// Begins a new object.
    pub fn clear(&mut self) {
        self.json.clear();
        self.starts.clear();
        self.escaped_keys = false;
    }

    /// Replaces it with a finished copy of `document`.
    pub fn load(&mut self, document: Document<'_>) {
        self.clear();
        self.json.extend_from_slice(document.json);
        self.starts.extend_from_slice(document.starts);
        self.escaped_keys = document.escaped_keys;
    }

    /// Replaces a range inside one member's value of a finished document.
    pub fn splice(&mut self, range: Range<usize>, new: &[u8]) {
        let (old_end, shift) = (self.json.len(), new.len().wrapping_sub(range.len()));
        self.starts
            .iter_mut()
            .filter(|start| **start as usize >= range.end)
            .for_each(|start| *start = start.wrapping_add(shift as u32));
        self.json.resize(old_end.max(old_end.wrapping_add(shift)), 0);
        self.json.copy_within(range.end..old_end, range.start + new.len());
        self.json.truncate(old_end.wrapping_add(shift));
        self.json
            .get_mut(range.start..range.start + new.len())
            .into_iter()
            .for_each(|room| room.copy_from_slice(new));
    }

    /// Lets a finished object take more members.
    pub fn reopen(&mut self) {
        if self.starts.is_empty() {
            self.json.clear();
        } else {
            self.json.pop();
        }
    }

    /// Returns where the next member starts.
    #[inline(always)]
    fn separate(&mut self) -> u32 {
        self.json.push(if self.json.is_empty() { b'{' } else { b',' });
        self.json.len() as u32
    }

    /// Adds a member, unless `value` has no bytes.
    pub fn push(&mut self, name: &Name, value: &[u8]) {
        if !value.is_empty() {
            let start = self.separate();
            self.starts.push(start);
            self.escaped_keys |= name.quoted.len() != name.text.len() + 2;
            append(&mut self.json, &name.quoted);
            self.json.push(b':');
            append(&mut self.json, value);
        }
    }

    /// Adds a run of another object's members in one copy.
    pub fn copy(&mut self, from: Document<'_>, run: Range<usize>) {
        let Some(starts @ [first, ..]) = from.starts.get(run.clone()) else { return };
        let shift = self.separate().wrapping_sub(*first);
        self.starts.extend(starts.iter().map(|start| start.wrapping_add(shift)));
        self.escaped_keys |= from.escaped_keys;
        append(&mut self.json, from.run(run));
    }

    /// Closes the object.
    pub fn finish(&mut self) {
        if self.json.is_empty() {
            self.separate();
        }
        self.json.push(b'}');
    }

    /// What was finished or loaded.
    pub fn document(&self) -> Document<'_> {
        Document { json: &self.json, starts: &self.starts, escaped_keys: self.escaped_keys }
    }

    /// Becomes `from` with `key` set where it first stands, or else at the end. A value with no bytes removes it.
    pub fn set(&mut self, from: Document<'_>, key: &Name, value: &[u8]) {
        let places = std::iter::successors(from.position(key, from.len()), |last| from.position(key, *last));
        let mut places: smallvec::SmallVec<[usize; 2]> = places.collect();
        self.clear();
        let first = places.pop().unwrap_or(from.len());
        self.copy(from, 0..first);
        self.push(key, value);
        let mut kept = first + 1;
        for repeat in places.into_iter().rev() {
            self.copy(from, kept..repeat);
            kept = repeat + 1;
        }
        self.copy(from, kept..from.len());
        self.finish();
    }
}
