//! From an event's body to JSON.

use std::io::Read;

use flate2::bufread::MultiGzDecoder;
use hubcap_json::write;
use hubcap_settings::{Decode, Decompress};

use super::record::Record;
use crate::contract::BodyFormat;
use hubcap_json::{self as json, Document, Invalid, Parser};

const MAX_UNPACKED_BYTES: u64 = 64 << 20;
/// A body that unpacks to more is measured before memory is spent on it.
const SMALL_UNPACKED_BYTES: u64 = 2 << 20;

/// How a function reads bodies.
#[derive(Clone, Copy, Debug)]
pub struct Decoder {
    pub decode: Decode,
    pub decompress: Decompress,
    pub repair: bool,
    /// Whether a later step needs the body's members.
    pub with_members: bool,
}

/// Buffers that are reused from one body to the next.
#[derive(Debug, Default)]
pub struct Scratch {
    unpacked: Vec<u8>,
    rewritten: Vec<u8>,
    parsers: [Parser; 2],
}

impl Decoder {
    /// The event as a record. Its body is JSON: itself, or a string of its text or base64.
    #[inline]
    pub fn read<'a>(&self, scratch: &'a mut Scratch, unread: Record<'a>) -> Result<Record<'a>, String> {
        let Scratch { unpacked, rewritten, parsers: [parser, second_parser] } = scratch;
        let record = |body, format, is_reshaped| Record { body, format, is_reshaped, ..unread };
        let mut bytes = unread.part(unread.event.body);
        if self.decompress == Decompress::Gzip || self.decompress == Decompress::Auto && is_gzip(bytes) {
            gunzip(unpacked, bytes)?;
            bytes = unpacked;
        }
        rewritten.clear();
        if matches!(self.decode, Decode::Auto | Decode::Json) {
            let parsed = parser.parse(bytes, self.with_members);
            if self.repair && mend(rewritten, second_parser, bytes, parsed) {
                let mended = second_parser.parse(rewritten, self.with_members);
                return Ok(record(
                    mended.map_err(|invalid| format!("the body is {invalid}"))?,
                    BodyFormat::Json,
                    true,
                ));
            }
            match parsed {
                Ok(document) => return Ok(record(document, BodyFormat::Json, false)),
                Err(invalid) if self.decode == Decode::Json || invalid == Invalid::TooDeep => {
                    return Err(format!("the body is {invalid}"));
                }
                Err(_) => rewritten.clear(),
            }
        }
        let text = if self.decode == Decode::Bytes { None } else { simdutf8::basic::from_utf8(bytes).ok() };
        match text {
            Some(text) => write::string(rewritten, text),
            None if self.decode == Decode::Text => return Err("the body is not UTF-8 text".into()),
            None => write::base64(rewritten, bytes),
        }
        let format = if text.is_some() { BodyFormat::Text } else { BodyFormat::Base64 };
        Ok(record(Document::opaque(rewritten), format, false))
    }
}

/// Puts valid JSON into `out` if `bytes` have a flaw that can be mended, or were encoded twice.
fn mend(out: &mut Vec<u8>, parser: &mut Parser, bytes: &[u8], parsed: Result<Document<'_>, Invalid>) -> bool {
    match parsed {
        Ok(document) => json::unwrap(document.json).map(|unwrapped| *out = unwrapped).is_some(),
        Err(Invalid::Syntax(_)) => json::repair(out, bytes) && parser.parse(out, false).is_ok(),
        Err(_) => false,
    }
}

fn is_gzip(bytes: &[u8]) -> bool {
    matches!(bytes, [0x1f, 0x8b, ..])
}

fn gunzip(out: &mut Vec<u8>, packed: &[u8]) -> Result<(), String> {
    let damaged = |error: std::io::Error| format!("the body is not valid gzip: {error}");
    let mut reader = MultiGzDecoder::new(packed).take(SMALL_UNPACKED_BYTES);
    out.clear();
    reader.read_to_end(out).map_err(damaged)?;
    if reader.limit() > 0 {
        return Ok(());
    }
    reader.set_limit(MAX_UNPACKED_BYTES - SMALL_UNPACKED_BYTES + 1);
    let size = SMALL_UNPACKED_BYTES + std::io::copy(&mut reader, &mut std::io::sink()).map_err(damaged)?;
    if size > MAX_UNPACKED_BYTES {
        return Err(format!("the body unpacks to more than the limit of {} MiB", MAX_UNPACKED_BYTES >> 20));
    }
    *out = vec![0; size as usize];
    MultiGzDecoder::new(packed).read_exact(out).map_err(damaged)
}
