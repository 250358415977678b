//! Sizes the output of a large `split` from its first records.
//!
//! A buffer that grows is copied, and the sandbox never gets the old one's memory back. Growing step by
//! step would take up to four times what the records need.

use super::target::Collected;
use crate::json::Document;

/// The first of this many parts of the array is the sample.
const PARTS: usize = 16;

pub struct Forecast {
    /// The length of each buffer before the array. Empty once room is made.
    before: Vec<usize>,
    elements: usize,
    bytes: usize,
}

impl Forecast {
    pub fn new(collected: &mut [Collected]) -> Self {
        let before = collected.iter_mut().flat_map(Collected::buffers).map(|buffer| buffer.len()).collect();
        Self { before, elements: 0, bytes: 0 }
    }

    /// Counts an element that was emitted. If it completes the sample, makes room for the other parts.
    pub fn note(&mut self, collected: &mut [Collected], array: &Document<'_>, element: &[u8]) {
        self.elements += 1;
        self.bytes += element.len() + 1;
        // The further of the two measures, so that uneven elements do not inflate the forecast.
        let done =
            (self.elements as f64 / array.len() as f64).max(self.bytes as f64 / array.json.len() as f64);
        if done * PARTS as f64 >= 1.0 {
            for (before, buffer) in
                self.before.drain(..).zip(collected.iter_mut().flat_map(Collected::buffers))
            {
                let whole = buffer.len().saturating_sub(before) as f64 / done;
                // With one part to spare.
                buffer.reserve_exact((whole * (1.0 - done + 1.0 / PARTS as f64)) as usize);
            }
        }
    }
}
