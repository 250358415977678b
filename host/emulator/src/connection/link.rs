//! A link, and the reasons for which the hub ends one.

use std::collections::VecDeque;
use std::sync::Arc;

use super::deliver::Cursor;
use super::ingest::Intake;
use super::{Context, performative};
use crate::address::Address;
use crate::auth::Rights;
use crate::faults::Links;
use crate::hub::Hub;
use crate::refusal::{DETACH_FORCED, Refusal};

/// A node that answers requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Node {
    Cbs,
    Management,
}

/// Where a sender's events go.
pub(super) struct Destination {
    pub hub: Arc<Hub>,
    pub partition: Option<usize>,
}

pub(super) enum Kind {
    Sender(Destination, Intake),
    Receiver(Cursor),
    Requests(Node, Intake),
    Replies(Node, VecDeque<Vec<u8>>),
    /// The hub has detached, and ignores the link's frames until the peer does too.
    Detached,
}

pub(super) struct Link {
    /// Unique in the process.
    pub id: u64,
    pub name: String,
    pub their_handle: u32,
    pub handle: u32,
    /// The node at the hub's end.
    pub address: Address,
    /// The target that a receiving peer gave, which its requests may name in `reply-to`.
    pub their_address: Option<String>,
    pub delivery_count: u32,
    pub credit: u32,
    /// The peer asked for a drain, and has not yet been told that it is done.
    pub draining: bool,
    pub kind: Kind,
}

impl Link {
    pub fn carries_events(&self) -> bool {
        matches!(self.kind, Kind::Sender(..) | Kind::Receiver(_))
    }

    pub fn is_among(&self, links: &Links) -> bool {
        match (links, &self.kind) {
            (Links::All, _) => self.carries_events(),
            (
                Links::Hub(name),
                Kind::Sender(Destination { hub, .. }, _) | Kind::Receiver(Cursor { hub, .. }),
            ) => hub.name.eq_ignore_ascii_case(name),
            (Links::Partition(partition), Kind::Receiver(cursor)) => cursor.partition == *partition,
            (Links::Senders, Kind::Sender(..))
            | (Links::Receivers, Kind::Receiver(_))
            | (Links::Control, Kind::Requests(..) | Kind::Replies(..)) => true,
            _ => false,
        }
    }

    pub fn detach(&mut self, out: &mut Vec<u8>, channel: u16, error: Option<&Refusal>) {
        if !matches!(self.kind, Kind::Detached) {
            tracing::debug!(link = self.address.path(), ?error, "the emulator detaches a link");
            self.kind = Kind::Detached;
            performative::detach(out, channel, self.handle, true, error);
        }
    }

    /// Fails once the link's token has expired, or a sender has been idle for too long.
    pub fn check_still_allowed(&self, context: &Context) -> Result<(), Refusal> {
        let limit = context.switches.idle_sender_limit;
        let needed = match &self.kind {
            Kind::Sender(_, intake) if intake.is_idle(context.now, limit) => {
                let text = format!(
                    "Idle link tracker, link {} has been idle for {}ms",
                    self.name,
                    limit.as_millis()
                );
                return Err(Refusal::new(DETACH_FORCED, text));
            }
            Kind::Sender(..) => Rights::Send,
            Kind::Receiver(_) => Rights::Listen,
            _ => return Ok(()),
        };
        context.grants.check(&self.address, needed, context.switches.now())
    }
}
