//! Decompression, within a limit.

use std::io::{self, Read};

use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use ruzstd::decoding::{FrameDecoder, StreamingDecoder};

/// The most that one body may unpack to.
pub const MAX_BYTES: usize = 64 << 20;
/// A body that unpacks to more is measured before memory is spent on it.
const SMALL_BYTES: u64 = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Gzip,
    Zlib,
    /// With no header.
    Deflate,
    Zstd,
}

impl Codec {
    /// The codec whose header `bytes` begin with.
    #[inline]
    pub fn of(bytes: &[u8]) -> Option<Self> {
        match *bytes {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Zstd),
            [method, flags, ..] if method & 0x8f == 8 && flags & 0x20 == 0 => {
                u16::from_be_bytes([method, flags]).is_multiple_of(31).then_some(Self::Zlib)
            }
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zlib => "zlib",
            Self::Deflate => "deflate",
            Self::Zstd => "zstd",
        }
    }

    /// Replaces `out` with what `packed` holds, and returns the bytes after its end.
    pub fn unpack<'a>(self, out: &mut Vec<u8>, packed: &'a [u8], limit: usize) -> Result<&'a [u8], Failure> {
        let mut rest = packed;
        let mut reader = self.reader(&mut rest).take(SMALL_BYTES);
        out.clear();
        reader.read_to_end(out)?;
        reader.set_limit((limit + 1).saturating_sub(out.len()) as u64);
        let size = out.len() + io::copy(&mut reader, &mut io::sink())? as usize;
        drop(reader);
        if size > limit {
            return Err(Failure::TooLarge);
        }
        if size > out.len() {
            *out = vec![0; size];
            self.reader(&mut { packed }).read_exact(out)?;
        }
        Ok(rest)
    }

    fn reader<'a>(self, packed: &'a mut &[u8]) -> Box<dyn Read + 'a> {
        match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(packed)),
            Self::Zlib => Box::new(ZlibDecoder::new(packed)),
            Self::Deflate => Box::new(DeflateDecoder::new(packed)),
            Self::Zstd => Box::new(ZstdFrames { rest: packed, frame: None }),
        }
    }
}

/// Why bytes were not unpacked.
pub enum Failure {
    TooLarge,
    Damaged(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Damaged(error)
    }
}

impl Failure {
    pub fn describe(&self, codec: &str) -> String {
        match self {
            Self::TooLarge => format!("the body unpacks to more than the limit of {} MiB", MAX_BYTES >> 20),
            Self::Damaged(error) => format!("the body is not valid {codec}: {error}"),
        }
    }
}

/// Reads one frame after another, and checks the sum of each.
struct ZstdFrames<'a, 'b> {
    rest: &'a mut &'b [u8],
    frame: Option<StreamingDecoder<&'b [u8], FrameDecoder>>,
}

impl Read for ZstdFrames<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let frame = match &mut self.frame {
                Some(frame) => frame,
                None if self.rest.is_empty() => return Ok(0),
                None => self.frame.insert(StreamingDecoder::new(*self.rest).map_err(io::Error::other)?),
            };
            let count = frame.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let sum = frame.decoder.get_checksum_from_data();
            if sum.is_some() && sum != frame.decoder.get_calculated_checksum() {
                return Err(io::Error::other("its checksum is wrong"));
            }
            *self.rest = frame.get_ref();
            self.frame = None;
        }
    }
}
