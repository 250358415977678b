//! JavaScript expressions on QuickJS. Each is compiled once, as a function of the names that it reads.

mod digits;
mod direct;
mod functions;
mod lint;
mod names;
mod wanted;

use std::borrow::Cow;
use std::cell::Cell;
use std::rc::Rc;

pub use names::is_only_keyed;
use names::{Survey, Usage};
use rquickjs::context::intrinsic;
use rquickjs::function::Args;
use rquickjs::{Coerced, Context, Ctx, FromJs, Function, Persistent, Runtime, Value};
pub use wanted::Wanted;

use hubcap_json::bytes::append;
use hubcap_json::{self as json, Kind, Parser};
use hubcap_settings::check::Place;

use crate::contract::Settings;
use crate::services::Outside;
use crate::template::Values;

/// Far enough below the sandbox's own stacks that runaway recursion throws and does not trap.
const STACK_BYTES: usize = 96 << 10;
const MAX_EXCEPTION_CHARACTERS: usize = 300;

/// The language without promises, proxies and timers, which an expression cannot use.
type Intrinsics = (
    intrinsic::Date,
    intrinsic::Eval,
    intrinsic::RegExpCompiler,
    intrinsic::RegExp,
    intrinsic::Json,
    intrinsic::MapSet,
    intrinsic::TypedArrays,
);

/// Starts QuickJS when the first expression needs it.
pub struct Engine {
    context: Option<Context>,
    functions: Rc<functions::Context>,
    known: lint::Known,
}

/// What an expression's result is used as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Condition,
    Value,
}

/// A name that an expression reads.
#[derive(Debug)]
pub struct Input {
    pub name: String,
    /// It is neither a parameter of the expression's own nor a global, as in `Math.round`.
    pub is_data: bool,
    pub wanted: Wanted,
}

/// A compiled expression.
pub struct Expression {
    // Declared first, so that it is dropped before its runtime.
    function: Persistent<Function<'static>>,
    context: Context,
    pub inputs: Vec<Input>,
    /// It as it can run without QuickJS, if it is that simple.
    direct: Option<direct::Node>,
    outside: Rc<Outside>,
    /// It could change the built-ins, and has not run yet. Freezing waits until then, since it takes time.
    must_freeze: Cell<bool>,
    /// Present if it calls a function that needs the text of numbers.
    functions: Option<Rc<functions::Context>>,
    /// What it calls, for the error that names none.
    calls: Vec<String>,
}

impl Engine {
    pub fn new(outside: Rc<Outside>, settings: &Settings) -> Self {
        let known = lint::Known {
            hash_keys: settings.hash_keys.clone(),
            lookups: settings.lookups.clone(),
            ..Default::default()
        };
        Self {
            context: None,
            functions: Rc::new(functions::Context { outside, evaluation: Default::default() }),
            known,
        }
    }

    pub fn outside(&self) -> Rc<Outside> {
        self.functions.outside.clone()
    }

    /// Compiles `source`, or says at `place` why it cannot.
    pub fn compile(&mut self, place: &Place<'_>, source: &str, role: Role) -> Option<Expression> {
        let fix = "Write one JavaScript expression, such as `temperature > 20 && site == 'chicago'`.";
        let source = source.trim().trim_end_matches(';');
        let survey = names::survey(source);
        let compiled = self.try_compile(source, &survey);
        let compiled = compiled
            .map_err(|problem| place.report(format!("the expression is not valid: {problem}"), fix))
            .ok()?;
        self.known.check_calls(place, source, &survey);
        if role == Role::Condition {
            lint::check_condition(place, &survey);
        }
        Some(compiled)
    }

    fn try_compile(&mut self, source: &str, survey: &Survey<'_>) -> Result<Expression, String> {
        if source.is_empty() || survey.unbalanced {
            return Err(if source.is_empty() {
                "it is empty"
            } else {
                "it closes a bracket that is not open"
            }
            .into());
        }
        let context = self.context().map_err(|error| error.to_string())?;
        if self.known.methods.is_empty() && survey.calls.iter().any(|call| call.is_method) {
            self.known.methods = guarded(&context, |ctx| ctx.eval(lint::LIST_METHODS))?;
        }
        let (mut inputs, mut parameters) = (Vec::new(), String::new());
        for name in &survey.names {
            let is_global = self.known.globals.iter().any(|global| global == name.text);
            if is_global && name.usage == Usage::Called {
                continue;
            }
            // A field of that name wins, and the global stands in when there is none.
            let is_tool = is_global && name.usage == Usage::Tool;
            let fallback = if is_tool { format!("=this.{}", name.text) } else { String::new() };
            parameters += &format!("{}{fallback},", name.text);
            inputs.push(Input {
                name: name.text.into(),
                is_data: !is_tool && name.usage != Usage::Local,
                wanted: if source.contains("eval(") { Wanted::default() } else { name.wanted.clone() },
            });
        }
        let function = guarded(&context, |ctx| {
            Ok(Persistent::save(ctx, ctx.eval::<Function<'_>, _>(format!("({parameters})=>(\n{source}\n)"))?))
        })?;

        let takes_numbers = survey.names.iter().any(|name| functions::TAKE_NUMBERS.contains(&name.text));
        let mut calls: Vec<_> = survey.calls.iter().map(|call| format!("`{}`", call.name)).collect();
        calls.dedup();
        Ok(Expression {
            function,
            context,
            direct: direct::parse(source, &inputs),
            outside: self.outside(),
            inputs,
            must_freeze: survey.mutates.into(),
            functions: takes_numbers.then(|| self.functions.clone()),

            calls,
        })
    }

    fn context(&mut self) -> rquickjs::Result<Context> {
        if let Some(context) = &self.context {
            return Ok(context.clone());
        }
        let runtime = Runtime::new()?;
        runtime.set_max_stack_size(STACK_BYTES);
        let context = Context::custom::<Intrinsics>(&runtime)?;
        self.known.globals = context.with(|ctx| {
            functions::install(&ctx, &self.functions)?;
            ctx.eval("Object.getOwnPropertyNames(globalThis)")
        })?;
        Ok(self.context.insert(context).clone())
    }
}

#[cold]
fn freeze(ctx: &Ctx<'_>) -> rquickjs::Result<()> {
    ctx.eval(include_str!("freeze.js"))
}

/// Runs `work`, and turns what it throws into text.
#[inline]
fn guarded<T>(context: &Context, work: impl FnOnce(&Ctx<'_>) -> rquickjs::Result<T>) -> Result<T, String> {
    context.with(|ctx| work(&ctx).map_err(|error| explain(&ctx, &error)))
}

#[cold]
fn explain(ctx: &Ctx<'_>, error: &rquickjs::Error) -> String {
    if !error.is_exception() {
        return error.to_string();
    }
    match Coerced::<String>::from_js(ctx, ctx.catch()) {
        Ok(text) => text.chars().take(MAX_EXCEPTION_CHARACTERS).collect(),
        Err(_) => {
            ctx.catch();
            "a value that has no text".into()
        }
    }
}

impl Expression {
    /// Whether the result is truthy. `values` are the JSON of [`Self::inputs`], with no bytes for `undefined`.
    pub fn test(&self, values: &[&[u8]], parser: &mut Parser) -> Result<bool, String> {
        if let Some(result) = self.evaluate_directly(values, parser) {
            return Ok(direct::is_truthy(&result));
        }
        self.begin(values);
        self.guarded(|ctx| {
            let result = self.call(ctx, values)?;
            result.as_bool().map_or_else(|| Ok(Coerced::from_js(ctx, result)?.0), Ok)
        })
    }

    /// Appends the result's JSON, or nothing if it is `undefined`.
    pub fn evaluate(&self, out: &mut Vec<u8>, values: &[&[u8]], parser: &mut Parser) -> Result<(), String> {
        if let Some(result) = self.evaluate_directly(values, parser) {
            append(out, &result);
            return Ok(());
        }
        let run = |out: &mut Vec<u8>, values: &[&[u8]]| {
            self.guarded(|ctx| write_json(out, ctx, self.call(ctx, values)?))
        };
        let start = out.len();
        self.begin(values);
        run(out, values)?;
        let Some(functions) = &self.functions else { return digits::restore(out, start, values, run) };
        // The numbers of a row that was looked up keep their digits, as those of an input do.
        let rows = std::mem::take(&mut functions.evaluation.borrow_mut().rows);
        let inputs: Values<'_> = values.iter().copied().chain(rows.iter().map(Vec::as_slice)).collect();
        digits::restore(out, start, &inputs, |out, inputs| {
            let (values, rows) = inputs.split_at_checked(values.len()).unwrap_or_default();
            functions.evaluation.borrow_mut().replayed_rows =
                Some(rows.iter().map(|row| row.to_vec()).collect());
            run(out, values)
        })
    }

    #[inline]
    fn evaluate_directly<'a>(
        &'a self,
        values: &'a [&'a [u8]],
        parser: &'a mut Parser,
    ) -> Option<Cow<'a, [u8]>> {
        self.direct.as_ref()?.evaluate(&mut direct::Inputs { values, outside: &self.outside, parser })
    }

    #[inline]
    fn begin(&self, values: &[&[u8]]) {
        let Some(functions) = &self.functions else { return };
        let functions::Evaluation { inputs, rows, replayed_rows } = &mut *functions.evaluation.borrow_mut();
        inputs.clear();
        rows.clear();
        *replayed_rows = None;
        for value in values {
            append(inputs, value);
            inputs.push(b' ');
        }
    }

    #[inline]
    fn guarded<T>(&self, work: impl FnOnce(&Ctx<'_>) -> rquickjs::Result<T>) -> Result<T, String> {
        guarded(&self.context, work).map_err(|thrown| match thrown.as_str() {
            "TypeError: not a function" if !self.calls.is_empty() => {
                format!(
                    "TypeError: {} is not a function of the value that it was called on",
                    self.calls.join(" or ")
                )
            }
            _ => thrown,
        })
    }

    #[inline]
    fn call<'js>(&self, ctx: &Ctx<'js>, values: &[&[u8]]) -> rquickjs::Result<Value<'js>> {
        if self.must_freeze.get() {
            freeze(ctx)?;
            self.must_freeze.set(false);
        }
        let mut arguments = Args::new(ctx.clone(), values.len());
        for value in values {
            arguments.push_arg(read_json(ctx.clone(), value)?)?;
        }
        arguments.apply(&self.function.clone().restore(ctx)?)
    }
}

#[inline]
fn read_json<'js>(ctx: Ctx<'js>, value: &[u8]) -> rquickjs::Result<Value<'js>> {
    Ok(match Kind::of(value) {
        Kind::Null if value.is_empty() => Value::new_undefined(ctx),
        Kind::Null => Value::new_null(ctx),
        Kind::Boolean => Value::new_bool(ctx, value.starts_with(b"t")),
        Kind::Number => Value::new_number(ctx, json::number(value).unwrap_or(f64::NAN)),
        Kind::String => rquickjs::String::from_str(ctx, str::from_utf8(&json::text(value))?)?.into_value(),
        Kind::Array | Kind::Object => ctx.json_parse(value)?,
    })
}

#[inline]
fn write_json<'js>(out: &mut Vec<u8>, ctx: &Ctx<'js>, value: Value<'js>) -> rquickjs::Result<()> {
    if let Some(number) = value.as_number() {
        json::write_number(out, number);
    } else if let Some(flag) = value.as_bool() {
        append(out, if flag { b"true" } else { b"false" });
    } else if let Some(text) = value.as_string() {
        json::write::short_string(out, text.clone().to_cstring()?.as_bytes());
    } else if value.is_big_int() {
        append(out, Coerced::<String>::from_js(ctx, value)?.as_bytes());
    } else if let Some(json) = ctx.json_stringify(value)? {
        append(out, json.to_cstring()?.as_bytes());
    }
    Ok(())
}
