//! Takes the blanks between tokens out of valid JSON, a block at a time.

use super::block::{Block, WIDTH, between, lowest};
use crate::bytes::append;

/// Appends `json` on one line.
pub fn compact(out: &mut Vec<u8>, json: &[u8]) {
    let (whole, rest) = json.as_chunks::<WIDTH>();
    let mut last = [b' '; WIDTH];
    if let Some(start) = last.get_mut(..rest.len()) {
        start.copy_from_slice(rest);
    }
    out.reserve(json.len());
    let (mut in_string, mut first_is_escaped) = (0, 0);
    for bytes in whole.iter().chain([&last]) {
        let Some(block) = Block::at(bytes, 0) else { return };
        let mut escaped = std::mem::take(&mut first_is_escaped);
        let mut backslashes = block.equal(b'\\') & !escaped;
        while backslashes != 0 {
            let backslash = lowest(backslashes);
            (escaped, first_is_escaped) = (escaped | backslash << 1, backslash >> 63);
            backslashes &= !(backslash | backslash << 1);
        }
        let strings = between(block.equal(b'"') & !escaped) ^ in_string;
        in_string = (strings as i64 >> 63) as u64;
        let mut kept = strings | !block.blanks();
        while kept != 0 {
            // Adding its lowest bit clears a run, and sets the bit after it.
            let carried = kept.wrapping_add(lowest(kept));
            let run = kept.trailing_zeros() as usize..carried.trailing_zeros() as usize;
            append(out, bytes.get(run).unwrap_or_default());
            kept &= carried;
        }
    }
}
