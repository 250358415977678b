//! Moves bytes between the socket, fe2o3-amqp and our own sessions.
//!
//! It always reads the socket, whoever is slow. Since only it sees all traffic, it also keeps
//! both sides' idle timers.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hubcap_amqp::frame::{self, Frame, Unit};
use hubcap_amqp::{Reader, code};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, DuplexStream, Join};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::Error;
use crate::outbox::{LibraryWriter, Outbox};
use crate::screen::Screen;
use crate::sessions::{Router, Sessions};
use crate::socket::Stream;

const READ_BYTES: usize = 256 << 10;
/// Larger than what is announced: a server that ignores the announcement does no harm up to here.
const LARGEST_FRAME: usize = 2 << 20;
const HEARTBEAT: [u8; 8] = [0, 0, 0, 8, 2, frame::AMQP, 0, 0];

/// Whether a connection is alive, and if not, why.
#[derive(Debug, Default)]
pub(crate) struct CloseSignal {
    cause: OnceLock<Error>,
    ended: CancellationToken,
}

impl CloseSignal {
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
}

/// Starts pumping until `close_signal` is cut. Returns the library's stream and our own sessions.
pub(crate) fn start(
    socket: Box<dyn Stream>,
    idle_timeout: Duration,
    close_signal: Arc<CloseSignal>,
) -> (Join<DuplexStream, LibraryWriter>, Arc<Sessions>) {
    let outbox = Arc::<Outbox>::default();
    let sessions = Arc::new(Sessions::new(outbox.clone()));
    let (library_reads, library) = tokio::io::duplex(READ_BYTES);
    let stream = tokio::io::join(library_reads, LibraryWriter::new(outbox.clone()));
    let inbound = Inbound {
        router: Router::new(sessions.clone()),
        sessions: sessions.clone(),
        outbox: outbox.clone(),
        screen: Screen::default(),
        library,
        for_library: Vec::new(),
        idle_timeout,
        beat: idle_timeout / 4,
        is_open: false,
        closing: None,
    };
    let pumped = sessions.clone();
    tokio::spawn(async move {
        let (reads, writes) = tokio::io::split(socket);
        let cause = tokio::select! {
            biased;
            Err(error) = outbox.write_to(writes) => lost(error),
            Err(error) = inbound.run(reads) => error,
            cause = close_signal.ended() => cause,
        };
        pumped.fail_all(&close_signal.close(cause));
    });
    (stream, sessions)
}

fn lost(error: io::Error) -> Error {
    Error::interrupted(format!("the connection to the hub was lost: {error}"))
}

struct Inbound {
    router: Router,
    sessions: Arc<Sessions>,
    outbox: Arc<Outbox>,
    screen: Screen,
    library: DuplexStream,
    for_library: Vec<u8>,
    idle_timeout: Duration,
    beat: Duration,
    is_open: bool,
    closing: Option<Error>,
}

impl Inbound {
    async fn run(mut self, mut socket: impl AsyncRead + Unpin) -> Result<(), Error> {
        let mut buffer = Vec::with_capacity(READ_BYTES);
        let (mut heard, mut silent_since) = (false, Instant::now());
        let mut timer = std::pin::pin!(tokio::time::sleep(self.beat));
        loop {
            tokio::select! {
                // The socket comes first, so that a suspended process does not wake to call it dead.
                biased;
                count = socket.read_buf(&mut buffer) => {
                    if count.map_err(lost)? == 0 {
                        return Err(Error::interrupted("the hub closed the connection"));
                    }
                    heard = true;
                    let beat = self.beat;
                    let used = self.sort(&buffer)?;
                    buffer.drain(..used);
                    buffer.reserve(READ_BYTES / 2);
                    if self.beat != beat {
                        timer.as_mut().reset(Instant::now() + self.beat);
                    }
                }
                () = &mut timer => {}
            }
            let now = Instant::now();
            if now >= timer.deadline() {
                if std::mem::take(&mut heard) {
                    silent_since = now;
                } else if now - silent_since >= self.idle_timeout {
                    return Err(Error::interrupted(format!(
                        "the hub was silent for {:?}",
                        self.idle_timeout
                    )));
                }
                self.send_heartbeats();
                timer.as_mut().reset(now + self.beat);
            }
            self.library.write_all(&self.for_library).await.map_err(lost)?;
            self.for_library.clear();
            if let Some(cause) = self.closing.take() {
                return Err(cause);
            }
        }
    }

    /// The library beats only as often as the hub's whole timeout, and cannot hear the traffic of events.
    fn send_heartbeats(&mut self) {
        if self.is_open {
            self.outbox.push(&HEARTBEAT);
            self.for_library.extend_from_slice(&HEARTBEAT);
        }
    }

    /// Hands each whole frame to its owner, and says how many bytes that was.
    fn sort(&mut self, bytes: &[u8]) -> Result<usize, Error> {
        let mut rest = bytes;
        while let Some((unit, length)) = frame::split(rest, LARGEST_FRAME)? {
            let Some((whole, after)) = rest.split_at_checked(length) else { break };
            rest = after;
            if let Unit::Frame(frame) = unit {
                if frame.kind == frame::AMQP && self.take(frame)? {
                    continue;
                }
                self.screen.check(frame)?;
            }
            self.for_library.extend_from_slice(whole);
        }
        self.router.end_read();
        Ok(bytes.len() - rest.len())
    }

    #[inline]
    fn take(&mut self, frame: Frame<'_>) -> Result<bool, Error> {
        if frame.body.is_empty() {
            return Ok(true);
        }
        let mut body = Reader::new(frame.body);
        match body.descriptor()? {
            code::OPEN => self.on_open(body).map(|()| false),
            code::CLOSE => {
                self.closing = Some(Error::read(body.list()?.field()?, "the hub closed the connection")?);
                Ok(false)
            }
            performative => self.router.route(frame.channel, performative, body),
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
        self.is_open = true;
        Ok(())
    }
}
