//! Says what a body that is not JSON seems to be.

use hubcap_json::{self as json, Invalid, Parser};

use crate::avro;
use crate::unpack::Codec;

/// The reason to reject `body`.
#[cold]
pub fn not_json(body: &[u8], content_type: &[u8], invalid: Invalid) -> String {
    let reason = format!("the body is {invalid}");
    match (reason.split_once(": "), likely_format(body, content_type)) {
        (Some((what, place)), Some(format)) => format!("{what}, and {format}: {place}"),
        _ => reason,
    }
}

fn likely_format(body: &[u8], content_type: &[u8]) -> Option<String> {
    let (text, mut mended) = (str::from_utf8(body).ok(), Vec::new());
    if let Some(codec) = Codec::of(body).filter(|_| text.is_none()) {
        return Some(format!("looks like {} (set decompress = \"auto\")", codec.name()));
    }
    let is_deflate = || Codec::Deflate.unpack(&mut Vec::new(), body, 1 << 20).is_ok_and(<[u8]>::is_empty);
    let format = match json::trim(body) {
        [] => "is empty",
        _ if body.starts_with(avro::MAGIC) => "looks like an Avro container (set decode = \"avro\")",
        _ if avro::schema_id(content_type).is_some() => {
            "is Avro by its content type (set decode = \"avro\" and `schema_registry`)"
        }
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'{' | b'[', 0, ..] | [0, b'{' | b'[', ..] => {
            "looks like UTF-16 (give the event that charset)"
        }
        [0, 0, _, _, _, _, ..] => {
            "looks like Avro in Confluent's framing (set decode = \"avro\" and `schema_registry`)"
        }
        [b'P', b'K', 3, 4, ..] => "looks like a zip archive",
        [b'P', b'A', b'R', b'1', ..] => "looks like Parquet",
        _ if json::repair(&mut mended, body) && Parser::default().parse(&mended, false).is_ok() => {
            "has a flaw that can be mended (set repair_json = true)"
        }
        _ if text.is_none() && is_deflate() => "looks like raw deflate (set decompress = \"deflate\")",
        [b'{' | b'[', ..] => return None,
        [b'<', ..] if text.is_some() => "looks like XML or syslog (set decode = \"auto\" and read `_raw`)",
        [b'e', b'y', b'J', ..] | [b'H', b'4', b's', b'I', ..] => {
            "looks like base64 (set decode = \"text\" and use `atob(_raw)`)"
        }
        _ if text.is_some() => "looks like plain text (set decode = \"auto\" and read `_raw`)",
        _ => "looks like binary data (set decode = \"auto\" to keep it as base64)",
    };
    Some(format.into())
}
