//! The frames that sending and receiving sessions have in common.

use hubcap_amqp::{Items, Malformed, Value, code, frame, write};

/// Each session has one link.
pub(crate) const HANDLE: u32 = 0;

/// Appends a frame of one performative; `fields` says how many it wrote.
pub(crate) fn performative(
    out: &mut Vec<u8>,
    channel: u16,
    code: u64,
    fields: impl FnOnce(&mut Vec<u8>) -> u32,
) {
    frame::write(out, frame::AMQP, channel, |out| {
        write::descriptor(out, code);
        write::list(out, fields);
    });
}

pub(crate) fn begin(out: &mut Vec<u8>, channel: u16, incoming_window: u32, outgoing_window: u32) {
    performative(out, channel, code::BEGIN, |out| {
        write::null(out); // remote-channel
        write::uint(out, 0); // next-outgoing-id
        write::uint(out, incoming_window);
        write::uint(out, outgoing_window);
        4
    });
}

/// Appends a `source` or `target` that is only an address.
pub(crate) fn terminus(out: &mut Vec<u8>, code: u64, address: &str) {
    write::descriptor(out, code);
    write::list(out, |out| {
        write::string(out, address);
        1
    });
}

pub(crate) fn detach_and_end(out: &mut Vec<u8>, channel: u16) {
    performative(out, channel, code::DETACH, |out| {
        write::uint(out, HANDLE);
        write::boolean(out, true); // closed
        2
    });
    performative(out, channel, code::END, |out| {
        write::null(out);
        1
    });
}

pub(crate) fn nulls(out: &mut Vec<u8>, count: usize) {
    (0..count).for_each(|_| write::null(out));
}

/// The field after `skipped` others. A list may end early, which leaves the rest null.
pub(crate) fn field_after<'a>(fields: &mut Items<'a>, skipped: usize) -> Result<Value<'a>, Malformed> {
    fields.nth(skipped).unwrap_or(Ok(Value::Null))
}
