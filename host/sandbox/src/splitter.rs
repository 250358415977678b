//! Takes a batch through the guest in as few calls as it can, so that an input that traps the
//! guest takes no other input with it.

use std::ops::Range;

use crate::guest::Version;
use crate::{Connector, Error, Fault, Rejection};

/// This many in a row is a bad version and not bad input.
const FAULTS_BEFORE_PAUSE: u32 = 100;
const CALM_CALLS_BEFORE_GROWING: u32 = 16;

/// A batch that the guest can take any part of.
pub(crate) trait Job {
    type Part;

    fn run(
        &self,
        version: &Version,
        range: Range<usize>,
    ) -> impl Future<Output = Result<Self::Part, Error>> + Send;

    /// The part that stands for one input that the guest cannot survive.
    fn give_up_on(&self, version: &Version, rejection: Rejection) -> Self::Part;

    fn rejections(part: &Self::Part) -> &[Rejection];
}

pub(crate) struct Splitter {
    size: usize,
    /// Falls when a call is too much as a whole, as with a time limit, so that is not tried at every batch.
    ceiling: usize,
    calm_calls: u32,
    faults_in_a_row: u32,
}

impl Default for Splitter {
    fn default() -> Self {
        Self { size: usize::MAX, ceiling: usize::MAX, calm_calls: 0, faults_in_a_row: 0 }
    }
}

impl Splitter {
    /// Processes a first part of `rest`, and takes it off.
    pub async fn next<J: Job>(
        &mut self,
        connector: &Connector,
        job: &J,
        rest: &mut Range<usize>,
    ) -> Result<J::Part, Error> {
        // An old instance may trap for reasons of its own, so a lone input gets a second try.
        let mut is_last_try = self.faults_in_a_row > 0;
        loop {
            let range = rest.start..rest.start + rest.len().min(self.size);
            let fault = match connector.run_guarded(job, range.clone()).await {
                Ok(part) => {
                    self.note_success();
                    rest.start = range.end;
                    return Ok(part);
                }
                Err(Error::Fault(fault)) if !matches!(fault, Fault::Contract(_)) => fault,
                Err(error) => return Err(error),
            };
            self.calm_calls = 0;
            if range.len() > 1 {
                tracing::debug!(%fault, inputs = range.len(), "halving the batch");
                (self.size, self.ceiling) = (range.len() / 2, range.len() / 2);
            } else if !std::mem::replace(&mut is_last_try, true) {
                tracing::warn!(%fault, "trying again in a new instance");
            } else if self.faults_in_a_row + 1 >= FAULTS_BEFORE_PAUSE {
                *self = Self::default();
                return Err(Error::Paused(format!("{FAULTS_BEFORE_PAUSE} events in a row failed: {fault}")));
            } else {
                (self.size, self.ceiling, self.faults_in_a_row) = (1, usize::MAX, self.faults_in_a_row + 1);
                rest.start = range.end;
                return Ok(job.give_up_on(
                    &connector.version(),
                    Rejection { index: range.start, reason: fault.to_string() },
                ));
            }
        }
    }

    fn note_success(&mut self) {
        (self.faults_in_a_row, self.calm_calls) = (0, (self.calm_calls + 1) % CALM_CALLS_BEFORE_GROWING);
        if self.calm_calls == 0 {
            self.ceiling = self.ceiling.saturating_mul(2);
        }
        self.size = self.size.saturating_mul(2).min(self.ceiling);
    }
}
