//! Events that are ready to send.

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use hubcap_amqp::table::{Outgoing, Span};
use hubcap_amqp::write::{self, Compound};
use hubcap_amqp::{Malformed, Value, code, message};

use crate::{Error, ErrorKind, Event};

/// The longest partition key that the service takes.
const MAX_KEY_CHARACTERS: usize = 128;

/// Events to send, as one buffer and a table into it.
#[derive(Debug, Default)]
pub struct OutgoingBatch {
    data: Vec<u8>,
    rows: Vec<Outgoing>,
    /// Whether each body is a whole encoded message, and not the content of a `data` section.
    pub(super) is_encoded: bool,
}

/// One event of an [`OutgoingBatch`]. A part that it does not have is empty.
#[derive(Clone, Copy, Debug)]
pub struct OutgoingEvent<'a> {
    /// The number that its maker gave it.
    pub origin: u32,
    /// Its body.
    pub body: &'a [u8],
    /// Its partition key.
    pub key: &'a [u8],
    /// Its partition's id.
    pub partition: &'a [u8],
    /// Its encoded `properties` and `application-properties` sections.
    pub header: &'a [u8],
}

impl OutgoingBatch {
    /// Checks every range and header, since the table may come from a guest.
    pub fn new(data: Vec<u8>, rows: Vec<Outgoing>) -> Result<Self, Error> {
        let mut checked = Outgoing::default();
        for (index, row) in rows.iter().enumerate() {
            check(row, &checked, &data).map_err(|problem| {
                Error::new(ErrorKind::Invalid, format!("event {index} to send: {problem}"))
            })?;
            checked = *row;
        }
        Ok(Self { data, rows, is_encoded: false })
    }

    /// Copies of received events, each with its origin. Everything but the position is kept as it was.
    pub fn copies<'a>(events: impl IntoIterator<Item = (u32, Event<'a>)>) -> Self {
        let mut batch = Self { is_encoded: true, ..Self::default() };
        for (origin, event) in events {
            let data = &mut batch.data;
            let key = append_routing_key(data, event);
            let start = data.len();
            if copy_without_position(event, data).is_err() {
                data.truncate(start);
                write::descriptor(data, code::DATA);
                write::binary(data, event.message());
            }
            batch.rows.push(Outgoing {
                origin,
                key,
                body: Span::between(start, data.len()),
                ..Outgoing::default()
            });
        }
        batch
    }

    /// How many events there are.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The memory that it takes.
    pub fn weight(&self) -> usize {
        self.data.len() + size_of_val(self.rows.as_slice())
    }

    /// The event at `index`.
    #[inline]
    pub fn get(&self, index: usize) -> Option<OutgoingEvent<'_>> {
        self.rows.get(index).map(|row| self.event(row))
    }

    /// The events in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = OutgoingEvent<'_>> {
        self.rows.iter().map(|row| self.event(row))
    }

    /// Changes each event's origin.
    pub fn renumber(&mut self, renumber: impl Fn(u32) -> u32) {
        self.rows.iter_mut().for_each(|row| row.origin = renumber(row.origin));
    }

    #[inline]
    fn event(&self, row: &Outgoing) -> OutgoingEvent<'_> {
        let of = |span: Span| span.of(&self.data);
        OutgoingEvent {
            origin: row.origin,
            body: of(row.body),
            key: of(row.key),
            partition: of(row.partition),
            header: of(row.header),
        }
    }
}

/// Rows usually share their key and header with the one before, which is not checked twice.
#[inline]
fn check(row: &Outgoing, checked: &Outgoing, data: &[u8]) -> Result<(), &'static str> {
    let get = |span: Span| span.get(data).ok_or("a range lies outside the buffer");
    get(row.body)?;
    if !row.key.is_empty() && !row.partition.is_empty() {
        return Err("it has both a partition key and a partition id");
    }
    for (span, before) in [(row.key, checked.key), (row.partition, checked.partition)] {
        if span != before {
            str::from_utf8(get(span)?).map_err(|_| "its partition key or id is not UTF-8")?;
        }
    }
    if row.header != checked.header {
        message::check_header(get(row.header)?).map_err(|malformed| malformed.0)?;
    }
    Ok(())
}

/// The event's key, if the service can route by it.
fn usable_key(event: Event<'_>) -> Option<&str> {
    event
        .partition_key()
        .filter(|key| key.len() <= MAX_KEY_CHARACTERS || key.chars().count() <= MAX_KEY_CHARACTERS)
}

/// A Kafka key can be binary or long. Its digest keeps the events of one key together and in order.
fn append_routing_key(data: &mut Vec<u8>, event: Event<'_>) -> Span {
    if let Some(key) = usable_key(event) {
        return Span::append(data, key.as_bytes());
    }
    match event.partition_key().map(str::as_bytes).or_else(|| event.binary_key()) {
        Some(key) => Span::append(data, BASE64_STANDARD.encode(digest(&SHA256, key)).as_bytes()),
        None => Span::EMPTY,
    }
}

fn copy_without_position(event: Event<'_>, out: &mut Vec<u8>) -> Result<(), Malformed> {
    for section in message::sections(event.message()) {
        let section = section?;
        match section.code {
            code::DELIVERY_ANNOTATIONS => {}
            code::MESSAGE_ANNOTATIONS => {
                write::descriptor(out, code::MESSAGE_ANNOTATIONS);
                let (map, mut has_key) = (Compound::open(out), false);
                let keep = |name: Value<'_>, _: Value<'_>| {
                    has_key |= name.text() == Some(message::PARTITION_KEY);
                    !name.text().is_some_and(message::is_hub_annotation)
                };
                let mut kept = message::copy_entries(out, section.value, keep)?;
                // A Kafka key becomes the partition key, which each event of a request repeats.
                if let Some(key) = usable_key(event).filter(|_| !has_key) {
                    write::symbol(out, message::PARTITION_KEY);
                    write::string(out, key);
                    kept += 1;
                }
                map.close_map(out, kept);
            }
            _ => out.extend_from_slice(section.encoded),
        }
    }
    Ok(())
}
