//! A queue between two futures of one task.
//!
//! A channel would wake the task that is already running, and that rouses another thread for every
//! batch. This wakes nobody, so the task must poll the taker after the giver.

use std::collections::VecDeque;
use std::task::Poll;

use parking_lot::Mutex;

/// `None` marks the end.
pub(super) struct Handoff<T>(Mutex<VecDeque<Option<T>>>);

impl<T> Handoff<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn give(&self, item: T) {
        self.0.lock().push_back(Some(item));
    }

    pub fn end(&self) {
        self.0.lock().push_back(None);
    }

    pub async fn take(&self) -> Option<T> {
        std::future::poll_fn(|_| self.0.lock().pop_front().map_or(Poll::Pending, Poll::Ready)).await
    }
}
