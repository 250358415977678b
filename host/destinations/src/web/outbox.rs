//! One partition's queue of records, cut into requests.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hubcap_host::{Abandoned, Confirmation, Event, Refusal};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::{Records, Writer};

/// The least time from one request to the next that is not full, so that a trickle shares requests.
const PACE: Duration = Duration::from_millis(100);

/// One call of [`Writer::write`].
struct Job {
    records: Records,
    tally: Mutex<Tally>,
}

struct Tally {
    unsettled: usize,
    refusals: Vec<Refusal>,
    done: Option<oneshot::Sender<Vec<Refusal>>>,
}

/// A record that awaits its verdict. Dropping it without one abandons its write.
pub(super) struct Record {
    job: Arc<Job>,
    /// Its place in the lane.
    place: usize,
    index: usize,
    range: Range<usize>,
}

impl Record {
    pub fn bytes(&self) -> &[u8] {
        self.job.records.lane.data().get(self.range.clone()).unwrap_or_default()
    }

    /// The index of its event.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Its event's metadata, as the steps left it.
    pub fn metadata(&self) -> Option<Event<'_>> {
        self.job.records.lane.event(self.place, &self.job.records.events)
    }

    /// Whether `body` is its event's, byte for byte.
    pub fn has_body(&self, body: &[u8]) -> bool {
        self.job.records.events.get(self.index).is_some_and(|event| event.body() == body)
    }

    /// Whether nothing in it is masked, so that no reply to it may be logged.
    pub fn is_raw(&self) -> bool {
        self.job.records.lane.is_raw()
    }

    pub fn settle(&self, refusal: Option<Refusal>) {
        let mut tally = self.job.tally.lock();
        tally.refusals.extend(refusal);
        tally.unsettled -= 1;
        if tally.unsettled == 0
            && let Some(done) = tally.done.take()
        {
            let _ = done.send(std::mem::take(&mut tally.refusals));
        }
    }
}

/// The records end to end.
pub(super) fn concatenated(records: &[Record]) -> Vec<u8> {
    records.iter().map(Record::bytes).collect::<Vec<_>>().concat()
}

enum Message {
    Write(Arc<Job>),
    Flush,
}

pub(super) struct Outbox {
    inbox: mpsc::UnboundedReceiver<Message>,
    waiting: VecDeque<Record>,
    waiting_bytes: usize,
    is_flushed: bool,
    not_before: Instant,
}

impl Outbox {
    /// Runs `work` on a new outbox for as long as the writer lives.
    pub fn serve<F>(work: impl FnOnce(Self) -> F) -> Box<dyn Writer>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (queue, inbox) = mpsc::unbounded_channel();
        let (waiting, not_before) = (VecDeque::new(), Instant::now());
        let outbox = Self { inbox, waiting, waiting_bytes: 0, is_flushed: false, not_before };
        Box::new(Queue { queue, _worker: AbortOnDropHandle::new(tokio::spawn(work(outbox))) })
    }

    /// The next records, of up to `limit` bytes in all. A larger record comes alone.
    pub async fn next_request(&mut self, limit: usize) -> Option<Vec<Record>> {
        while self.waiting_bytes <= limit {
            if self.waiting.is_empty() {
                let message = self.inbox.recv().await?;
                self.accept(message);
                continue;
            }
            let deadline = if self.is_flushed { Instant::now() } else { self.not_before };
            match tokio::time::timeout_at(deadline, self.inbox.recv()).await {
                Ok(message) => self.accept(message?),
                Err(_) => break,
            }
        }
        let (mut request, mut bytes) = (Vec::new(), 0);
        while let Some(record) =
            self.waiting.pop_front_if(|record| bytes == 0 || bytes + size(record) <= limit)
        {
            bytes += size(&record);
            request.push(record);
        }
        (self.waiting_bytes, self.not_before) = (self.waiting_bytes - bytes, Instant::now() + PACE);
        Some(request)
    }

    fn accept(&mut self, message: Message) {
        let Message::Write(job) = message else { return self.is_flushed = true };
        let mut end = 0;
        for (place, (index, bytes)) in job.records.lane.records().enumerate() {
            let record = Record { job: job.clone(), place, index, range: end..end + bytes.len() };
            end = record.range.end;
            self.waiting_bytes += size(&record);
            self.waiting.push_back(record);
        }
    }
}

/// A template can render nothing, and that record still takes a place.
fn size(record: &Record) -> usize {
    record.range.len().max(1)
}

struct Queue {
    queue: mpsc::UnboundedSender<Message>,
    _worker: AbortOnDropHandle<()>,
}

impl Writer for Queue {
    fn write(&mut self, records: Records) -> Confirmation {
        let (done, settled) = oneshot::channel();
        let tally = Tally { unsettled: records.lane.len(), refusals: Vec::new(), done: Some(done) };
        let _ = self.queue.send(Message::Write(Arc::new(Job { records, tally: Mutex::new(tally) })));
        settled.map(|settled| settled.map_err(|_| Abandoned)).boxed()
    }

    fn flush(&mut self) {
        let _ = self.queue.send(Message::Flush);
    }
}
