//! A record as an event of Splunk's HTTP Event Collector.

use hubcap_settings::{Format, SplunkHec, Syntax};
use hubcap_wire::json as write;

use super::metadata::{MEMBERS, Member};
use super::record::Record;
use super::scope::{Scope, Source};
use crate::bytes::{append, same};
use crate::check::Place;
use crate::json::{self, Kind, Parser};
use crate::template::{Compiler, Output, Parameters, Template};

/// A compiled `splunk_hec` destination.
#[derive(Debug)]
pub struct Splunk {
    format: Format,
    /// `index` and its like.
    keys: Vec<(&'static str, Template)>,
    pub parameters: Parameters,
}

/// Buffers that are reused from one record to the next.
#[derive(Debug, Default)]
pub struct Scratch {
    value: Vec<u8>,
    parser: Parser,
    /// The last map of metadata that was flattened, and the fields that it gave.
    map: (Option<Member>, Vec<u8>),
    flattened: Vec<u8>,
}

impl Splunk {
    pub fn compile(place: &Place<'_>, settings: &SplunkHec) -> Self {
        let mut compiler = Compiler::new(Syntax::Slots, Parameters::optional());
        let SplunkHec { index, source, sourcetype, host, .. } = settings;
        let keys = [("index", index), ("source", source), ("sourcetype", sourcetype), ("host", host)]
            .into_iter()
            .filter_map(|(key, source)| {
                Some((key, compiler.compile(&place.at(key), source.as_ref()?, Output::Text)))
            })
            .collect();
        Self { format: settings.format.unwrap_or(Format::Event), keys, parameters: compiler.finish(place) }
    }

    pub fn write(
        &self,
        out: &mut Vec<u8>,
        scratch: &mut Scratch,
        scope: &mut Scope<'_>,
        sources: &[Source],
        record: &Record<'_>,
    ) -> Result<(), String> {
        out.extend_from_slice(b"{\"time\":");
        record.write_time(out, record.time());
        scope.with_parameters(record, &self.parameters, sources, |values| {
            for (key, template) in &self.keys {
                scratch.value.clear();
                template.render(&mut scratch.value, values)?;
                // Without the key, Splunk uses the token's default.
                if !scratch.value.is_empty() {
                    out.push(b',');
                    json::write_key(out, key.as_bytes());
                    json::write_string(out, &scratch.value);
                }
            }
            Ok(())
        })?;
        out.extend_from_slice(b",\"event\":");
        let format =
            if self.format == Format::Body && is_blank(record) { Format::Event } else { self.format };
        record.write(out, format, &mut scope.metadata)?;
        out.extend_from_slice(b",\"fields\":{");
        for (name, member) in MEMBERS {
            scratch.value.clear();
            scope.metadata.write(&mut scratch.value, record.event, member)?;
            match Kind::of(&scratch.value) {
                Kind::Null => {}
                Kind::Object => append(out, scratch.flatten(name, member)?),
                _ => {
                    json::write_key(out, name.as_bytes());
                    write_field(out, &scratch.value);
                }
            }
        }
        out.pop();
        out.extend_from_slice(b"}}");
        Ok(())
    }
}

impl Scratch {
    /// The object in `self.value` as fields named `prefix.key`, since indexed fields cannot nest.
    fn flatten(&mut self, prefix: &str, member: Member) -> Result<&[u8], String> {
        if self.map.0 != Some(member) || !same(&self.map.1, &self.value) {
            let map =
                self.parser.parse(&self.value, true).map_err(|invalid| format!("`{prefix}` is {invalid}"))?;
            self.flattened.clear();
            for entry in map.members() {
                for piece in [b"\"", prefix.as_bytes(), b".", entry.key, b"\":"] {
                    append(&mut self.flattened, piece);
                }
                write_field(&mut self.flattened, entry.value);
            }
            self.map.0 = Some(member);
            std::mem::swap(&mut self.map.1, &mut self.value);
        }
        Ok(&self.flattened)
    }
}

/// Appends a value as a string, and a comma.
#[inline]
fn write_field(out: &mut Vec<u8>, value: &[u8]) {
    match Kind::of(value) {
        Kind::String => append(out, value),
        Kind::Number => json::write_string(out, value),
        _ => write::lossy_string(out, value),
    }
    out.push(b',');
}

/// Whether Splunk might refuse the body alone as a blank event.
fn is_blank(record: &Record<'_>) -> bool {
    match record.body.kind() {
        Kind::Array | Kind::Object => record.body.is_empty(),
        _ => json::text(record.body.json).trim_ascii().is_empty(),
    }
}
