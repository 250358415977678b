//! Writes a connector's records in a destination's format.

use hubcap_amqp::Event;
use hubcap_amqp::table::Received;
use hubcap_json::bytes::{make_room, since};
use hubcap_json::metadata::Member;
use hubcap_json::{Document, Time};
use hubcap_settings::{Destination, Format};

use crate::envelope::Metadata;
use crate::line::{self, TimeFinder};
use crate::prefix::Prefix;
use crate::splunk::Splunk;
use crate::{Input, Origin, Records, amend, unreadable};

/// About what an envelope adds to a body.
const OVERHEAD: usize = 256;

/// The column that names the hub, in a table whose source has `event_hubs`.
pub const EVENT_HUB_COLUMN: &str = "_event_hub";

/// How a destination takes records.
#[derive(Clone, Debug)]
pub enum Encoding {
    /// A JSON line each.
    Lines(Format),
    /// A JSON line each, beside which the destination reads the event's metadata.
    LinesWithMetadata(Format),
    /// Like those, in the format `event`, and with the hub's name first if records name it.
    Rows,
    /// One empty record for each event, since the reader takes the event.
    Original,
    /// An empty record each, and a whole message in place of the event if a step changed anything.
    Hub,
    /// An event of Splunk's collector each.
    Splunk(Splunk),
    /// A JSON line each, with the prefix of the object that it goes in.
    Archive(Format, Prefix),
    /// What the destination's one template rendered.
    Request,
}

impl Encoding {
    /// The encoding of `destination`.
    pub fn of(destination: &Destination) -> Self {
        match destination {
            Destination::File(file) => Self::Lines(file.format),
            Destination::Stdout(stdout) => Self::Lines(stdout.format),
            Destination::Archive(archive) => Self::Archive(archive.format, Prefix::new(archive)),
            Destination::Iceberg(_) => Self::Rows,
            Destination::EventHub(_) => Self::Hub,
            Destination::SplunkHec(splunk) => Self::Splunk(Splunk::new(splunk)),
            Destination::Http(http) if http.body.is_some() => Self::Request,
            Destination::Http(http) => Self::LinesWithMetadata(http.format.unwrap_or_default()),
        }
    }
}

/// What a record's JSON stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the WIT describes each")]
pub enum BodyFormat {
    Json,
    Text,
    Base64,
}

/// A record that a connector made. Nothing is assumed of its bytes.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// The index of its event in the input.
    pub event: usize,
    /// Its JSON, or no bytes for the event's body.
    pub body: &'a [u8],
    /// What replaces the event's metadata, if anything does.
    pub metadata: &'a [u8],
    /// What its JSON stands for.
    pub format: BodyFormat,
    /// Whether it says anything else than the event's body does.
    pub is_changed: bool,
    /// Its place among the parts of its event, if that was split.
    pub part: Option<u32>,
}

/// Gathers one destination's records of a batch.
pub struct Encoder<'a> {
    encoding: &'a Encoding,
    input: &'a Input<'a>,
    /// The index, in the whole batch, of the input's first event.
    first: usize,
    origin: Origin<'a>,
    metadata: Metadata,
    times: Option<TimeFinder>,
    records: Records,
}

impl<'a> Encoder<'a> {
    /// Makes room for `count` records. Their events are numbered from `first`.
    pub fn new(
        encoding: &'a Encoding,
        input: &'a Input<'a>,
        origin: Origin<'a>,
        first: usize,
        count: usize,
    ) -> Self {
        let mut records = Records { rows: Vec::with_capacity(count), ..Records::default() };
        if !matches!(encoding, Encoding::Original | Encoding::Hub) {
            let events = input.events.rows.len().max(1);
            records.data.reserve((input.data().len() / events + OVERHEAD / 2) * count.min(events));
        }
        Self { encoding, input, first, origin, metadata: Metadata::new(origin), times: None, records }
    }

    /// The memory that the records take so far.
    #[inline]
    pub fn weight(&self) -> usize {
        self.records.weight()
    }

    /// Adds a record, with the results of the destination's templates.
    /// After an error, no record of its event is left.
    #[inline]
    pub fn push<'b>(
        &mut self,
        record: Record<'_>,
        rendered: impl Iterator<Item = &'b [u8]>,
    ) -> Result<(), String> {
        let index = self.first + record.event;
        if !matches!(self.encoding, Encoding::Original) {
            self.write(record, rendered).inspect_err(|_| self.records.withdraw(index))?;
        } else if self.records.rows.last().is_some_and(|row| row.event as usize == index) {
            return Ok(());
        }
        self.records.end_row(index);
        Ok(())
    }

    /// The records.
    pub fn finish(mut self) -> Records {
        // The budget counts the bytes in use.
        if self.records.data.capacity() > 2 * self.records.data.len() + OVERHEAD {
            self.records.data.shrink_to_fit();
        }
        self.records
    }

    fn write<'b>(
        &mut self,
        record: Record<'_>,
        mut rendered: impl Iterator<Item = &'b [u8]>,
    ) -> Result<(), String> {
        let original = self.input.events.get(record.event).ok_or("the record has no event")?;
        let body = if record.body.is_empty() { self.input.body(record.event, original) } else { record.body };
        let body = hubcap_json::trim(body);
        let amended = match record.metadata {
            [] => None,
            json => Some(amend::with_metadata(original, json).map(|message| index(message, original))?),
        };
        let event = amended.as_ref().map_or(original, |(message, row)| Event::new(message, row));
        match self.encoding {
            Encoding::Hub if record.is_changed || amended.is_some() => {
                let mut message = Vec::new();
                amend::write_message(&mut message, event, original, record.is_changed.then_some(body))
                    .map_err(unreadable)?;
                self.stand_in(&message, original);
            }
            Encoding::Hub | Encoding::Original => {}
            Encoding::Request => self.records.data.extend_from_slice(rendered.next().unwrap_or_default()),
            Encoding::Lines(format) | Encoding::LinesWithMetadata(format) | Encoding::Archive(format, _) => {
                self.write_line(*format, event, Record { body, ..record }, rendered)?;
            }
            Encoding::Rows => {
                let start = self.records.data.len();
                self.write_line(Format::Event, event, Record { body, ..record }, rendered)?;
                if self.metadata.names_hub {
                    let mut member = format!("\"{EVENT_HUB_COLUMN}\":").into_bytes();
                    self.metadata.write(&mut member, event, Member::EventHub).map_err(unreadable)?;
                    self.records.data.splice(start + 1..start + 1, member.into_iter().chain([b',']));
                }
            }
            Encoding::Splunk(splunk) => {
                // Splunk refuses a blank event.
                let is_blank = splunk.format == Format::Body && line::is_blank(body);
                let format = if is_blank { Format::Event } else { splunk.format };
                self.write_line(format, event, Record { body, ..record }, rendered)?;
            }
        }
        if amended.is_some()
            && matches!(self.encoding, Encoding::LinesWithMetadata(_) | Encoding::Rows | Encoding::Request)
        {
            self.stand_in(event.message(), original);
        }
        Ok(())
    }

    #[inline]
    fn write_line<'b>(
        &mut self,
        format: Format,
        event: Event<'_>,
        Record { body, format: body_format, part, .. }: Record<'_>,
        mut rendered: impl Iterator<Item = &'b [u8]>,
    ) -> Result<(), String> {
        if body.is_empty() {
            return Err("the connector's record is empty".into());
        }
        let splunk = if let Encoding::Splunk(splunk) = self.encoding { Some(splunk) } else { None };
        let prefix = if let Encoding::Archive(_, prefix) = self.encoding { Some(prefix) } else { None };
        let (document, time) = match format == Format::Event || splunk.is_some() || prefix.is_some() {
            true => self.times.get_or_insert_with(TimeFinder::new).read(body)?,
            false => (Document::opaque(body), Time::Absent),
        };
        if let Some(prefix) = prefix {
            prefix.place(&mut self.records, self.origin, time.seconds(event.enqueued_time()), &mut rendered);
        }
        let (start, out) = (self.records.data.len(), &mut self.records.data);
        // Without this, the last brace of a large record would double the buffer.
        make_room(out, body.len() + OVERHEAD);
        if let Some(splunk) = splunk {
            splunk.open(out, event, time, rendered);
        }
        line::write(out, format, &mut self.metadata, event, (document, time), (body_format, part))
            .map_err(unreadable)?;
        if let Some(splunk) = splunk {
            splunk.write_fields(out, &mut self.metadata, event).map_err(unreadable)?;
            out.push(b'}');
        }
        // In JSON a line break can only be a blank, and a record must stay one line.
        if memchr::memchr2(b'\n', b'\r', body).is_some() {
            let flat: Vec<u8> = since(out, start)
                .iter()
                .map(|byte| if b"\n\r".contains(byte) { b' ' } else { *byte })
                .collect();
            out.splice(start.., flat);
        }
        out.push(b'\n');
        Ok(())
    }

    /// Makes `message` stand in for the event of the record being written.
    fn stand_in(&mut self, message: &[u8], original: Event<'_>) {
        let Records { rows, amended_data, amended_rows, .. } = &mut self.records;
        let start = amended_data.len();
        amended_data.extend_from_slice(message);
        let mut row = Received::index(amended_data, start);
        row.set_sequence_number(original.sequence_number());
        amended_rows.resize(rows.len(), None);
        amended_rows.push(Some(row));
    }
}

fn index(message: Vec<u8>, original: Event<'_>) -> (Vec<u8>, Received) {
    let mut row = Received::index(&message, 0);
    row.set_sequence_number(original.sequence_number());
    (message, row)
}
