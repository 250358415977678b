//! A session: its windows, its links, and the flow and detach frames that steer them.

use std::collections::{HashSet, VecDeque};

use hubcap_amqp::frame::{self, Flow};
use hubcap_amqp::{Malformed, Reader, code};

use super::Context;
use super::deliver::Unfinished;
use super::link::{Kind, Link};
use super::performative::{self, Begin, MAX_HANDLE, SESSION_WINDOW};
use crate::refusal::Refusal;

/// A session's counters. Windows count transfer frames, and all of them wrap.
#[derive(Debug)]
pub(super) struct Window {
    pub channel: u16,
    pub next_incoming_id: u32,
    /// Frames received since the peer was last told the window.
    pub received: u32,
    pub next_outgoing_id: u32,
    /// Frames that the peer will still take.
    pub open: u32,
    pub next_delivery_id: u32,
}

impl Window {
    /// Tells the peer the state of the session, and of `link` if there is one.
    pub fn send_flow(&mut self, out: &mut Vec<u8>, link: Option<&Link>) {
        self.received = 0;
        let flow = Flow {
            next_incoming_id: Some(self.next_incoming_id),
            incoming_window: SESSION_WINDOW,
            next_outgoing_id: self.next_outgoing_id,
            outgoing_window: SESSION_WINDOW,
            handle: link.map(|link| link.handle),
            delivery_count: link.map(|link| link.delivery_count),
            link_credit: link.map(|link| link.credit),
            drain: link.is_some_and(|link| link.draining),
            echo: false,
        };
        frame::write(out, frame::AMQP, self.channel, |out| flow.write(out));
    }
}

pub(super) struct Session {
    pub window: Window,
    pub handle_max: u32,
    /// In the order of their turns to deliver.
    pub links: VecDeque<Link>,
    pub unfinished: Unfinished,
    /// The hub has sent `end`, and waits for the peer's.
    pub is_ending: bool,
}

impl Session {
    pub fn begin(context: &mut Context, channel: u16, their_channel: u16, begin: &Begin) -> Self {
        let first = context.switches.first_counter;
        performative::begin(&mut context.out, channel, their_channel, first);
        Self {
            window: Window {
                channel,
                next_incoming_id: begin.next_outgoing_id,
                received: 0,
                next_outgoing_id: first,
                open: begin.incoming_window,
                next_delivery_id: first,
            },
            handle_max: begin.handle_max.min(MAX_HANDLE),
            links: VecDeque::new(),
            unfinished: Unfinished::default(),
            is_ending: false,
        }
    }

    pub fn on_flow(&mut self, context: &mut Context, flow: &Flow) -> Result<(), Refusal> {
        // What was still on its way when the peer wrote the flow counts against the allowance in it.
        let left = |allowance: u32, sent: u32, seen: Option<u32>| {
            let on_its_way = sent.wrapping_sub(seen.unwrap_or(context.switches.first_counter)).cast_signed();
            allowance.saturating_sub(on_its_way.max(0).cast_unsigned())
        };
        // The service's library subtracts unsigned, so a window that is narrowed past what is on its way wraps around.
        let edge = flow
            .next_incoming_id
            .unwrap_or(context.switches.first_counter)
            .wrapping_add(flow.incoming_window);
        self.window.open = edge.wrapping_sub(self.window.next_outgoing_id);
        let mut link = flow.handle.map(|handle| find(&mut self.links, handle)).transpose()?;
        if let Some(link) = &mut link
            && let (Kind::Receiver(_) | Kind::Replies(..), Some(credit)) = (&link.kind, flow.link_credit)
        {
            link.credit = left(credit, link.delivery_count, flow.delivery_count);
            link.draining = flow.drain;
        }
        if flow.echo {
            let link = link.as_deref().filter(|link| !matches!(link.kind, Kind::Detached));
            self.window.send_flow(&mut context.out, link);
        }
        Ok(())
    }

    pub fn end(&mut self, out: &mut Vec<u8>, error: Option<&Refusal>) {
        if !std::mem::replace(&mut self.is_ending, true) {
            self.links.iter_mut().for_each(|link| link.kind = Kind::Detached);
            performative::finish(out, self.window.channel, code::END, error);
        }
    }

    pub fn on_detach(&mut self, context: &mut Context, mut body: Reader<'_>) -> Result<(), Refusal> {
        let mut fields = body.list()?;
        let their_handle = fields.uint_field()?.ok_or(Malformed("a detach has no handle"))?;
        let link = find(&mut self.links, their_handle)?;
        if !matches!(link.kind, Kind::Detached) {
            performative::detach(
                &mut context.out,
                self.window.channel,
                link.handle,
                fields.flag_field()?,
                None,
            );
        }
        self.links.retain(|link| link.their_handle != their_handle);
        Ok(())
    }
}

pub(super) fn find(links: &mut VecDeque<Link>, their_handle: u32) -> Result<&mut Link, Refusal> {
    let unattached =
        || Refusal::new("amqp:session:unattached-handle", format!("No link has handle {their_handle}."));
    links.iter_mut().find(|link| link.their_handle == their_handle).ok_or_else(unattached)
}

/// A channel or handle number up to `max`. Clients count from 0 or 1, so starting higher shows up
/// one that takes its own numbers for the hub's.
pub(super) fn unused_number(taken: impl Iterator<Item = u32>, max: u32) -> Option<u32> {
    let taken: HashSet<u32> = taken.collect();
    let start = max.min(7);
    (start..=max).chain(0..start).find(|number| !taken.contains(number))
}
