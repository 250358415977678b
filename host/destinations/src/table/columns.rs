//! The columns that Hubcap fills itself, and the schema of a new table.

use std::collections::{HashMap, HashSet};

use hubcap_amqp::message::Correlation;
use hubcap_amqp::{Value, json};
use hubcap_client::Event;
use hubcap_json::metadata::FIELDS;
use hubcap_records::{EVENT_HUB_COLUMN, is_system_property, write_fields};
use hubcap_settings::ColumnType;
use iceberg::Result;
use iceberg::spec::{NestedField, PrimitiveType, Schema, Type};

use super::cell::{Cell, JSON_DOC, Kind};
use super::members::{scan, unquote};

/// Holds what fits no other column.
pub(super) const EXTRA: &str = "_extra";
const TIME: &str = "_time";
/// Bodies whose keys are data would otherwise make a column of each.
const MAX_INFERRED: usize = 200;

/// Reads a cell from a partition's id and an event.
pub(super) type Reader = for<'a> fn(&'a str, Event<'a>) -> Cell<'a>;

const METADATA: [(&str, ColumnType, Reader); 10] = [
    ("_partition_id", ColumnType::String, |partition, _| Cell::Text(partition.into())),
    ("_sequence_number", ColumnType::Long, |_, event| Cell::Integer(event.sequence_number())),
    ("_offset", ColumnType::String, |_, event| Cell::Text(event.offset().into())),
    ("_enqueued_time", ColumnType::Timestamptz, |_, event| {
        Cell::Integer(event.enqueued_time().saturating_mul(1000))
    }),
    ("_partition_key", ColumnType::String, |_, event| {
        event.partition_key().map_or(Cell::Null, |key| Cell::Text(key.into()))
    }),
    ("_properties", ColumnType::Json, |_, event| properties(event)),
    ("_system_properties", ColumnType::Json, |_, event| system_properties(event)),
    ("_message_id", ColumnType::String, |_, event| correlation(event, |fields| fields.message_id)),
    ("_correlation_id", ColumnType::String, |_, event| correlation(event, |fields| fields.correlation_id)),
    ("_content_type", ColumnType::String, |_, event| correlation(event, |fields| fields.content_type)),
];

fn properties<'a>(event: Event<'_>) -> Cell<'a> {
    let mut written = Vec::with_capacity(2 * event.application_properties().len() + 2);
    json::map(&mut written, event.application_properties()).map_or(Cell::Null, |()| object(written))
}

/// The other annotations, and the fields of the `properties` section that have no column.
fn system_properties<'a>(event: Event<'_>) -> Cell<'a> {
    if event.annotations().is_empty() && event.properties().is_empty() {
        return Cell::Null;
    }
    let ([_message_id, _correlation_id, _content_type, fields @ ..], mut written) = (FIELDS, Vec::new());
    if json::map_where(&mut written, event.annotations(), is_system_property).is_err() {
        return Cell::Null;
    }
    written.pop();
    if write_fields(&mut written, event, &fields).is_err() {
        return Cell::Null;
    }
    if written.starts_with(b"{,") {
        written.remove(1);
    }
    written.push(b'}');
    object(written)
}

fn object<'a>(json: Vec<u8>) -> Cell<'a> {
    String::from_utf8(json)
        .ok()
        .filter(|text| text != "{}")
        .map_or(Cell::Null, |text| Cell::Text(text.into()))
}

fn correlation<'a>(event: Event<'a>, pick: fn(Correlation<'a>) -> Value<'a>) -> Cell<'a> {
    let fields = Some(event.properties())
        .filter(|list| !list.is_empty())
        .and_then(|list| Correlation::read(list).ok());
    fields.and_then(|fields| crate::metadata::text(pick(fields))).map_or(Cell::Null, Cell::Text)
}

/// How to fill `field`, if it has the name and type of a metadata column.
pub(super) fn reader(field: &NestedField) -> Option<Reader> {
    let is_it =
        |name: &str, kind| name == field.name && *field.field_type == Type::Primitive(primitive(kind));
    METADATA.into_iter().find(|(name, kind, _)| is_it(name, *kind)).map(|(.., read)| read)
}

/// Whether Hubcap fills a column of this name. Most query engines ignore case.
pub(super) fn is_reserved(name: &str) -> bool {
    METADATA.iter().map(|column| column.0).chain([TIME, EXTRA]).any(|own| own.eq_ignore_ascii_case(name))
}

/// Whether any of `records` begins with its hub's name, as those of a source with `event_hubs` do.
pub(super) fn names_hub<'a>(mut records: impl Iterator<Item = &'a [u8]>) -> bool {
    let start = format!("{{\"{EVENT_HUB_COLUMN}\":");
    records.any(|record| record.starts_with(start.as_bytes()))
}

/// The schema with these columns for the records' fields.
pub(super) fn schema(fields: &[(String, ColumnType)]) -> Result<Schema> {
    let columns = [(TIME, ColumnType::Timestamptz)]
        .into_iter()
        .chain(fields.iter().map(|(name, kind)| (name.as_str(), *kind)))
        .chain([(EXTRA, ColumnType::Json)])
        .chain(METADATA.map(|(name, kind, _)| (name, kind)));
    let field = |((name, kind), id)| {
        let field = NestedField::optional(id, name, Type::Primitive(primitive(kind)));
        if kind == ColumnType::Json { field.with_doc(JSON_DOC) } else { field }.into()
    };
    Schema::builder().with_fields(columns.zip(1..).map(field)).build()
}

fn primitive(kind: ColumnType) -> PrimitiveType {
    match kind {
        ColumnType::String | ColumnType::Json => PrimitiveType::String,
        ColumnType::Boolean => PrimitiveType::Boolean,
        ColumnType::Int => PrimitiveType::Int,
        ColumnType::Long => PrimitiveType::Long,
        ColumnType::Float => PrimitiveType::Float,
        ColumnType::Double => PrimitiveType::Double,
        ColumnType::Date => PrimitiveType::Date,
        ColumnType::Timestamp => PrimitiveType::Timestamp,
        ColumnType::Timestamptz => PrimitiveType::Timestamptz,
    }
}

/// What a field's values have been so far. Its first value decides whether it is a number.
#[derive(Clone, Copy)]
enum Guess {
    Settled(ColumnType),
    Number { all_double: bool, all_long: bool },
}

/// Columns for the fields of `records`, in the order that they first appear.
pub(super) fn infer<'a>(records: impl Iterator<Item = &'a [u8]>) -> Vec<(String, ColumnType)> {
    let (mut members, mut guesses, mut taken) = (Vec::new(), HashMap::new(), HashSet::new());
    for record in records {
        scan(record, &mut members);
        for member in members.iter().filter(|member| member.value != "null") {
            let (Some(name), count) = (unquote(member.key), guesses.len()) else { continue };
            let first = match member.value.bytes().next() {
                Some(b'"') => Guess::Settled(ColumnType::String),
                Some(b't' | b'f') => Guess::Settled(ColumnType::Boolean),
                Some(b'[' | b'{') => Guess::Settled(ColumnType::Json),
                _ => Guess::Number { all_double: true, all_long: true },
            };
            if !guesses.contains_key(&name) {
                let is_usable = count < MAX_INFERRED && !name.is_empty() && !is_reserved(&name);
                if !is_usable || !taken.insert(name.to_lowercase()) {
                    continue;
                }
            }
            let (_, guess) = guesses.entry(name).or_insert((count, first));
            if let (Guess::Number { all_double, all_long }, Guess::Number { .. }) = (guess, first) {
                *all_double = *all_double && Kind::Double.fit(member.value).is_some();
                *all_long = *all_long && Kind::Long.fit(member.value).is_some();
            }
        }
    }
    let mut guesses = Vec::from_iter(guesses);
    guesses.sort_by_key(|(_, (order, _))| *order);
    let decide = |guess| match guess {
        Guess::Settled(kind) => kind,
        Guess::Number { all_double: true, .. } => ColumnType::Double,
        Guess::Number { all_long: true, .. } => ColumnType::Long,
        Guess::Number { .. } => ColumnType::Json,
    };
    guesses.into_iter().map(|(name, (_, guess))| (name.into_owned(), decide(guess))).collect()
}
