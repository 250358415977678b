//! The `masking` case's work, laid out as in Vector: a JSON decoder, a remap that splits the event, a remap for
//! each record, and a JSON encoder. Bodies are lines of stdin, and records are lines of stdout.

use std::io::{self, BufRead, BufReader, BufWriter, Write};

use anyhow::{Result, anyhow, bail};
use vrl::compiler::runtime::{Runtime, Terminate};
use vrl::compiler::{Program, TargetValue, TimeZone};
use vrl::diagnostic::Formatter;
use vrl::value::{ObjectMap, Secrets, Value};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BUFFER_BYTES: usize = 256 << 10;

struct Remap {
    program: Program,
    runtime: Runtime,
}

impl Remap {
    fn compile(source: &str) -> Result<Self> {
        let compiled = vrl::compiler::compile(source, &vrl::stdlib::all())
            .map_err(|problems| anyhow!("{}", Formatter::new(source, problems)))?;
        Ok(Self { program: compiled.program, runtime: Runtime::default() })
    }

    /// The event as the program leaves it, or `None` if the program drops it.
    fn apply(&mut self, value: Value) -> Result<Option<Value>> {
        let mut event = TargetValue { value, metadata: ObjectMap::new().into(), secrets: Secrets::new() };
        let outcome = self.runtime.resolve(&mut event, &self.program, &TimeZone::default());
        self.runtime.clear();
        match outcome {
            Ok(_) => Ok(Some(event.value)),
            Err(Terminate::Abort(_)) => Ok(None),
            Err(error) => bail!("{error}"),
        }
    }
}

fn main() -> Result<()> {
    let mut split = Remap::compile(include_str!("split.vrl"))?;
    let mut mask = Remap::compile(include_str!("mask.vrl"))?;
    let mut input = BufReader::with_capacity(BUFFER_BYTES, io::stdin().lock());
    let mut output = BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock());
    let mut line = String::new();
    while input.read_line(&mut line)? > 0 {
        let Some(Value::Array(records)) = split.apply(serde_json::from_str(&line)?)? else {
            bail!("an event has no array of records");
        };
        for record in records {
            if let Some(record) = mask.apply(record)? {
                serde_json::to_writer(&mut output, &record)?;
                output.write_all(b"\n")?;
            }
        }
        line.clear();
    }
    Ok(output.flush()?)
}
