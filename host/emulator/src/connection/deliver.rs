//! Sends events and replies within the peer's credit, session window and frame size.

use std::sync::Arc;

use hubcap_amqp::{code, frame, write};

use super::Context;
use super::link::{Kind, Link};
use super::session::{Session, Window};
use crate::hub::{Hub, Partition};
use crate::log::Log;

/// How much one link sends before the next has its turn.
const TURN: usize = 64 * 1024;
/// The frame header and the longest `transfer` that [`Sending::frame`] writes.
const FRAME_OVERHEAD: usize = 8 + 26;

/// A receiver's place among a partition's readers, which it leaves when dropped.
pub(super) struct Cursor {
    pub hub: Arc<Hub>,
    pub partition: usize,
    pub link: u64,
    pub runtime_metrics: bool,
}

impl Drop for Cursor {
    fn drop(&mut self) {
        if let Some(partition) = self.hub.state.lock().partitions.get_mut(self.partition) {
            partition.readers.retain(|reader| reader.link != self.link);
        }
    }
}

/// The rest of a delivery that the window closed on. Nothing else in the session is sent before it.
#[derive(Debug, Default)]
pub(super) struct Unfinished {
    link: u64,
    rest: Vec<u8>,
    sent: usize,
}

impl Session {
    /// Gives each link one turn.
    pub fn deliver(&mut self, context: &mut Context) {
        if !self.finish_delivery(context) {
            return;
        }
        for _ in 0..self.links.len() {
            let Some(link) = self.links.front_mut() else { return };
            let was_open = self.window.open > 0;
            link.deliver(context, &mut self.window, &mut self.unfinished);
            self.links.rotate_left(1);
            // The link after the one that used up the window goes first next time.
            if was_open && self.window.open == 0 {
                return;
            }
        }
    }

    /// Whether the session is free to begin another delivery.
    fn finish_delivery(&mut self, context: &mut Context) -> bool {
        let Unfinished { link, rest, sent } = &mut self.unfinished;
        if let Some(rest) = rest.get(*sent..).filter(|rest| !rest.is_empty())
            && let Some(link) =
                self.links.iter().find(|it| it.id == *link && !matches!(it.kind, Kind::Detached))
        {
            let left = Sending::new(context, &mut self.window, link.handle).frames(None, rest);
            *sent += rest.len() - left.len();
            if !left.is_empty() {
                return false;
            }
        }
        self.unfinished = Unfinished::default();
        true
    }
}

impl Link {
    fn deliver(&mut self, context: &mut Context, window: &mut Window, unfinished: &mut Unfinished) {
        if self.credit == 0 && !self.draining {
            return;
        }
        let (now, turn_ends) = (context.switches.now(), context.out.len() + TURN);
        let mut sending = Sending::new(context, window, self.handle);
        let mut sent = 0;
        // Sends a message, or returns false if it has to wait.
        let mut send = |message: &[u8]| {
            if sent == self.credit || sending.window.open == 0 || sending.out.len() >= turn_ends {
                return false;
            }
            let rest = sending.delivery(message);
            if !rest.is_empty() {
                *unfinished = Unfinished { link: self.id, rest: rest.to_vec(), sent: 0 };
            }
            sent += 1;
            true
        };
        let exhausted = match &mut self.kind {
            Kind::Receiver(cursor) => {
                let exhausted = cursor.read(now, &mut send);
                if sent > 0 {
                    context.namespace.counters.lock().events_delivered += u64::from(sent);
                }
                exhausted
            }
            Kind::Replies(_, replies) => {
                while replies.pop_front_if(|reply| send(reply)).is_some() {}
                replies.is_empty()
            }
            _ => return,
        };
        self.credit -= sent;
        self.delivery_count = self.delivery_count.wrapping_add(sent);
        if self.draining && (exhausted || self.credit == 0) && unfinished.rest.is_empty() {
            self.delivery_count = self.delivery_count.wrapping_add(std::mem::take(&mut self.credit));
            window.send_flow(&mut context.out, Some(self));
            self.draining = false;
        }
    }
}

impl Cursor {
    /// Offers events to `send` until it declines one, and returns whether none is left.
    fn read(&self, now: i64, send: &mut impl FnMut(&[u8]) -> bool) -> bool {
        let mut state = self.hub.state.lock();
        let Some(Partition { log, readers, compacted, stalled: false, .. }) =
            state.partitions.get_mut(self.partition)
        else {
            return false;
        };
        let Some(reader) = readers.iter_mut().find(|reader| reader.link == self.link && !reader.stalled)
        else {
            return false;
        };
        let next = &mut reader.info.next_sequence_number;
        let (mut metrics, mut annotated) = (Vec::new(), Vec::new());
        for (stamp, header_length, mut message) in log.read(*next) {
            if self.runtime_metrics
                && let Some((header, rest)) = message.split_at_checked(header_length)
            {
                if metrics.is_empty() {
                    write_runtime_metrics(&mut metrics, log, now);
                }
                annotated.clear();
                [header, &metrics, rest].iter().for_each(|part| annotated.extend_from_slice(part));
                message = &annotated;
            }
            if !compacted.contains(&stamp.sequence_number) && !send(message) {
                return false;
            }
            *next = stamp.sequence_number + 1;
        }
        true
    }
}

fn write_runtime_metrics(out: &mut Vec<u8>, log: &Log, now: i64) {
    write::descriptor(out, code::DELIVERY_ANNOTATIONS);
    write::map(out, |out| {
        write::symbol(out, "runtime_info_retrieval_time_utc");
        write::timestamp(out, now);
        1 + log.write_last_enqueued(out, write::symbol)
    });
}

/// Writes the transfer frames of one link.
struct Sending<'a> {
    out: &'a mut Vec<u8>,
    window: &'a mut Window,
    handle: u32,
    max_payload: usize,
}

impl<'a> Sending<'a> {
    fn new(context: &'a mut Context, window: &'a mut Window, handle: u32) -> Self {
        Self {
            max_payload: context.open.max_frame_size - FRAME_OVERHEAD,
            out: &mut context.out,
            window,
            handle,
        }
    }

    /// Begins a delivery and returns the part that the window had no room for.
    #[inline]
    fn delivery<'m>(&mut self, message: &'m [u8]) -> &'m [u8] {
        let id = self.window.next_delivery_id;
        self.window.next_delivery_id = id.wrapping_add(1);
        self.frames(Some(id), message)
    }

    #[inline]
    fn frames<'m>(&mut self, mut delivery_id: Option<u32>, mut rest: &'m [u8]) -> &'m [u8] {
        while self.window.open > 0 && !rest.is_empty() {
            let payload;
            (payload, rest) = rest.split_at(rest.len().min(self.max_payload));
            self.frame(delivery_id.take(), payload, !rest.is_empty());
        }
        rest
    }

    #[inline]
    fn frame(&mut self, delivery_id: Option<u32>, payload: &[u8], more: bool) {
        self.window.open -= 1;
        self.window.next_outgoing_id = self.window.next_outgoing_id.wrapping_add(1);
        frame::write(self.out, frame::AMQP, self.window.channel, |out| {
            super::performative::composite(out, code::TRANSFER, 11, |out| {
                write::uint(out, self.handle);
                if let Some(id) = delivery_id {
                    let (tag, message_format) = (&[], 0);
                    write::uint(out, id);
                    write::binary(out, tag);
                    write::uint(out, message_format);
                } else {
                    (0..3).for_each(|_| write::null(out));
                }
                let settled = true;
                write::boolean(out, settled);
                write::boolean(out, more);
                6
            });
            out.extend_from_slice(payload);
        });
    }
}
