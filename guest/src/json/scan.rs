//! Checks JSON in one pass, and finds the members of the outermost object or array.

use hubcap_settings::MAX_JSON_DEPTH;
use hubcap_wire::table::Span;
use wide::u8x16;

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

/// A member of an object, or an element of an array.
#[derive(Clone, Copy, Debug, Default)]
pub struct Member {
    /// The key without its quotes, still escaped.
    pub key: Span,
    /// The value's JSON.
    pub value: Span,
}

/// How valid JSON is written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    /// It spans several lines.
    pub multiline: bool,
    /// Some string holds a backslash.
    pub escapes: bool,
}

const WINDOW: usize = 16;

/// Checks UTF-8 that has no blanks around it. With `MEMBERS`, appends the outermost members.
pub fn scan<const MEMBERS: bool>(text: &[u8], members: &mut Vec<Member>) -> Result<Layout, Invalid> {
    let mut padded = [b' '; WINDOW];
    let bytes = match padded.get_mut(..text.len()) {
        Some(start) => {
            start.copy_from_slice(text);
            &padded
        }
        None => text,
    };
    let mut scanner = Scanner { bytes, at: 0, layout: Layout::default(), too_deep: false };
    match scanner.value::<MEMBERS>(members) {
        Some(()) if scanner.at == text.len() => Ok(scanner.layout),
        _ if scanner.too_deep => Err(Invalid::TooDeep),
        _ => Err(Invalid::Syntax(scanner.at.min(text.len()))),
    }
}

struct Scanner<'a> {
    /// At least one window long.
    bytes: &'a [u8],
    at: usize,
    layout: Layout,
    too_deep: bool,
}

// The sandbox checks its deadline at every call and every turn of a loop. So all of this is
// inlined, and a token of ordinary length is passed without a loop.
impl Scanner<'_> {
    #[inline(always)]
    fn value<const MEMBERS: bool>(&mut self, members: &mut Vec<Member>) -> Option<()> {
        let mut depth = 0;
        // One bit per open level, innermost lowest: whether it is an object.
        let mut objects = 0u128;
        let (mut key, mut start) = (Span::EMPTY, 0);
        loop {
            if objects & 1 == 1 {
                self.expect(b'"')?;
                let key_start = self.at;
                self.string()?;
                if MEMBERS && depth == 1 {
                    key = Span::between(key_start, self.at - 1);
                }
                self.expect(b':')?;
            }
            let first = self.token()?;
            if MEMBERS && depth == 1 {
                start = self.at;
            }
            if first == b'"' {
                self.at += 1;
                self.string()?;
            } else if first <= b'9' {
                self.number(first)?;
            } else if first | 0x20 == b'{' {
                if depth == MAX_JSON_DEPTH {
                    self.too_deep = true;
                    return None;
                }
                self.at += 1;
                // Both closing brackets come two after their opening ones.
                if self.token()? != first + 2 {
                    depth += 1;
                    objects = objects << 1 | u128::from(first == b'{');
                    continue;
                }
                self.at += 1;
            } else {
                self.word()?;
            }
            loop {
                if depth == 0 {
                    return Some(());
                }
                if MEMBERS && depth == 1 {
                    members.push(Member { key, value: Span::between(start, self.at) });
                }
                if self.token()? == b',' {
                    self.at += 1;
                    break;
                }
                self.expect(if objects & 1 == 1 { b'}' } else { b']' })?;
                depth -= 1;
                objects >>= 1;
            }
        }
    }

    #[inline(always)]
    fn peek(&self) -> Option<u8> {
        self.bytes.get(self.at).copied()
    }

    /// Passes blanks, and gives the byte after them.
    #[inline(always)]
    fn token(&mut self) -> Option<u8> {
        let mut byte = self.peek()?;
        if byte > b' ' {
            return Some(byte);
        }
        loop {
            match byte {
                b' ' | b'\t' => {}
                b'\n' | b'\r' => self.layout.multiline = true,
                _ => return None,
            }
            self.at += 1;
            byte = self.peek()?;
            if byte > b' ' {
                return Some(byte);
            }
        }
    }

    #[inline(always)]
    fn expect(&mut self, wanted: u8) -> Option<()> {
        (self.peek()? == wanted || self.token()? == wanted).then(|| self.at += 1)
    }

    /// One bit for each of the next sixteen bytes that `test` marks. Bits past the end are clear.
    #[inline(always)]
    fn marks(&self, test: impl Fn(u8x16) -> u8x16) -> u32 {
        if let Some(window) = self.bytes.get(self.at..).and_then(<[u8]>::first_chunk::<WINDOW>) {
            return test(u8x16::from_array(*window)).to_bitmask();
        }
        let overlap = self.at + WINDOW - self.bytes.len();
        let last = self.bytes.last_chunk::<WINDOW>().copied().unwrap_or_default();
        test(u8x16::from_array(last)).to_bitmask() >> overlap.min(WINDOW)
    }

    /// Passes up to one window of ordinary characters.
    #[inline(always)]
    fn plain(&mut self) {
        let special = self.marks(|window| {
            // Flipping this bit puts the quote just above the control characters, and the space above that.
            let flipped = window ^ u8x16::splat(2);
            flipped.min(u8x16::splat(0x20)).simd_eq(flipped) | window.simd_eq(u8x16::splat(b'\\'))
        });
        self.at += (special | 1 << WINDOW).trailing_zeros() as usize;
    }

    /// Passes the rest of a string, with its closing quote.
    #[inline(always)]
    fn string(&mut self) -> Option<()> {
        self.plain();
        let mut byte = self.peek()?;
        while byte != b'"' {
            match byte {
                b'\\' => self.escape()?,
                ..b' ' => return None,
                _ => {}
            }
            self.plain();
            byte = self.peek()?;
        }
        self.at += 1;
        Some(())
    }

    #[inline(always)]
    fn escape(&mut self) -> Option<()> {
        self.layout.escapes = true;
        self.at += escape_length(self.bytes.get(self.at..)?)?;
        Some(())
    }

    #[inline(always)]
    fn number(&mut self, first: u8) -> Option<()> {
        self.at += usize::from(first == b'-');
        let (leading, start) = (self.peek()?, self.at);
        self.digits()?;
        if leading == b'0' && self.at > start + 1 {
            self.at = start + 1;
            return None;
        }
        if self.peek() == Some(b'.') {
            self.at += 1;
            self.digits()?;
        }
        if self.peek().is_some_and(|byte| byte | 0x20 == b'e') {
            self.at += 1;
            self.at += usize::from(matches!(self.peek()?, b'+' | b'-'));
            self.digits()?;
        }
        Some(())
    }

    /// Passes one digit or more.
    #[inline(always)]
    fn digits(&mut self) -> Option<()> {
        let run = self
            .marks(|window| {
                let value = window ^ u8x16::splat(b'0');
                value.min(u8x16::splat(9)).simd_eq(value)
            })
            .trailing_ones() as usize;
        self.at += run;
        if run == WINDOW {
            self.at += self.bytes.get(self.at..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
        }
        (run > 0).then_some(())
    }

    #[inline(always)]
    fn word(&mut self) -> Option<()> {
        let rest = self.bytes.get(self.at..)?;
        self.at += match u32::from_le_bytes(*rest.first_chunk()?) {
            word if word == u32::from_le_bytes(*b"true") || word == u32::from_le_bytes(*b"null") => 4,
            word if word == u32::from_le_bytes(*b"fals") && rest.get(4) == Some(&b'e') => 5,
            _ => return None,
        };
        Some(())
    }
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
