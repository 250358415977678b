//! Faults that a test switches on while clients run.

use std::iter::repeat_n;
use std::ops::Range;
use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};

use crate::auth::Rights;
use crate::namespace::{Order, Switches};
use crate::selector::Offsets;
use crate::{Emulator, Error, Refusal};

/// What becomes of one send.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SendFate {
    /// It is stored and accepted, as usual.
    Accept,
    /// It is stored, and the socket is cut before the reply.
    StoreThenCut,
    /// It is stored and never answered.
    StoreSilently,
    /// It is not stored, and the socket is cut.
    Cut,
    /// It is not stored, and is rejected with this error.
    Reject(Refusal),
    /// It is not stored, and the outcome is `released`.
    Release,
    /// It is not stored, and its link is detached with this error.
    Detach(Refusal),
}

/// A choice of links.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Links {
    /// Every link that carries events.
    All,
    /// Those on which clients send events.
    Senders,
    /// Those on which clients receive events.
    Receivers,
    /// The senders and receivers of this hub.
    Hub(String),
    /// The receivers of this partition, in any hub.
    Partition(usize),
    /// The links to `$cbs` and `$management`.
    Control,
}

impl Emulator {
    /// Decides the fate of the next sends, one each, on whichever link they arrive.
    pub fn script_sends(&self, fates: impl IntoIterator<Item = SendFate>) {
        self.namespace.script.lock().sends.extend(fates);
    }

    /// Rejects every send as throttled while set.
    pub fn set_busy(&self, busy: bool) {
        self.switch(|switches| switches.busy = busy);
    }

    /// Takes back senders' credit while set. A send that was already on its way is still taken.
    pub fn set_withhold_credit(&self, withhold: bool) {
        self.switch(|switches| switches.withhold_credit = withhold);
    }

    /// Answers each send this long after storing it. Delays overlap, as a network's would.
    pub fn set_ack_delay(&self, delay: Duration) {
        self.switch(|switches| switches.ack_delay = delay);
    }

    /// Changes the size limit. Senders that are attached are held to it but not told.
    pub fn set_max_message_size(&self, bytes: usize) {
        self.switch(|switches| switches.max_message_size = bytes);
    }

    /// Detaches senders unused for `sender`, and closes connections without event links or requests for `connection`.
    pub fn set_idle_limits(&self, sender: Duration, connection: Duration) {
        self.switch(|switches| {
            (switches.idle_sender_limit, switches.idle_connection_limit) = (sender, connection)
        });
    }

    /// Puts the hub's clock ahead, or behind if negative. This moves token expiry and enqueued times.
    pub fn set_clock_skew(&self, seconds: i64) {
        self.switch(|switches| switches.clock_skew_millis = seconds.saturating_mul(1000));
    }

    /// Detaches links with an error, or with none.
    pub fn detach(&self, links: Links, error: Option<Refusal>) {
        self.namespace.order_all(&Order::Detach(links, error));
    }

    /// Detaches links with no error, and gives `error` in the `end` of their sessions.
    pub fn end_sessions(&self, links: Links, error: Refusal) {
        self.namespace.order_all(&Order::EndSessions(links, error));
    }

    /// Sends `close` on every connection, with an error or with none.
    pub fn close_connections(&self, error: Option<Refusal>) {
        self.namespace.order_all(&Order::Close(error));
    }

    /// Drops every socket without a word.
    pub fn cut_connections(&self) {
        self.namespace.order_all(&Order::Cut);
    }

    /// Discards all further traffic of the open connections, both ways, and leaves them open. New ones work.
    pub fn silence_connections(&self) {
        self.namespace.order_all(&Order::Silence);
    }

    /// While set, silences new connections too. A silenced connection never recovers.
    pub fn set_silent(&self, silent: bool) {
        self.switch(|switches| switches.silent = silent);
        if silent {
            self.silence_connections();
        }
    }

    /// Stops delivering to the partition's present readers. One that attaches again is served.
    pub fn stall_until_reattach(&self, hub: &str, partition: usize) -> Result<(), Error> {
        self.hub(hub)?.with_partition(partition, |partition| {
            partition.readers.iter_mut().for_each(|reader| reader.stalled = true);
        })
    }

    /// Delivers nothing from the partition while set, to any reader.
    pub fn set_stalled(&self, hub: &str, partition: usize, stalled: bool) -> Result<(), Error> {
        self.hub(hub)?.with_partition(partition, |partition| partition.stalled = stalled)?;
        self.namespace.wake_all();
        Ok(())
    }

    /// While set, the partition delivers nothing, and leaves attaches and `$management` reads unanswered.
    pub fn set_offline(&self, hub: &str, partition: usize, offline: bool) -> Result<(), Error> {
        self.hub(hub)?.with_partition(partition, |partition| partition.offline = offline)?;
        self.set_stalled(hub, partition, offline)
    }

    /// Never delivers the events with these sequence numbers, as after compaction.
    pub fn compact(&self, hub: &str, partition: usize, numbers: Range<i64>) -> Result<(), Error> {
        self.hub(hub)?.with_partition(partition, |partition| partition.compacted = numbers)
    }

    /// Refuses the next `count` senders or receivers with `error`, such as [`Refusal::session_not_found`].
    pub fn fail_attaches(&self, count: usize, error: Refusal) {
        self.namespace.script.lock().attaches.extend(repeat_n(error, count));
    }

    /// While set, a receiver with a bad position is attached in full, and then detached.
    pub fn set_late_position_errors(&self, late: bool) {
        self.switch(|switches| switches.late_position_errors = late);
    }

    /// Rejects with `error` every send that holds `bytes`.
    pub fn forbid_content(&self, bytes: impl Into<Vec<u8>>, error: Refusal) {
        self.namespace.script.lock().forbidden = Some((bytes.into(), error));
    }

    /// Begins a new epoch, discards the newest `discarded` events of each partition, and detaches the hub's links.
    pub fn fail_over(&self, hub: &str, discarded: usize) -> Result<(), Error> {
        let mut state = self.hub(hub)?.state.lock();
        self.detach(Links::Hub(hub.to_owned()), Some(Refusal::detach_forced()));
        state.epoch += 1;
        for partition in &mut state.partitions {
            partition.readers.clear();
            partition.log.epoch += 1;
            partition.log.discard_newest(discarded);
        }
        Ok(())
    }

    /// Answers the next `count` put-token requests with `error`, such as [`Refusal::internal_error`].
    pub fn fail_put_tokens(&self, count: usize, error: Refusal) {
        self.namespace.script.lock().put_tokens.extend(repeat_n(error, count));
    }

    /// Answers the next `count` `$management` requests with `error`.
    pub fn fail_management(&self, count: usize, error: Refusal) {
        self.namespace.script.lock().management.extend(repeat_n(error, count));
    }

    /// Replaces the key of the connection strings and returns the new one. Tokens already put stay good.
    pub fn rotate_key(&self) -> String {
        let next = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, self.key().as_bytes());
        let key = STANDARD.encode(next);
        self.namespace.credentials.lock().keys.insert(Self::KEY_NAME.into(), (key.clone(), Rights::Manage));
        key
    }

    /// Empties the hub, restarts its sequence numbers, gives it a later creation time and detaches its links.
    pub fn recreate_hub(&self, hub: &str) -> Result<(), Error> {
        let now = self.namespace.now();
        let mut state = self.hub(hub)?.state.lock();
        self.detach(Links::Hub(hub.to_owned()), Some(Refusal::detach_forced()));
        state.created_at = now.max(state.created_at + 1);
        let partitions = std::mem::take(&mut state.partitions).len();
        state.grow_to(partitions)
    }

    /// Expires the events before sequence number `begin`.
    pub fn trim(&self, hub: &str, partition: usize, begin: i64) -> Result<(), Error> {
        self.hub(hub)?
            .with_partition(partition, |partition| partition.log.trim_while(|log| log.first() < begin))
    }

    /// Adds `count` empty partitions.
    pub fn add_partitions(&self, hub: &str, count: usize) -> Result<(), Error> {
        let mut state = self.hub(hub)?.state.lock();
        let partitions = state.partitions.len().saturating_add(count);
        state.grow_to(partitions)
    }

    /// Spells all offsets like `g2-88-x` while set, and refuses numeric ones as a geo-replicated namespace does.
    pub fn set_opaque_offsets(&self, opaque: bool) {
        let offsets = if opaque { Offsets::Opaque } else { Offsets::Numeric };
        for hub in &self.namespace.hubs {
            let mut state = hub.state.lock();
            state.offsets = offsets;
            state.partitions.iter_mut().for_each(|partition| partition.log.respell(offsets));
        }
    }

    fn switch(&self, change: impl FnOnce(&mut Switches)) {
        change(&mut self.namespace.switches.lock());
        self.namespace.wake_all();
    }
}
