//! Valid JSON, and its outermost members.

use std::borrow::Cow;
use std::ops::Range;

use crate::write::plain_prefix;

use super::{Kind, text};
use crate::bytes::{same, since};

/// Valid JSON on one line. A member is cut out of it only when it is asked for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Document<'a> {
    /// Its text, on one line.
    pub json: &'a [u8],
    /// Where each member starts, if the parser was asked for members.
    pub(super) starts: &'a [u32],
    /// Whether a key might hold an escape.
    pub(super) escaped_keys: bool,
}

/// A member of an object, or an element of an array.
#[derive(Clone, Copy, Debug)]
pub struct Member<'a> {
    /// The key without its quotes, still escaped. An element has none.
    pub key: &'a [u8],
    /// The value's JSON.
    pub value: &'a [u8],
}

impl<'a> Member<'a> {
    /// The key's characters.
    pub fn name(&self) -> Cow<'a, [u8]> {
        text::unescaped(self.key)
    }
}

impl<'a> Document<'a> {
    /// A value whose members nobody needs.
    pub fn opaque(json: &'a [u8]) -> Self {
        Self { json, ..Self::default() }
    }

    /// Its type.
    #[inline]
    pub fn kind(&self) -> Kind {
        Kind::of(self.json)
    }

    /// How many members it has.
    #[inline]
    pub fn len(&self) -> usize {
        self.starts.len()
    }

    /// Whether it has no members.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    /// Its members in order.
    pub fn members(self) -> impl Iterator<Item = Member<'a>> {
        (0..self.len()).map(move |index| self.member(index))
    }

    /// The values of its members in order.
    pub fn values(self) -> impl Iterator<Item = &'a [u8]> {
        self.members().map(|member| member.value)
    }

    /// The text of a run of members.
    #[inline(always)]
    pub(crate) fn run(&self, run: Range<usize>) -> &'a [u8] {
        let start = self.starts.get(run.start).map_or(usize::MAX, |start| *start as usize);
        let next = self.starts.get(run.end).map_or(self.json.len(), |next| *next as usize);
        // A comma or the closing bracket comes between the run and what is next.
        let separated = self.json.get(start..next).unwrap_or_default().trim_ascii_end();
        separated.split_last().map_or(&[], |(_, run)| run.trim_ascii_end())
    }

    /// The member at `index`, which has no bytes if there is none.
    pub fn member(&self, index: usize) -> Member<'a> {
        let text = self.run(index..index.saturating_add(1));
        if self.kind() != Kind::Object {
            return Member { key: &[], value: text };
        }
        let mut end = 1 + plain_prefix(since(text, 1));
        while text.get(end) == Some(&b'\\') {
            end += 2 + plain_prefix(since(text, end + 2));
        }
        Member { key: text.get(1..end).unwrap_or_default(), value: after_colon(since(text, end + 1)) }
    }

    /// The indexes of the members whose keys begin with `prefix`, in any letter case, from the last. It may give others too.
    #[inline]
    pub fn keys_like(self, prefix: &str) -> impl Iterator<Item = usize> + use<'a> {
        /// The bit that tells the cases of an ASCII letter apart.
        const CASE: u64 = 0x2020_2020_2020_2020;
        const NOT_ASCII: u64 = 0x8080_8080_8080_8080;
        let mut starts = if self.kind() == Kind::Object { self.starts } else { &[] };
        let (head, mask) = prefix
            .as_bytes()
            .first_chunk()
            .map_or_else(|| head_of(prefix.as_bytes()), |head| (u64::from_le_bytes(*head), u64::MAX));
        let mask = if self.escaped_keys || head & NOT_ASCII != 0 { 0 } else { mask & !CASE };
        std::iter::from_fn(move || {
            starts = starts.get(..self.candidate(1, (head & mask, mask), starts)?)?;
            Some(starts.len())
        })
    }

    /// The one member that a path's `key` leads to, if no other key could be meant.
    #[inline]
    pub(crate) fn only_like(&self, key: &str) -> Option<(usize, Member<'a>)> {
        let mut only = None;
        for (index, member) in self.keys_like(key).map(|index| (index, self.member(index))) {
            if only.is_none() && same(member.key, key.as_bytes()) {
                only = Some((index, member));
            } else if matches!(member.key.get(key.len()), None | Some(b'.')) || !key.is_ascii() {
                return None;
            }
        }
        only.filter(|_| !self.escaped_keys)
    }

    /// Like [`get`](Self::get), and failing that, the last value under `name` in another letter case.
    pub fn get_any_case(&self, name: &Name) -> Option<&'a [u8]> {
        self.get(name).or_else(|| {
            let mut members = self.keys_like(name.as_str()).map(|index| self.member(index));
            members
                .find(|member| crate::is_same_key(&member.name(), name.as_str()))
                .map(|member| member.value)
        })
    }

    /// The last member before `end` whose key is `name`.
    #[inline]
    pub fn position(&self, name: &Name, end: usize) -> Option<usize> {
        let mut starts = self.starts.get(..end).filter(|_| self.kind() == Kind::Object)?;
        if self.escaped_keys {
            return (0..end).rfind(|index| same(&self.member(*index).name(), name.text.as_bytes()));
        }
        loop {
            let (start, earlier) =
                starts.get(..=self.candidate(0, (name.head, name.mask), starts)?)?.split_last()?;
            if since(self.json, *start as usize)
                .get(..name.quoted.len())
                .is_some_and(|key| same(key, &name.quoted))
            {
                return Some(earlier.len());
            }
            starts = earlier;
        }
    }

    /// The last of `starts` that may have these bits, `skipped` bytes on.
    #[inline(always)]
    fn candidate(&self, skipped: usize, (wanted, mask): (u64, u64), mut starts: &[u32]) -> Option<usize> {
        let begins = |start: &u32| {
            let head = self.json.get(*start as usize + skipped..).and_then(<[u8]>::first_chunk);
            head.is_none_or(|head| u64::from_le_bytes(*head) & mask == wanted)
        };
        // Eight to a turn, because each turn of a loop checks the sandbox's deadline.
        while let Some((earlier, [a, b, c, d, e, f, g, h])) = starts.split_last_chunk()
            && !(begins(h)
                || begins(g)
                || begins(f)
                || begins(e)
                || begins(d)
                || begins(c)
                || begins(b)
                || begins(a))
        {
            starts = earlier;
        }
        starts.iter().rposition(begins)
    }

    /// The value under `name`, if this is an object. Of repeated keys the last counts, as in JavaScript.
    pub fn get(&self, name: &Name) -> Option<&'a [u8]> {
        let index = self.position(name, self.len())?;
        if self.escaped_keys {
            return Some(self.member(index).value);
        }
        Some(after_colon(since(self.run(index..index + 1), name.quoted.len())))
    }
}

#[inline(always)]
fn after_colon(text: &[u8]) -> &[u8] {
    since(text.trim_ascii_start(), 1).trim_ascii_start()
}

/// A key, made ready to be looked for.
#[derive(Clone, Debug, PartialEq)]
pub struct Name {
    pub(crate) text: Cow<'static, str>,
    pub(crate) quoted: Cow<'static, [u8]>,
    /// The first eight bytes of `quoted`, and which of them exist.
    head: u64,
    mask: u64,
}

impl Name {
    /// The key that reads as `text`.
    pub fn new(text: &str) -> Self {
        let quoted = super::quoted(text);
        let (head, mask) = head_of(&quoted);
        Self { text: text.to_owned().into(), quoted: quoted.into(), head, mask }
    }

    /// A name that needs no escapes, given with its quotes.
    pub const fn fixed(quoted: &'static str) -> Self {
        let (head, mask) = head_of(quoted.as_bytes());
        let text = quoted.split_at(quoted.len() - 1).0.split_at(1).1;
        Self { text: Cow::Borrowed(text), quoted: Cow::Borrowed(quoted.as_bytes()), head, mask }
    }

    /// The text that it reads as.
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

const fn head_of(mut bytes: &[u8]) -> (u64, u64) {
    let (mut head, mut mask, mut shift) = (0, 0, 0);
    while let ([byte, rest @ ..], ..64) = (bytes, shift) {
        (head, mask) = (head | (*byte as u64) << shift, mask | 0xff << shift);
        (bytes, shift) = (rest, shift + 8);
    }
    (head, mask)
}
