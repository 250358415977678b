//! Events that are ready to send.

use hubcap_wire::table::{Outgoing, Span};
use hubcap_wire::write::{self, Compound};
use hubcap_wire::{Malformed, Reader, code, message};

use crate::{Error, ErrorKind, Event};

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
            let key = Span::append(data, event.partition_key().unwrap_or_default().as_bytes());
            let start = data.len();
            if copy_without_position(event.message(), data).is_err() {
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

fn copy_without_position(message: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
    for section in message::sections(message) {
        let section = section?;
        match section.code {
            code::DELIVERY_ANNOTATIONS => {}
            code::MESSAGE_ANNOTATIONS => {
                let mut entries = Reader::new(section.value).map()?;
                write::descriptor(out, code::MESSAGE_ANNOTATIONS);
                let (map, mut kept) = (Compound::open(out), 0);
                while entries.remaining() > 0 {
                    let (key, value) = (entries.encoded_field()?, entries.encoded_field()?);
                    if !Reader::new(key).read()?.text().is_some_and(message::is_hub_annotation) {
                        out.extend_from_slice(key);
                        out.extend_from_slice(value);
                        kept += 1;
                    }
                }
                map.close_map(out, kept);
            }
            _ => out.extend_from_slice(section.encoded),
        }
    }
    Ok(())
}
