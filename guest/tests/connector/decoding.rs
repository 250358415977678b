//! Compression, charsets, several values in one body, and what is said of a body that is not JSON.

use std::io::Read;

use flate2::Compression;
use flate2::read::{DeflateEncoder, GzEncoder, ZlibEncoder};
use proptest::prelude::*;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::{Value, json};

use crate::support::*;

const BODY: &str = r#"{"site":"Zürich"}"#;

fn packed(text: &[u8]) -> [Vec<u8>; 4] {
    let all = |encoder: &mut dyn Read| {
        let mut out = Vec::new();
        encoder.read_to_end(&mut out).map(|_| out).unwrap()
    };
    let level = Compression::fast();
    [
        all(&mut GzEncoder::new(text, level)),
        all(&mut ZlibEncoder::new(text, level)),
        all(&mut DeflateEncoder::new(text, level)),
        compress_to_vec(text, CompressionLevel::Fastest),
    ]
}

/// The one record, or why there is none.
fn declared(keys: Value, property: &str, value: &str, body: &[u8]) -> String {
    let consumed =
        consume(keys, Format::Body, &[Event::bare().properties(&[(property, string(value))]).body(body)]);
    consumed.lines("f").first().copied().unwrap_or_else(|| consumed.reason(0)).into()
}

#[test]
fn consecutive_objects_and_arrays_are_several_records() {
    assert_eq!(
        records_of(json!({}), "{\"p\":\"a\"}\r\n{\"p\":\"}\"}[1]\n"),
        [r#"{"p":"a"}"#, r#"{"p":"}"}"#, "[1]"]
    );
    assert_eq!(
        records_of(json!({ "split": "auto" }), r#"[1,2]{"records":[3]}{"a":4}"#),
        ["1", "2", "3", r#"{"a":4}"#]
    );
    assert_eq!(
        records_of(json!({ "repair_json": true }), "{'a':1}\n{\"b\":2,}\0"),
        [r#"{"a":1}"#, r#"{"b":2}"#]
    );
    assert_eq!(records_of(json!({}), "[1] and [2]"), [r#""[1] and [2]""#]);
    assert_has(rejection_of(json!({ "decode": "json" }), r#"{"a":1}{"b":"#), "not JSON");
}

#[test]
fn each_compression_is_unpacked_and_one_that_is_cut_short_is_refused() {
    let [gzip, zlib, deflate, zstd] = packed(BODY.as_bytes());
    for (mode, body) in [
        ("auto", &gzip),
        ("auto", &zlib),
        ("auto", &zstd),
        ("deflate", &zlib),
        ("deflate", &deflate),
        ("zstd", &zstd),
    ] {
        assert_eq!(records_of(json!({ "decompress": mode }), body), [BODY]);
        rejection_of(json!({ "decompress": mode, "decode": "json" }), &body[..body.len() - 3]);
    }
    assert_eq!(records_of(json!({ "decompress": "zstd" }), zstd.repeat(2)), [BODY, BODY]);
    for body in [&deflate, &zlib, BODY.as_bytes()] {
        assert_eq!(declared(json!({ "decompress": "auto" }), "Content-Encoding", "deflate", body), BODY);
    }
    assert_eq!(records_of(json!({ "decompress": "auto" }), "x^2"), [r#""x^2""#]);
}

#[test]
fn a_declared_charset_is_honoured() {
    let little: Vec<u8> = BODY.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Vec<u8> = BODY.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let wide: Vec<u8> = BODY.chars().flat_map(|letter| u32::from(letter).to_le_bytes()).collect();
    let latin: Vec<u8> = BODY.chars().map(|letter| letter as u8).collect();
    let marked = [&[0xff, 0xfe], &*little].concat();
    for (label, body) in [
        ("utf-16", &*little),
        ("UTF-16", &big),
        ("utf-16", &marked),
        ("utf-16", BODY.as_bytes()),
        ("utf-32", &wide),
        ("ISO-8859-1", &latin),
    ] {
        assert_eq!(declared(json!({}), "content-encoding", label, body), BODY, "{label}");
        assert_eq!(
            declared(json!({}), "content-type", &format!("text/json; charset=\"{label}\""), body),
            BODY
        );
    }
    assert_eq!(
        declared(json!({ "decompress": "auto" }), "content-encoding", "utf-16, gzip", &packed(&little)[0]),
        BODY
    );
    assert_has(
        &declared(json!({}), "content-encoding", "ebcdic-cp-us", b"\xc0\xd0"),
        "not supported: ebcdic-cp-us",
    );
    assert_has(&declared(json!({}), "content-encoding", "utf-16", &little[1..]), "not valid utf-16");
}

#[test]
fn avro_that_is_not_decoded_is_always_base64() {
    assert_eq!(declared(json!({}), "content-type", "avro/binary+0a", b"12"), r#""MTI=""#);
}

#[test]
fn a_body_that_is_not_json_is_called_by_its_likely_format() {
    let [gzip, zlib, deflate, zstd] = packed(BODY.as_bytes());
    for (body, format) in [
        (&*gzip, "gzip"),
        (&zlib, "zlib"),
        (&deflate, "raw deflate"),
        (&zstd, "zstd"),
        (b"Obj\x01\x04", "Avro"),
        (b"{\0}\0", "UTF-16"),
        (b"<a/>", "XML"),
        (b"{\"a\":1}\0", "repair_json"),
        (b"hello", "plain text"),
    ] {
        assert_has(rejection_of(json!({ "decode": "json" }), body), format);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn damaged_bodies_never_panic(codec in 0..4_usize, place: prop::sample::Index, byte: u8, label in "utf-(16|32)(be)?|gbk|deflate") {
        let mut body = packed(BODY.repeat(5).as_bytes())[codec].clone();
        *place.get_mut(&mut body) = byte;
        let event = Event::bare().properties(&[("content-encoding", string(&label))]).body(body);
        let consumed = consume(json!({ "decompress": "auto", "repair_json": true }), Format::Body, &[event]);
        prop_assert!(consumed.lines("f").len() + consumed.shaped.rejections.len() > 0);
    }
}
