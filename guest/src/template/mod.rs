//! Templates. Whatever the syntax, a value is written by [`Slot::write`] alone, so none can change the
//! structure of JSON or be expanded again.

mod handlebars;
mod parameters;
mod slots;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hubcap_json::write;
use hubcap_settings::{ParameterType, Syntax};
pub use parameters::{Parameters, Values};

use hubcap_json::bytes::append;
use hubcap_json::{self as json, Invalid, Kind, Parser};
use hubcap_settings::check::Place;

/// What a template is to produce.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    /// A body: JSON if it begins with `{` or `[`, a value's own form if it is one slot, and else text.
    Body,
    Json,
    Text,
}

/// Where in a template a value goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Slot {
    /// In place of a JSON value.
    Bare,
    /// Inside a JSON string.
    Quoted,
    Text,
    /// It is the whole body.
    Whole,
    /// It is the whole body, and base64 of the bytes to send.
    Bytes,
}

impl Slot {
    #[inline(always)]
    fn write(self, out: &mut Vec<u8>, value: &[u8]) {
        match (self, Kind::of(value)) {
            (Self::Bare, _) if value.is_empty() => out.extend_from_slice(b"null"),
            (Self::Bare, _) | (Self::Whole, Kind::Null) | (Self::Quoted, Kind::Number) => append(out, value),
            (Self::Quoted, Kind::String) => append(out, json::inside(value)),
            (Self::Quoted, Kind::Null) => {}
            (Self::Quoted, _) => write::escape(out, value),
            (Self::Text | Self::Whole, _) => json::append_text(out, value),
            (Self::Bytes, _) => append_decoded(out, value),
        }
    }
}

/// Appends the bytes of a JSON string that is known to be base64.
pub fn append_decoded(out: &mut Vec<u8>, value: &[u8]) {
    out.extend(BASE64_STANDARD.decode(json::text(value)).unwrap_or_default());
}

/// Follows the literal text of a JSON template, to tell which kind of slot comes next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Position {
    in_string: bool,
    escaped: bool,
}

impl Position {
    fn pass(&mut self, literal: &str) {
        for byte in literal.bytes() {
            self.in_string ^= byte == b'"' && !self.escaped;
            self.escaped = byte == b'\\' && !self.escaped;
        }
    }

    fn slot(self) -> Slot {
        if self.in_string { Slot::Quoted } else { Slot::Bare }
    }
}

/// Literal text, and the slot after it.
#[derive(Debug)]
struct Part {
    literal: Vec<u8>,
    slot: Slot,
    parameter: usize,
}

/// A compiled template.
#[derive(Debug, Default)]
pub struct Template {
    parts: Vec<Part>,
    tail: Vec<u8>,
    /// Stands in for the parts when there are blocks or helpers.
    program: Option<Box<handlebars::Program>>,
}

/// Compiles the templates of one function or destination.
#[derive(Debug)]
pub struct Compiler {
    syntax: Syntax,
    pub parameters: Parameters,
    failed: bool,
}

impl Compiler {
    pub fn new(syntax: Syntax, parameters: Parameters) -> Self {
        Self { syntax, parameters, failed: false }
    }

    /// Compiles `source`. If it is wrong, says so at `place` and gives an empty template.
    pub fn compile(&mut self, place: &Place<'_>, source: &str, output: Output) -> Template {
        self.try_compile(source, output).unwrap_or_else(|(problem, fix)| {
            self.failed = true;
            place.report(problem, fix);
            Template::default()
        })
    }

    fn try_compile(&mut self, source: &str, output: Output) -> Result<Template, Flaw> {
        let pieces = match self.syntax {
            Syntax::Literal if output != Output::Json => return Ok(Template::literal(source.into())),
            Syntax::Literal => vec![Piece::Literal(source.into())],
            Syntax::Slots => slots::parse(source),
            Syntax::Handlebars => match handlebars::parse(source, output, &mut self.parameters)? {
                handlebars::Parsed::Plain(pieces) => pieces,
                handlebars::Parsed::Program(program) => {
                    return Ok(Template { program: Some(program), ..Template::default() });
                }
            },
        };
        let is_json = match (output, pieces.first()) {
            (Output::Body, Some(Piece::Literal(start))) => begins_json(start),
            _ => output == Output::Json,
        };
        let whole = output == Output::Body && pieces.len() == 1;
        let (mut template, mut position) = (Template::default(), Position::default());
        for piece in &pieces {
            match piece {
                Piece::Literal(literal) => {
                    position.pass(literal);
                    template.tail.extend_from_slice(literal.as_bytes());
                }
                Piece::Name(name) => {
                    let parameter = self.parameters.use_name(name);
                    let slot = match self.parameters.list.get(parameter).and_then(|known| known.kind) {
                        _ if is_json => position.slot(),
                        Some(ParameterType::Buffer) if whole => Slot::Bytes,
                        _ if whole => Slot::Whole,
                        _ => Slot::Text,
                    };
                    template.parts.push(Part {
                        literal: std::mem::take(&mut template.tail),
                        slot,
                        parameter,
                    });
                }
            }
        }
        if is_json {
            check_json(&template.sample().unwrap_or_default(), output)?;
            if let Some(parameter) = template.only_slot() {
                self.parameters.expect_structure(parameter);
            }
        }
        Ok(template)
    }

    /// Checks the declarations under `place` against the templates.
    pub fn finish(self, place: &Place<'_>) -> Parameters {
        self.parameters.check_declarations(place, !self.failed);
        self.parameters
    }
}

/// What is wrong with a template, and the fix.
type Flaw = (String, &'static str);

/// A template with no blocks is a row of these.
#[derive(Debug)]
enum Piece {
    Literal(String),
    Name(String),
}

fn begins_json(literal: &str) -> bool {
    matches!(json::trim(literal.as_bytes()).first(), Some(b'{' | b'['))
}

fn check_json(sample: &[u8], output: Output) -> Result<(), Flaw> {
    let problem = match Parser::default().parse(sample, false) {
        Ok(_) => return Ok(()),
        Err(Invalid::Syntax(at)) => match json::trim(sample).get(at..).unwrap_or_default() {
            [] => "not valid JSON: it ends too soon".into(),
            rest => format!(
                "not valid JSON at its byte {}, `{}`",
                at + 1,
                rest.escape_ascii().next().map_or(' ', char::from)
            ),
        },
        Err(other) => other.to_string(),
    };
    let fix = match output {
        Output::Body => {
            "Quote keys and text with \", and put each slot inside a string or in place of a value. If a payload is not meant as JSON, add format = \"text\"."
        }
        _ => "Quote keys and text with \", and put each slot inside a string or in place of a value.",
    };
    Err((format!("the template is {problem}"), fix))
}

impl Template {
    /// A template of exactly these bytes.
    pub fn literal(bytes: Vec<u8>) -> Self {
        Self { tail: bytes, ..Self::default() }
    }

    /// Whether it has no slots.
    pub fn is_fixed(&self) -> bool {
        self.parts.is_empty() && self.program.is_none()
    }

    /// The parameters that it writes outside any block.
    pub fn always_written(&self) -> impl Iterator<Item = usize> {
        let in_program = self.program.iter().flat_map(|program| program.always_written.iter().copied());
        self.parts.iter().map(|part| part.parameter).chain(in_program)
    }

    /// The parameter, if the template is one slot and blanks.
    pub fn only_slot(&self) -> Option<usize> {
        let [part] = self.parts.as_slice() else { return None };
        (json::trim(&part.literal).is_empty() && json::trim(&self.tail).is_empty()).then_some(part.parameter)
    }

    /// The parameter, if the template is a body that takes one value's own form.
    pub fn whole_slot(&self) -> Option<usize> {
        self.parts.first().filter(|part| part.slot == Slot::Whole).map(|part| part.parameter)
    }

    /// JSON with the structure of everything that it renders; `None` if blocks decide that.
    pub fn sample(&self) -> Option<Vec<u8>> {
        let mut sample = Vec::new();
        for part in &self.parts {
            sample.extend_from_slice(&part.literal);
            // `?` is wrong after a backslash, where a value could otherwise complete an escape.
            sample.extend_from_slice(if part.slot == Slot::Bare { b"null" } else { b"?" });
        }
        sample.extend_from_slice(&self.tail);
        self.program.is_none().then_some(sample)
    }

    /// Appends the template, filled with `values`.
    pub fn render(&self, out: &mut Vec<u8>, values: &[&[u8]]) -> Result<(), String> {
        if let Some(program) = &self.program {
            return program.render(out, values);
        }
        for part in &self.parts {
            append(out, &part.literal);
            part.slot.write(out, values.get(part.parameter).copied().unwrap_or_default());
        }
        append(out, &self.tail);
        Ok(())
    }
}
