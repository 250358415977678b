//! Moves bytes between the socket and the sessions, and keeps both sides' idle timers.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hubcap_amqp::frame::{self, Frame, Unit};
use hubcap_amqp::{Reader, code};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::Error;
use crate::handshake::Negotiated;
use crate::sessions::{Router, Sessions};

const READ_BYTES: usize = 256 << 10;
/// Larger than what is announced: a server that ignores the announcement does no harm up to here.
const LARGEST_FRAME: usize = 2 << 20;
const HEARTBEAT: [u8; 8] = [0, 0, 0, 8, 2, frame::AMQP, 0, 0];
/// How long the socket may go unread for lack of memory. Replies and other partitions wait meanwhile.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const PAUSE_STEP: Duration = Duration::from_millis(1);

/// Whether a connection is alive, and if not, why.
#[derive(Debug, Default)]
pub(crate) struct Liveness {
    cause: OnceLock<Error>,
    ended: CancellationToken,
    reads: AtomicU64,
}

impl Liveness {
    /// Ends the connection, and returns the first cause that was given.
    pub fn close(&self, cause: Error) -> Error {
        let first = self.cause.get_or_init(|| cause).clone();
        self.ended.cancel();
        first
    }

    pub fn is_closed(&self) -> bool {
        self.cause.get().is_some()
    }

    pub async fn ended(&self) -> Error {
        self.ended.cancelled().await;
        self.close(Error::interrupted("the connection was closed"))
    }

    /// A count that moves whenever the hub is heard.
    pub fn reads(&self) -> u64 {
        self.reads.load(Ordering::Relaxed)
    }

    fn note_read(&self) {
        self.reads.fetch_add(1, Ordering::Relaxed);
    }
}

/// Pumps until the connection ends.
pub(crate) async fn run(
    stream: Negotiated,
    sessions: Arc<Sessions>,
    idle_timeout: Duration,
    liveness: Arc<Liveness>,
) {
    let inbound = Inbound {
        router: Router::new(sessions.clone()),
        sessions: &sessions,
        liveness: &liveness,
        idle_timeout,
        beat: idle_timeout / 4,
        pauses: None,
    };
    let (reads, writes) = tokio::io::split(stream.socket);
    let cause = tokio::select! {
        biased;
        Err(error) = sessions.outbox.write_to(writes) => Error::lost(error),
        Err(error) = inbound.run(reads, stream.unread) => error,
        cause = liveness.ended() => cause,
    };
    sessions.fail_all(&liveness.close(cause));
}

struct Inbound<'a> {
    router: Router,
    sessions: &'a Sessions,
    liveness: &'a Liveness,
    idle_timeout: Duration,
    beat: Duration,
    /// When the present run of pauses began, and when the last one ended.
    pauses: Option<(Instant, Instant)>,
}

impl Inbound<'_> {
    async fn run(mut self, mut socket: impl AsyncRead + Unpin, mut buffer: Vec<u8>) -> Result<(), Error> {
        buffer.reserve(READ_BYTES);
        let (mut reads, mut silent_since) = (0, Instant::now());
        let mut timer = std::pin::pin!(tokio::time::sleep(self.beat));
        loop {
            tokio::select! {
                // The socket comes first, so that a suspended process does not wake to call it dead.
                biased;
                count = socket.read_buf(&mut buffer) => {
                    if count.map_err(Error::lost)? == 0 {
                        return Err(Error::interrupted("the hub closed the connection"));
                    }
                    self.liveness.note_read();
                    let beat = self.beat;
                    let used = self.sort(&buffer)?;
                    buffer.drain(..used);
                    buffer.reserve(READ_BYTES / 2);
                    if self.beat != beat {
                        timer.as_mut().reset(Instant::now() + self.beat);
                    }
                    if self.router.end_read()? {
                        self.pause().await;
                    }
                }
                () = &mut timer => {}
            }
            let now = Instant::now();
            if now < timer.deadline() {
                continue;
            }
            if std::mem::replace(&mut reads, self.liveness.reads()) != reads {
                silent_since = now;
            } else if now - silent_since >= self.idle_timeout {
                return Err(Error::interrupted(format!("the hub was silent for {:?}", self.idle_timeout)));
            } else if now - silent_since >= self.idle_timeout / 2 {
                // The hub's heartbeats cannot be asked to come as often as a short timeout needs.
                self.sessions.ping();
            }
            self.sessions.outbox.push(&HEARTBEAT);
            timer.as_mut().reset(now + self.beat);
        }
    }

    /// Leaves the socket unread while a link holds more than the budget covers. If that lasts, the link gives up the excess.
    async fn pause(&mut self) {
        let now = Instant::now();
        let began =
            self.pauses.filter(|(_, ended)| now - *ended < LONGEST_PAUSE).map_or(now, |(began, _)| began);
        while self.router.is_overflowing() && began.elapsed() < LONGEST_PAUSE {
            tokio::time::sleep(PAUSE_STEP).await;
            self.liveness.note_read();
        }
        self.router.shed();
        self.pauses = Some((began, Instant::now()));
    }

    /// Hands each whole frame to its owner, and says how many bytes that was.
    fn sort(&mut self, bytes: &[u8]) -> Result<usize, Error> {
        let mut rest = bytes;
        while let Some((unit, length)) = frame::split(rest, LARGEST_FRAME)? {
            rest = rest.get(length..).unwrap_or_default();
            match unit {
                Unit::Header(&frame::AMQP_HEADER) | Unit::Frame(Frame { body: [], .. }) => {}
                Unit::Frame(Frame { kind: frame::AMQP, channel, body }) => {
                    self.take(channel, Reader::new(body))?
                }
                _ => return Err(Error::interrupted("the server does not speak AMQP 1.0")),
            }
        }
        Ok(bytes.len() - rest.len())
    }

    #[inline]
    fn take(&mut self, channel: u16, mut body: Reader<'_>) -> Result<(), Error> {
        match body.descriptor()? {
            code::OPEN => self.on_open(body),
            code::CLOSE => Err(Error::read(body.list()?.field()?)?
                .unwrap_or_else(|| Error::interrupted("the hub closed the connection"))),
            performative => self.router.route(channel, performative, body),
        }
    }

    fn on_open(&mut self, mut body: Reader<'_>) -> Result<(), Error> {
        let mut fields = body.list()?;
        let (_container, _hostname) = (fields.field()?, fields.field()?);
        let frame_bytes = fields.uint_field()?.unwrap_or(u32::MAX);
        if frame_bytes < Sessions::SMALLEST_FRAME_BYTES {
            return Err(Error::interrupted("the hub asks for frames smaller than AMQP allows"));
        }
        self.sessions.limit(frame_bytes, fields.uint_field()?.unwrap_or(u32::MAX));
        if let Some(millis) = fields.uint_field()?.filter(|millis| *millis > 0) {
            self.beat = self.beat.min(Duration::from_millis(u64::from(millis) / 2 + 1));
        }
        Ok(())
    }
}
