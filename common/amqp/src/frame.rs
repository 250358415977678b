//! Cuts a byte stream into frames, and reads and writes the performatives of the data path.

use crate::{Malformed, Reader, code, write};

/// The protocol header that opens AMQP.
pub const AMQP_HEADER: [u8; 8] = *b"AMQP\x00\x01\x00\x00";
/// The protocol header that opens SASL.
pub const SASL_HEADER: [u8; 8] = *b"AMQP\x03\x01\x00\x00";
/// The type of an AMQP frame.
pub const AMQP: u8 = 0;
/// The type of a SASL frame.
pub const SASL: u8 = 1;

/// One unit of the stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit<'a> {
    /// A protocol header, which precedes SASL and again AMQP.
    Header(&'a [u8; 8]),
    /// A frame.
    Frame(Frame<'a>),
}

/// A frame without its header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// [`AMQP`] or [`SASL`].
    pub kind: u8,
    /// The sender's channel number.
    pub channel: u16,
    /// The performative and any payload; empty in a heartbeat.
    pub body: &'a [u8],
}

/// The first unit in `bytes` and its length, or `None` until all of it has arrived.
#[inline]
pub fn split(bytes: &[u8], max_frame_size: usize) -> Result<Option<(Unit<'_>, usize)>, Malformed> {
    let Some(header) = bytes.first_chunk::<8>() else { return Ok(None) };
    if header.starts_with(b"AMQP") {
        return Ok(Some((Unit::Header(header), header.len())));
    }
    let [s0, s1, s2, s3, words, kind, c0, c1] = *header;
    let size = u32::from_be_bytes([s0, s1, s2, s3]) as usize;
    let body_start = usize::from(words) * 4;
    if size > max_frame_size {
        return Err(Malformed("a frame is larger than agreed"));
    }
    if body_start < header.len() || body_start > size {
        return Err(Malformed("a frame header has an impossible size"));
    }
    let channel = u16::from_be_bytes([c0, c1]);
    Ok(bytes.get(body_start..size).map(|body| (Unit::Frame(Frame { kind, channel, body }), size)))
}

/// The header of a frame whose body is `body_bytes` long.
#[inline]
pub fn header(kind: u8, channel: u16, body_bytes: usize) -> [u8; 8] {
    let ([s0, s1, s2, s3], [c0, c1]) = ((body_bytes as u32 + 8).to_be_bytes(), channel.to_be_bytes());
    [s0, s1, s2, s3, 2, kind, c0, c1]
}

/// Appends a frame whose body `fill` appends.
#[inline]
pub fn write(out: &mut Vec<u8>, kind: u8, channel: u16, fill: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; 8]);
    fill(out);
    if let Some((slot, body)) = out.get_mut(start..).and_then(|frame| frame.split_first_chunk_mut()) {
        *slot = header(kind, channel, body.len());
    }
}

/// The fields of a `transfer` that matter to a receiver that never resumes links.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transfer {
    /// The sender's handle for the link.
    pub handle: u32,
    /// Required on the first frame of a delivery only.
    pub delivery_id: Option<u32>,
    /// Required on the first frame of a delivery only.
    pub message_format: Option<u32>,
    /// The sender wants no disposition.
    pub settled: bool,
    /// More frames of this delivery follow.
    pub more: bool,
    /// The frames of this delivery so far are to be discarded.
    pub aborted: bool,
}

impl Transfer {
    /// Reads the list that follows the descriptor, leaving `reader` at the payload.
    #[inline]
    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let mut fields = reader.list()?;
        let handle = fields.uint_field()?.ok_or(Malformed("a transfer has no handle"))?;
        let delivery_id = fields.uint_field()?;
        fields.encoded_field()?; // delivery-tag
        let message_format = fields.uint_field()?;
        let settled = fields.flag_field()?;
        let more = fields.flag_field()?;
        for _settle_mode_state_resume in 0..3 {
            fields.encoded_field()?;
        }
        Ok(Self { handle, delivery_id, message_format, settled, more, aborted: fields.flag_field()? })
    }
}

/// A `flow`, without its properties.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flow {
    /// The transfer frame that the writer expects next; unknown before the peer's `begin`.
    pub next_incoming_id: Option<u32>,
    /// How many more transfer frames the writer will take.
    pub incoming_window: u32,
    /// The transfer frame that the writer sends next.
    pub next_outgoing_id: u32,
    /// How many more transfer frames the writer might send.
    pub outgoing_window: u32,
    /// The link that the remaining fields describe.
    pub handle: Option<u32>,
    /// Deliveries that the link's sender has begun, as far as the writer knows.
    pub delivery_count: Option<u32>,
    /// Deliveries allowed beyond that count.
    pub link_credit: Option<u32>,
    /// The sender is to use up its credit.
    pub drain: bool,
    /// The writer asks for the peer's state in return.
    pub echo: bool,
}

impl Flow {
    /// Reads the list that follows the descriptor.
    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        const INCOMPLETE: Malformed = Malformed("a flow lacks a session field");
        let mut fields = reader.list()?;
        Ok(Self {
            next_incoming_id: fields.uint_field()?,
            incoming_window: fields.uint_field()?.ok_or(INCOMPLETE)?,
            next_outgoing_id: fields.uint_field()?.ok_or(INCOMPLETE)?,
            outgoing_window: fields.uint_field()?.ok_or(INCOMPLETE)?,
            handle: fields.uint_field()?,
            delivery_count: fields.uint_field()?,
            link_credit: fields.uint_field()?,
            drain: fields.encoded_field().and_then(|_available| fields.flag_field())?,
            echo: fields.flag_field()?,
        })
    }

    /// Appends the performative with all eleven fields, which the Python SDK needs.
    pub fn write(&self, out: &mut Vec<u8>) {
        write::descriptor(out, code::FLOW);
        write::list(out, |out| {
            let available = None;
            for number in [
                self.next_incoming_id,
                Some(self.incoming_window),
                Some(self.next_outgoing_id),
                Some(self.outgoing_window),
                self.handle,
                self.delivery_count,
                self.link_credit,
                available,
            ] {
                match number {
                    Some(number) => write::uint(out, number),
                    None => write::null(out),
                }
            }
            write::boolean(out, self.drain);
            write::boolean(out, self.echo);
            write::null(out);
            11
        });
    }
}
