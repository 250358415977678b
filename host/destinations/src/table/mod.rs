//! The `iceberg` destination. One task per table gathers the writes of every partition into one commit.

mod ancestry;
mod catalog;
mod cell;
mod columns;
mod commit;
mod files;
mod members;
mod position;
mod positions;
mod rest;
mod rows;
mod storage;
mod transaction;
mod upkeep;

use std::sync::Arc;
use std::time::Duration;

use crate::Environment;
use hubcap_error::Error;
use hubcap_settings::Iceberg as Settings;
use hubcap_store::Scope;
use iceberg::ErrorKind;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::commit::Committer;
use hubcap_client::EventBatch;
use hubcap_processor::{Ack, Delivery, Destination, Output, Rejection, Stream, Writer};

const DEFAULT_INTERVAL_SECS: f64 = 10.0;
/// Enough for a commit, unless the memory budget is too small for one to gather while another is made.
const COMMIT_BYTES: usize = 16 << 20;
/// Input that stops for this long in a busy stream is probably waiting for the memory held here.
const LULL: Duration = Duration::from_millis(300);
/// A stream is busy once it has brought this much...
const BUSY_BYTES: usize = 2 << 20;
/// ...or when it is this far behind, since a filter can hide most of what is held.
const BUSY_LAG_MILLIS: i64 = 5000;

/// One call of [`Writer::write`].
struct QueuedWrite {
    events: Arc<EventBatch>,
    output: Arc<Output>,
    stream: Arc<Stream>,
    /// The sequence number at which its writer began. Each event since has had its turn.
    since: i64,
    /// The partition's last event that was done with when this was queued.
    confirmed: Option<i64>,
    /// The events, by index, of which some records are dead letters.
    incomplete: Vec<usize>,
    /// Shared by a writer's writes, so that none is kept after an earlier one was let go.
    abandoned: CancellationToken,
}

enum Message {
    Write(Box<QueuedWrite>, Ack),
    Flush,
}

pub(crate) struct Iceberg {
    queue: mpsc::UnboundedSender<Message>,
    interval: Duration,
}

impl Iceberg {
    pub fn open(settings: &Settings, environment: &Environment) -> Result<Self, Error> {
        let committer = Committer::new(settings, environment)?;
        let interval =
            hubcap_processor::seconds(settings.commit_interval_secs.unwrap_or(DEFAULT_INTERVAL_SECS));
        let commit_bytes = COMMIT_BYTES.min(environment.memory_bytes * 2 / 3);
        let (queue, mut inbox) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Some(mut gathered) = gather(&mut inbox, interval, commit_bytes).await {
                gathered.retain(|(write, _)| !write.abandoned.is_cancelled());
                let (writes, waiting): (Vec<QueuedWrite>, Vec<Ack>) = gathered.into_iter().unzip();
                let Some(refusals) = committer.commit(writes.into()).await else { continue };
                for (ack, refusals) in waiting.into_iter().zip(refusals) {
                    refusals.into_iter().for_each(|(event, reason)| ack.refuse(event, reason));
                    ack.confirm();
                }
                committer.tidy().await;
            }
        });
        Ok(Self { queue, interval })
    }
}

/// Gives the pipeline of `scope` the table's positions of `former`, and says whether there were any.
pub(crate) async fn move_positions(
    settings: &Settings,
    environment: &Environment,
    former: &str,
    scope: &Scope,
) -> Result<bool, Error> {
    let moved = Committer::new(settings, environment)?.move_positions(former, scope).await;
    moved.map_err(|error| classify(&error))
}

/// The writes for one commit, or `None` once the destination is dropped.
async fn gather(
    inbox: &mut mpsc::UnboundedReceiver<Message>,
    interval: Duration,
    commit_bytes: usize,
) -> Option<Vec<(QueuedWrite, Ack)>> {
    let (mut writes, mut bytes, mut due, mut deadline) = (Vec::new(), 0, None, None);
    while bytes < commit_bytes {
        let message = match deadline {
            None => inbox.recv().await?,
            Some(deadline) => match tokio::time::timeout_at(deadline, inbox.recv()).await {
                Ok(message) => message?,
                Err(_) => break,
            },
        };
        let now = Instant::now();
        let Message::Write(write, ack) = message else {
            due = due.map(|_| now);
            deadline = due;
            continue;
        };
        let QueuedWrite { events, output, .. } = &*write;
        bytes += events.data().len().max(output.records.data().len());
        let newest = events.iter().next_back().map_or(i64::MAX, |event| event.enqueued_time());
        let lag = jiff::Timestamp::now().as_millisecond().saturating_sub(newest);
        let due = *due.get_or_insert(now + interval);
        deadline =
            Some(if bytes >= BUSY_BYTES || lag >= BUSY_LAG_MILLIS { due.min(now + LULL) } else { due });
        writes.push((*write, ack));
    }
    Some(writes)
}

impl Destination for Iceberg {
    fn writer(&self, stream: Stream) -> Box<dyn Writer> {
        let abandoned = CancellationToken::new();
        let _guard = abandoned.clone().drop_guard();
        Box::new(Queue {
            queue: self.queue.clone(),
            stream: Arc::new(stream),
            since: None,
            abandoned,
            _guard,
        })
    }

    /// An event counts twice, for itself and its record, and one commit gathers while another is made.
    fn window_bytes(&self) -> usize {
        4 * COMMIT_BYTES
    }

    fn keeps_positions(&self) -> bool {
        true
    }

    fn usual_delay(&self) -> Duration {
        self.interval + Duration::from_secs(30)
    }
}

struct Queue {
    queue: mpsc::UnboundedSender<Message>,
    stream: Arc<Stream>,
    since: Option<i64>,
    abandoned: CancellationToken,
    _guard: DropGuard,
}

impl Writer for Queue {
    fn write(&mut self, Delivery { events, output, rejections, ack }: Delivery) {
        self.since = self.since.or_else(|| Some(events.get(0)?.sequence_number()));
        let (since, confirmed) = (self.since.unwrap_or(i64::MAX), self.stream.confirmed());
        let is_ours =
            |rejection: &&Rejection| rejection.destination.as_ref().is_none_or(|only| *only == output.target);
        let incomplete = rejections.iter().filter(is_ours).map(|rejection| rejection.index).collect();
        let write = QueuedWrite {
            incomplete,
            events,
            output,
            stream: self.stream.clone(),
            since,
            confirmed,
            abandoned: self.abandoned.clone(),
        };
        let _ = self.queue.send(Message::Write(Box::new(write), ack));
    }

    fn flush(&mut self) {
        let _ = self.queue.send(Message::Flush);
    }
}

/// A transient failure.
fn retryable(cause: impl ToString) -> iceberg::Error {
    iceberg::Error::new(ErrorKind::Unexpected, cause.to_string())
}

/// A failure that will last until a person acts.
fn permanent(cause: impl ToString) -> iceberg::Error {
    iceberg::Error::new(ErrorKind::PreconditionFailed, cause.to_string())
}

fn from_error(error: Error) -> iceberg::Error {
    if error.is_retryable() { retryable(error) } else { permanent(error) }
}

/// The library wraps a storage error in errors of its own, so the whole chain is read.
fn classify(error: &iceberg::Error) -> Error {
    let causes =
        std::iter::successors(Some(error as &(dyn std::error::Error + 'static)), |cause| cause.source());
    let innermost = causes.filter_map(|cause| cause.downcast_ref::<iceberg::Error>()).last().unwrap_or(error);
    let cause = match std::error::Error::source(innermost) {
        Some(source) => format!("{}: {source}", innermost.message()),
        None => innermost.message().to_owned(),
    };
    let cause = cause.replace(char::is_control, " ");
    match innermost.kind() {
        ErrorKind::PreconditionFailed | ErrorKind::DataInvalid | ErrorKind::FeatureUnsupported => {
            Error::refused(cause)
        }
        _ => Error::retry(cause),
    }
}
