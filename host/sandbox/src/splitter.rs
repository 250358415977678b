//! Takes a batch through the guest in as few calls as it can, so that an input that stops the guest takes no other
//! input with it.
//!
//! An ordinary call gets a fraction of the limits. If it fails, the batch is halved until one input is left. Only that
//! input gets the full limits, and only one at a time does. So a bad input costs about one time limit, and the memory
//! of one large call.

use std::ops::Range;

use hubcap_config::Limits;
use hubcap_error::{Error, Fault, Reason};
use hubcap_processor::Rejection;

use crate::instance::Allowance;
use crate::version::KEPT_GROWTH_BYTES;
use crate::{Version, VersionHistory};

/// This many in a row is a bad version and not bad input.
const FAULTS_BEFORE_PAUSE: u32 = 100;
const CALM_CALLS_BEFORE_GROWING: u32 = 16;
/// An ordinary call may run for this part of the time limit.
const ORDINARY_TIME_DIVISOR: u32 = 8;
/// A call on the way to a bad input may run for this part.
const SEARCH_TIME_DIVISOR: u32 = 50;
const ORDINARY_OUTPUT_BYTES: usize = 8 << 20;
/// An ordinary call also gets this many times its input, in memory and in output.
const BYTES_PER_INPUT_BYTE: usize = 4;

/// A batch that the guest can take any part of.
pub trait Splittable: Sync {
    /// The result for some of its inputs.
    type Part;

    /// One call of `version`.
    fn run(
        &self,
        version: &Version,
        range: Range<usize>,
        allowance: Allowance,
    ) -> impl Future<Output = Result<Self::Part, Error>> + Send;

    /// The size of these inputs.
    fn input_bytes(&self, range: Range<usize>) -> usize;

    /// The part that stands for one input that the guest cannot survive.
    fn give_up_on(&self, version: &Version, rejection: Rejection) -> Self::Part;

    /// The inputs of `part` that failed.
    fn rejections(part: &Self::Part) -> &[Rejection];
}

/// What one stream has learnt of how much to give the guest at once.
pub struct Splitter {
    size: usize,
    /// Falls when a call is too much as a whole, so that is not tried at every batch.
    ceiling: usize,
    /// How many of the next inputs were in a call that failed.
    suspects: usize,
    calm_calls: u32,
    faults_in_a_row: u32,
}

impl Default for Splitter {
    fn default() -> Self {
        Self { size: usize::MAX, ceiling: usize::MAX, suspects: 0, calm_calls: 0, faults_in_a_row: 0 }
    }
}

impl Splitter {
    /// Processes a first part of `rest`, and takes it off.
    pub async fn next<B: Splittable>(
        &mut self,
        history: &VersionHistory,
        batch: &B,
        rest: &mut Range<usize>,
    ) -> Result<B::Part, Error> {
        let sandbox = history.current().sandbox.clone();
        let limits = sandbox.policy.limits;
        loop {
            let range = rest.start..rest.start + rest.len().min(self.size);
            let allowance = self.allowance(limits, batch.input_bytes(range.clone()));
            let mut outcome = history.run(batch, range.clone(), allowance, false).await;
            if range.len() == 1 && stopped(&outcome).is_some() {
                // This is also the second try in case an old instance trapped for reasons of its own.
                let _permit = sandbox.large_call_permit.acquire().await;
                outcome = Box::pin(history.run(batch, range.clone(), Allowance::full(limits), true)).await;
            }
            let Some(fault) = stopped(&outcome).cloned() else {
                let part = outcome?;
                self.note_success(range.len());
                rest.start = range.end;
                return Ok(part);
            };
            if range.len() > 1 {
                tracing::debug!(%fault, inputs = range.len(), "halving the batch");
                let half = range.len() / 2;
                *self = Self { size: half, ceiling: half, suspects: range.len(), calm_calls: 0, ..*self };
                continue;
            }
            *self = Self { size: 1, faults_in_a_row: self.faults_in_a_row + 1, ..Self::default() };
            if self.faults_in_a_row >= FAULTS_BEFORE_PAUSE {
                *self = Self::default();
                return Err(Error::paused(format!("{FAULTS_BEFORE_PAUSE} events in a row failed: {fault}")));
            }
            rest.start = range.end;
            let reason = match &fault {
                // A guest's last words may quote the event.
                Fault::Trap(_) => Reason::private(fault.to_string(), "the connector trapped"),
                _ => Reason::new(fault.to_string(), None),
            };
            return Ok(batch.give_up_on(
                &history.current(),
                Rejection { index: range.start, destination: None, failed: None, reason },
            ));
        }
    }

    fn allowance(&self, limits: Limits, input_bytes: usize) -> Allowance {
        let (full, extra) = (Allowance::full(limits), BYTES_PER_INPUT_BYTE * input_bytes);
        Allowance {
            time: full.time / if self.suspects > 0 { SEARCH_TIME_DIVISOR } else { ORDINARY_TIME_DIVISOR },
            growth_bytes: KEPT_GROWTH_BYTES + extra,
            output_bytes: full.output_bytes.min(ORDINARY_OUTPUT_BYTES + extra),
        }
    }

    fn note_success(&mut self, inputs: usize) {
        self.faults_in_a_row = 0;
        self.suspects = self.suspects.saturating_sub(inputs);
        self.calm_calls = (self.calm_calls + 1) % CALM_CALLS_BEFORE_GROWING;
        if self.calm_calls == 0 {
            self.ceiling = self.ceiling.saturating_mul(2);
        }
        self.size = self.size.saturating_mul(2).min(self.ceiling);
    }
}

/// The fault, if it may be the doing of an input. A broken contract is the connector's own.
fn stopped<T>(outcome: &Result<T, Error>) -> Option<&Fault> {
    match outcome {
        Err(Error::Fault(fault)) if !matches!(fault, Fault::Contract(_)) => Some(fault),
        _ => None,
    }
}
