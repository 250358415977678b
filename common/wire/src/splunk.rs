//! An event's metadata as the indexed fields of Splunk's HTTP Event Collector.

use crate::bytes::{append, since};
use crate::envelope::{Member, Metadata, is_system_property};
use crate::{Event, Malformed, Reader, json};

/// An entry of a `splunk_hec` destination's `metadata`.
#[derive(Clone, Debug)]
pub struct IndexedField {
    member_name: String,
    member: Member,
    /// The one entry to take from a member that is a map.
    key: Option<String>,
}

impl IndexedField {
    /// Reads the name of an envelope member, `properties.NAME` or `systemProperties.NAME`.
    pub fn parse(name: &str) -> Option<Self> {
        let (member_name, key) = name.split_once('.').map_or((name, None), |(map, key)| (map, Some(key)));
        let member = Member::named(member_name)?;
        let is_map = matches!(member, Member::Properties | Member::SystemProperties);
        (is_map || key.is_none()).then(|| Self {
            member_name: member_name.into(),
            member,
            key: key.map(Into::into),
        })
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

/// Appends a comma and the member `fields`, unless the event has none of them.
pub fn write_fields(
    out: &mut Vec<u8>,
    fields: &[IndexedField],
    metadata: &mut Metadata,
    event: Event<'_>,
) -> Result<(), Malformed> {
    let start = out.len();
    out.extend_from_slice(b",\"fields\":{");
    for field in fields {
        field.write(out, metadata, event)?;
    }
    match out.last_mut() {
        Some(comma @ b',') => *comma = b'}',
        _ => out.truncate(start),
    }
    Ok(())
}

/// Appends what `write` does as a string, and a comma. Says whether it wrote anything.
#[inline]
fn write_text(
    out: &mut Vec<u8>,
    write: impl FnOnce(&mut Vec<u8>) -> Result<(), Malformed>,
) -> Result<bool, Malformed> {
    let start = out.len();
    write(out)?;
    match since(out, start).first() {
        None => return Ok(false),
        Some(b'"') => {}
        Some(b'{' | b'[') => {
            let nested = out.split_off(start);
            json::lossy_string(out, &nested);
        }
        Some(_) => {
            out.insert(start, b'"');
            out.push(b'"');
        }
    }
    out.push(b',');
    Ok(true)
}
