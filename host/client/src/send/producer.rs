//! Keeps many requests in flight across keys and partitions, and never two within one.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::pack::{Request, pack};
use super::report::{Run, Submission};
use super::route::Route;
use super::transmit::{Transmitted, Transmitter, is_rejection};
use super::{OutgoingBatch, Receipt, RetryPolicy, SendStatus};
use crate::{Client, Error, ErrorKind};

const REQUESTS_IN_FLIGHT: usize = 256;
/// Events with no key gain more from several requests in flight than from full ones, and the hub
/// spreads requests, not events, over its partitions.
const UNORDERED_REQUEST_BYTES: usize = 256 << 10;

/// With many keys, a long queue is what lets events of one key share a request.
const QUEUED_BYTES_PER_ROUTE: usize = 8 << 10;
const SHORTEST_QUEUE_BYTES: usize = 512 << 10;
const LONGEST_QUEUE_BYTES: usize = 16 << 20;

/// One ordered stream of sends.
///
/// Once a request has failed for a reason that is not in its own events, nothing later is sent,
/// so the caller can send the remainder again without breaking the order of a key.
/// Dropping the producer abandons what has not gone out.
pub struct Producer {
    submissions: mpsc::UnboundedSender<Run>,
    window: Arc<AtomicUsize>,
    _abandon: DropGuard,
}

impl Client {
    /// Starts a stream of sends. Producers share the client's links.
    pub fn producer(&self, retry_policy: RetryPolicy) -> Producer {
        let (submissions, submitted) = mpsc::unbounded_channel();
        let abandoned = CancellationToken::new();
        let window = Arc::new(AtomicUsize::new(SHORTEST_QUEUE_BYTES));
        let scheduler = Scheduler {
            window: window.clone(),
            orders_everything: matches!(retry_policy, RetryPolicy::Endless(_)),
            transmitter: Arc::new(Transmitter::new(self.clone(), retry_policy, abandoned.clone())),
            queues: HashMap::new(),
            ready: VecDeque::new(),
            in_flight: FuturesUnordered::new(),
            bytes_in_flight: 0,
            limit: None,
            target: usize::MAX,
            failure: None,
        };
        tokio::spawn(scheduler.run(submitted));
        Producer { submissions, window, _abandon: abandoned.drop_guard() }
    }
}

impl Producer {
    /// How many bytes are worth having submitted and not yet answered. It follows the hub's distance
    /// and the number of keys.
    pub fn window(&self) -> usize {
        self.window.load(Ordering::Relaxed)
    }

    /// Queues `batch` behind those submitted before. The caller bounds the queue by awaiting receipts.
    pub fn submit(&self, batch: impl Into<Arc<OutgoingBatch>>) -> Receipt {
        let (run, receipt) = Submission::open(batch.into());
        let _ = self.submissions.send(run);
        receipt
    }
}

/// A queue exists while its route is either in `ready` or, if ordered, in flight.
struct Scheduler {
    transmitter: Arc<Transmitter>,
    window: Arc<AtomicUsize>,
    orders_everything: bool,
    queues: HashMap<Route, VecDeque<Run>>,
    ready: VecDeque<Route>,
    in_flight: FuturesUnordered<BoxFuture<'static, (Request, Transmitted)>>,
    bytes_in_flight: usize,
    limit: Option<usize>,
    /// Below `limit` once the hub has refused a request that its link said would fit.
    target: usize,
    failure: Option<Arc<Error>>,
}

impl Scheduler {
    async fn run(mut self, mut submitted: mpsc::UnboundedReceiver<Run>) {
        let mut paused_until = None;
        loop {
            let pause = OptionFuture::from(paused_until.map(tokio::time::sleep_until));
            tokio::select! {
                           biased;
                           run = submitted.recv() => match run {
                               Some(run) => self.enqueue(run),
                               None => break,
                           },
                           Some((request, transmitted)) = self.in_flight.next() => self.finish(request, transmitted),
            Some(()) = pause => {}
            }
            while let Ok(run) = submitted.try_recv() {
                self.enqueue(run);
            }
            paused_until = self.transmitter.pace.lock().paused_until();
            if paused_until.is_none() {
                self.launch().await;
            }
            let queue = SHORTEST_QUEUE_BYTES + self.queues.len() * QUEUED_BYTES_PER_ROUTE;
            self.window.store((self.byte_allowance() + queue).min(LONGEST_QUEUE_BYTES), Ordering::Relaxed);
        }
        self.stop(Arc::new(Error::interrupted("sending was stopped")));
        while let Some((request, transmitted)) = self.in_flight.next().await {
            self.finish(request, transmitted);
        }
    }

    fn enqueue(&mut self, mut rest: Run) {
        if let Some(failure) = &self.failure {
            return rest.fail(SendStatus::NotSent, failure);
        }
        let submission = rest.submission.clone();
        let (mut events, mut spelling) = (submission.batch.iter().peekable(), Vec::new());
        while let Some(first) = events.next() {
            let mut count = 1;
            while events
                .next_if(|event| event.key == first.key && event.partition == first.partition)
                .is_some()
            {
                count += 1;
            }
            Route::spell(&first, &mut spelling);
            let run = rest.take_front(count);
            match self.queues.get_mut(spelling.as_slice()) {
                Some(queue) => queue.push_back(run),
                None => self.queue_for(Route::spelled(&spelling)).push_back(run),
            }
        }
    }

    fn queue_for(&mut self, route: Route) -> &mut VecDeque<Run> {
        self.queues.entry(route).or_insert_with_key(|route| {
            self.ready.push_back(route.clone());
            VecDeque::new()
        })
    }

    async fn launch(&mut self) {
        while self.in_flight.len() < REQUESTS_IN_FLIGHT && self.bytes_in_flight < self.byte_allowance() {
            let Some(route) = self.ready.pop_front() else { return };
            let limit = match self.limit {
                Some(limit) => limit,
                None => match self.transmitter.size_limit(route.partition_id()).await {
                    Ok(limit) => *self.limit.insert(limit),
                    Err(error) => {
                        let runs = self.queues.remove(&route).unwrap_or_default();
                        self.fail(&route, runs, error, false);
                        continue;
                    }
                },
            };
            let is_ordered = self.is_ordered(&route);
            let Some(queue) = self.queues.get_mut(&route) else { continue };
            let target = if is_ordered { self.target } else { self.target.min(UNORDERED_REQUEST_BYTES) };
            let request = pack(&route, queue, limit, target);
            if request.is_none() || !is_ordered {
                self.requeue(route);
            }
            if let Some(request) = request {
                self.bytes_in_flight += request.message.len();
                let transmitter = self.transmitter.clone();
                let transmit = async move {
                    let transmitted = transmitter.transmit(&request).await;
                    (request, transmitted)
                };
                self.in_flight.push(transmit.boxed());
            }
        }
    }

    fn byte_allowance(&self) -> usize {
        self.transmitter.pace.lock().byte_allowance
    }

    fn finish(&mut self, request: Request, transmitted: Transmitted) {
        let Request { route, runs, message, .. } = request;
        let bytes = message.len();
        self.bytes_in_flight -= bytes;
        let events: usize = runs.iter().map(|run| run.events.len()).sum();
        match transmitted {
            Transmitted::Accepted { resent } => runs.into_iter().for_each(|run| run.succeed(resent)),
            Transmitted::Throttled => self.put_back(&route, runs),
            Transmitted::Failed { error, .. } if error.kind == ErrorKind::TooLarge && events > 1 => {
                self.target = self.target.min(bytes / 2);
                self.put_back(&route, runs);
            }
            // The hub does not say which event it means, so halving finds it.
            Transmitted::Failed { error, .. } if error.kind == ErrorKind::BadEvent && events > 1 => {
                self.put_back(&route, Run::halve(runs, events));
            }
            Transmitted::Failed { error, unanswered } => self.fail(&route, runs, error, unanswered),
        }
        if self.is_ordered(&route) {
            self.requeue(route);
        }
    }

    fn put_back(&mut self, route: &Route, runs: Vec<Run>) {
        let queue = self.queue_for(route.clone());
        runs.into_iter().rev().for_each(|run| queue.push_front(run));
        if let Some(failure) = self.failure.clone() {
            self.stop(failure);
        }
    }

    fn is_ordered(&self, route: &Route) -> bool {
        self.orders_everything || !route.is_any()
    }

    fn requeue(&mut self, route: Route) {
        if self.queues.get(&route).is_some_and(|queue| !queue.is_empty()) {
            self.ready.push_back(route);
        } else {
            self.queues.remove(&route);
        }
    }

    fn fail(&mut self, route: &Route, runs: impl IntoIterator<Item = Run>, error: Error, unanswered: bool) {
        let status = match (unanswered, is_rejection(&error, route.partition_id())) {
            (true, _) => SendStatus::Unknown,
            (false, true) => SendStatus::Rejected,
            (false, false) => SendStatus::NotSent,
        };
        let error = Arc::new(error);
        runs.into_iter().for_each(|mut run| run.fail(status, &error));
        if status != SendStatus::Rejected {
            self.stop(error);
        }
    }

    fn stop(&mut self, error: Arc<Error>) {
        let failure = self.failure.get_or_insert(error);
        self.ready.clear();
        self.queues
            .drain()
            .flat_map(|(_, queue)| queue)
            .for_each(|mut run| run.fail(SendStatus::NotSent, failure));
    }
}
