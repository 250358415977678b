//! Finds the names that a JavaScript expression reads, so that it can be given only those.

use super::wanted::Wanted;

/// Words that cannot name a parameter in strict mode, and the constants that nothing may replace.
const RESERVED: &str = "arguments await break case catch class const continue debugger default delete do else \
    enum eval export extends false finally for function if implements import in instanceof interface let new null \
    package private protected public return static super switch this throw true try typeof var void while with \
    yield undefined NaN Infinity";
/// After these words a slash begins a regular expression.
const OPERATORS: [&str; 10] =
    ["case", "delete", "else", "in", "instanceof", "of", "return", "throw", "typeof", "void"];

/// A name that is not a property or key of something else.
#[derive(Debug)]
pub struct Name<'a> {
    pub text: &'a str,
    pub usage: Usage,
    /// The keys that it is read through.
    pub wanted: Wanted,
}

/// A call of a name or a method.
#[derive(Debug)]
pub struct Call<'a> {
    pub name: &'a str,
    pub is_method: bool,
    /// Its first argument, if that is plain text in quotes.
    pub literal: Option<&'a str>,
    /// The key that is read from its result.
    pub key: Option<&'a str>,
}

/// How a name is used. Of several uses, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Usage {
    /// As an arrow function's parameter.
    Local,
    /// As a function, which no data is.
    Called,
    /// As a global would be: `Math.abs(x)`, `new Date`, `list.map(Number)`.
    Tool,
    Value,
}

/// What a glance at an expression shows. Names that it declares itself are included, which does no harm.
#[derive(Debug, Default)]
pub struct Survey<'a> {
    pub names: Vec<Name<'a>>,
    /// It might assign to something, or call something that does.
    pub mutates: bool,
    /// It has a lone `=` outside any function's block.
    pub assigns: bool,
    /// The names that it declares as parameters.
    pub locals: Vec<&'a str>,
    pub calls: Vec<Call<'a>>,
    /// It closes a bracket that it never opened.
    pub unbalanced: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Bracket {
    /// The `${` of a template literal.
    Template,
    Brace,
    MethodCall,
    /// The arguments of the call with this index.
    Call(usize),
    /// Any other, after this many uses of names.
    Group(usize),
}

pub fn survey(source: &str) -> Survey<'_> {
    let mut survey = Survey::default();
    let (mut brackets, mut uses) = (Vec::new(), Vec::<Name<'_>>::new());
    // The parameters in scope, and how many brackets were open at their arrow.
    let mut locals = Vec::<(&str, usize)>::new();
    let (mut previous, mut after_value, mut after_property) = ("", false, false);
    // The name just passed, if a bracket after it would be a call.
    let mut callee = None;
    let mut rest = source.trim_start();
    while let Some(first) = rest.chars().next() {
        let after_first = rest.get(first.len_utf8()..).unwrap_or_default();
        if let Some(after) = after_comment(rest) {
            rest = after.trim_start();
            continue;
        }
        let (start, is_property) = (rest, previous == ".");
        // Where in `uses` the parameters start, if an arrow is next.
        let (mut parameters, called) = (uses.len(), callee.take());
        survey.mutates |= matches!(first, '(' | '`') && (after_value || is_property);
        (rest, after_value) = match first {
            '"' | '\'' => (after_delimiter(after_first, first), true),
            '/' if !after_value => (after_delimiter(after_first, first).trim_start_matches(in_word), true),
            '`' => template_text(after_first, &mut brackets),
            '(' | '[' | '{' => {
                if let Some(name) = called.filter(|_| first == '(') {
                    survey.calls.push(Call {
                        name,
                        is_method: after_property,
                        literal: first_literal(after_first),
                        key: None,
                    });
                }
                brackets.push(match first {
                    '{' => Bracket::Brace,
                    '(' if after_property => Bracket::MethodCall,
                    '(' if called.is_some() => Bracket::Call(survey.calls.len() - 1),
                    _ => Bracket::Group(uses.len()),
                });
                (after_first, false)
            }
            ')' | ']' | '}' | ',' | ';' => {
                locals.retain(|(_, depth)| *depth < brackets.len());
                match brackets.pop_if(|_| !matches!(first, ',' | ';')) {
                    Some(Bracket::Template) => template_text(after_first, &mut brackets),
                    None if matches!(first, ',' | ';') => (after_first, false),
                    opened => {
                        survey.unbalanced |= opened.is_none();
                        match opened {
                            Some(Bracket::Group(before)) => parameters = before,
                            Some(Bracket::Call(index)) if let Some(call) = survey.calls.get_mut(index) => {
                                call.key = next_key(after_first).map(|(key, _)| key)
                            }
                            _ => {}
                        }
                        (after_first, true)
                    }
                }
            }
            '.' if rest.starts_with("...") => (rest.trim_start_matches('.'), false),
            _ if in_word(first) => {
                let (text, after) = leading(rest, in_word);
                survey.mutates |= text == "delete";
                if !is_property
                    && !first.is_ascii_digit()
                    && let Some(usage) = usage(previous, after.trim_start(), brackets.last())
                {
                    let is_local = locals.iter().any(|(local, _)| *local == text);
                    let usage = if is_local { Usage::Local } else { usage };
                    callee = (usage == Usage::Called && !is_reserved(text)).then_some(text);
                    uses.push(Name { text, usage, wanted: Wanted::along(keys(after)) });
                }
                callee = callee.or(is_property.then_some(text));
                (after, is_property || !OPERATORS.contains(&text))
            }
            '=' | '!' | '<' | '>' | '+' | '-' => {
                let (run, after) = leading(rest, |next| next == first || next == '=' || next == '>');
                let steps = run.contains("++") || run.contains("--");
                let compares = matches!(run, "==" | "===" | "!=" | "!==" | "<=" | ">=" | "=>");
                survey.assigns |= run == "=" && !brackets.contains(&Bracket::Brace);
                survey.mutates |= steps || run.contains('=') && !compares;
                (after, steps && after_value)
            }
            _ => (after_first, false),
        };
        previous = start.get(..start.len() - rest.len()).unwrap_or_default();
        after_property = is_property && in_word(first);
        rest = rest.trim_start();
        if rest.starts_with("=>") {
            for name in uses.iter_mut().skip(parameters) {
                name.usage = Usage::Local;
                locals.push((name.text, brackets.len()));
                survey.locals.push(name.text);
            }
        }
    }
    uses.into_iter().for_each(|name| survey.note(name));
    survey
}

/// What a word between these neighbours is used as, unless it is an object's key.
fn usage(previous: &str, next: &str, inside: Option<&Bracket>) -> Option<Usage> {
    match (inside, previous, next.chars().next()) {
        (Some(Bracket::Brace), "{" | ",", Some(':')) => None,
        // These declare a function or a method.
        (_, "function", _) | (Some(Bracket::Brace), "{" | "," | "*" | "get" | "set", Some('(')) => {
            Some(Usage::Tool)
        }
        (_, _, Some('(')) => Some(Usage::Called),
        (Some(Bracket::MethodCall), "(" | ",", Some(')'))
        | (_, "new" | "instanceof", _)
        | (_, _, Some('.' | '[')) => Some(Usage::Tool),
        _ => Some(Usage::Value),
    }
}

impl<'a> Survey<'a> {
    fn note(&mut self, used: Name<'a>) {
        match self.names.iter_mut().find(|name| name.text == used.text) {
            Some(name) => {
                name.usage = name.usage.max(used.usage);
                name.wanted.merge(used.wanted);
            }
            None if is_reserved(used.text) => {}
            None => self.names.push(used),
        }
    }
}

fn is_reserved(word: &str) -> bool {
    RESERVED.split(' ').any(|reserved| reserved == word)
}

/// The fixed keys that `text` begins with, as in `.a?.b["c"][0]`.
fn keys(text: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(next_key(text), |(_, rest)| next_key(rest)).map(|(key, _)| key)
}

/// The key that `text` begins with, unless it is one that every object inherits.
pub fn next_key(text: &str) -> Option<(&str, &str)> {
    const INHERITED: &str =
        "constructor hasOwnProperty isPrototypeOf propertyIsEnumerable toLocaleString toString valueOf";
    let text = text.trim_start();
    let after_dot = text.strip_prefix("?.").or(text.strip_prefix('.'));
    let (key, rest) = match after_dot.unwrap_or(text).strip_prefix('[') {
        Some(inside) => {
            let index = Some(leading(inside, |digit| digit.is_ascii_digit()));
            let index =
                index.filter(|(digits, _)| *digits == "0" || digits.len() < 10 && !digits.starts_with('0'));
            let (key, rest) = quoted(inside).or(index)?;
            (key, rest.strip_prefix(']')?)
        }
        None => leading(after_dot?, in_word),
    };
    let is_inherited = key.starts_with("__") || INHERITED.split(' ').any(|name| name == key);
    (!key.is_empty() && !is_inherited && !rest.starts_with('\\')).then_some((key, rest))
}

/// The string that `text` begins with, if it has no escapes, and what follows.
pub fn quoted(text: &str) -> Option<(&str, &str)> {
    let quote = text.chars().next().filter(|quote| matches!(quote, '"' | '\''))?;
    text.get(1..)?.split_once(quote).filter(|(inside, _)| !inside.contains('\\'))
}

fn first_literal(arguments: &str) -> Option<&str> {
    let (literal, rest) = quoted(arguments.trim_start())?;
    rest.trim_start().starts_with([',', ')']).then_some(literal)
}

/// Whether every use of `name` takes a key of it, as `name["a-b"]` and `name.a` do, and `name.map(f)` does not.
pub fn is_only_keyed(source: &str, name: &str) -> bool {
    source.split(name).skip(1).all(|after| {
        let (key, rest) = leading(after.trim_start_matches(['?', '.']), in_word);
        match key {
            "" => rest.strip_prefix('[').is_some_and(|key| key.trim_start().starts_with(['"', '\'', '`'])),
            _ => key != "length" && !rest.starts_with('('),
        }
    })
}

pub fn in_word(character: char) -> bool {
    matches!(character, '_' | '$') || character.is_alphanumeric()
}

pub fn leading(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at_checked(text.find(|next| !belongs(next)).unwrap_or(text.len())).unwrap_or((text, ""))
}

fn after_comment(text: &str) -> Option<&str> {
    let end = if text.starts_with("//") { "\n" } else { text.starts_with("/*").then_some("*/")? };
    Some(text.get(2..)?.split_once(end).map_or("", |(_, after)| after))
}

/// What follows the end of a string or regular expression.
pub fn after_delimiter(text: &str, delimiter: char) -> &str {
    let mut characters = text.chars();
    let mut in_class = false;
    while let Some(character) = characters.next() {
        match character {
            '\\' => drop(characters.next()),
            '[' | ']' if delimiter == '/' => in_class = character == '[',
            _ if character == delimiter && !in_class => break,
            _ => {}
        }
    }
    characters.as_str()
}

/// Passes a template literal's text, and says whether that ended the literal.
fn template_text<'a>(text: &'a str, brackets: &mut Vec<Bracket>) -> (&'a str, bool) {
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match (character, characters.as_str().strip_prefix('{')) {
            ('\\', _) => drop(characters.next()),
            ('`', _) => break,
            ('$', Some(code)) => {
                brackets.push(Bracket::Template);
                return (code, false);
            }
            _ => {}
        }
    }
    (characters.as_str(), true)
}
