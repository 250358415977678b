//! Whole frames on their way to the socket.

use std::io::{self, IoSlice};
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use hubcap_amqp::frame;
use parking_lot::Mutex;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;

/// Copying less than this is quicker than handing the kernel one more slice.
const SHARED_PAYLOAD_BYTES: usize = 4 << 10;

/// Encoded frames. A large payload is shared with its message, and not copied.
#[derive(Debug, Default)]
pub(crate) struct Frames {
    pub bytes: Vec<u8>,
    /// Each payload, after the place in `bytes` where it belongs.
    payloads: Vec<(usize, Bytes)>,
}

impl Frames {
    /// Appends one frame.
    pub fn push_with_payload(&mut self, channel: u16, performative: &[u8], payload: Bytes) {
        self.bytes.extend_from_slice(&frame::header(
            frame::AMQP,
            channel,
            performative.len() + payload.len(),
        ));
        self.bytes.extend_from_slice(performative);
        if payload.len() < SHARED_PAYLOAD_BYTES {
            self.bytes.extend_from_slice(&payload);
        } else {
            self.payloads.push((self.bytes.len(), payload));
        }
    }

    /// The stream in order.
    pub fn slices(&self) -> Vec<IoSlice<'_>> {
        let (mut slices, mut start) = (Vec::with_capacity(2 * self.payloads.len() + 1), 0);
        for (place, payload) in &self.payloads {
            slices.extend([self.bytes.get(start..*place).unwrap_or_default(), payload].map(IoSlice::new));
            start = *place;
        }
        slices.extend(self.bytes.get(start..).filter(|rest| !rest.is_empty()).map(IoSlice::new));
        slices
    }
}

/// All frames that gather during one write go out in the next.
#[derive(Debug, Default)]
pub(crate) struct Outbox {
    frames: Mutex<Frames>,
    filled: Notify,
    /// Nothing may follow `close`.
    is_closed: AtomicBool,
}

impl Outbox {
    pub fn push(&self, frames: &[u8]) {
        self.take_from(&mut Frames { bytes: frames.to_vec(), payloads: Vec::new() });
    }

    /// Appends `frame`, and discards all that comes after it.
    pub fn push_last(&self, frame: &[u8]) {
        let mut frames = self.frames.lock();
        if !self.is_closed.swap(true, Ordering::Relaxed) {
            frames.bytes.extend_from_slice(frame);
            self.filled.notify_one();
        }
    }

    /// Leaves `frames` empty.
    #[inline]
    pub fn take_from(&self, frames: &mut Frames) {
        if !frames.bytes.is_empty() {
            self.append(frames);
        }
    }

    fn append(&self, frames: &mut Frames) {
        {
            let Frames { bytes, payloads } = &mut *self.frames.lock();
            if self.is_closed.load(Ordering::Relaxed) {
                return *frames = Frames::default();
            }
            payloads.extend(frames.payloads.drain(..).map(|(place, payload)| (bytes.len() + place, payload)));
            bytes.append(&mut frames.bytes);
        }
        self.filled.notify_one();
    }

    /// Runs until the socket fails.
    pub async fn write_to(&self, mut socket: impl AsyncWrite + Unpin) -> io::Result<()> {
        let mut frames = Frames::default();
        loop {
            self.filled.notified().await;
            std::mem::swap(&mut frames, &mut *self.frames.lock());
            let mut slices = frames.slices();
            let mut rest = slices.as_mut_slice();
            while !rest.is_empty() {
                match socket.write_vectored(rest).await? {
                    0 => return Err(io::ErrorKind::WriteZero.into()),
                    count => IoSlice::advance_slices(&mut rest, count),
                }
            }
            socket.flush().await?;
            frames.bytes.clear();
            frames.payloads.clear();
        }
    }
}
