//! Gives back their digits to numbers that an expression only moved.
//!
//! JavaScript's numbers are doubles, so 9007199254740993 comes out as ...992 and 1.50 as 1.5. The double alone
//! does not say where it came from: two ids can share one, and so can a literal. So where a result holds
//! such a double, the expression runs again with a stand-in for each spelling. A stand-in is a nearby double
//! that occurs nowhere else, and where it comes out shows where that number went.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use hubcap_json::bytes::{append, since};
use hubcap_json::{self as json, Kind};

/// A double holds every decimal of this many digits.
const SAFE_DIGITS: usize = 15;

/// The spellings that a double would not give back, by that double's bits.
type Spellings<'a> = BTreeMap<u64, BTreeSet<&'a [u8]>>;

/// Corrects the numbers in the result that `out` holds from `start` on. `run` evaluates the expression.
#[inline]
pub fn restore(
    out: &mut Vec<u8>,
    start: usize,
    inputs: &[&[u8]],
    run: impl Fn(&mut Vec<u8>, &[&[u8]]) -> Result<(), String>,
) -> Result<(), String> {
    let is_safe = |input: &&[u8]| match Kind::of(input) {
        Kind::Number => is_plain(input.strip_prefix(b"-").unwrap_or(input)),
        Kind::String => input.len() <= SAFE_DIGITS + 2,
        Kind::Array | Kind::Object => false,
        Kind::Null | Kind::Boolean => true,
    };
    // Most expressions read only short scalars, and skipping the search saves a tenth of their time.
    if inputs.iter().all(is_safe) { Ok(()) } else { search(out, start, inputs, run) }
}

#[inline(never)]
fn search(
    out: &mut Vec<u8>,
    start: usize,
    inputs: &[&[u8]],
    run: impl Fn(&mut Vec<u8>, &[&[u8]]) -> Result<(), String>,
) -> Result<(), String> {
    let mut spellings = Spellings::new();
    for number in inputs.iter().flat_map(|input| numbers(input)).filter(|number| !is_plain(number.text)) {
        spellings.entry(number.bits()).or_default().insert(number.text);
    }
    // `JSON.parse` moves numbers out of text. Digits that stay in text are left alone, since a mask may have changed them.
    let is_long = |token: &Token<'_>| token.text.len() > SAFE_DIGITS && is_integer(token.text);
    let long = BTreeSet::from_iter(numbers(since(out, start)).filter(is_long).map(|number| number.bits()));
    for token in inputs.iter().filter(|_| !long.is_empty()).flat_map(|input| tokens(input)) {
        if token.is_in_string && is_long(&token) && long.contains(&token.bits()) {
            spellings.entry(token.bits()).or_default().insert(token.text);
        }
    }
    let is_doubtful = |token: Token<'_>| {
        spellings.get(&token.bits()).is_some_and(|texts| texts.iter().any(|text| *text != token.text))
    };
    if spellings.is_empty() || !tokens(since(out, start)).any(is_doubtful) {
        return Ok(());
    }
    let result = out.split_off(start);
    let stand_ins = stand_ins(&spellings, inputs.iter().copied().chain([result.as_slice()]));
    let substituted: Vec<_> = inputs.iter().map(|input| substitute(input, &stand_ins)).collect();
    let mut second = Vec::new();
    let has_run = run(&mut second, &substituted.iter().map(Vec::as_slice).collect::<Vec<_>>()).is_ok();
    let originals: BTreeMap<u64, &[u8]> = stand_ins.iter().map(|(text, bits)| (*bits, *text)).collect();
    // A stand-in's long fraction would put the two results out of step, so other digits in text do not count.
    let counts = |token: &Token<'_>| {
        !token.is_in_string || spellings.contains_key(&token.bits()) || originals.contains_key(&token.bits())
    };
    let is_alike =
        has_run && tokens(&second).filter(counts).count() == tokens(&result).filter(counts).count();
    let (mut twins, mut copied) = (tokens(&second).filter(counts).filter(|_| is_alike), 0);
    for token in tokens(&result).filter(counts) {
        let twin = twins.next();
        let Some(texts) = spellings.get(&token.bits()) else { continue };
        let moved =
            twin.as_ref().and_then(|twin| originals.get(&twin.bits())).filter(|text| texts.contains(*text));
        let text = match (moved, &twin) {
            (Some(text), _) if !token.is_in_string || is_integer(text) => *text,
            _ if token.is_in_string || token.text == b"null" => continue,
            (_, Some(twin)) if twin.text == token.text => continue,
            // The stand-ins changed what the expression did, so only the double is left to go by.
            _ => only_long_spelling(texts)?.unwrap_or(token.text),
        };
        append(out, result.get(copied..token.range.start).unwrap_or_default());
        if moved.is_some() && !token.is_negative && twin.is_some_and(|twin| twin.is_negative) {
            out.push(b'-');
        }
        append(out, text);
        copied = token.range.end;
    }
    append(out, since(&result, copied));
    Ok(())
}

/// The text that `number` has among `inputs`, if it is there.
pub fn spelling<'a>(
    inputs: impl Iterator<Item = &'a [u8]>,
    number: f64,
) -> Result<Option<Vec<u8>>, &'static str> {
    let is_it = |token: &Token<'_>| {
        token.bits() == number.abs().to_bits()
            && token.is_negative == number.is_sign_negative()
            && token.text != b"null"
    };
    let (in_strings, bare): (Vec<_>, Vec<_>) =
        inputs.flat_map(tokens).filter(is_it).partition(|token| token.is_in_string);
    let found = if bare.is_empty() { in_strings } else { bare };
    let Some(first) = found.first() else { return Ok(None) };
    if found.iter().any(|token| token.text != first.text) {
        return Err(
            "was given one of several numbers that JavaScript cannot tell apart; mask each by its own path",
        );
    }
    Ok(Some([if first.is_negative { b"-".as_slice() } else { b"" }, first.text].concat()))
}

fn only_long_spelling<'a>(texts: &BTreeSet<&'a [u8]>) -> Result<Option<&'a [u8]>, String> {
    let mut long = texts.iter().copied().filter(|text| text.len() > SAFE_DIGITS);
    match (long.next(), long.next()) {
        (only, None) => Ok(only),
        _ => {
            Err("RangeError: the result could be any of several numbers that JavaScript cannot tell apart"
                .into())
        }
    }
}

fn is_integer(text: &[u8]) -> bool {
    !text.starts_with(b"0") && text.iter().all(u8::is_ascii_digit)
}

/// Whether JavaScript would write this number as it is written.
#[inline]
fn is_plain(number: &[u8]) -> bool {
    let has_padding = number.contains(&b'.') && (number.ends_with(b"0") || number.starts_with(b"0.0000"));
    number.len() <= SAFE_DIGITS && !has_padding && !number.iter().any(|byte| matches!(byte, b'e' | b'E'))
}

/// The bits of a stand-in for each spelling. None occurs in `taken`.
fn stand_ins<'a, 'b>(
    spellings: &Spellings<'a>,
    taken: impl Iterator<Item = &'b [u8]>,
) -> BTreeMap<&'a [u8], u64> {
    let taken: BTreeSet<u64> = taken.flat_map(tokens).map(|token| token.bits()).collect();
    let (mut stand_ins, mut next) = (BTreeMap::new(), 0);
    for (bits, texts) in spellings {
        // A number past the range of a double needs a stand-in within it.
        next = next.max(*bits.min(&1e308_f64.to_bits()));
        for text in texts {
            next += 1;
            while taken.contains(&next) {
                next += 1;
            }
            stand_ins.insert(*text, next);
        }
    }
    stand_ins
}

fn substitute(json: &[u8], stand_ins: &BTreeMap<&[u8], u64>) -> Vec<u8> {
    let (mut out, mut copied) = (Vec::with_capacity(json.len()), 0);
    for number in tokens(json) {
        if let Some(bits) = stand_ins.get(number.text) {
            append(&mut out, json.get(copied..number.range.start).unwrap_or_default());
            json::write_number(&mut out, f64::from_bits(*bits));
            copied = number.range.end;
        }
    }
    append(&mut out, since(json, copied));
    out
}

/// What a moved number can come out as: a number, null if it is out of range, or a long run of digits in a string.
struct Token<'a> {
    /// Without the sign.
    text: &'a [u8],
    range: Range<usize>,
    is_negative: bool,
    is_in_string: bool,
}

impl Token<'_> {
    fn bits(&self) -> u64 {
        json::number(self.text).unwrap_or(f64::INFINITY).to_bits()
    }
}

/// The numbers in a JSON value.
#[inline]
fn numbers(json: &[u8]) -> impl Iterator<Item = Token<'_>> {
    let json = if Kind::of(json) == Kind::String { &[] } else { json };
    tokens(json).filter(|token| !token.is_in_string && token.text != b"null")
}

fn tokens(json: &[u8]) -> impl Iterator<Item = Token<'_>> {
    let (mut at, mut is_in_string) = (0, false);
    std::iter::from_fn(move || {
        loop {
            let (start, rest) = (at, since(json, at));
            let run = |belongs: fn(&u8) -> bool| rest.iter().take_while(|byte| belongs(byte)).count();
            let (length, is_token) = match (rest, is_in_string) {
                ([], _) => return None,
                ([b'"', ..], _) => {
                    is_in_string = !is_in_string;
                    (1, false)
                }
                ([b'\\', b'u', ..], _) => (6, false),
                ([b'\\', ..], _) => (2, false),
                ([b'0'..=b'9', ..], true) => {
                    let length = run(u8::is_ascii_digit);
                    (length, length > SAFE_DIGITS)
                }
                ([b'0'..=b'9', ..], false) => {
                    (run(|byte| byte.is_ascii_digit() || b".eE+-".contains(byte)), true)
                }
                ([b'n', ..], false) => (4, true),
                _ => (1, false),
            };
            at += length;
            if is_token {
                let is_negative = json.get(..start)?.ends_with(b"-");
                return Some(Token {
                    text: rest.get(..length)?,
                    range: start..at,
                    is_negative,
                    is_in_string,
                });
            }
        }
    })
}
