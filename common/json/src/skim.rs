//! Finds the outermost members of JSON that is known to be valid, in a fraction of the time that checking it takes.

use crate::block::{Block, WIDTH, between, lowest};
use crate::bytes::since;

/// Appends where each outermost member starts, and says whether the text has a backslash.
pub fn skim(text: &[u8], starts: &mut Vec<u32>) -> bool {
    let mut padded = [b' '; WIDTH];
    let blocks = match padded.get_mut(..text.len()) {
        Some(start) => {
            start.copy_from_slice(text);
            &padded
        }
        None => text,
    };
    let (mut start, mut depth, mut in_string, mut next_is_escaped, mut has_backslash) =
        (0, 0_u32, 0, 0, false);
    while start < text.len()
        && let Some(block) = Block::at(blocks, start)
    {
        let mut escaped = std::mem::take(&mut next_is_escaped);
        let mut backslashes = block.equal(b'\\') & !escaped;
        while backslashes != 0 {
            let first = lowest(backslashes);
            (escaped, next_is_escaped, has_backslash) = (escaped | first << 1, first >> 63, true);
            backslashes &= !(first | first << 1);
        }
        let strings = between(block.equal(b'"') & !escaped) ^ in_string;
        in_string = (strings as i64 >> 63) as u64;
        let (mut brackets, mut commas) = (block.brackets() & !strings, block.equal(b',') & !strings);
        // The commas and the opening bracket that a member follows.
        let mut leads = 0;
        while brackets != 0 {
            let bracket = lowest(brackets);
            let before = commas & (bracket - 1);
            leads |= if depth == 1 { before } else { 0 };
            let opens = text.get(start + bracket.trailing_zeros() as usize).is_some_and(|byte| byte & 2 != 0);
            leads |= if depth == 0 { bracket } else { 0 };
            depth = if opens { depth + 1 } else { depth.saturating_sub(1) };
            (brackets, commas) = (brackets ^ bracket, commas ^ before);
        }
        leads |= if depth == 1 { commas } else { 0 };
        while leads != 0 {
            let after = start + leads.trailing_zeros() as usize + 1;
            match since(text, after) {
                [b'"', ..] => starts.push(after as u32),
                rest => match rest.trim_ascii_start() {
                    [b'}' | b']', ..] => {}
                    member => starts.push((text.len() - member.len()) as u32),
                },
            }
            leads &= leads - 1;
        }
        start += WIDTH;
    }
    has_backslash
}

/// The length of the object or array that `text` begins with, by its brackets alone.
pub fn container_length(text: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (0, 0_usize);
    text.first().filter(|first| matches!(first, b'{' | b'['))?;
    loop {
        match text.get(at)? {
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return Some(at + 1),
            b'}' | b']' => depth -= 1,
            b'"' => loop {
                at += 1 + crate::write::plain_prefix(since(text, at + 1));
                match text.get(at)? {
                    b'"' => break,
                    byte => at += usize::from(*byte == b'\\'),
                }
            },
            _ => {}
        }
        at += 1;
    }
}
