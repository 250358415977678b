//! Events as a connector reads them, with no AMQP left to decode.

use std::borrow::Cow;

use hubcap_amqp::message::{Field, Fields};
use hubcap_amqp::table::{BodyKind, MAX_EVENT_BYTES};
use hubcap_amqp::{Event, Events, Malformed, Reader, Value, code, json, message};
use hubcap_json::bytes::{same, since};
use hubcap_json::{MAX_JSON_DEPTH, Parser, Span};

use crate::envelope::Metadata;
use crate::{Origin, unreadable};

/// Consecutive events, and one buffer that holds all that a connector sees of them.
pub struct Input<'a> {
    /// The events.
    pub events: Events<'a>,
    data: Cow<'a, [u8]>,
    /// Where `data` begins in the events' own buffer.
    start: u32,
    /// For each event, or for none if the events' own bytes say everything.
    converted: Vec<Converted>,
}

/// What an event's body holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputKind {
    /// The bytes that the producer sent.
    Bytes,
    /// An AMQP value or sequence as JSON.
    Value,
    /// Why the event cannot be read.
    Unreadable,
}

/// One event of an [`Input`].
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the WIT describes each")]
pub struct InputEvent {
    pub sequence_number: i64,
    pub enqueued_time: i64,
    pub body: Span,
    pub offset: Span,
    pub partition_key: Span,
    pub metadata: Span,
    pub content_type: Span,
    pub content_encoding: Span,
    pub kind: InputKind,
}

#[derive(Clone, Copy)]
struct Converted {
    /// `None` if it is the event's own.
    body: Option<Span>,
    kind: InputKind,
    metadata: Span,
}

impl<'a> Input<'a> {
    /// Copies nothing, unless the connector reads metadata or a body is not plain bytes.
    pub fn new(events: Events<'a>, with_metadata: bool) -> Self {
        let extent = events.extent();
        let mut input =
            Self { events, data: extent.of(events.data).into(), start: extent.start, converted: Vec::new() };
        if with_metadata || events.rows.iter().any(|row| row.body_kind != BodyKind::Bytes) {
            let (data, mut writer) =
                (input.data.to_mut(), with_metadata.then(|| Metadata::new(Origin::default())));
            let mut previous = Span::EMPTY;
            for event in events.iter() {
                let start = data.len();
                let converted = convert(data, event, writer.as_mut(), previous).unwrap_or_else(|reason| {
                    data.truncate(start);
                    let body = Some(Span::append(data, reason.as_bytes()));
                    Converted { body, kind: InputKind::Unreadable, metadata: Span::EMPTY }
                });
                previous = converted.metadata;
                input.converted.push(converted);
            }
        }
        input
    }

    /// The buffer that the events point into.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// The events in order.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = InputEvent> {
        // Neighbours mostly have the same properties, and then share what was found in them.
        let (mut sections, mut content): ([&[u8]; 2], _) = Default::default();
        self.events.iter().enumerate().map(move |(index, event)| {
            let (row, converted) = (event.row(), self.converted.get(index));
            if !same(event.properties(), sections[0]) || !same(event.application_properties(), sections[1]) {
                sections = [event.properties(), event.application_properties()];
                content = describe_content(event).map(|text| self.span_of(text));
            }
            let [content_type, content_encoding] = content;
            InputEvent {
                sequence_number: row.sequence_number(),
                enqueued_time: row.enqueued_time(),
                body: converted.and_then(|converted| converted.body).unwrap_or(self.shift(row.body)),
                offset: self.shift(row.offset),
                partition_key: self.shift(row.key),
                metadata: converted.map_or(Span::EMPTY, |converted| converted.metadata),
                content_type,
                content_encoding,
                kind: converted.map_or(InputKind::Bytes, |converted| converted.kind),
            }
        })
    }

    /// The body that the connector was given for `event`, which is at `index`.
    #[inline]
    pub(crate) fn body(&self, index: usize, event: Event<'a>) -> &[u8] {
        match self.converted.get(index).and_then(|converted| converted.body) {
            Some(span) => span.of(&self.data),
            None => event.body(),
        }
    }

    fn span_of(&self, part: &[u8]) -> Span {
        let start = part.as_ptr().addr().wrapping_sub(self.events.data.as_ptr().addr());
        if part.is_empty() { Span::EMPTY } else { self.shift(Span::between(start, start + part.len())) }
    }

    #[inline]
    fn shift(&self, span: Span) -> Span {
        Span { start: span.start.saturating_sub(self.start), ..span }
    }
}

/// Its content type and content encoding. Kafka's producers have only properties to put them in.
fn describe_content(event: Event<'_>) -> [&[u8]; 2] {
    let fields =
        Some(event.properties()).filter(|list| !list.is_empty()).and_then(|list| Fields::read(list).ok());
    let field = |field| fields?.get(field).ok()?.readable_text();
    let [mut content_type, mut encoding] = [Field::ContentType, Field::ContentEncoding].map(field);
    let mut entries = Reader::new(event.application_properties()).optional_map().unwrap_or_default();
    while let Ok(Some((key, value))) = entries.entry() {
        match key.text() {
            Some(key) if key.eq_ignore_ascii_case(b"content-type") => {
                content_type = content_type.or(value.readable_text())
            }
            Some(key) if key.eq_ignore_ascii_case(b"content-encoding") => {
                encoding = encoding.or(value.readable_text())
            }
            _ => {}
        }
    }
    [content_type, encoding].map(Option::unwrap_or_default)
}

/// Neighbours mostly have the same metadata, so they share the `previous` span.
fn convert(
    data: &mut Vec<u8>,
    event: Event<'_>,
    writer: Option<&mut Metadata>,
    previous: Span,
) -> Result<Converted, String> {
    let (body, kind) = match event.row().body_kind {
        BodyKind::Bytes => (None, InputKind::Bytes),
        BodyKind::Sections => {
            let mut body = Vec::new();
            let kind =
                flatten(&mut body, event.body()).map_err(|malformed| format!("the body is {malformed}"))?;
            (Some(Span::append(data, &body)), kind)
        }
        BodyKind::Malformed => return Err("the message is not valid AMQP".into()),
        BodyKind::TooLarge => {
            return Err(format!("the event is larger than the limit of {} MiB", MAX_EVENT_BYTES >> 20));
        }
    };
    let Some(writer) = writer else { return Ok(Converted { body, kind, metadata: Span::EMPTY }) };
    let start = data.len();
    writer.write_for_connector(data, event).map_err(unreadable)?;
    if since(data, start) == previous.of(data) {
        data.truncate(start);
        return Ok(Converted { body, kind, metadata: previous });
    }
    if is_too_deep(since(data, start)) {
        return Err("the metadata is nested too deeply".into());
    }
    Ok(Converted { body, kind, metadata: Span::between(start, data.len()) })
}

/// A connector would see no members in it, and so mask none.
fn is_too_deep(metadata: &[u8]) -> bool {
    metadata.iter().filter(|byte| matches!(byte, b'[' | b'{')).count() >= MAX_JSON_DEPTH
        && Parser::default().parse(metadata, true).is_err()
}

/// Joins data sections, writes a value as JSON, and makes one JSON array of all sequences.
fn flatten(out: &mut Vec<u8>, sections: &[u8]) -> Result<InputKind, Malformed> {
    let mut form = None;
    for section in message::sections(sections) {
        let section = section?;
        let previous = form.replace(section.code);
        if previous.is_some_and(|previous| previous != section.code || previous == code::VALUE) {
            return Err(Malformed("its sections are of forms that cannot be joined"));
        }
        match (section.code, Reader::new(section.value).read()?) {
            (code::DATA, Value::Binary(bytes)) => out.extend_from_slice(bytes),
            (code::DATA | code::SEQUENCE, Value::Null) => {}
            (code::VALUE, value) => json::value(out, value)?,
            (code::SEQUENCE, Value::List(items)) => {
                for item in items {
                    out.push(if out.is_empty() { b'[' } else { b',' });
                    json::value(out, item?)?;
                    json::check_size(out, 0)?;
                }
            }
            _ => return Err(Malformed("a section holds a value of the wrong type")),
        }
    }
    if form == Some(code::SEQUENCE) {
        out.extend_from_slice(if out.is_empty() { b"[]" } else { b"]" });
    }
    Ok(if matches!(form, Some(code::VALUE | code::SEQUENCE)) { InputKind::Value } else { InputKind::Bytes })
}
