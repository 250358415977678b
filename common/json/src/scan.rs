//! Checks JSON in one pass, and finds where the members of the outermost object or array start.
//!
//! Going token by token costs a mispredicted branch or a deadline check every few bytes. So this takes
//! 64 bytes at a time as bit masks, as simdjson's first stage does, and states the grammar on the masks:
//! which token may follow which. Only brackets, escapes and letters are visited one by one.

use crate::MAX_JSON_DEPTH;

use super::block::{Block, Carry, WIDTH, between, lowest};
use crate::bytes::since;

/// Why bytes are not accepted as JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invalid {
    /// They are not UTF-8.
    Encoding,
    /// The grammar is broken at this byte.
    Syntax(usize),
    /// They nest past the limit.
    TooDeep,
}

impl std::fmt::Display for Invalid {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Encoding => f.write_str("not JSON: it is not UTF-8"),
            Self::Syntax(at) => write!(f, "not JSON: it goes wrong at byte {}", at + 1),
            Self::TooDeep => write!(f, "nested deeper than the limit of {MAX_JSON_DEPTH} levels"),
        }
    }
}

/// How valid JSON is written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    /// It spans several lines.
    pub multiline: bool,
    /// Some key holds an escape.
    pub escaped_keys: bool,
}

/// Checks text that has no blanks around it. For each of the outermost `LEVELS`, appends where its members start.
pub fn scan<const LEVELS: usize>(text: &[u8], starts: &mut [Vec<u32>; LEVELS]) -> Result<Layout, Invalid> {
    let mut padded = [b' '; WIDTH];
    let blocks = match padded.get_mut(..text.len()) {
        Some(start) => {
            start.copy_from_slice(text);
            &padded
        }
        None => text,
    };
    let mut scanner = Scanner::new(text);
    // Where the present run of blocks that are not ASCII began. Only those need to be checked as UTF-8.
    let (mut run, mut is_utf8) = (None, true);
    while scanner.start < text.len()
        && let Some(block) = Block::at(blocks, scanner.start)
    {
        if block.high_bits() != 0 {
            run = run.or(Some(scanner.start));
        } else if let Some(start) = run.take() {
            is_utf8 &= simdutf8::basic::from_utf8(text.get(start..scanner.start).unwrap_or_default()).is_ok();
        }
        let (errors, members) = scanner.block::<LEVELS>(block);
        if errors != 0 {
            let at = scanner.place(errors);
            return Err(if at == scanner.too_deep_at { Invalid::TooDeep } else { Invalid::Syntax(at) });
        }
        for (starts, mut members) in starts.iter_mut().zip(members) {
            if members != 0 {
                push_places(starts, scanner.start as u32, &mut members);
            }
        }
        scanner.start += WIDTH;
    }
    if !scanner.is_complete() {
        return Err(Invalid::Syntax(text.len()));
    }
    if !is_utf8 || run.is_some_and(|start| simdutf8::basic::from_utf8(since(text, start)).is_err()) {
        return Err(Invalid::Encoding);
    }
    Ok(scanner.layout)
}

/// Appends the place of each mark, eight at a time so that their number is seldom branched on.
#[inline(always)]
fn push_places(places: &mut Vec<u32>, start: u32, marks: &mut u64) {
    let length = places.len() + marks.count_ones() as usize;
    let mut next = || {
        let place = start + marks.trailing_zeros();
        *marks &= marks.wrapping_sub(1);
        place
    };
    while places.len() < length {
        places.extend_from_slice(&[next(), next(), next(), next(), next(), next(), next(), next()]);
    }
    places.truncate(length);
}

/// What one block leaves for the next.
#[derive(Default)]
struct Scanner<'a> {
    text: &'a [u8],
    /// Where the block starts.
    start: usize,
    layout: Layout,
    /// All ones inside a string.
    in_string: u64,
    /// The block's first byte is escaped.
    escaped: u64,
    depth: usize,
    /// One bit per open level, innermost lowest: whether it is an object.
    objects: u128,
    too_deep_at: usize,
    /// A member or element may start at the next token.
    member: Carry,
    /// The next token must start a value or a key.
    value: Carry,
    key: Carry,
    backslash: Carry,
    atom: Carry,
    letter: Carry,
    minus: Carry,
    point: Carry,
    fraction: Carry,
    leading_zero: Carry,
}

/// What the brackets say of each byte of a block.
struct Nesting<const LEVELS: usize> {
    opening: u64,
    in_object: u64,
    /// Directly inside the outermost brackets, inside the next, and so on.
    levels: [u64; LEVELS],
    /// Inside no brackets.
    outside: u64,
    errors: u64,
}

impl<'a> Scanner<'a> {
    #[inline(always)]
    fn new(text: &'a [u8]) -> Self {
        Self { text, too_deep_at: usize::MAX, value: Carry(1), ..Self::default() }
    }

    #[inline(always)]
    fn is_complete(&self) -> bool {
        self.depth == 0 && self.in_string | self.value.0 | self.minus.0 | self.point.0 == 0
    }

    /// Where the first of `marks` is in the text.
    #[inline(always)]
    fn place(&self, marks: u64) -> usize {
        self.start + marks.trailing_zeros() as usize
    }

    /// The block's errors, and the starts of its members at each level.
    #[inline(always)]
    fn block<const LEVELS: usize>(&mut self, block: Block) -> (u64, [u64; LEVELS]) {
        let unescaped = !std::mem::take(&mut self.escaped);
        let mut quotes = block.equal(b'"') & unescaped;
        let (mut errors, mut backslashes, mut controls) = (0, 0, 0);
        if block.is_unusual() {
            (backslashes, controls) = (block.equal(b'\\'), block.controls());
            errors = self.escapes(backslashes & unescaped, &mut quotes);
        } else if quotes == 0 && self.in_string != 0 {
            return (0, [0; LEVELS]);
        }
        let strings = between(quotes) ^ self.in_string;
        self.in_string = (strings as i64 >> 63) as u64;
        let mut bare = block.all() & !(strings | quotes | block.equal(b' '));
        if controls != 0 {
            let line_ends = block.equal(b'\n') | block.equal(b'\r');
            self.layout.multiline |= line_ends != 0;
            errors |= controls & (strings | !(line_ends | block.equal(b'\t')));
            bare &= !controls;
        }
        let (brackets, commas, colons) =
            (bare & block.brackets(), bare & block.equal(b','), bare & block.equal(b':'));
        let (atom_starts, atom_errors) = self.atoms(block, bare & !(brackets | commas | colons));
        let nesting = self.nest::<LEVELS>(brackets);

        let (string_starts, closing) = (strings & quotes, brackets & !nesting.opening);
        let values = string_starts | atom_starts | nesting.opening;
        let tokens = values | closing | commas | colons;
        let members = self.member.next_of(tokens, commas | nesting.opening) & !closing;
        let needed = self.value.next_of(tokens, commas | colons);
        let keys = members & nesting.in_object;
        errors |= atom_errors | nesting.errors | commas & nesting.outside;
        errors |=
            values ^ (members | needed) | keys & !string_starts | colons ^ self.key.next_of(tokens, keys);
        if backslashes | self.backslash.0 != 0 {
            self.layout.escaped_keys |= self.backslash.next_of(tokens, backslashes) & colons != 0;
        }
        (errors, nesting.levels.map(|level| members & level))
    }

    /// Takes escaped quotes out of `quotes`, and marks bad escapes.
    #[inline(always)]
    fn escapes(&mut self, mut backslashes: u64, quotes: &mut u64) -> u64 {
        let mut errors = 0;
        while backslashes != 0 {
            let backslash = lowest(backslashes);
            errors |= backslash & all_if(escape_length(since(self.text, self.place(backslash))).is_none());
            *quotes &= !(backslash << 1);
            backslashes &= !(backslash | backslash << 1);
            self.escaped = backslash >> 63;
        }
        errors
    }

    /// Where each number and word starts, and what is wrong in them.
    #[inline(always)]
    fn atoms(&mut self, block: Block, atoms: u64) -> (u64, u64) {
        // Logs are mostly text.
        if atoms | self.atom.0 == 0 {
            return (0, 0);
        }
        let starts = atoms & !self.atom.next_byte(atoms);
        let (digits, points, minus) =
            (atoms & block.digits(), atoms & block.equal(b'.'), starts & block.equal(b'-'));
        let (after_minus, after_point) = (self.minus.next_byte(minus), self.point.next_byte(points));
        let leading_zeros = (starts | after_minus) & block.equal(b'0');
        let mut errors = (after_minus | after_point) & !digits
            | points & (starts | self.fraction.next_of(!digits, points))
            | digits & self.leading_zero.next_byte(leading_zeros);
        let letters = atoms & !(digits | points | minus);
        let mut runs = letters & !self.letter.next_byte(letters);
        while runs != 0 {
            let (run, text) = (lowest(runs), since(self.text, self.place(runs)));
            let rest = if run & starts != 0 { after_word(text) } else { after_exponent(text) };
            errors |= run & all_if(!matches!(rest, Some([] | [b',' | b'}' | b']' | ..=b' ', ..])));
            runs ^= run;
        }
        (starts, errors)
    }

    #[inline(always)]
    fn nest<const LEVELS: usize>(&mut self, mut brackets: u64) -> Nesting<LEVELS> {
        let mut nesting = Nesting { opening: 0, in_object: 0, levels: [0; LEVELS], outside: 0, errors: 0 };
        // The bytes that no level has been given yet. A bracket has the level of the byte before it.
        let mut rest = u64::MAX;
        loop {
            let stretch = rest & (brackets ^ brackets.wrapping_sub(1));
            nesting.in_object |= stretch & all_if(self.objects & 1 == 1);
            for (index, level) in nesting.levels.iter_mut().enumerate() {
                *level |= stretch & all_if(self.depth == index + 1);
            }
            nesting.outside |= stretch & all_if(self.depth == 0);
            if brackets == 0 {
                return nesting;
            }
            let (bracket, at) = (lowest(brackets), self.place(brackets));
            let byte = self.text.get(at).copied().unwrap_or_default();
            let (opens, is_object) = (byte & 2 != 0, byte & 0x20 != 0);
            if opens && self.depth < MAX_JSON_DEPTH {
                nesting.opening |= bracket;
                (self.depth, self.objects) = (self.depth + 1, self.objects << 1 | u128::from(is_object));
            } else if !opens && self.depth > 0 && is_object == (self.objects & 1 == 1) {
                (self.depth, self.objects) = (self.depth - 1, self.objects >> 1);
            } else {
                self.too_deep_at = if opens { at } else { usize::MAX };
                nesting.errors = bracket;
                return nesting;
            }
            (rest, brackets) = (rest ^ stretch, brackets ^ bracket);
        }
    }
}

#[inline(always)]
fn all_if(condition: bool) -> u64 {
    u64::from(condition).wrapping_neg()
}

#[inline(always)]
fn after_word(text: &[u8]) -> Option<&[u8]> {
    // `false` is compared without its first letter, so that the three words take no branch between them.
    let is_false = text.first() == Some(&b'f');
    let (word, rest) = since(text, usize::from(is_false)).split_first_chunk::<4>()?;
    ((word == b"alse") & is_false | ((word == b"true") | (word == b"null")) & !is_false).then_some(rest)
}

#[inline(always)]
fn after_exponent(text: &[u8]) -> Option<&[u8]> {
    let ([b'e' | b'E', b'+' | b'-', digits @ ..] | [b'e' | b'E', digits @ ..]) = text else { return None };
    let count = digits.iter().take_while(|byte| byte.is_ascii_digit()).count();
    digits.get(count..).filter(|_| count > 0)
}

/// The length of the escape that `text` begins with, if it is one that JSON has.
#[inline(always)]
pub fn escape_length(text: &[u8]) -> Option<usize> {
    match text {
        [_, b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => Some(2),
        [_, b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(|digit| digit.is_ascii_hexdigit()) => Some(6),
        _ => None,
    }
}
