//! Evaluates the commonest expressions on a record's own text, at a fraction of QuickJS's cost.
//!
//! It knows paths, comparisons, logic, hashes, look-ups and `replace`. For any other syntax, and for any value that
//! JavaScript would convert or throw on, it gives no answer, and QuickJS runs the expression.

mod parse;

use std::borrow::Cow;
use std::cmp::Ordering;

use hubcap_json::{self as json, Kind, Name, Parser, write};
pub use parse::parse;
use sha2::{Digest, Sha256};

use crate::services::Outside;

/// JSON, with no bytes for `undefined`.
type Value<'a> = Cow<'a, [u8]>;

pub enum Node {
    Constant(Vec<u8>),
    Input(usize),
    Key { of: Box<Node>, key: Name, is_optional: bool },
    Not(Box<Node>),
    Binary(Operator, Box<[Node; 2]>),
    Sha256(Box<Node>),
    Hmac(String, Box<Node>),
    Lookup(String, Box<Node>),
    Replace(Box<Node>, Box<Replacement>),
}

#[derive(Clone, Copy)]
pub enum Operator {
    And,
    Or,
    Coalesce,
    Equal {
        is_strict: bool,
        is_negated: bool,
    },
    /// True for these orders of two numbers.
    Compare([Ordering; 2]),
}

pub struct Replacement {
    pattern: regress::Regex,
    is_global: bool,
    ignores_case: bool,
    text: String,
}

/// What an expression is evaluated on.
pub struct Inputs<'a> {
    pub values: &'a [&'a [u8]],
    pub outside: &'a Outside,
    pub parser: &'a mut Parser,
}

impl Node {
    pub fn evaluate<'a>(&'a self, inputs: &mut Inputs<'a>) -> Option<Value<'a>> {
        match self {
            Self::Constant(json) => Some(json.into()),
            Self::Input(index) => Some((*inputs.values.get(*index)?).into()),
            Self::Key { of, key, is_optional } => match of.evaluate(inputs)? {
                Cow::Borrowed(value) => Some(member(inputs.parser, value, key, *is_optional)?.into()),
                Cow::Owned(value) => Some(member(inputs.parser, &value, key, *is_optional)?.to_vec().into()),
            },
            Self::Not(inner) => Some(boolean(!is_truthy(&inner.evaluate(inputs)?))),
            Self::Binary(operator, sides) => operator.evaluate(sides, inputs),
            Self::Sha256(text) => with_text(text.evaluate(inputs)?, |text| Some(hex(&Sha256::digest(text)))),
            Self::Hmac(key, text) => with_text(text.evaluate(inputs)?, |text| {
                Some(hex(&inputs.outside.ask(|host| host.hmac(key, text)).ok()?))
            }),
            Self::Lookup(table, key) => match key.evaluate(inputs)? {
                key if Kind::of(&key) == Kind::Null => Some(Value::default()),
                key => with_text(key, |key| {
                    Some(inputs.outside.ask(|host| host.lookup(table, key)).ok()?.unwrap_or_default())
                }),
            },
            Self::Replace(text, replacement) => replacement.apply(&text.evaluate(inputs)?),
        }
    }
}

impl Operator {
    fn evaluate<'a>(self, [left, right]: &'a [Node; 2], inputs: &mut Inputs<'a>) -> Option<Value<'a>> {
        let left = left.evaluate(inputs)?;
        let is_decided = match self {
            Self::And => !is_truthy(&left),
            Self::Or => is_truthy(&left),
            Self::Coalesce => Kind::of(&left) != Kind::Null,
            Self::Equal { is_strict, is_negated } => {
                return Some(boolean(is_equal(&left, &right.evaluate(inputs)?, is_strict)? != is_negated));
            }
            Self::Compare(orders) => {
                let order = json::number(&left)?.partial_cmp(&json::number(&right.evaluate(inputs)?)?)?;
                return Some(boolean(orders.contains(&order)));
            }
        };
        if is_decided { Some(left) } else { right.evaluate(inputs) }
    }
}

impl Replacement {
    fn apply(&self, value: &[u8]) -> Option<Value<'static>> {
        let text = (Kind::of(value) == Kind::String).then(|| json::text(value))?;
        let text = str::from_utf8(&text).ok()?;
        // JavaScript matches halves of surrogate pairs, and has rules of its own for letter case.
        if !text.is_ascii() && (self.ignores_case || text.bytes().any(|byte| byte >= 0xf0)) {
            return None;
        }
        let (mut out, mut copied) = (Vec::with_capacity(value.len() + self.text.len()), 0);
        out.push(b'"');
        for found in self.pattern.find_iter(text).take(if self.is_global { usize::MAX } else { 1 }) {
            write::escape(&mut out, text.as_bytes().get(copied..found.start())?);
            write::escape(&mut out, self.text.as_bytes());
            copied = found.end();
        }
        write::escape(&mut out, text.as_bytes().get(copied..)?);
        out.push(b'"');
        Some(out.into())
    }
}

fn member<'a>(parser: &mut Parser, value: &'a [u8], key: &Name, is_optional: bool) -> Option<&'a [u8]> {
    let found = |parser: &mut Parser| parser.reach(value, std::slice::from_ref(key));
    match Kind::of(value) {
        Kind::Object => Some(found(parser).unwrap_or_default()),
        Kind::Array if key.as_str() == "0" || !key.as_str().starts_with(['0', '+']) => found(parser),
        Kind::Null if is_optional => Some(&[]),
        _ => None,
    }
}

pub fn is_truthy(value: &[u8]) -> bool {
    match Kind::of(value) {
        Kind::Null => false,
        Kind::Boolean => value.starts_with(b"t"),
        Kind::Number => json::number(value) != Some(0.0),
        Kind::String => value.len() > 2,
        Kind::Array | Kind::Object => true,
    }
}

fn is_equal(left: &[u8], right: &[u8], is_strict: bool) -> Option<bool> {
    match (Kind::of(left), Kind::of(right)) {
        (Kind::String, Kind::String) => Some(json::bytes::same(&json::text(left), &json::text(right))),
        (Kind::Number, Kind::Number) => Some(json::number(left) == json::number(right)),
        (Kind::Boolean, Kind::Boolean) => Some(left == right),
        (Kind::Null, Kind::Null) => Some(!is_strict || left.len() == right.len()),
        (Kind::Null, _) | (_, Kind::Null) => Some(false),
        (left, right) => (is_strict && left != right).then_some(false),
    }
}

fn boolean(flag: bool) -> Value<'static> {
    if flag { b"true".as_slice() } else { b"false" }.into()
}

/// Null and undefined pass through.
fn with_text<'a>(value: Value<'a>, work: impl FnOnce(&[u8]) -> Option<Vec<u8>>) -> Option<Value<'a>> {
    match Kind::of(&value) {
        Kind::Null => Some(value),
        Kind::Array | Kind::Object => None,
        _ => work(&json::text(&value)).map(Value::from),
    }
}

fn hex(digest: &[u8]) -> Vec<u8> {
    let mut json = Vec::with_capacity(2 * digest.len() + 2);
    json.push(b'"');
    digest.iter().for_each(|byte| json.extend(write::hex(*byte)));
    json.push(b'"');
    json
}
