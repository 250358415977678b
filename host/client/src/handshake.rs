//! SASL and `open`. A token proves who the client is, so SASL is anonymous.

use std::time::Duration;

use hubcap_amqp::frame::{self, Unit};
use hubcap_amqp::{Reader, code, write};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::Instant;

use crate::performative::{nulls, performative};
use crate::sessions::Sessions;
use crate::socket::Stream;
use crate::{Error, ErrorKind, FRAME_BYTES};

/// The service refuses an `open` that asks for less.
const SHORTEST_IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// A socket on which AMQP may begin.
pub(crate) struct Negotiated {
    pub socket: Box<dyn Stream>,
    /// What the hub has sent beyond SASL.
    pub unread: Vec<u8>,
    /// The shortest of the exchanges.
    pub round_trip: Duration,
}

pub(crate) async fn sasl(socket: Box<dyn Stream>) -> Result<Negotiated, Error> {
    let mut stream = Negotiated { socket, unread: Vec::new(), round_trip: Duration::MAX };
    stream.exchange(&frame::SASL_HEADER, code::SASL_MECHANISMS).await?;
    let mut init = Vec::new();
    frame::write(&mut init, frame::SASL, 0, |out| {
        write::descriptor(out, code::SASL_INIT);
        write::list(out, |out| {
            write::symbol(out, "ANONYMOUS");
            1
        });
    });
    let outcome = stream.exchange(&init, code::SASL_OUTCOME).await?;
    match Reader::new(&outcome).list()?.uint_field()? {
        Some(0) => Ok(stream),
        Some(1) => Err(Error::new(ErrorKind::Refused, "the server does not take SASL ANONYMOUS")),
        _ => Err(Error::interrupted("the server had a fault during SASL")),
    }
}

impl Negotiated {
    /// Writes `request`, and returns the fields of the answer.
    async fn exchange(&mut self, request: &[u8], expected: u64) -> Result<Vec<u8>, Error> {
        let began = Instant::now();
        self.socket.write_all(request).await.map_err(Error::lost)?;
        self.socket.flush().await.map_err(Error::lost)?;
        loop {
            let Some((unit, length)) = frame::split(&self.unread, FRAME_BYTES)? else {
                if self.socket.read_buf(&mut self.unread).await.map_err(Error::lost)? == 0 {
                    return Err(Error::interrupted("the hub closed the connection"));
                }
                continue;
            };
            let fields = match unit {
                Unit::Header(&frame::SASL_HEADER) => None,
                Unit::Header(_) => return Err(Error::interrupted("the server does not offer SASL")),
                Unit::Frame(frame) => {
                    let mut body = Reader::new(frame.body);
                    if body.descriptor()? != expected {
                        return Err(Error::interrupted("the server sent an unexpected frame during SASL"));
                    }
                    Some(body.rest().to_vec())
                }
            };
            self.unread.drain(..length);
            if let Some(fields) = fields {
                self.round_trip = self.round_trip.min(began.elapsed());
                return Ok(fields);
            }
        }
    }
}

/// The AMQP header and the `open`. Sessions may begin right behind them.
pub(crate) fn open(host: &str, idle_timeout: Duration) -> Vec<u8> {
    let announced = (idle_timeout / 2).max(SHORTEST_IDLE_TIMEOUT);
    let mut out = frame::AMQP_HEADER.to_vec();
    performative(&mut out, 0, code::OPEN, |out| {
        write::string(out, format!("hubcap-{}", uuid::Uuid::new_v4()));
        write::string(out, host);
        write::uint(out, FRAME_BYTES as u32);
        write::ushort(out, Sessions::LAST_CHANNEL);
        write::uint(out, announced.as_millis().try_into().unwrap_or(u32::MAX));
        nulls(out, 4); // locales and capabilities
        write::map(out, |out| {
            for (key, value) in [("product", "hubcap"), ("version", env!("CARGO_PKG_VERSION"))] {
                write::symbol(out, key);
                write::string(out, value);
            }
            2
        });
        10
    });
    out
}
