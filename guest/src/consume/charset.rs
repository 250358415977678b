//! What an event declares of its body's encoding, and the way from there to UTF-8.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use hubcap_json as json;

use crate::unpack::Codec;

/// Content encodings that say nothing of characters.
const NOT_CHARSETS: [&str; 12] =
    ["", "identity", "none", "null", "binary", "base64", "7bit", "8bit", "json", "text", "plain", "string"];
const OTHER_COMPRESSIONS: [&str; 5] = ["br", "compress", "snappy", "lz4", "bzip2"];

/// The content type's `charset`, and the words of the content encoding.
#[derive(Debug, Default)]
pub struct Declared {
    pub codec: Option<Codec>,
    /// It names a compression, even if it is none that Hubcap has.
    pub is_packed: bool,
    charset: Option<String>,
}

impl Declared {
    #[inline]
    pub fn of(content_type: &[u8], content_encoding: &[u8]) -> Self {
        if content_encoding.is_empty() && !content_type.contains(&b';') {
            return Self::default();
        }
        Self::parse(content_type, content_encoding)
    }

    fn parse(content_type: &[u8], content_encoding: &[u8]) -> Self {
        let [content_type, encoding] =
            [content_type, content_encoding].map(|text| String::from_utf8_lossy(text).to_ascii_lowercase());
        let mut declared = Self::default();
        for word in encoding.split([',', ';']).map(str::trim) {
            match word {
                "gzip" | "x-gzip" => declared.codec = Some(Codec::Gzip),
                "deflate" | "zlib" => declared.codec = Some(Codec::Deflate),
                "zstd" => declared.codec = Some(Codec::Zstd),
                _ if OTHER_COMPRESSIONS.contains(&word) => declared.is_packed = true,
                // Producers often put a media type here.
                _ if NOT_CHARSETS.contains(&word) || word.contains('/') => {}
                _ => declared.charset = Some(word.trim_start_matches("charset=").into()),
            }
        }
        let mut parameters = content_type.split(';').filter_map(|parameter| parameter.split_once('='));
        let charset = parameters
            .find(|(name, _)| name.trim() == "charset")
            .map(|(_, label)| label.trim_matches([' ', '"', '\'']));
        declared.charset =
            charset.filter(|label| !NOT_CHARSETS.contains(label)).map(Into::into).or(declared.charset);
        declared.is_packed |= declared.codec.is_some();
        declared
    }

    /// `bytes` in UTF-8, or `None` if they need no change.
    #[inline]
    pub fn to_utf8(&self, bytes: &[u8]) -> Result<Option<String>, String> {
        match (&self.charset, bytes) {
            (Some(label), _) => transcode(label, bytes),
            // JSON with a byte-order mark declares itself.
            (None, [0xff, 0xfe, b'{' | b'[', 0, ..] | [0xfe, 0xff, 0, b'{' | b'[', ..]) => {
                Ok(transcode("utf-16", bytes).unwrap_or(None))
            }
            (None, _) => Ok(None),
        }
    }
}

fn transcode(label: &str, bytes: &[u8]) -> Result<Option<String>, String> {
    let plain = label.replace(['-', '_'], "");
    // IoT Hub's samples and .NET name an encoding that they do not always use. JSON in UTF-16 or 32 has zeros.
    let is_narrow_json = matches!(json::trim(bytes), [b'{' | b'[', ..]) && !bytes.contains(&0);
    let is_big_endian = |width: usize| {
        plain.ends_with("be")
            || !plain.ends_with("le")
                && (bytes.starts_with(&[0xfe, 0xff]) || matches!(bytes.get(..width), Some([0, .., 1..=0xff])))
    };
    let encoding = match plain.as_str() {
        // .NET's `Encoding.UTF8.ToString()` is a class name.
        _ if plain.contains("utf8") => return Ok(None),
        "ascii" | "usascii" => return Ok(None),
        "utf16" | "utf16le" | "utf16be" | "unicode" | "utf32" | "utf32le" | "utf32be" if is_narrow_json => {
            return Ok(None);
        }
        "utf32" | "utf32le" | "utf32be" => {
            return from_utf32(bytes, is_big_endian(4)).map(Some).ok_or_else(|| invalid(label));
        }
        "utf16" | "utf16le" | "utf16be" | "unicode" => {
            if is_big_endian(2) {
                UTF_16BE
            } else {
                UTF_16LE
            }
        }
        "latin1" => encoding_rs::WINDOWS_1252,
        _ => Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| unsupported(label))?,
    };
    match encoding.decode(bytes) {
        (_, used, _) if used == UTF_8 => Ok(None),
        (text, _, false) => Ok(Some(text.into_owned())),
        _ => Err(invalid(label)),
    }
}

fn from_utf32(bytes: &[u8], is_big_endian: bool) -> Option<String> {
    let (units, []) = bytes.as_chunks() else { return None };
    let read = if is_big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
    let text: String = units.iter().map(|unit| char::from_u32(read(*unit))).collect::<Option<_>>()?;
    Some(text.trim_start_matches('\u{feff}').into())
}

fn invalid(label: &str) -> String {
    format!("the body is not valid {label}, which is the charset that its event declares")
}

fn unsupported(label: &str) -> String {
    format!("the event declares a charset that is not supported: {label:.40}")
}
