//! The members of a document's inner values, as the pass that checked it found them.

use crate::bytes::since;
use crate::{Document, Kind, Parser};

/// The default knows nothing, and skims every value.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outline<'a> {
    pub(crate) json: &'a [u8],
    /// Where the members start, for each level below the outermost.
    pub(crate) levels: &'a [Vec<u32>],
    pub(crate) escaped_keys: bool,
}

impl Outline<'_> {
    /// Like [`Parser::skim`], and with no pass over a value whose members are known.
    #[inline]
    pub fn open<'a>(&self, parser: &'a mut Parser, value: &'a [u8]) -> Document<'a> {
        let Some((known, offset)) = self.members_of(value) else { return parser.skim(value) };
        let [starts, ..] = &mut parser.levels;
        starts.clear();
        starts.extend(known.iter().map(|start| start - offset));
        Document { json: value, starts, escaped_keys: self.escaped_keys }
    }

    /// Where they start in the whole document, and where `value` does.
    #[inline]
    fn members_of(&self, value: &[u8]) -> Option<(&[u32], u32)> {
        let offset = value.as_ptr().addr().wrapping_sub(self.json.as_ptr().addr());
        if offset >= self.json.len() || !matches!(Kind::of(value), Kind::Array | Kind::Object) {
            return None;
        }
        let end = (offset + value.len()) as u32;
        let first = end - since(value, 1).trim_ascii_start().len() as u32;
        let from_first =
            self.levels.iter().find_map(|level| level.get(level.binary_search(&first).ok()?..))?;
        Some((from_first.get(..from_first.partition_point(|start| *start < end))?, offset as u32))
    }
}
