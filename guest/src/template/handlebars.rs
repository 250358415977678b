//! Handlebars, with every expression rewritten to go through a [`Slot`].

use std::collections::HashMap;

use handlebars::template::{HelperTemplate, Parameter, Subexpression, TemplateElement};
use handlebars::{
    Context, Handlebars, Helper, HelperDef, HelperResult, Path, PathSeg, RenderContext, RenderErrorReason,
};
use hubcap_json::write;
use serde_json::{Map, Value};

use super::{Flaw, Output, Parameters, Piece, Position, Slot, begins_json};
use hubcap_json::{self as json, Kind, Parser};

const BLOCKS: [&str; 4] = ["if", "unless", "each", "with"];
const HELPERS: [&str; 11] = ["eq", "ne", "gt", "gte", "lt", "lte", "and", "or", "not", "len", "lookup"];
const FIX: &str = "The blocks are if, unless, each and with. The helpers are eq, ne, gt, gte, lt, lte, and, or, not, len and lookup.";
/// The key of a second copy of the values, in which each number is the text of its digits.
const DIGITS: &str = "\0digits";
const CHECK_LIST: &str = "\0list";
const NAME: &str = "template";

/// A template, by what it needs.
pub enum Parsed {
    /// Only text and names, which render as slots do.
    Plain(Vec<Piece>),
    Program(Box<Program>),
}

/// A template with blocks or helpers.
#[derive(Debug)]
pub struct Program {
    registry: Handlebars<'static>,
    /// The name and index of each parameter that it reads.
    reads: Vec<(String, usize)>,
    pub always_written: Vec<usize>,
    is_json: bool,
}

pub fn parse(source: &str, output: Output, parameters: &mut Parameters) -> Result<Parsed, Flaw> {
    let mut template = handlebars::Template::compile(source).map_err(|error| {
        let place = error.pos().map(|(line, column)| format!(" at its line {line}, column {column}"));
        (
            format!("the template is not valid handlebars{}", place.unwrap_or_default()),
            "Close each {{ and each block.",
        )
    })?;
    if let Some(pieces) = template.elements.iter().map(piece).collect() {
        return Ok(Parsed::Plain(pieces));
    }
    let is_json = output == Output::Json || output == Output::Body && opens_json(&template) == Some(true);
    let mut rewriter = Rewriter {
        parameters,
        reads: Vec::new(),
        always_written: Vec::new(),
        position: Position::default(),
        is_json,
    };
    rewriter.template(&mut template, Scope { depth: 0, conditional: false })?;
    let mut registry = Handlebars::new();
    for slot in [Slot::Bare, Slot::Quoted, Slot::Text] {
        registry.register_helper(&helper_name(slot), Box::new(slot));
    }
    registry.register_helper(CHECK_LIST, Box::new(CheckList));
    registry.register_template(NAME, template);
    let Rewriter { reads, always_written, .. } = rewriter;
    Ok(Parsed::Program(Box::new(Program { registry, reads, always_written, is_json })))
}

fn helper_name(slot: Slot) -> String {
    format!("\0{slot:?}")
}

fn piece(element: &TemplateElement) -> Option<Piece> {
    match element {
        TemplateElement::RawString(text) => Some(Piece::Literal(text.clone())),
        TemplateElement::Expression(call) | TemplateElement::HtmlExpression(call)
            if call.params.is_empty() =>
        {
            Some(Piece::Name(root_path(&call.name, 0)?.join(".")))
        }
        _ => None,
    }
}

/// Whether the first thing that the template writes can be a bracket. `None` if it cannot, but the
/// template may write nothing.
fn opens_json(template: &handlebars::Template) -> Option<bool> {
    template.elements.iter().find_map(|element| match element {
        TemplateElement::RawString(text) => {
            (!json::trim(text.as_bytes()).is_empty()).then(|| begins_json(text))
        }
        TemplateElement::HelperBlock(block) => {
            match [&block.template, &block.inverse].map(|branch| opens_json(branch.as_ref()?)) {
                [Some(true), _] | [_, Some(true)] => Some(true),
                [first, second] => first.and(second),
            }
        }
        TemplateElement::Comment(_) => None,
        _ => Some(false),
    })
}

/// The steps of a path that starts at the parameters, seen from inside `depth` blocks that change scope.
fn root_path(parameter: &Parameter, depth: usize) -> Option<Vec<&str>> {
    let Parameter::Path(Path::Relative((segments, raw))) = parameter else { return None };
    let steps: Vec<_> = segments
        .iter()
        .filter_map(|segment| if let PathSeg::Named(step) = segment { Some(step.as_str()) } else { None })
        .collect();
    let from_root = raw.starts_with("@root") || raw.matches("../").count() >= depth;
    (from_root && !steps.is_empty()).then_some(steps)
}

#[derive(Clone, Copy)]
struct Scope {
    /// How many `each` and `with` blocks are open.
    depth: usize,
    /// Whether any block is open.
    conditional: bool,
}

struct Rewriter<'a> {
    parameters: &'a mut Parameters,
    reads: Vec<(String, usize)>,
    always_written: Vec<usize>,
    position: Position,
    is_json: bool,
}

impl Rewriter<'_> {
    fn template(&mut self, template: &mut handlebars::Template, scope: Scope) -> Result<(), Flaw> {
        for element in &mut template.elements {
            match element {
                TemplateElement::RawString(text) => self.position.pass(text),
                TemplateElement::Expression(call) | TemplateElement::HtmlExpression(call) => {
                    self.expression(call, scope)?;
                }
                TemplateElement::HelperBlock(block) => self.block(block, scope)?,
                TemplateElement::Comment(_) => {}
                _ => return Err(("partials and decorators are not supported".into(), FIX)),
            }
        }
        Ok(())
    }

    fn expression(&mut self, call: &mut HelperTemplate, scope: Scope) -> Result<(), Flaw> {
        if self.is_json && self.position.escaped {
            return Err(("an expression follows a backslash".into(), "Write the backslash twice."));
        }
        let mut value = call.name.clone();
        if !call.params.is_empty() {
            value =
                Parameter::Subexpression(Subexpression::new(value, call.params.clone(), call.hash.clone()));
        }
        let may_lack = self.may_lack(&value, scope);
        let name = root_path(&value, 0).filter(|_| scope.depth == 0).map(|steps| steps.join("."));
        let is_declared_path = |name: &str| name.contains('.') && self.parameters.declaration(name).is_some();
        match name.filter(|name| !scope.conditional || is_declared_path(name)) {
            // What is always written, or declared, is checked as a slot is, all along its path.
            Some(name) => {
                value = Path::parse(&format!("[{name}]")).map_or(value, Parameter::Path);
                let index = self.read(&name);
                self.always_written.extend((!scope.conditional).then_some(index));
            }
            None => self.argument(&value, scope)?,
        }
        call.name =
            Parameter::Name(helper_name(if self.is_json { self.position.slot() } else { Slot::Text }));
        call.params = vec![value, Parameter::Literal(may_lack.into())];
        Ok(())
    }

    fn block(&mut self, block: &mut HelperTemplate, scope: Scope) -> Result<(), Flaw> {
        let name = self.call(block, &BLOCKS, scope)?;
        let inner = scope.depth + usize::from(matches!(name, "each" | "with"));
        let before = self.position;
        for (branch, depth) in [(&mut block.template, inner), (&mut block.inverse, scope.depth)] {
            if let Some(branch) = branch {
                self.template(branch, Scope { depth, conditional: true })?;
            }
            if self.is_json && self.position != before {
                let problem = format!("the `{name}` block opens or closes a JSON string");
                return Err((problem, "Put both quotes of a string inside the block, or both outside."));
            }
        }
        if let ("each", Some(list)) = (name, block.params.first()) {
            // `each` turns to its `else` whenever it does not loop, so the check goes there.
            let may_lack = block.inverse.is_some() || self.may_lack(list, scope);
            let arguments = vec![list.clone(), Parameter::Literal(may_lack.into())];
            let check = Subexpression::new(Parameter::Name(CHECK_LIST.into()), arguments, HashMap::new());
            block.inverse.get_or_insert_default().elements.insert(0, check.as_element().clone());
        }
        Ok(())
    }

    fn may_lack(&self, value: &Parameter, scope: Scope) -> bool {
        root_path(value, scope.depth).is_some_and(|steps| self.parameters.may_lack(&steps.join(".")))
    }

    fn call(
        &mut self,
        call: &HelperTemplate,
        known: &[&'static str],
        scope: Scope,
    ) -> Result<&'static str, Flaw> {
        let name = call.name.as_name().unwrap_or_default();
        let known = known.iter().find(|known| **known == name);
        let name = known.ok_or_else(|| (format!("the template uses the unknown helper `{name}`"), FIX))?;
        call.params
            .iter()
            .chain(call.hash.values())
            .try_for_each(|argument| self.argument(argument, scope))?;
        Ok(name)
    }

    fn argument(&mut self, argument: &Parameter, scope: Scope) -> Result<(), Flaw> {
        if let Parameter::Subexpression(inner) = argument
            && let TemplateElement::Expression(call) = inner.as_element()
        {
            self.call(call, &HELPERS, scope)?;
        } else if let Some(root) = root_path(argument, scope.depth).and_then(|steps| steps.first().copied()) {
            let index = self.read(root);
            self.parameters.expect_structure(index);
        }
        Ok(())
    }

    fn read(&mut self, name: &str) -> usize {
        let index = self.parameters.use_name(name);
        if !self.reads.iter().any(|(_, read)| *read == index) {
            self.reads.push((name.into(), index));
        }
        index
    }
}

impl Program {
    pub fn render(&self, out: &mut Vec<u8>, values: &[&[u8]]) -> Result<(), String> {
        let (mut scope, mut digits) = (Map::new(), Map::new());
        for (name, index) in &self.reads {
            let (value, exact) = trees(values.get(*index).copied().unwrap_or_default());
            scope.insert(name.clone(), value);
            digits.insert(name.clone(), exact);
        }
        scope.insert(DIGITS.into(), digits.into());
        let start = out.len();
        self.registry
            .render_with_context_to_write(NAME, &Context::from(Value::Object(scope)), &mut *out)
            .map_err(|error| format!("the template failed: {}", error.reason()))?;
        if self.is_json {
            let rendered = hubcap_json::bytes::since(out, start);
            Parser::default()
                .parse(rendered, false)
                .map_err(|invalid| format!("the template's result is {invalid}"))?;
        }
        Ok(())
    }
}

/// A value for handlebars to test and loop over, and a copy for [`DIGITS`].
fn trees(value: &[u8]) -> (Value, Value) {
    let string = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let mut parser = Parser::default();
    match Kind::of(value) {
        Kind::Null => (Value::Null, Value::Null),
        Kind::Boolean => ((value == b"true").into(), Value::Null),
        Kind::String => (string(&json::text(value)).into(), Value::Null),
        Kind::Number => {
            (serde_json::from_slice(value).unwrap_or_else(|_| f64::MAX.into()), string(value).into())
        }
        Kind::Array => {
            let (values, digits) = parser.parse(value, true).unwrap_or_default().values().map(trees).unzip();
            (Value::Array(values), Value::Array(digits))
        }
        Kind::Object => {
            let members = parser.parse(value, true).unwrap_or_default().members().map(|member| {
                let key = string(&member.name());
                let (value, digits) = trees(member.value);
                ((key.clone(), value), (key, digits))
            });
            let (values, digits) = members.unzip();
            (Value::Object(values), Value::Object(digits))
        }
    }
}

/// Appends `value` as JSON, with its numbers spelled as in `digits`.
fn write_exact(out: &mut Vec<u8>, value: &Value, digits: Option<&Value>) {
    let separate = |out: &mut Vec<u8>, index| out.extend((index > 0).then_some(b','));
    match (value, digits) {
        (Value::Number(_), Some(Value::String(digits))) => out.extend_from_slice(digits.as_bytes()),
        (Value::Array(elements), Some(digits)) => {
            out.push(b'[');
            for (index, element) in elements.iter().enumerate() {
                separate(out, index);
                write_exact(out, element, digits.get(index));
            }
            out.push(b']');
        }
        (Value::Object(members), Some(digits)) => {
            out.push(b'{');
            for (index, (key, member)) in members.iter().enumerate() {
                separate(out, index);
                write::string(out, key);
                out.push(b':');
                write_exact(out, member, digits.get(key));
            }
            out.push(b'}');
        }
        _ => out.extend_from_slice(value.to_string().as_bytes()),
    }
}

/// Whether the rewriter said that the helper's value must be there.
fn is_required(helper: &Helper<'_>) -> bool {
    helper.param(1).is_some_and(|may_lack| *may_lack.value() == false)
}

fn refuse(helper: &Helper<'_>, problem: &str) -> HelperResult {
    let name = helper.param(0).and_then(|argument| argument.relative_path());
    let name = name.map_or_else(|| "a helper's result".into(), |name| format!("`{name}`"));
    Err(RenderErrorReason::Other(format!("{name} {problem}")).into())
}

/// Refuses what `each` cannot loop over.
struct CheckList;

impl HelperDef for CheckList {
    fn call<'reg: 'rc, 'rc>(
        &self,
        helper: &Helper<'rc>,
        _: &'reg Handlebars<'reg>,
        _: &'rc Context,
        _: &mut RenderContext<'reg, 'rc>,
        _: &mut dyn handlebars::Output,
    ) -> HelperResult {
        match helper.param(0).map(|list| list.value()) {
            Some(Value::Array(_) | Value::Object(_)) => Ok(()),
            Some(Value::Null) if !is_required(helper) => Ok(()),
            _ => refuse(helper, "must be an array or object for `each`"),
        }
    }
}

impl HelperDef for Slot {
    fn call<'reg: 'rc, 'rc>(
        &self,
        helper: &Helper<'rc>,
        _: &'reg Handlebars<'reg>,
        context: &'rc Context,
        _: &mut RenderContext<'reg, 'rc>,
        out: &mut dyn handlebars::Output,
    ) -> HelperResult {
        let Some(argument) = helper.param(0) else { return Ok(()) };
        if argument.is_value_missing() && is_required(helper) {
            let advice =
                "Put it inside `if` if it is optional. Inside `each` or `with`, a parameter is `@root.name`";
            return refuse(helper, &format!("is missing. {advice}"));
        }
        let digits = argument.context_path().filter(|path| !path.is_empty()).and_then(|path| {
            path.iter().try_fold(context.data().get(DIGITS)?, |tree, step| match tree {
                Value::Array(elements) => elements.get(step.parse::<usize>().ok()?),
                _ => tree.get(step),
            })
        });
        let (mut value, mut text) = (Vec::new(), Vec::new());
        // `{{this}}` outside a block names no parameter.
        if argument.value().get(DIGITS).is_none() {
            write_exact(&mut value, argument.value(), digits);
        }
        self.write(&mut text, &value);
        Ok(out.write(&String::from_utf8_lossy(&text))?)
    }
}
