//! The buffer that received events gather in.

use hubcap_amqp::table::Received;
use parking_lot::Mutex;

/// A batch ends here, so that it stays in the processor's cache on its way through the guest.
pub(super) const BATCH_BYTES: usize = 192 << 10;
/// So few of these fit a batch that it can grow by exactly one at a time.
const LARGE_EVENT_BYTES: usize = BATCH_BYTES / 4;
const FULL_BUFFER_BYTES: usize = BATCH_BYTES + (8 << 10);
const SPARE_BUFFERS: usize = 24;

/// Allocators give buffers of this size back to the system, and faulting them in again costs more than filling them.
static SPARES: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

#[derive(Debug, Default)]
pub(super) struct Chunk {
    pub data: Vec<u8>,
    pub rows: Vec<Received>,
    /// The bytes and events of the chunk before, which this one is likely to match.
    expected: (usize, usize),
}

impl Chunk {
    #[inline]
    pub fn push(&mut self, message: &[u8]) {
        let start = self.data.len();
        if self.data.capacity() - start < message.len() {
            self.grow(message.len());
        }
        self.data.extend_from_slice(message);
        self.rows.push(Received::index(&self.data, start));
    }

    /// A large message that came in several frames need not be copied again.
    pub fn push_owned(&mut self, message: Vec<u8>) {
        let is_snug = message.capacity() - message.len() <= message.len() / 8;
        if self.rows.is_empty() && message.len() >= BATCH_BYTES && is_snug {
            self.data = message;
            self.rows.push(Received::index(&self.data, 0));
        } else {
            self.push(&message);
        }
    }

    /// The budget counts only the bytes in use, so a buffer must not double past what a batch can hold.
    #[cold]
    fn grow(&mut self, event_bytes: usize) {
        let (bytes, events) = std::mem::take(&mut self.expected);
        self.rows.reserve(events);
        match BATCH_BYTES.checked_sub(self.data.len()) {
            Some(_) if event_bytes >= LARGE_EVENT_BYTES => self.data.reserve_exact(event_bytes),
            Some(_) if bytes >= BATCH_BYTES / 2 => {
                self.data = SPARES.lock().pop().unwrap_or_else(|| Vec::with_capacity(FULL_BUFFER_BYTES));
            }
            Some(room) => self.data.reserve_exact(self.data.len().max(bytes).min(room) + event_bytes),
            // Not a batch from a link, which would have ended by now.
            None => self.data.reserve(event_bytes),
        }
    }

    /// An empty chunk for the events that follow these.
    pub fn successor(&self) -> Self {
        Self { data: Vec::new(), rows: Vec::new(), expected: (self.data.len(), self.rows.len()) }
    }

    /// What it costs the budget.
    #[inline]
    pub fn weight(&self) -> usize {
        self.data.len() + size_of_val(self.rows.as_slice())
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if self.data.capacity() == FULL_BUFFER_BYTES {
            let mut spares = SPARES.lock();
            if spares.len() < SPARE_BUFFERS {
                self.data.clear();
                spares.push(std::mem::take(&mut self.data));
            }
        }
    }
}
