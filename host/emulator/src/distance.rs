//! Makes a socket behave as one to a distant hub.
//!
//! The whole round trip is spent on the way to the client, who cannot tell the difference.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::PollSemaphore;

/// Stands for the TCP window. At 80 ms it allows 800 MB a second.
const BYTES_IN_FLIGHT: usize = 64 << 20;
const LARGEST_WRITE: usize = 1 << 20;

pub(crate) struct DelayedWriter {
    round_trip: Duration,
    window: PollSemaphore,
    in_flight: mpsc::UnboundedSender<(Instant, Vec<u8>, OwnedSemaphorePermit)>,
}

/// A writer, and the work that passes its bytes on to `socket`. That ends after the writer is dropped.
pub(crate) fn delay(
    mut socket: impl AsyncWrite + Unpin,
    round_trip: Duration,
) -> (DelayedWriter, impl Future<Output = io::Result<()>>) {
    let (in_flight, mut arriving) = mpsc::unbounded_channel();
    let window = PollSemaphore::new(Arc::new(Semaphore::new(BYTES_IN_FLIGHT)));
    let writer = DelayedWriter { round_trip, window, in_flight };
    let relay = async move {
        while let Some((due, bytes, _window)) = arriving.recv().await {
            if due > Instant::now() {
                sleep_until(due).await;
            }
            socket.write_all(&bytes).await?;
        }
        Ok(())
    };
    (writer, relay)
}

impl AsyncWrite for DelayedWriter {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let bytes = bytes.get(..LARGEST_WRITE).unwrap_or(bytes);
        let permit = ready!(self.window.poll_acquire_many(cx, bytes.len() as u32));
        let sent = permit.and_then(|permit| {
            self.in_flight.send((Instant::now() + self.round_trip, bytes.to_vec(), permit)).ok()
        });
        Poll::Ready(sent.map(|()| bytes.len()).ok_or(io::ErrorKind::BrokenPipe.into()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
