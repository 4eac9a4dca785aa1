//! The head of an answer, read as leniently as curl reads it. A success that was refused for an odd
//! header would have its events sent for ever.

use ureq_proto::Error;
use ureq_proto::http::{HeaderMap, HeaderName, HeaderValue, header};

/// The headers that say where an answer ends, and whether its connection can be used again.
const FRAMING: [HeaderName; 3] = [
    header::CONTENT_LENGTH,
    header::TRANSFER_ENCODING,
    header::CONNECTION,
];

pub struct Head {
    /// How many bytes it took, with the empty line that ends it.
    pub length: usize,
    pub headers: HeaderMap,
    /// Its version, status and framing headers alone, in a form that a strict parser takes.
    pub framing: Vec<u8>,
}

impl Head {
    /// `None` until `bytes` has the whole head.
    pub fn read(bytes: &[u8]) -> Result<Option<Self>, Error> {
        let text = bytes.trim_ascii_start();
        if !b"HTTP/".starts_with(&text[..text.len().min(5)]) {
            return Err(Error::HttpParseFail("no status line".to_owned()));
        }
        let Some(end) = end_of_head(text) else {
            return Ok(None);
        };
        let mut lines = text[..end].split(|byte| *byte == b'\n');
        let status_line = lines.next().unwrap_or_default();
        let headers = read_headers(lines);
        Ok(Some(Self {
            length: bytes.len() - text.len() + end,
            framing: framing_of(status_line, &headers),
            headers,
        }))
    }
}

/// A line may end with or without a carriage return.
fn end_of_head(text: &[u8]) -> Option<usize> {
    memchr::memchr_iter(b'\n', text).find_map(|at| match text[at + 1..] {
        [b'\n', ..] => Some(at + 2),
        [b'\r', b'\n', ..] => Some(at + 3),
        _ => None,
    })
}

/// A line that begins with white space continues the one before. A line that is no header is passed over.
fn read_headers<'a>(lines: impl Iterator<Item = &'a [u8]>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    let mut lines = lines.peekable();
    let mut unfolded = Vec::new();
    while let Some(line) = lines.next() {
        unfolded.clear();
        unfolded.extend_from_slice(line.trim_ascii());
        while let Some(more) = lines.next_if(|next| matches!(next, [b' ' | b'\t', ..])) {
            unfolded.push(b' ');
            unfolded.extend_from_slice(more.trim_ascii());
        }
        if let Some((name, value)) = split_header(&unfolded) {
            // This fails only past some 24,000 different names.
            let _ = headers.try_append(name, value);
        }
    }
    headers
}

fn split_header(line: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let colon = memchr::memchr(b':', line)?;
    let name = HeaderName::from_bytes(line[..colon].trim_ascii()).ok()?;
    let value = HeaderValue::from_bytes(line[colon + 1..].trim_ascii()).ok()?;
    Some((name, value))
}

fn framing_of(status_line: &[u8], headers: &HeaderMap) -> Vec<u8> {
    let mut framing = Vec::with_capacity(128);
    let words = status_line.split(u8::is_ascii_whitespace);
    for word in words.filter(|word| !word.is_empty()).take(2) {
        framing.extend_from_slice(word);
        framing.push(b' ');
    }
    framing.extend_from_slice(b"\r\n");
    for name in &FRAMING {
        for value in headers.get_all(name) {
            framing.extend_from_slice(name.as_str().as_bytes());
            framing.extend_from_slice(b": ");
            framing.extend_from_slice(value.as_bytes());
            framing.extend_from_slice(b"\r\n");
        }
    }
    framing.extend_from_slice(b"\r\n");
    framing
}
