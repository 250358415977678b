//! JavaScript expressions on QuickJS. Each is compiled once, as a function of the names that it reads.

mod digits;
mod names;

use std::cell::Cell;

use names::Usage;
pub use names::is_only_keyed;
use rquickjs::context::intrinsic;
use rquickjs::function::Args;
use rquickjs::{Coerced, Context, Ctx, FromJs, Function, Persistent, Runtime, Value};

use hubcap_json::bytes::append;
use hubcap_json::{self as json, Kind, Name, Parser};
use hubcap_settings::check::Place;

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
#[derive(Default)]
pub struct Engine {
    context: Option<Context>,
}

/// A name that an expression reads.
#[derive(Debug)]
pub struct Input {
    pub name: String,
    /// It is neither a parameter of the expression's own nor a global, as in `Math.round`.
    pub is_data: bool,
}

/// A compiled expression.
pub struct Expression {
    // Declared first, so that it is dropped before its runtime.
    function: Persistent<Function<'static>>,
    context: Context,
    pub inputs: Vec<Input>,
    /// The steps from its one input, if it is a name or a path and nothing else.
    path: Option<Vec<Name>>,
    /// It could change the built-ins, and has not run yet. Freezing waits until then, since it takes time.
    must_freeze: Cell<bool>,
}

impl Engine {
    /// Compiles `source`, or says at `place` why it cannot.
    pub fn compile(&mut self, place: &Place<'_>, source: &str) -> Option<Expression> {
        let fix = "Write one JavaScript expression, such as `temperature > 20 && site == 'chicago'`.";
        let compiled = self.try_compile(source.trim().trim_end_matches(';'));
        compiled.map_err(|problem| place.report(format!("the expression is not valid: {problem}"), fix)).ok()
    }

    fn try_compile(&mut self, source: &str) -> Result<Expression, String> {
        let survey = names::survey(source);
        if source.is_empty() || survey.unbalanced {
            return Err(if source.is_empty() {
                "it is empty"
            } else {
                "it closes a bracket that is not open"
            }
            .into());
        }
        let context = match &self.context {
            Some(context) => context.clone(),
            None => self.context.insert(start().map_err(|error| error.to_string())?).clone(),
        };
        let mut inputs = Vec::new();
        let function = guarded(&context, |ctx| {
            let globals: Vec<String> = ctx.eval("Object.getOwnPropertyNames(globalThis)")?;
            let mut parameters = String::new();
            for name in &survey.names {
                let is_global = name.usage == Usage::Tool && globals.iter().any(|global| global == name.text);
                // A field of that name wins, and the global stands in when there is none.
                let fallback = if is_global { format!("=this.{}", name.text) } else { String::new() };
                parameters += &format!("{}{fallback},", name.text);
                inputs.push(Input {
                    name: name.text.into(),
                    is_data: !is_global && name.usage != Usage::Local,
                });
            }
            let function: Function<'_> = ctx.eval(format!("({parameters})=>(\n{source}\n)"))?;
            Ok(Persistent::save(ctx, function))
        })?;
        let path = inputs.first().and_then(|root| names::path(source, &root.name));
        let path = path.map(|steps| steps.into_iter().map(Name::new).collect());
        Ok(Expression { function, context, inputs, path, must_freeze: survey.mutates.into() })
    }
}

fn start() -> rquickjs::Result<Context> {
    let runtime = Runtime::new()?;
    runtime.set_max_stack_size(STACK_BYTES);
    Context::custom::<Intrinsics>(&runtime)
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
    pub fn test(&self, values: &[&[u8]]) -> Result<bool, String> {
        guarded(&self.context, |ctx| {
            let result = self.call(ctx, values)?;
            result.as_bool().map_or_else(|| Ok(Coerced::from_js(ctx, result)?.0), Ok)
        })
    }

    /// Appends the result's JSON, or nothing if it is `undefined`.
    pub fn evaluate(&self, out: &mut Vec<u8>, values: &[&[u8]], parser: &mut Parser) -> Result<(), String> {
        if let (Some(path), [root]) = (&self.path, values)
            && let Some(value) = parser.reach(root, path)
        {
            // The text is copied, so it keeps its key order and escapes.
            append(out, value);
            return Ok(());
        }
        let run = |out: &mut Vec<u8>, values: &[&[u8]]| {
            guarded(&self.context, |ctx| write_json(out, ctx, self.call(ctx, values)?))
        };
        let start = out.len();
        run(out, values)?;
        digits::restore(out, start, values, run)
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
