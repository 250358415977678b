//! What `hubcap consume` delivers to: standard output, up to a number of records.

use std::sync::Arc;

use hubcap_destinations::Lines;
use hubcap_host::processor::{Delivery, Destination, Stream, Writer};
use indicatif::ProgressBar;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::output;

/// Two batches a partition: one being written, and the next ready.
const UNPRINTED_BYTES: usize = 900 << 10;

#[derive(Clone)]
pub struct Printer {
    lines: Lines,
    progress: ProgressBar,
    wanted: Arc<Mutex<usize>>,
    /// Cancelled once the last record that is wanted has been handed over.
    pub has_enough: CancellationToken,
}

impl Printer {
    /// A printer of at most `wanted` records.
    pub fn new(lines: Lines, wanted: usize) -> Self {
        let has_enough = CancellationToken::new();
        if wanted == 0 {
            has_enough.cancel();
        }
        Self {
            lines,
            progress: output::progress("records", true),
            wanted: Arc::new(wanted.into()),
            has_enough,
        }
    }

    /// Ends printing, after what has been handed over.
    pub async fn finish(&self) {
        *self.wanted.lock() = 0;
        self.lines.drained().await;
        self.progress.finish_and_clear();
    }
}

impl Destination for Printer {
    fn writer(&self, stream: Stream) -> Box<dyn Writer> {
        Box::new(PartitionPrinter { printer: self.clone(), stream: Arc::new(stream) })
    }

    fn window_bytes(&self) -> usize {
        UNPRINTED_BYTES
    }
}

struct PartitionPrinter {
    printer: Printer,
    stream: Arc<Stream>,
}

impl Writer for PartitionPrinter {
    fn write(&mut self, delivery: Delivery) {
        let Printer { lines, progress, wanted, has_enough } = &self.printer;
        let (mut wanted, records) = (wanted.lock(), &delivery.output.records);
        if *wanted == 0 {
            return delivery.ack.confirm();
        }
        log_rejections(&self.stream.context.partition, &delivery);
        let count = records.len().min(*wanted);
        let length = match count == records.len() {
            true => records.data().len(),
            false => records.iter().take(count).map(|(_, record)| record.len()).sum(),
        };
        if !progress.is_hidden() {
            progress.inc(count as u64);
        }
        lines.write(&self.stream, delivery, length);
        *wanted -= count;
        if *wanted == 0 {
            has_enough.cancel();
        }
    }
}

fn log_rejections(partition: &str, delivery: &Delivery) {
    for rejection in &delivery.rejections {
        let Some(event) = delivery.events.get(rejection.index) else { continue };
        let (sequence_number, offset) = (event.sequence_number(), event.offset());
        tracing::warn!(
            partition,
            sequence_number,
            offset,
            "skipped an event: {}",
            output::printable(&rejection.reason)
        );
    }
}
