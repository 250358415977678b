//! Edits the members of an object inside a document in place. Masks mostly come in runs on one such object,
//! so its members are found once for them all.

use std::ops::Range;

use crate::bytes::same;
use crate::{Builder, Document, Kind, Parser, Step};

/// The object that was last edited. Call [`forget`](Self::forget) when its document changes in any other way.
#[derive(Debug, Default)]
pub struct Nested {
    /// Its index among the document's members, and whether its keys have escapes.
    open: Option<(usize, bool)>,
    parser: Parser,
}

/// A member of that object.
#[derive(Clone, Debug)]
pub struct Place {
    index: usize,
    /// Where its value is in the document.
    pub value: Range<usize>,
    /// Where the object begins in the document.
    object: usize,
}

impl Nested {
    /// Closes the object.
    #[inline]
    pub fn forget(&mut self) {
        self.open = None;
    }

    /// The one value that the first two steps of `path` lead to, if they are keys that are there, spelled so.
    #[inline]
    pub fn find(&mut self, document: Document<'_>, path: &[Step]) -> Option<Place> {
        let [Step::Key(outer), Step::Key(inner), ..] = path else { return None };
        let open = self.open.map(|(position, escaped_keys)| (document.member(position), escaped_keys));
        let (member, escaped_keys) = match open.filter(|(member, _)| same(member.key, outer.as_bytes())) {
            Some(open) => open,
            None => {
                let (position, member) =
                    document.only_like(outer).filter(|(_, member)| Kind::of(member.value) == Kind::Object)?;
                (member, self.open.insert((position, self.parser.skim(member.value).escaped_keys)).1)
            }
        };
        let [starts, ..] = &self.parser.levels;
        let (index, found) = Document { json: member.value, starts, escaped_keys }.only_like(inner)?;
        let offset = |part: &[u8]| part.as_ptr().addr() - document.json.as_ptr().addr();
        Some(Place {
            index,
            value: offset(found.value)..offset(found.value) + found.value.len(),
            object: offset(member.value),
        })
    }

    /// Gives the member at `place` a new value. One with no bytes removes it, with its comma.
    #[inline]
    pub fn set(&mut self, document: &mut Builder, Place { index, mut value, object }: Place, new: &[u8]) {
        let [starts, ..] = &mut self.parser.levels;
        if new.is_empty() {
            let own = object + starts.remove(index) as usize;
            let before = document.document().json.get(..own).unwrap_or_default().trim_ascii_end();
            value = match starts.get(index) {
                Some(next) => own..object + *next as usize,
                None if before.ends_with(b",") => before.len() - 1..value.end,
                None => own..value.end,
            };
        }
        let shift = new.len().wrapping_sub(value.len()) as u32;
        starts
            .iter_mut()
            .skip(index + usize::from(!new.is_empty()))
            .for_each(|start| *start = start.wrapping_add(shift));
        document.splice(value, new);
    }
}
