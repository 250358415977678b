//! The functions that expressions have beside the language's own.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::BASE64_STANDARD;
use hubcap_json::write::hex;
use rquickjs::function::Opt;
use rquickjs::{Coerced, Ctx, Exception, FromJs, Function, Result, Value};
use sha2::{Digest, Sha256};

use super::digits;
use crate::services::Outside;

/// The functions that may be given a number, and need its text.
pub const TAKE_NUMBERS: [&str; 3] = ["sha256", "hmac", "lookup"];

/// What the functions know of the expression that is running.
#[derive(Default)]
pub struct Evaluation {
    /// The JSON of its inputs, in which a number has its exact text.
    pub inputs: Vec<u8>,
    /// What each `lookup` found, with no bytes for no row.
    pub rows: Vec<Vec<u8>>,
    /// In a second run, what each `lookup` is to find.
    pub replayed_rows: Option<VecDeque<Vec<u8>>>,
}

/// What the functions share with the engine.
pub struct Context {
    pub outside: Rc<Outside>,
    pub evaluation: RefCell<Evaluation>,
}

pub fn install<'js>(ctx: &Ctx<'js>, context: &Rc<Context>) -> Result<()> {
    let (globals, [for_sha256, for_hmac, for_lookup]) = (ctx.globals(), [(); 3].map(|()| context.clone()));
    let sha256 = move |ctx: Ctx<'js>, text| for_sha256.sha256(&ctx, text);
    let hmac = move |ctx: Ctx<'js>, key, text| for_hmac.hmac(&ctx, key, text);
    let lookup = move |ctx: Ctx<'js>, table, key| for_lookup.lookup(&ctx, table, key);
    globals.set("sha256", Function::new(ctx.clone(), sha256)?)?;
    globals.set("hmac", Function::new(ctx.clone(), hmac)?)?;
    globals.set("lookup", Function::new(ctx.clone(), lookup)?)?;
    globals.set("atob", Function::new(ctx.clone(), atob)?)?;
    globals.set("btoa", Function::new(ctx.clone(), btoa)?)
}

impl Context {
    fn sha256<'js>(&self, ctx: &Ctx<'js>, text: Opt<Value<'js>>) -> Result<Value<'js>> {
        let text = text.0.ok_or_else(|| Exception::throw_type(ctx, "sha256 takes the text to hash"))?;
        self.with_text(ctx, "sha256", text, |text| hex_string(ctx, &Sha256::digest(text)))
    }

    fn hmac<'js>(&self, ctx: &Ctx<'js>, key: Opt<Value<'js>>, text: Opt<Value<'js>>) -> Result<Value<'js>> {
        let (key, text) =
            name_and_value(ctx, key, text, "hmac takes the name of a key, and the text to hash")?;
        self.with_text(ctx, "hmac", text, |text| {
            let digest = self.outside.ask(|host| host.hmac(&key, text));
            hex_string(ctx, &digest.map_err(|problem| Exception::throw_reference(ctx, &problem))?)
        })
    }

    fn lookup<'js>(
        &self,
        ctx: &Ctx<'js>,
        table: Opt<Value<'js>>,
        key: Opt<Value<'js>>,
    ) -> Result<Value<'js>> {
        let (table, key) = name_and_value(ctx, table, key, "lookup takes the name of a table, and a key")?;
        let key = if key.is_null() { Value::new_undefined(ctx.clone()) } else { key };
        self.with_text(ctx, "lookup", key, |key| {
            let evaluation = &mut *self.evaluation.borrow_mut();
            let row = match &mut evaluation.replayed_rows {
                Some(rows) => rows.pop_front(),
                None => {
                    let row = self.outside.ask(|host| host.lookup(&table, key));
                    row.map_err(|problem| Exception::throw_reference(ctx, &problem))?
                }
            };
            super::read_json(ctx.clone(), evaluation.rows.push_mut(row.unwrap_or_default()))
        })
    }

    /// Calls `work` with the text of `value`. Null and undefined pass through.
    fn with_text<'js>(
        &self,
        ctx: &Ctx<'js>,
        function: &str,
        value: Value<'js>,
        work: impl FnOnce(&[u8]) -> Result<Value<'js>>,
    ) -> Result<Value<'js>> {
        if let Some(text) = value.as_string() {
            return work(text.clone().to_cstring()?.as_bytes());
        }
        if value.is_null() || value.is_undefined() {
            return Ok(value);
        }
        if value.is_object() {
            let kind = if value.is_array() { "an array" } else { "an object" };
            return Err(Exception::throw_type(
                ctx,
                &format!("{function} takes text or a number, not {kind}"),
            ));
        }
        let spelling = value.as_number().map_or(Ok(None), |number| {
            let Evaluation { inputs, rows, .. } = &*self.evaluation.borrow();
            digits::spelling(rows.iter().chain([inputs]).map(Vec::as_slice), number)
        });
        match spelling.map_err(|problem| Exception::throw_range(ctx, &format!("{function} {problem}")))? {
            Some(text) => work(&text),
            None => work(Coerced::<String>::from_js(ctx, value)?.as_bytes()),
        }
    }
}

fn name_and_value<'js>(
    ctx: &Ctx<'js>,
    name: Opt<Value<'js>>,
    value: Opt<Value<'js>>,
    usage: &str,
) -> Result<(String, Value<'js>)> {
    let name = name.0.and_then(|name| name.as_string()?.to_string().ok());
    name.zip(value.0).ok_or_else(|| Exception::throw_type(ctx, usage))
}

fn hex_string<'js>(ctx: &Ctx<'js>, digest: &[u8]) -> Result<Value<'js>> {
    let digits: Vec<_> = digest.iter().copied().map(hex).collect();
    Ok(rquickjs::String::from_str(ctx.clone(), str::from_utf8(digits.as_flattened())?)?.into_value())
}

fn btoa(ctx: Ctx<'_>, text: Coerced<String>) -> Result<String> {
    let bytes: Option<Vec<u8>> = text.chars().map(|character| character.try_into().ok()).collect();
    let bytes =
        bytes.ok_or_else(|| Exception::throw_range(&ctx, "btoa takes only characters up to U+00FF"))?;
    Ok(BASE64_STANDARD.encode(bytes))
}

fn atob(ctx: Ctx<'_>, text: Coerced<String>) -> Result<String> {
    const FORGIVING: GeneralPurposeConfig = GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent);
    let letters: Vec<u8> = text.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
    let bytes = GeneralPurpose::new(&base64::alphabet::STANDARD, FORGIVING).decode(&letters).ok();
    let bytes = bytes.filter(|_| letters.len().is_multiple_of(4) || !letters.ends_with(b"="));
    let bytes =
        bytes.ok_or_else(|| Exception::throw_syntax(&ctx, "atob was given text that is not base64"))?;
    Ok(bytes.into_iter().map(char::from).collect())
}
