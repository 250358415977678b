//! Reads a partition. Each receiver has a session of its own.

mod batch;
mod budget;
mod chunk;
mod credit;
#[cfg(test)]
mod credit_tests;
mod handshake;
mod link;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

pub use batch::EventBatch;
pub use budget::Budget;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use self::credit::Credit;
use self::link::{Chore, Link};
use crate::connection::Connection;
use crate::sessions::Session;
use crate::{Client, Error, ErrorKind};

/// Where reading starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Position {
    /// At the oldest event kept.
    Earliest,
    /// At the first event stored after the link opens. This moves with every attach.
    Latest,
    /// At the first event stored at or after this time, in Unix milliseconds.
    Time(i64),
    /// After the event with this opaque offset.
    AfterOffset(String),
    /// After the event with this sequence number.
    AfterSequence(i64),
}

/// How to read a partition.
#[derive(Clone, Debug)]
pub struct ReceiveOptions {
    /// The consumer group.
    pub group: String,
    /// With an epoch, the reader evicts those with none or with one that is no higher.
    pub epoch: Option<i64>,
    /// The name by which the service's errors tell other readers of this one.
    pub name: String,
    /// The most events in a batch.
    pub max_batch_size: usize,
    /// How long a partial batch waits for more.
    pub max_wait: Duration,
    /// The most events to ask for ahead.
    pub prefetch: u32,
    /// Asks the hub to say with each event where the partition ends: see [`EventBatch::partition_end`].
    pub reports_end: bool,
    /// The memory that this reader shares with others.
    pub budget: Budget,
}

/// One open link to a partition. Dropping it detaches the link.
pub struct Receiver {
    session: Arc<Session<Link>>,
    client: Client,
    connection: Arc<Connection>,
    address: String,
    audience: String,
    max_wait: Duration,
    /// Kept here, so that a caller who cancels and asks again does not restart the wait.
    partial_deadline: Option<Instant>,
    _chores: AbortOnDropHandle<()>,
}

impl Client {
    /// Puts the token for reading as `group`, so that the first receiver need not wait for it.
    pub async fn authorize(&self, group: &str) -> Result<(), Error> {
        let (audience, connection) =
            (self.options().audience(&self.group_path(group)), self.connection().await?);
        connection.bounded(connection.tokens.ensure(&audience)).await
    }

    /// Makes one attempt to open a link to `partition`.
    pub async fn receiver(
        &self,
        partition: &str,
        from: &Position,
        options: &ReceiveOptions,
    ) -> Result<Receiver, Error> {
        let group = self.group_path(&options.group);
        let address = format!("{group}/Partitions/{partition}");
        // One token serves every partition, unless the signature is for this one alone.
        let attached = match self.attach(&address, &group, from, options).await {
            Err(error) if error.kind == ErrorKind::Unauthorized => {
                tracing::debug!(%error, "the token for the whole group was refused");
                self.attach(&address, &address, from, options).await
            }
            first => first,
        };
        attached.map_err(|error| match error.kind {
            ErrorKind::NotFound => error.context(format!(
                "consumer group '{}' of hub '{}' was not found",
                options.group,
                self.options().hub
            )),
            _ => self.name_the_entity(error, Some(partition)),
        })
    }

    fn group_path(&self, group: &str) -> String {
        format!("{}/ConsumerGroups/{group}", self.options().hub)
    }

    async fn attach(
        &self,
        address: &str,
        scope: &str,
        from: &Position,
        options: &ReceiveOptions,
    ) -> Result<Receiver, Error> {
        let (audience, account) = (self.options().audience(scope), options.budget.account());
        let connection = self.connection().await?;
        let attach = async {
            connection.tokens.ensure(&audience).await?;
            let known_event_bytes = self.overflowed().remove(address);
            let credit = Credit::new(account, options.prefetch, connection.round_trip, known_event_bytes);
            let session = connection.sessions.begin(|channel, out| {
                handshake::write(out, channel, address, from, options);
                Link::new(channel, options.max_batch_size, credit)
            })?;
            let receiver = Receiver {
                _chores: AbortOnDropHandle::new(tokio::spawn(do_chores(
                    session.clone(),
                    options.budget.clone(),
                ))),
                session,
                client: self.clone(),
                connection: connection.clone(),
                address: address.to_owned(),
                audience: audience.clone(),
                max_wait: options.max_wait,
                partial_deadline: None,
            };
            receiver.session.wait(|link| link.attached()).await.map(|()| receiver)
        };
        connection.authorized(&audience, attach).await
    }
}

/// In a task of its own, so that a link keeps its place in line whatever its caller does.
async fn do_chores(session: Arc<Session<Link>>, budget: Budget) {
    let changed = session.with(|link, _| link.chore_changed.clone());
    loop {
        match session.with(|link, _| link.chore()) {
            None => changed.notified().await,
            Some(Chore::WaitForTurn) => {
                budget.wait_in_line(|| session.with(|link, out| link.take_turn(&mut out.bytes))).await;
            }
            Some(Chore::CheckQuiet(time)) => {
                let _ = tokio::time::timeout_at(time, changed.notified()).await;
                session.with(|link, out| link.check_quiet(Instant::now(), &mut out.bytes));
            }
        }
    }
}

impl Receiver {
    /// The next events, in order. Events that arrived before a link was lost come before the
    /// error, unless another reader took the partition. Cancelling this loses nothing.
    pub async fn next_batch(&mut self) -> Result<EventBatch, Error> {
        let session = &self.session;
        let has_news = |link: &mut Link| link.has_news().then_some(());
        if !self.max_wait.is_zero() {
            session.wait(has_news).await;
            let is_full = |link: &mut Link| link.has_full_batch().then_some(());
            let deadline = *self.partial_deadline.get_or_insert_with(|| Instant::now() + self.max_wait);
            let _ = tokio::time::timeout_at(deadline, session.wait(is_full)).await;
            self.partial_deadline = None;
        }
        let chunk = loop {
            // The pump may discard what has come, so looking and taking are one step.
            if let Some(taken) = session.with(|link, out| link.has_news().then(|| link.take(&mut out.bytes)))
            {
                break taken.inspect_err(|error| self.note_failure(error))?;
            }
            session.wait(has_news).await;
        };
        Ok(EventBatch::charged_to(chunk, session.clone()))
    }

    fn note_failure(&self, error: &Error) {
        self.connection.invalidate_token(&self.audience, error);
        if error.kind == ErrorKind::Overflow {
            let event_bytes = self.session.with(|link, _| link.event_bytes());
            // Only a part of the event may have come.
            self.client.overflowed().insert(self.address.clone(), (2 * event_bytes).max(1 << 20));
        }
    }

    /// Asks the hub to say if it has nothing to deliver. [`is_drained`](Self::is_drained) gives the answer.
    pub fn drain(&self) {
        self.session.with(|link, out| link.drain(&mut out.bytes));
    }

    /// Whether the hub has answered the drain.
    pub fn is_drained(&self) -> bool {
        self.session.with(|link, _| link.is_drained())
    }

    /// How many events have arrived and wait to be taken.
    pub fn buffered(&self) -> usize {
        self.session.with(|link, _| link.buffered())
    }

    /// A count that moves with every frame, and so also while one large event is arriving.
    pub fn frames_received(&self) -> u32 {
        self.session.with(|link, _| link.frames_received())
    }

    /// Whether the link asks for nothing because its share of memory is full.
    pub fn is_held_back(&self) -> bool {
        self.session.with(|link, _| link.is_held_back())
    }

    /// Detaches, and waits until the hub has let go of the reader.
    pub async fn close(self) {
        self.session.with(|link, out| link.close(&mut out.bytes));
        let ended = async {
            self.session.wait(|link| link.has_ended().then_some(())).await;
            Ok(())
        };
        let _ = self.connection.bounded(ended).await;
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.session.with(|link, out| link.close(&mut out.bytes));
    }
}
