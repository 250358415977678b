//! Finds the names that a JavaScript expression reads, so that it can be given only those.

/// Words that cannot name a parameter in strict mode, and the constants that nothing may replace.
const RESERVED: &str = "arguments await break case catch class const continue debugger default delete do else \
    enum eval export extends false finally for function if implements import in instanceof interface let new null \
    package private protected public return static super switch this throw true try typeof var void while with \
    yield undefined NaN Infinity";
/// After these words a slash begins a regular expression.
const OPERATORS: [&str; 10] =
    ["case", "delete", "else", "in", "instanceof", "of", "return", "throw", "typeof", "void"];

/// A name that is not a property or key of something else.
#[derive(Debug, PartialEq, Eq)]
pub struct Name<'a> {
    pub text: &'a str,
    pub usage: Usage,
}

/// How a name is used. Of several uses, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Usage {
    /// As an arrow function's parameter.
    Local,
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
    /// It closes a bracket that it never opened.
    pub unbalanced: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Bracket {
    /// The `${` of a template literal.
    Template,
    Brace,
    MethodCall,
    /// Any other, after this many uses of names.
    Group(usize),
}

pub fn survey(source: &str) -> Survey<'_> {
    let mut survey = Survey::default();
    let (mut brackets, mut uses) = (Vec::new(), Vec::<Name<'_>>::new());
    // The parameters in scope, and how many brackets were open at their arrow.
    let mut locals = Vec::<(&str, usize)>::new();
    let (mut previous, mut after_value, mut after_property) = ("", false, false);
    let mut rest = source.trim_start();
    while let Some(first) = rest.chars().next() {
        let after_first = rest.get(first.len_utf8()..).unwrap_or_default();
        if let Some(after) = after_comment(rest) {
            rest = after.trim_start();
            continue;
        }
        let (start, is_property) = (rest, previous == ".");
        // Where in `uses` the parameters start, if an arrow is next.
        let mut parameters = uses.len();
        survey.mutates |= matches!(first, '(' | '`') && (after_value || is_property);
        (rest, after_value) = match first {
            '"' | '\'' => (after_delimiter(after_first, first), true),
            '/' if !after_value => (after_delimiter(after_first, first).trim_start_matches(in_word), true),
            '`' => template_text(after_first, &mut brackets),
            '(' | '[' | '{' => {
                brackets.push(match first {
                    '{' => Bracket::Brace,
                    '(' if after_property => Bracket::MethodCall,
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
                        if let Some(Bracket::Group(before)) = opened {
                            parameters = before;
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
                    uses.push(Name { text, usage: if is_local { Usage::Local } else { usage } });
                }
                (after, is_property || !OPERATORS.contains(&text))
            }
            '=' | '!' | '<' | '>' | '+' | '-' => {
                let (run, after) = leading(rest, |next| next == first || next == '=' || next == '>');
                let steps = run.contains("++") || run.contains("--");
                let compares = matches!(run, "==" | "===" | "!=" | "!==" | "<=" | ">=" | "=>");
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
        (Some(Bracket::MethodCall), "(" | ",", Some(')'))
        | (_, "new" | "instanceof", _)
        | (_, _, Some('.' | '(' | '[')) => Some(Usage::Tool),
        _ => Some(Usage::Value),
    }
}

impl<'a> Survey<'a> {
    fn note(&mut self, used: Name<'a>) {
        match self.names.iter_mut().find(|name| name.text == used.text) {
            Some(name) => name.usage = name.usage.max(used.usage),
            None if RESERVED.split(' ').any(|word| word == used.text) => {}
            None => self.names.push(used),
        }
    }
}

/// The steps after `root`, if the expression is only `root`, `root.a.b` or `root?.a`.
pub fn path<'a>(source: &'a str, root: &str) -> Option<Vec<&'a str>> {
    let (mut rest, mut steps) = (source.strip_prefix(root)?, Vec::new());
    while !rest.is_empty() {
        let (step, after) = leading(rest.strip_prefix("?.").or(rest.strip_prefix('.'))?, in_word);
        steps.push(step);
        rest = after;
    }
    Some(steps)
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

fn in_word(character: char) -> bool {
    matches!(character, '_' | '$') || character.is_alphanumeric()
}

fn leading(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at_checked(text.find(|next| !belongs(next)).unwrap_or(text.len())).unwrap_or((text, ""))
}

fn after_comment(text: &str) -> Option<&str> {
    let end = if text.starts_with("//") { "\n" } else { text.starts_with("/*").then_some("*/")? };
    Some(text.get(2..)?.split_once(end).map_or("", |(_, after)| after))
}

/// What follows the end of a string or regular expression.
fn after_delimiter(text: &str, delimiter: char) -> &str {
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
