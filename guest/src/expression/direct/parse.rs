//! Reads an expression that QuickJS has already compiled, so its syntax is known to be good.

use std::cmp::Ordering::{Equal, Greater, Less};

use hubcap_json::{self as json, Name};

use super::{Node, Operator, Replacement};
use crate::expression::Input;
use crate::expression::names::{after_delimiter, in_word, leading, next_key, quoted};

/// Reading and evaluating both recurse.
const MAX_SOURCE_BYTES: usize = 400;

/// The loosest binding first. Within a level, no operator begins one that follows it.
const LEVELS: [&[(&str, Operator)]; 4] = [
    &[("||", Operator::Or), ("??", Operator::Coalesce)],
    &[("&&", Operator::And)],
    &[
        ("===", Operator::Equal { is_strict: true, is_negated: false }),
        ("!==", Operator::Equal { is_strict: true, is_negated: true }),
        ("==", Operator::Equal { is_strict: false, is_negated: false }),
        ("!=", Operator::Equal { is_strict: false, is_negated: true }),
    ],
    &[
        ("<=", Operator::Compare([Less, Equal])),
        (">=", Operator::Compare([Greater, Equal])),
        ("<", Operator::Compare([Less; 2])),
        (">", Operator::Compare([Greater; 2])),
    ],
];

/// `None` if the expression has anything that only QuickJS knows.
pub fn parse(source: &str, inputs: &[Input]) -> Option<Node> {
    let mut parser = Parser { rest: Some(source).filter(|source| source.len() <= MAX_SOURCE_BYTES)?, inputs };
    parser.binary(0).filter(|_| parser.rest.trim().is_empty())
}

struct Parser<'a> {
    rest: &'a str,
    inputs: &'a [Input],
}

impl<'a> Parser<'a> {
    fn take(&mut self, token: &str) -> Option<()> {
        self.rest = self.rest.trim_start().strip_prefix(token)?;
        Some(())
    }

    fn binary(&mut self, level: usize) -> Option<Node> {
        let Some(operators) = LEVELS.get(level) else { return self.unary() };
        let mut left = self.binary(level + 1)?;
        while let Some((_, operator)) = operators.iter().find(|(token, _)| self.take(token).is_some()) {
            left = Node::Binary(*operator, [left, self.binary(level + 1)?].into());
        }
        Some(left)
    }

    fn unary(&mut self) -> Option<Node> {
        if self.take("!").is_some() {
            return Some(Node::Not(self.unary()?.into()));
        }
        let mut node = self.primary()?;
        loop {
            let is_optional = self.rest.trim_start().starts_with("?.");
            if self.take(".replace(").is_some() {
                node = Node::Replace(node.into(), self.replacement()?.into());
            } else if let Some((key, rest)) = next_key(self.rest) {
                (node, self.rest) = (Node::Key { of: node.into(), key: Name::new(key), is_optional }, rest);
            } else {
                return Some(node);
            }
        }
    }

    fn primary(&mut self) -> Option<Node> {
        if self.take("(").is_some() {
            return self.closed().map(|inner| *inner);
        }
        if let Some(text) = self.string() {
            return Some(Node::Constant(json::quoted(text)));
        }
        let is_number = self.rest.trim_start().starts_with(|first: char| first.is_ascii_digit());
        let (word, rest) = leading(self.rest.trim_start(), |next| in_word(next) || is_number && next == '.');
        self.rest = rest;
        match (word, self.inputs.iter().position(|input| input.name == word)) {
            (_, Some(index)) => Some(Node::Input(index)),
            ("undefined", _) => Some(Node::Constant(Vec::new())),
            ("null" | "true" | "false", _) => Some(Node::Constant(word.into())),
            ("sha256", _) => self.take("(").and_then(|()| self.closed()).map(Node::Sha256),
            ("hmac", _) => Some(Node::Hmac(self.named_call()?, self.closed()?)),
            ("lookup", _) => Some(Node::Lookup(self.named_call()?, self.closed()?)),
            _ if is_number => {
                let mut written = Vec::new();
                json::write_number(&mut written, word.parse().ok()?);
                // Only a number that JavaScript writes as it is written here.
                (written == word.as_bytes() && word.len() < 16).then_some(Node::Constant(written))
            }
            _ => None,
        }
    }

    /// An expression and the bracket after it.
    fn closed(&mut self) -> Option<Box<Node>> {
        let node = self.binary(0)?;
        self.take(")").map(|()| node.into())
    }

    /// Passes `('name',`.
    fn named_call(&mut self) -> Option<String> {
        let name = self.take("(").and_then(|()| self.string())?;
        self.take(",").map(|()| name.into())
    }

    fn string(&mut self) -> Option<&'a str> {
        let (text, rest) = quoted(self.rest.trim_start())?;
        self.rest = rest;
        Some(text)
    }

    /// Passes `/pattern/flags, 'text')`.
    fn replacement(&mut self) -> Option<Replacement> {
        self.take("/")?;
        let after = after_delimiter(self.rest, '/');
        let pattern = self.rest.get(..self.rest.len() - after.len())?.strip_suffix('/')?;
        let (flags, rest) = leading(after, |flag| "gims".contains(flag));
        self.rest = rest;
        let text = self.take(",").and_then(|()| self.string()).filter(|text| !text.contains('$'))?;
        // Engines differ on the escapes of other letters, and on back references.
        let is_portable = pattern.split('\\').skip(1).all(|escaped| {
            !escaped.starts_with(|first: char| first.is_alphanumeric() && !"dDwWsSbB".contains(first))
        });
        self.take(")").filter(|()| is_portable && pattern.is_ascii() && !pattern.is_empty())?;
        let pattern = regress::Regex::with_flags(pattern, flags).ok()?;
        Some(Replacement {
            pattern,
            is_global: flags.contains('g'),
            ignores_case: flags.contains('i'),
            text: text.into(),
        })
    }
}
