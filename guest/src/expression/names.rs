//! Finds the names that a JavaScript expression reads, so that it can be given only those.

/// Words that cannot name a parameter in strict mode, and the constants that nothing may replace.
const RESERVED: &str = "arguments await break case catch class const continue debugger default delete do else \
    enum eval export extends false finally for function if implements import in instanceof interface let new null \
    package private protected public return static super switch this throw true try typeof var void while with \
    yield undefined NaN Infinity";
/// After these words a slash begins a regular expression.
const OPERATORS: [&str; 10] =
    ["case", "delete", "else", "in", "instanceof", "of", "return", "throw", "typeof", "void"];

/// A name that is not a property of something else.
#[derive(Debug, PartialEq, Eq)]
pub struct Name<'a> {
    pub text: &'a str,
    /// It is always followed by `.` or `(`, as `Math` and `Date` are.
    pub called: bool,
}

/// What a glance at an expression shows. Names that it declares itself are included, which does no harm.
#[derive(Debug, Default)]
pub struct Survey<'a> {
    pub names: Vec<Name<'a>>,
    /// It might assign to something.
    pub assigns: bool,
    /// It closes a bracket that it never opened.
    pub unbalanced: bool,
}

pub fn survey(source: &str) -> Survey<'_> {
    let mut survey = Survey::default();
    // For each open bracket: whether it is the `${` of a template literal.
    let mut brackets = Vec::new();
    let (mut after_value, mut after_dot) = (false, false);
    let mut rest = source.trim_start();
    while let Some(first) = rest.chars().next() {
        let after_first = rest.get(first.len_utf8()..).unwrap_or_default();
        if let Some(after) = after_comment(rest) {
            rest = after.trim_start();
            continue;
        }
        let is_property = std::mem::take(&mut after_dot);
        (rest, after_value) = match first {
            '"' | '\'' => (after_delimiter(after_first, first), true),
            '/' if !after_value => (after_delimiter(after_first, first).trim_start_matches(in_word), true),
            '`' => template_text(after_first, &mut brackets),
            '(' | '[' | '{' => {
                brackets.push(false);
                (after_first, false)
            }
            ')' | ']' | '}' => match brackets.pop() {
                Some(true) => template_text(after_first, &mut brackets),
                opened => {
                    survey.unbalanced |= opened.is_none();
                    (after_first, true)
                }
            },
            '.' if rest.starts_with("...") => (rest.trim_start_matches('.'), false),
            '.' => {
                after_dot = true;
                (after_first, false)
            }
            _ if in_word(first) => {
                let (word, after) = leading(rest, in_word);
                survey.assigns |= word == "assign" || word == "delete";
                if !is_property && !first.is_ascii_digit() {
                    survey.note(word, after.trim_start().starts_with(['.', '(']));
                }
                (after, is_property || !OPERATORS.contains(&word))
            }
            '=' | '!' | '<' | '>' | '+' | '-' => {
                let (run, after) = leading(rest, |next| next == first || next == '=' || next == '>');
                let steps = run.contains("++") || run.contains("--");
                let compares = matches!(run, "==" | "===" | "!=" | "!==" | "<=" | ">=" | "=>");
                survey.assigns |= steps || run.contains('=') && !compares;
                (after, steps && after_value)
            }
            _ => (after_first, false),
        };
        rest = rest.trim_start();
    }
    survey
}

impl<'a> Survey<'a> {
    fn note(&mut self, text: &'a str, called: bool) {
        match self.names.iter_mut().find(|name| name.text == text) {
            Some(name) => name.called &= called,
            None if RESERVED.split(' ').any(|word| word == text) => {}
            None => self.names.push(Name { text, called }),
        }
    }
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
fn template_text<'a>(text: &'a str, brackets: &mut Vec<bool>) -> (&'a str, bool) {
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match (character, characters.as_str().strip_prefix('{')) {
            ('\\', _) => drop(characters.next()),
            ('`', _) => break,
            ('$', Some(code)) => {
                brackets.push(true);
                return (code, false);
            }
            _ => {}
        }
    }
    (characters.as_str(), true)
}
