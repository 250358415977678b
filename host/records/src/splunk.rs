//! A record as an event of Splunk's HTTP Event Collector.

use hubcap_amqp::{Event, Malformed, Reader, json};
use hubcap_json::bytes::{append, since};
use hubcap_json::metadata::Member;
use hubcap_json::{Time, write};
use hubcap_settings::{Format, SplunkHec};

use crate::envelope::{Metadata, is_system_property};

/// What a `splunk_hec` destination puts around each record.
#[derive(Clone, Debug)]
pub struct Splunk {
    pub(crate) format: Format,
    /// `index` and its like, each with its text unless the connector renders that.
    keys: Vec<(&'static str, Option<String>)>,
    indexed: Vec<IndexedField>,
    /// The field that the default `metadata` has if records name their hub.
    hub: Option<IndexedField>,
}

impl Splunk {
    pub(crate) fn new(settings: &SplunkHec) -> Self {
        let key = |(key, text): (_, &str)| (key, (!SplunkHec::has_slot(text)).then(|| text.to_owned()));
        Self {
            format: settings.format.unwrap_or(Format::Event),
            keys: settings.templates().map(key).collect(),
            indexed: settings.metadata().into_iter().filter_map(IndexedField::parse).collect(),
            hub: IndexedField::parse(Member::EventHub.name()).filter(|_| settings.metadata.is_none()),
        }
    }

    /// Appends everything before the record.
    pub(crate) fn open<'a>(
        &self,
        out: &mut Vec<u8>,
        event: Event<'_>,
        time: Time<'_>,
        mut rendered: impl Iterator<Item = &'a [u8]>,
    ) {
        out.extend_from_slice(b"{\"time\":");
        time.write(out, event.enqueued_time());
        for (key, fixed) in &self.keys {
            let text = fixed.as_ref().map(String::as_bytes).or_else(|| rendered.next().map(|text| text as _));
            // Without the key, Splunk uses the token's default.
            if let Some(text) = text.filter(|text| !text.is_empty()) {
                out.push(b',');
                hubcap_json::write_key(out, key.as_bytes());
                write::short_string(out, text);
            }
        }
        out.extend_from_slice(b",\"event\":");
    }

    /// Appends a comma and the member `fields`, unless the event has none of them.
    pub(crate) fn write_fields(
        &self,
        out: &mut Vec<u8>,
        metadata: &mut Metadata,
        event: Event<'_>,
    ) -> Result<(), Malformed> {
        let start = out.len();
        out.extend_from_slice(b",\"fields\":{");
        let hub = self.hub.as_ref().filter(|_| metadata.names_hub);
        for field in hub.into_iter().chain(&self.indexed) {
            field.write(out, metadata, event)?;
        }
        match out.last_mut() {
            Some(comma @ b',') => *comma = b'}',
            _ => out.truncate(start),
        }
        Ok(())
    }
}

/// An entry of a `splunk_hec` destination's `metadata`.
#[derive(Clone, Debug)]
struct IndexedField {
    member_name: &'static str,
    member: Member,
    /// The one entry to take from a member that is a map.
    key: Option<String>,
}

impl IndexedField {
    fn parse(path: &str) -> Option<Self> {
        let (member, key) = Member::at_path(path)?;
        Some(Self { member_name: member.name(), member, key: key.map(Into::into) })
    }

    /// Appends each field that the event has, followed by a comma. Indexed fields cannot nest.
    fn write(&self, out: &mut Vec<u8>, metadata: &mut Metadata, event: Event<'_>) -> Result<(), Malformed> {
        let map = match self.member {
            Member::Properties => event.application_properties(),
            Member::SystemProperties => event.annotations(),
            member => {
                let start = out.len();
                self.write_prefix(out, b"\":");
                if !write_text(out, |out| metadata.write(out, event, member))? {
                    out.truncate(start);
                }
                return Ok(());
            }
        };
        let mut entries = Reader::new(map).optional_map()?;
        while let Some((key, value)) = entries.entry()? {
            let is_wanted = self.key.as_ref().is_none_or(|wanted| key.text() == Some(wanted.as_bytes()));
            if is_wanted && (self.member == Member::Properties || is_system_property(key, value)) {
                self.write_prefix(out, b".");
                let opening_quote = out.len();
                json::map_key(out, key)?;
                out.remove(opening_quote);
                out.push(b':');
                write_text(out, |out| json::metadata(out, value))?;
            }
        }
        Ok(())
    }

    #[inline]
    fn write_prefix(&self, out: &mut Vec<u8>, ending: &[u8]) {
        out.push(b'"');
        append(out, self.member_name.as_bytes());
        append(out, ending);
    }
}

/// Appends what `value` writes as a string, and a comma. Says whether it wrote anything.
#[inline]
fn write_text(
    out: &mut Vec<u8>,
    value: impl FnOnce(&mut Vec<u8>) -> Result<(), Malformed>,
) -> Result<bool, Malformed> {
    let start = out.len();
    value(out)?;
    match since(out, start).first() {
        None => return Ok(false),
        Some(b'"') => {}
        Some(b'{' | b'[') => {
            let nested = out.split_off(start);
            write::lossy_string(out, &nested);
        }
        Some(_) => {
            out.insert(start, b'"');
            out.push(b'"');
        }
    }
    out.push(b',');
    Ok(true)
}
