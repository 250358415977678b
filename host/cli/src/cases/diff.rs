//! How a record differs from the one that was expected. Key order does not count, and every digit does.

use hubcap_json::{self as json, Kind, Name, Parser};

/// A double holds every decimal of this many digits.
const SAFE_DIGITS: usize = 15;

/// Lines that begin with `-` for what was expected, and with `+` for what came. If `expected` is not JSON, it is text.
pub fn diff(expected: &str, actual: &str, is_partial: bool) -> Vec<String> {
    let (mut parser, quoted) = (Parser::default(), json::quoted(expected));
    let expected =
        parser.parse(expected.as_bytes(), false).map_or(quoted.as_slice(), |document| document.json);
    let mut comparison = Comparison { is_partial, lines: Vec::new() };
    comparison.compare("", expected, actual.as_bytes());
    comparison.lines
}

struct Comparison {
    is_partial: bool,
    lines: Vec<String>,
}

impl Comparison {
    /// An absent value has no bytes.
    fn compare(&mut self, path: &str, expected: &[u8], actual: &[u8]) {
        let [left, right] = &mut <[Parser; 2]>::default();
        let (left, right) = (left.skim(expected), right.skim(actual));
        match (left.kind(), right.kind()) {
            (Kind::Object, Kind::Object) => {
                let others = right.members().filter(|_| !self.is_partial);
                let names: indexmap::IndexSet<_> =
                    left.members().chain(others).map(|member| member.name()).collect();
                for name in names.iter().map(|name| Name::new(&String::from_utf8_lossy(name))) {
                    let path = format!("{path}{}{}", if path.is_empty() { "" } else { "." }, name.as_str());
                    self.compare(
                        &path,
                        left.get(&name).unwrap_or_default(),
                        right.get(&name).unwrap_or_default(),
                    );
                }
            }
            (Kind::Array, Kind::Array) => {
                for index in 0..left.len().max(right.len()) {
                    self.compare(
                        &format!("{path}[{index}]"),
                        left.member(index).value,
                        right.member(index).value,
                    );
                }
            }
            (Kind::String, Kind::String) if json::text(expected) == json::text(actual) => {}
            (Kind::Number, Kind::Number) if is_same_number(expected, actual) => {}
            _ if expected == actual => {}
            _ => {
                let label = if path.is_empty() { String::new() } else { format!("{path}: ") };
                for (sign, value) in
                    [('-', expected), ('+', actual)].into_iter().filter(|(_, value)| !value.is_empty())
                {
                    self.lines.push(format!("{sign} {label}{}", String::from_utf8_lossy(value)));
                }
            }
        }
    }
}

fn is_same_number(left: &[u8], right: &[u8]) -> bool {
    left.len().max(right.len()) <= SAFE_DIGITS && json::number(left) == json::number(right)
}
