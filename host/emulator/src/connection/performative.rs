//! Reads and writes the small performatives.
//!
//! Every list is written at full length, because the Python SDK reads fields by index.

use std::time::Duration;

use hubcap_amqp::{Malformed, Reader, Value, code, frame, write};

use crate::refusal::Refusal;

pub(super) const MAX_FRAME_SIZE: usize = 65_536;
pub(super) const MAX_CHANNEL: u16 = 4999;
pub(super) const MAX_HANDLE: u32 = 255;
pub(super) const SESSION_WINDOW: u32 = 5000;
const MIN_FRAME_SIZE: usize = 512;
const RELEASED: u64 = 0x26;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Open {
    /// The smaller of the peer's and the hub's.
    pub max_frame_size: usize,
    pub channel_max: u16,
    pub idle_timeout: Option<Duration>,
}

impl Open {
    pub fn read(body: &mut Reader<'_>) -> Result<Self, Malformed> {
        let mut fields = body.list()?;
        text(fields.field()?)?.ok_or(Malformed("an open has no container id"))?;
        fields.encoded_field()?; // hostname
        let max_frame_size = fields.uint_field()?.map_or(MAX_FRAME_SIZE, |size| size as usize);
        if max_frame_size < MIN_FRAME_SIZE {
            return Err(Malformed("max-frame-size is below 512"));
        }
        Ok(Self {
            max_frame_size: max_frame_size.min(MAX_FRAME_SIZE),
            channel_max: fields.uint_field()?.and_then(|max| max.try_into().ok()).unwrap_or(u16::MAX),
            idle_timeout: fields
                .uint_field()?
                .filter(|ms| *ms > 0)
                .map(|ms| Duration::from_millis(ms.into())),
        })
    }
}

#[derive(Debug)]
pub(super) struct Begin {
    pub next_outgoing_id: u32,
    pub incoming_window: u32,
    pub handle_max: u32,
}

impl Begin {
    pub fn read(body: &mut Reader<'_>) -> Result<Self, Malformed> {
        let mut fields = body.list()?;
        fields.encoded_field()?; // remote-channel
        let mut required = || fields.uint_field()?.ok_or(Malformed("a begin lacks a required field"));
        let (next_outgoing_id, incoming_window, _outgoing_window) = (required()?, required()?, required()?);
        Ok(Self { next_outgoing_id, incoming_window, handle_max: fields.uint_field()?.unwrap_or(u32::MAX) })
    }
}

/// A string or symbol that may be null.
pub(super) fn text(value: Value<'_>) -> Result<Option<&str>, Malformed> {
    if matches!(value, Value::Null) {
        return Ok(None);
    }
    let bytes = value.text().ok_or(Malformed("expected a string"))?;
    str::from_utf8(bytes).map(Some).map_err(|_| Malformed("a string is not UTF-8"))
}

/// Appends a frame with a performative of `length` fields. `fill` appends the first and says how many.
#[inline]
pub(super) fn send(
    out: &mut Vec<u8>,
    channel: u16,
    code: u64,
    length: u32,
    fill: impl FnOnce(&mut Vec<u8>) -> u32,
) {
    frame::write(out, frame::AMQP, channel, |out| composite(out, code, length, fill));
}

/// Appends a described list, padded with nulls to `length` fields.
#[inline]
pub(super) fn composite(out: &mut Vec<u8>, code: u64, length: u32, fill: impl FnOnce(&mut Vec<u8>) -> u32) {
    write::descriptor(out, code);
    write::list(out, |out| {
        (fill(out)..length).for_each(|_| write::null(out));
        length
    });
}

pub(super) fn open(out: &mut Vec<u8>, idle_timeout: Duration) {
    send(out, 0, code::OPEN, 10, |out| {
        write::string(out, "hubcap-emulator");
        write::null(out);
        write::uint(out, MAX_FRAME_SIZE as u32);
        write::ushort(out, MAX_CHANNEL);
        write::uint(out, idle_timeout.as_millis().try_into().unwrap_or(u32::MAX));
        5
    });
}

pub(super) fn begin(out: &mut Vec<u8>, channel: u16, their_channel: u16, next_outgoing_id: u32) {
    send(out, channel, code::BEGIN, 8, |out| {
        write::ushort(out, their_channel);
        for number in [next_outgoing_id, SESSION_WINDOW, SESSION_WINDOW, MAX_HANDLE] {
            write::uint(out, number);
        }
        5
    });
}

pub(super) fn detach(out: &mut Vec<u8>, channel: u16, handle: u32, closed: bool, error: Option<&Refusal>) {
    send(out, channel, code::DETACH, 3, |out| {
        write::uint(out, handle);
        write::boolean(out, closed);
        Refusal::write(error, out);
        3
    });
}

/// Appends an `end` or a `close`.
pub(super) fn finish(out: &mut Vec<u8>, channel: u16, code: u64, error: Option<&Refusal>) {
    send(out, channel, code, 1, |out| {
        Refusal::write(error, out);
        1
    });
}

#[derive(Debug)]
pub(super) enum Outcome {
    Accepted,
    Released,
    Rejected(Refusal),
}

pub(super) fn disposition(out: &mut Vec<u8>, channel: u16, delivery_id: u32, outcome: &Outcome) {
    send(out, channel, code::DISPOSITION, 6, |out| {
        let (as_receiver, settled) = (true, true);
        write::boolean(out, as_receiver);
        write::uint(out, delivery_id);
        write::null(out);
        write::boolean(out, settled);
        match outcome {
            Outcome::Accepted => composite(out, code::ACCEPTED, 0, |_| 0),
            Outcome::Released => composite(out, RELEASED, 0, |_| 0),
            Outcome::Rejected(refusal) => composite(out, code::REJECTED, 1, |out| {
                Refusal::write(Some(refusal), out);
                1
            }),
        }
        5
    });
}
