//! Delays between attempts.

use std::time::Duration;

/// Delays that double up to a limit, with jitter so that instances do not retry in step.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    initial: Duration,
    limit: Duration,
    attempts: u32,
}

impl Backoff {
    /// Begins at `initial`.
    pub const fn new(initial: Duration, limit: Duration) -> Self {
        Self { initial, limit, attempts: 0 }
    }

    /// The next delay: between 80% and 100% of the nominal one.
    pub fn next_delay(&mut self) -> Duration {
        let nominal = self.initial.saturating_mul(2u32.saturating_pow(self.attempts)).min(self.limit);
        self.attempts = self.attempts.saturating_add(1);
        nominal.mul_f64(0.8 + 0.2 * fastrand::f64())
    }

    /// How many delays were handed out since the last reset.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Begins again, after a success.
    pub fn reset(&mut self) {
        self.attempts = 0;
    }
}
