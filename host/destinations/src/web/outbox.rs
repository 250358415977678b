//! One partition's queue of records, cut into requests.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use hubcap_client::Event;
use hubcap_error::Reason;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use hubcap_processor::{Delivery, Writer};

/// The least time from one request to the next that is not full, so that a trickle shares requests.
const PACE: Duration = Duration::from_millis(100);

/// A record that awaits its verdict. Dropping it without one abandons its write.
pub(super) struct Record {
    delivery: Arc<Delivery>,
    /// Its position among the delivery's records.
    position: usize,
    index: usize,
    range: Range<usize>,
}

impl Record {
    pub fn bytes(&self) -> &[u8] {
        self.delivery.output.records.data().get(self.range.clone()).unwrap_or_default()
    }

    /// Its event's metadata, as the steps left it.
    pub fn metadata(&self) -> Option<Event<'_>> {
        self.delivery.output.records.event(self.position, self.delivery.events.view())
    }

    /// Whether `body` is its event's, byte for byte.
    pub fn has_body(&self, body: &[u8]) -> bool {
        self.delivery.events.get(self.index).is_some_and(|event| event.body() == body)
    }

    /// Whether nothing in it is masked, so that no reply to it may be logged.
    pub fn is_raw(&self) -> bool {
        self.delivery.output.is_raw
    }

    /// Makes a dead letter of its event.
    pub fn refuse(&self, reason: Reason) {
        self.delivery.ack.refuse(self.index, reason);
        settle(std::slice::from_ref(self));
    }
}

/// Says that consecutive `records` are done with.
pub(super) fn settle(records: &[Record]) {
    for run in records.chunk_by(|a, b| Arc::ptr_eq(&a.delivery, &b.delivery)) {
        if let Some(first) = run.first() {
            first.delivery.ack.settle(first.position..first.position + run.len());
        }
    }
}

/// The records end to end.
pub(super) fn concatenated(records: &[Record]) -> Vec<u8> {
    records.iter().map(Record::bytes).collect::<Vec<_>>().concat()
}

enum Message {
    Write(Arc<Delivery>),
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
        let Message::Write(delivery) = message else { return self.is_flushed = true };
        let mut end = 0;
        for (position, (index, bytes)) in delivery.output.records.iter().enumerate() {
            let record =
                Record { delivery: delivery.clone(), position, index, range: end..end + bytes.len() };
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
    fn write(&mut self, delivery: Delivery) {
        let _ = self.queue.send(Message::Write(Arc::new(delivery)));
    }

    fn flush(&mut self) {
        let _ = self.queue.send(Message::Flush);
    }
}
