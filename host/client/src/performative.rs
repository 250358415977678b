//! The frames that sending and receiving sessions have in common.

use hubcap_amqp::{Items, Malformed, Value, code, frame, write};

/// The handle of a session's first link. Only a request session has a second.
pub(crate) const HANDLE: u32 = 0;
/// Link credit does the flow control. A session window that is narrowed wraps around in the service's library.
pub(crate) const WINDOW: u32 = i32::MAX as u32;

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

pub(crate) fn begin(out: &mut Vec<u8>, channel: u16) {
    performative(out, channel, code::BEGIN, |out| {
        write::null(out); // remote-channel
        write::uint(out, 0); // next-outgoing-id
        write::uint(out, WINDOW); // incoming
        write::uint(out, WINDOW); // outgoing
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
    finish(out, channel, code::END);
}

/// Appends an `end` or a `close` with no error.
pub(crate) fn finish(out: &mut Vec<u8>, channel: u16, code: u64) {
    performative(out, channel, code, |out| {
        write::null(out);
        1
    });
}

/// Settles the deliveries from `first` to `last`.
pub(crate) fn accept(out: &mut Vec<u8>, channel: u16, first: u32, last: u32) {
    performative(out, channel, code::DISPOSITION, |out| {
        write::boolean(out, true); // role: receiver
        write::uint(out, first);
        write::uint(out, last);
        write::boolean(out, true); // settled
        write::descriptor(out, code::ACCEPTED);
        write::list(out, |_| 0);
        5
    });
}

pub(crate) fn nulls(out: &mut Vec<u8>, count: usize) {
    (0..count).for_each(|_| write::null(out));
}

/// The field after `skipped` others. A list may end early, which leaves the rest null.
pub(crate) fn field_after<'a>(fields: &mut Items<'a>, skipped: usize) -> Result<Value<'a>, Malformed> {
    fields.nth(skipped).unwrap_or(Ok(Value::Null))
}
