//! The body of an answer: undoing its compression, and whether it says that the request failed.

use std::fmt;
use std::io::{self, Read};

use flate2::read::{DeflateDecoder, GzDecoder, ZlibDecoder};
use serde::Deserializer;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde_json::Value;
use ureq_proto::http::{HeaderMap, header};

/// The rest of a longer body is not read.
pub const MAX_BODY_BYTES: usize = 4 << 20;
/// As in curl. Each may take as much work as the longest body.
const MAX_ENCODINGS: usize = 5;
/// The fields in which APIs that answer 200 to everything say `false`.
const VERDICT_FIELDS: [&str; 2] = ["ok", "success"];

/// Replaces `body` with as much as can be decoded of it. Returns whether that is all of it.
///
/// No compression is asked for, unless by a header of the user's, but some servers compress anyway.
pub fn decode(headers: &HeaderMap, body: &mut Vec<u8>) -> bool {
    let lines = [header::CONTENT_ENCODING, header::TRANSFER_ENCODING]
        .into_iter()
        .flat_map(|name| headers.get_all(name));
    let encodings: Vec<String> = lines
        .flat_map(|line| line.to_str().unwrap_or_default().split(','))
        .map(|name| name.trim().to_ascii_lowercase())
        .filter(|name| !matches!(name.as_str(), "" | "chunked" | "identity"))
        .collect();
    if body.is_empty() {
        return true;
    }
    if encodings.len() > MAX_ENCODINGS {
        return false;
    }
    let mut is_whole = true;
    for name in encodings.iter().rev() {
        let mut plain = Vec::new();
        let Ok(Some(decoder)) = decoder_for(name, body) else {
            // Some servers name a character set here, and then the body is plain text.
            return is_whole && str::from_utf8(body).is_ok();
        };
        let mut decoder = decoder.take(MAX_BODY_BYTES as u64);
        is_whole &= decoder.read_to_end(&mut plain).is_ok();
        drop(decoder);
        *body = plain;
    }
    is_whole
}

fn decoder_for<'a>(name: &str, body: &'a [u8]) -> io::Result<Option<Box<dyn Read + 'a>>> {
    Ok(Some(match name {
        "gzip" | "x-gzip" => Box::new(GzDecoder::new(body)),
        "deflate" if has_zlib_header(body) => Box::new(ZlibDecoder::new(body)),
        // The standard asks for zlib's header, and some servers leave it out.
        "deflate" => Box::new(DeflateDecoder::new(body)),
        "zstd" => Box::new(zstd::Decoder::with_buffer(body)?),
        _ => return Ok(None),
    }))
}

/// RFC 1950, section 2.2.
fn has_zlib_header(body: &[u8]) -> bool {
    let is_header =
        |start: &[u8; 2]| start[0] & 0x0f == 8 && u16::from_be_bytes(*start).is_multiple_of(31);
    body.first_chunk().is_some_and(is_header)
}

/// Whether it is a JSON object with `"ok": false` or `"success": false` at its top. Its end may be missing.
pub fn says_no(body: &[u8]) -> bool {
    let mut has_said_no = false;
    if memchr::memmem::find(body, b"false").is_some() {
        let mut json = serde_json::Deserializer::from_slice(body);
        let _ = json.deserialize_map(SuccessFlag(&mut has_said_no));
    }
    has_said_no
}

/// Notes a `false` as soon as it is read, so that it counts even if the rest is not JSON.
struct SuccessFlag<'a>(&'a mut bool);

impl<'de> Visitor<'de> for SuccessFlag<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(name) = fields.next_key::<String>()? {
            if VERDICT_FIELDS.contains(&name.as_str()) {
                *self.0 |= fields.next_value::<Value>()? == false;
            } else {
                fields.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_false_at_the_top_says_no() {
        for (body, expected) in [
            (r#"{"ok":false}"#, true),
            (r#" { "a": [{"ok": true}], "success" : false }"#, true),
            (r#"{"ok":false,"error":"cut sh"#, true),
            (r#"{"ok":true,"cached":false}"#, false),
            (r#"{"echo":{"ok":false}}"#, false),
            (r#"{"text":"\"ok\":false"}"#, false),
            (r#"[false]"#, false),
            ("false", false),
        ] {
            assert_eq!(super::says_no(body.as_bytes()), expected, "{body}");
        }
    }
}
