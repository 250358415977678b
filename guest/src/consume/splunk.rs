//! A record as an event of Splunk's HTTP Event Collector.

use hubcap_settings::{Format, SplunkHec, Syntax};
use hubcap_wire::envelope::Member;
use hubcap_wire::splunk::{self, IndexedField};

use super::record::{Record, unreadable};
use super::scope::{Scope, Source};
use crate::check::{Place, choose_from};
use crate::json::{self, Kind};
use crate::template::{Compiler, Output, Parameters, Template};

/// A compiled `splunk_hec` destination.
#[derive(Debug)]
pub struct Splunk {
    format: Format,
    /// `index` and its like.
    keys: Vec<(&'static str, Template)>,
    pub parameters: Parameters,
    indexed: Vec<IndexedField>,
}

impl Splunk {
    pub fn compile(place: &Place<'_>, settings: &SplunkHec) -> Self {
        let mut compiler = Compiler::new(Syntax::Slots, Parameters::optional());
        let keys = settings
            .templates()
            .map(|(key, source)| (key, compiler.compile(&place.at(key), source, Output::Text)))
            .collect();
        let mut indexed = Vec::new();
        for (index, name) in settings.metadata().into_iter().enumerate() {
            match IndexedField::parse(name) {
                Some(field) => indexed.push(field),
                None => {
                    let known: Vec<_> = Member::all().map(|(name, _)| name).collect();
                    place
                        .at("metadata")
                        .at(index)
                        .report("this is not a member of the envelope", choose_from(name, &known));
                }
            }
        }
        Self {
            format: settings.format.unwrap_or(Format::Event),
            keys,
            parameters: compiler.finish(place),
            indexed,
        }
    }

    /// `text` is a spare buffer.
    pub fn write(
        &self,
        out: &mut Vec<u8>,
        text: &mut Vec<u8>,
        scope: &mut Scope<'_>,
        sources: &[Source],
        record: &Record<'_>,
    ) -> Result<(), String> {
        out.extend_from_slice(b"{\"time\":");
        record.write_time(out, record.time());
        scope.with_parameters(record, &self.parameters, sources, |values| {
            for (key, template) in &self.keys {
                text.clear();
                template.render(text, values)?;
                // Without the key, Splunk uses the token's default.
                if !text.is_empty() {
                    out.push(b',');
                    json::write_key(out, key.as_bytes());
                    json::write_string(out, text);
                }
            }
            Ok(())
        })?;
        out.extend_from_slice(b",\"event\":");
        let format =
            if self.format == Format::Body && is_blank(record) { Format::Event } else { self.format };
        record.write(out, format, scope.metadata)?;
        splunk::write_fields(out, &self.indexed, scope.metadata, record.event()).map_err(unreadable)?;
        out.push(b'}');
        Ok(())
    }
}

/// Whether Splunk might refuse the body alone as a blank event.
fn is_blank(record: &Record<'_>) -> bool {
    match record.body.kind() {
        Kind::Array | Kind::Object => record.body.is_empty(),
        _ => json::text(record.body.json).trim_ascii().is_empty(),
    }
}
