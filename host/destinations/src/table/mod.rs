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

use futures_util::FutureExt;
use hubcap_host::settings::Iceberg as Settings;
use hubcap_host::store::Scope;
use hubcap_host::{Abandoned, Confirmation, Connector, Error, Refusal};
use iceberg::ErrorKind;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::commit::Committer;
use crate::trouble::Trouble;
use crate::{Destination, Records, Stream, Writer};

const DEFAULT_INTERVAL_SECS: f64 = 10.0;
/// Enough for a commit. It is a third of the default memory budget, so reading goes on meanwhile.
const COMMIT_BYTES: usize = 16 << 20;
/// Input that stops for this long in a busy stream is probably waiting for the memory held here.
const LULL: Duration = Duration::from_millis(300);
/// A stream is busy once it has brought this much...
const BUSY_BYTES: usize = 2 << 20;
/// ...or when it is this far behind, since a filter can hide most of what is held.
const BUSY_LAG_MILLIS: i64 = 5000;

/// One call of [`Writer::write`].
struct Job {
    records: Records,
    stream: Arc<Stream>,
    /// The sequence number at which its writer began. Each event since has had its turn.
    since: i64,
    /// The partition's last event that was done with when this was queued.
    confirmed: Option<i64>,
    /// Shared by a writer's jobs, so that none is kept after an earlier one was let go.
    abandoned: CancellationToken,
}

type Done = oneshot::Sender<Vec<Refusal>>;

enum Message {
    Write(Box<Job>, Done),
    Flush,
}

pub(crate) struct Iceberg {
    queue: mpsc::UnboundedSender<Message>,
    interval: Duration,
}

impl Iceberg {
    pub fn open(settings: &Settings, connector: &Connector) -> Result<Self, Error> {
        let committer = Committer::new(settings, connector)?;
        let interval = crate::seconds(settings.commit_interval_secs.unwrap_or(DEFAULT_INTERVAL_SECS));
        let (queue, mut inbox) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Some(mut gathered) = gather(&mut inbox, interval).await {
                gathered.retain(|(job, _)| !job.abandoned.is_cancelled());
                let (jobs, waiting): (Vec<Job>, Vec<Done>) = gathered.into_iter().unzip();
                let Some(refusals) = committer.commit(jobs.into()).await else { continue };
                waiting.into_iter().zip(refusals).for_each(|(done, refusals)| drop(done.send(refusals)));
                committer.tidy().await;
            }
        });
        Ok(Self { queue, interval })
    }
}

/// Gives the pipeline of `scope` the table's positions of `former`, and says whether there were any.
pub(crate) async fn move_positions(
    settings: &Settings,
    connector: &Connector,
    former: &str,
    scope: &Scope,
) -> Result<bool, Error> {
    let moved = Committer::new(settings, connector)?.move_positions(former, scope).await;
    moved.map_err(|error| match Trouble::from(&error) {
        Trouble::Passing(cause) => Error::Retry(cause),
        Trouble::Lasting(cause) => Error::Refused(cause),
    })
}

/// The writes for one commit, or `None` once the destination is dropped.
async fn gather(
    inbox: &mut mpsc::UnboundedReceiver<Message>,
    interval: Duration,
) -> Option<Vec<(Job, Done)>> {
    let (mut jobs, mut bytes, mut due, mut deadline) = (Vec::new(), 0, None, None);
    while bytes < COMMIT_BYTES {
        let message = match deadline {
            None => inbox.recv().await?,
            Some(deadline) => match tokio::time::timeout_at(deadline, inbox.recv()).await {
                Ok(message) => message?,
                Err(_) => break,
            },
        };
        let now = Instant::now();
        let Message::Write(job, done) = message else {
            due = due.map(|_| now);
            deadline = due;
            continue;
        };
        let Records { events, lane } = &job.records;
        bytes += events.data().len().max(lane.data().len());
        let newest = events.iter().next_back().map_or(i64::MAX, |event| event.enqueued_time());
        let lag = jiff::Timestamp::now().as_millisecond().saturating_sub(newest);
        let due = *due.get_or_insert(now + interval);
        deadline =
            Some(if bytes >= BUSY_BYTES || lag >= BUSY_LAG_MILLIS { due.min(now + LULL) } else { due });
        jobs.push((*job, done));
    }
    Some(jobs)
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
    fn write(&mut self, records: Records) -> Confirmation {
        let (done, committed) = oneshot::channel();
        self.since = self.since.or_else(|| Some(records.events.get(0)?.sequence_number()));
        let since = self.since.unwrap_or(i64::MAX);
        let confirmed = self.stream.health.confirmed();
        let job =
            Job { records, stream: self.stream.clone(), since, confirmed, abandoned: self.abandoned.clone() };
        let _ = self.queue.send(Message::Write(Box::new(job), done));
        committed.map(|committed| committed.map_err(|_| Abandoned)).boxed()
    }

    fn flush(&mut self) {
        let _ = self.queue.send(Message::Flush);
    }
}

/// A failure that may pass by itself.
fn passing(cause: impl ToString) -> iceberg::Error {
    iceberg::Error::new(ErrorKind::Unexpected, cause.to_string())
}

/// A failure that will last until a person acts.
fn lasting(cause: impl ToString) -> iceberg::Error {
    iceberg::Error::new(ErrorKind::PreconditionFailed, cause.to_string())
}

impl From<Trouble> for iceberg::Error {
    fn from(trouble: Trouble) -> Self {
        match trouble {
            Trouble::Passing(cause) => passing(cause),
            Trouble::Lasting(cause) => lasting(cause),
        }
    }
}

impl From<&iceberg::Error> for Trouble {
    /// The library wraps a storage error in errors of its own, so the whole chain is read.
    fn from(error: &iceberg::Error) -> Self {
        let causes =
            std::iter::successors(Some(error as &(dyn std::error::Error + 'static)), |cause| cause.source());
        let innermost =
            causes.filter_map(|cause| cause.downcast_ref::<iceberg::Error>()).last().unwrap_or(error);
        let cause = match std::error::Error::source(innermost) {
            Some(source) => format!("{}: {source}", innermost.message()),
            None => innermost.message().to_owned(),
        };
        let cause = cause.replace(char::is_control, " ");
        match innermost.kind() {
            ErrorKind::PreconditionFailed | ErrorKind::DataInvalid | ErrorKind::FeatureUnsupported => {
                Self::Lasting(cause)
            }
            _ => Self::Passing(cause),
        }
    }
}
