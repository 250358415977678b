//! From an event's body to JSON.

use hubcap_json::{self as json, Document, Invalid, Outline, Parser, write};
use hubcap_settings::{Decode, Decompress};

use super::charset::Declared;
use super::guess;
use super::record::Record;
use crate::avro;
use crate::contract::{BodyFormat, BodyKind};
use crate::unpack::{Codec, Failure, MAX_BYTES};

/// How a function reads bodies.
#[derive(Clone, Copy)]
pub struct Decoder<'a> {
    pub decode: Decode,
    pub avro: Option<&'a avro::Decoder>,
    pub decompress: Decompress,
    pub repair: bool,
    /// Whether a later step needs the body's members.
    pub with_members: bool,
    pub splits: bool,
}

/// Buffers that are reused from one body to the next.
#[derive(Debug, Default)]
pub struct Scratch {
    unpacked: Vec<u8>,
    transcoded: String,
    rewritten: Vec<u8>,
    parsers: [Parser; 2],
}

/// What was in a body.
pub struct Decoded<'a> {
    pub record: Record<'a>,
    /// It held several values, and the record is an array of them.
    pub is_many: bool,
    pub is_repaired: bool,
    pub outline: Outline<'a>,
}

impl<'a> Decoded<'a> {
    #[inline]
    pub fn one(record: Record<'a>) -> Self {
        Self { record, is_many: false, is_repaired: false, outline: Outline::default() }
    }
}

impl Decoder<'_> {
    /// The event as a record. Its body is JSON: itself, or a string of its text or base64.
    #[inline]
    pub fn read<'a>(&self, scratch: &'a mut Scratch, unread: Record<'a>) -> Result<Decoded<'a>, String> {
        let Scratch { unpacked, transcoded, rewritten, parsers: [parser, second_parser] } = scratch;
        let (mut bytes, content_type) =
            (unread.part(unread.event.body), unread.part(unread.event.content_type));
        let declared = Declared::of(content_type, unread.part(unread.event.content_encoding));
        let is_unpacked =
            self.decompress != Decompress::None && self.unpack(unpacked, bytes, declared.codec)?;
        if is_unpacked {
            bytes = unpacked;
        }
        rewritten.clear();
        if let Some(avro) = self.avro {
            let is_many = avro.decode(rewritten, bytes, content_type)? == avro::Decoded::Records;
            return Ok(Decoded {
                is_many,
                ..Decoded::one(Record { body: parser.skim(rewritten), ..unread })
            });
        }
        // Some Avro records happen to be text, or even JSON.
        let is_binary = self.decode == Decode::Bytes
            || self.decode == Decode::Auto && avro::schema_id(content_type).is_some();
        let is_packed = declared.is_packed && !is_unpacked;
        if !is_binary
            && !is_packed
            && unread.event.body_kind == BodyKind::Bytes
            && let Some(text) = declared.to_utf8(bytes)?
        {
            *transcoded = text;
            bytes = transcoded.as_bytes();
        }
        if !is_binary && self.decode != Decode::Text {
            let mut outline = Outline::default();
            let parsed = match self.splits {
                true => parser.parse_with_outline(bytes).map(|(body, inner)| {
                    outline = inner;
                    body
                }),
                false => parser.parse(bytes, self.with_members),
            };
            if (self.repair || parsed.is_err())
                && let Some((is_many, is_repaired)) = self.rewrite(rewritten, bytes, parsed)
            {
                let (body, outline) = second_parser
                    .parse_with_outline(rewritten)
                    .map_err(|invalid| format!("the body is {invalid}"))?;
                return Ok(Decoded {
                    record: Record { body, is_reshaped: true, ..unread },
                    is_many,
                    is_repaired,
                    outline,
                });
            }
            match parsed {
                Ok(body) => return Ok(Decoded { outline, ..Decoded::one(Record { body, ..unread }) }),
                Err(invalid) if self.decode == Decode::Json || invalid == Invalid::TooDeep => {
                    return Err(guess::not_json(bytes, content_type, invalid));
                }
                Err(_) => rewritten.clear(),
            }
        }
        let text = if is_binary { None } else { simdutf8::basic::from_utf8(bytes).ok() };
        match text {
            Some(text) => write::string(rewritten, text),
            None if self.decode == Decode::Text => return Err("the body is not UTF-8 text".into()),
            None => write::base64(rewritten, bytes),
        }
        let format = if text.is_some() { BodyFormat::Text } else { BodyFormat::Base64 };
        Ok(Decoded::one(Record { body: Document::opaque(rewritten), format, ..unread }))
    }

    /// Says whether `out` now holds the body.
    fn unpack(&self, out: &mut Vec<u8>, bytes: &[u8], declared: Option<Codec>) -> Result<bool, String> {
        let found = Codec::of(bytes);
        let deflate = if found == Some(Codec::Zlib) { Codec::Zlib } else { Codec::Deflate };
        // Only a failure shows that a body is not deflate, whose first bytes text can have too.
        let (codec, may_be_plain) = match (self.decompress, found, declared) {
            (Decompress::Gzip, ..) => (Codec::Gzip, false),
            (Decompress::Zstd, ..) => (Codec::Zstd, false),
            (Decompress::Deflate, ..) => (deflate, false),
            (_, Some(codec @ (Codec::Gzip | Codec::Zstd)), _) => (codec, false),
            (_, _, Some(Codec::Deflate)) => (deflate, str::from_utf8(bytes).is_ok()),
            (_, Some(Codec::Zlib), _) => (Codec::Zlib, true),
            _ => return Ok(false),
        };
        match codec.unpack(out, bytes, MAX_BYTES) {
            Ok([]) => Ok(true),
            Ok(_) | Err(Failure::Damaged(_)) if may_be_plain => Ok(false),
            Ok(rest) => {
                Err(format!("the body has {} bytes after the end of its {}", rest.len(), codec.name()))
            }
            Err(failure) => Err(failure.describe(codec.name())),
        }
    }

    /// Puts valid JSON into `out` if `bytes` are several values, have a flaw that can be mended, or were encoded twice.
    /// Says whether there were several, and whether they were repaired.
    fn rewrite(
        &self,
        out: &mut Vec<u8>,
        bytes: &[u8],
        parsed: Result<Document<'_>, Invalid>,
    ) -> Option<(bool, bool)> {
        match parsed {
            Ok(document) => {
                json::unwrap(document.json).map(|unwrapped| *out = unwrapped).map(|()| (false, true))
            }
            Err(Invalid::Syntax(_)) if join(out, bytes) => Some((true, false)),
            Err(Invalid::Syntax(_)) if self.repair => {
                let mut mended = Vec::new();
                json::repair(&mut mended, bytes).then_some(())?;
                if Parser::default().parse(&mended, false).is_err() {
                    return join(out, &mended).then_some((true, true));
                }
                *out = mended;
                Some((false, true))
            }
            Err(_) => None,
        }
    }
}

/// Makes one array of consecutive objects and arrays, and says whether that is what `bytes` are.
fn join(out: &mut Vec<u8>, bytes: &[u8]) -> bool {
    let Some(values) = json::consecutive(bytes) else { return false };
    *out = [b"[", values.join(&b',').as_slice(), b"]"].concat();
    Parser::default().parse(out, false).is_ok()
}
