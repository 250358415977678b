//! Reads a partition. Each receiver has a session of its own.

mod batch;
mod budget;
mod chunk;
mod handshake;
mod link;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

pub use batch::EventBatch;
pub use budget::Budget;
use tokio::time::Instant;

use self::link::Link;
use crate::connection::Connection;
use crate::sessions::Session;
use crate::{Client, Error, ErrorKind};

/// How long a partition may be quiet before its borrowed memory goes back to the others.
const QUIET: Duration = Duration::from_millis(500);
const STARVED: Duration = Duration::from_millis(20);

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
    /// The memory that this reader shares with others.
    pub budget: Budget,
}

/// One open link to a partition. Dropping it detaches the link.
pub struct Receiver {
    session: Arc<Session<Link>>,
    budget: Budget,
    connection: Arc<Connection>,
    audience: String,
    max_wait: Duration,
    /// Kept here, so that a caller who cancels and asks again does not restart the wait.
    partial_deadline: Option<Instant>,
}

impl Client {
    /// Makes one attempt to open a link to `partition`.
    pub async fn receiver(
        &self,
        partition: &str,
        from: &Position,
        options: &ReceiveOptions,
    ) -> Result<Receiver, Error> {
        let address =
            format!("{}/ConsumerGroups/{}/Partitions/{partition}", self.options().hub, options.group);
        let audience = self.options().audience(&address);
        let account = options.budget.account();
        let connection = self.connection().await?;
        let attach = async {
            connection.tokens.ensure(&audience).await?;
            let session = connection.sessions.begin(|channel, out| {
                handshake::write(out, channel, &address, from, options);
                Link::new(channel, options, account)
            })?;
            let (connection, audience) = (connection.clone(), audience.clone());
            let receiver = Receiver {
                session,
                budget: options.budget.clone(),
                connection,
                audience,
                max_wait: options.max_wait,
                partial_deadline: None,
            };
            receiver.session.wait(|link| link.attached()).await.map(|()| receiver)
        };
        connection.authorized(&audience, attach).await.map_err(|error| match error.kind {
            ErrorKind::NotFound => error.context(format!(
                "consumer group '{}' of hub '{}' was not found",
                options.group,
                self.options().hub
            )),
            _ => self.name_the_entity(error, Some(partition)),
        })
    }
}

impl Receiver {
    /// The next events, in order. Events that arrived before a link was lost come before the
    /// error, unless another reader took the partition. Cancelling this loses nothing.
    pub async fn next_batch(&mut self) -> Result<EventBatch, Error> {
        let session = &self.session;
        if session.with(|link, _| link.awaits_grant()) {
            let resume = |has_grant| session.with(|link, out| link.resume(has_grant, &mut out.bytes));
            self.budget.wait_for_grant(resume).await;
        }
        // Other links free memory without telling this one, so one that has none asks again by itself.
        while let Some((frames, pause)) = session.with(|link, _| {
            let pause = if link.is_held_back() { STARVED } else { QUIET };
            let is_timed = link.is_held_back() || link.is_borrowing();
            (!link.has_news()).then(|| (link.frames_received(), is_timed.then_some(pause)))
        }) {
            let moved =
                session.wait(|link| (link.has_news() || link.frames_received() != frames).then_some(()));
            match pause {
                None => moved.await,
                Some(pause) if tokio::time::timeout(pause, moved).await.is_ok() => {}
                Some(_) => session.with(|link, out| link.give_back(&mut out.bytes)),
            }
        }
        if !self.max_wait.is_zero() {
            let is_full = |link: &mut Link| link.has_full_batch().then_some(());
            let deadline = *self.partial_deadline.get_or_insert_with(|| Instant::now() + self.max_wait);
            let _ = tokio::time::timeout_at(deadline, session.wait(is_full)).await;
            self.partial_deadline = None;
        }
        session.wait(|link| link.has_news().then_some(())).await;
        let chunk = session.with(|link, out| link.take(&mut out.bytes));
        let chunk = chunk.inspect_err(|error| self.connection.invalidate_token(&self.audience, error))?;
        Ok(EventBatch::charged_to(chunk, session.clone()))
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
