//! What became of the events that were submitted.

use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use hubcap_error::SendStatus;

use super::OutgoingBatch;
use crate::Error;

/// What became of one batch. Every event that no failure names was accepted by the hub.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SendReport {
    /// How many events the hub accepted.
    pub sent: usize,
    /// How many of those were sent again after an attempt with no answer, and so may be there twice.
    pub resent: usize,
    /// The other events, in order.
    pub failures: Vec<Failure>,
}

/// An event that the hub is not known to have accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// Its place in the batch.
    pub index: usize,
    /// The number that its maker gave it.
    pub origin: u32,
    /// Whether it is in the hub.
    pub status: SendStatus,
    /// Why.
    pub error: Arc<Error>,
}

/// Resolves once every event of a batch has a status. Dropping it does not stop the sending.
#[derive(Debug)]
pub struct Receipt(oneshot::Receiver<SendReport>);

impl Future for Receipt {
    type Output = SendReport;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<SendReport> {
        Pin::new(&mut self.0).poll(cx).map(Result::unwrap_or_default)
    }
}

/// A batch on its way. The report goes out when the last run of it is dropped.
pub(super) struct Submission {
    pub batch: Arc<OutgoingBatch>,
    report: Mutex<SendReport>,
    reply: Option<oneshot::Sender<SendReport>>,
}

impl Submission {
    pub fn open(batch: Arc<OutgoingBatch>) -> (Run, Receipt) {
        let (reply, receipt) = oneshot::channel();
        let events = 0..batch.len();
        let submission = Arc::new(Self { batch, report: Mutex::default(), reply: Some(reply) });
        (Run { submission, events, ends_request: false }, Receipt(receipt))
    }
}

impl Drop for Submission {
    fn drop(&mut self) {
        let mut report = std::mem::take(self.report.get_mut());
        report.failures.sort_by_key(|failure| failure.index);
        if let Some(reply) = self.reply.take() {
            let _ = reply.send(report);
        }
    }
}

/// Consecutive events of a submission that have no fate yet. Dropping it cannot lose count of them.
pub(super) struct Run {
    pub submission: Arc<Submission>,
    pub events: Range<usize>,
    /// No later event may share a request with these.
    pub ends_request: bool,
}

impl Run {
    /// Splits off the first `count` events.
    pub fn take_front(&mut self, count: usize) -> Self {
        let events = self.events.start..(self.events.start + count).min(self.events.end);
        self.events.start = events.end;
        Self {
            submission: self.submission.clone(),
            events,
            ends_request: self.ends_request && self.events.is_empty(),
        }
    }

    /// Marks `runs`, which hold `events` in all, so that they go in two requests.
    pub fn halve(runs: Vec<Self>, events: usize) -> Vec<Self> {
        let (mut marked, mut first_half) = (Vec::new(), events / 2);
        for mut run in runs {
            if (1..=run.events.len()).contains(&first_half) {
                marked.push(run.take_front(std::mem::take(&mut first_half)));
                marked.iter_mut().rev().take(1).for_each(|last| last.ends_request = true);
            }
            first_half = first_half.saturating_sub(run.events.len());
            marked.extend(Some(run).filter(|run| !run.events.is_empty()));
        }
        marked.iter_mut().rev().take(1).for_each(|last| last.ends_request = true);
        marked
    }

    pub fn succeed(mut self, resent: bool) {
        let count = std::mem::take(&mut self.events).len();
        let mut report = self.submission.report.lock();
        report.sent += count;
        report.resent += if resent { count } else { 0 };
    }

    pub fn fail(&mut self, status: SendStatus, error: &Arc<Error>) {
        let batch = &self.submission.batch;
        let failures = std::mem::take(&mut self.events).filter_map(|index| {
            Some(Failure { index, origin: batch.get(index)?.origin, status, error: error.clone() })
        });
        self.submission.report.lock().failures.extend(failures);
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if !self.events.is_empty() {
            self.fail(SendStatus::Unknown, &Arc::new(Error::interrupted("sending was stopped")));
        }
    }
}
