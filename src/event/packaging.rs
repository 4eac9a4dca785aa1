//! What a request that was one event had besides its payload, so that it can be sent on as it came.
//!
//! A JSON payload is stored on one line, whoever sent it. The white space that was taken out is kept here.

use std::borrow::Cow;

use bincode::{Decode, Encode};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// In `spacing`, these stand for a byte order mark, and added to a count for spaces and for bytes of the payload.
const MARK: u8 = 0;
const SPACES: u8 = 0x40;
const PAYLOAD: u8 = 0x80;

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Packaging {
    pub content_type: Option<String>,
    /// The body, a byte for each part of it. A tab or a line end stands for itself. Empty if the body is the payload.
    pub spacing: Vec<u8>,
}

impl Packaging {
    /// `None` if `body` is more than `payload` and white space.
    #[cfg(any(test, feature = "serve"))]
    pub fn spacing_of(mut body: &[u8], mut payload: &[u8]) -> Option<Vec<u8>> {
        let mut spacing = Vec::new();
        if body == payload {
            return Some(spacing);
        }
        if let Some(rest) = body.strip_prefix(BYTE_ORDER_MARK) {
            spacing.push(MARK);
            body = rest;
        }
        while let Some(&next) = body.first() {
            let pairs = body
                .iter()
                .zip(payload)
                .take(usize::from(u8::MAX - PAYLOAD));
            let same = pairs.take_while(|(ours, theirs)| ours == theirs).count();
            let (part, length) = match next {
                _ if same > 0 => (PAYLOAD + same as u8, same),
                b' ' => {
                    let ahead = body.iter().take(usize::from(PAYLOAD - SPACES - 1));
                    let spaces = ahead.take_while(|byte| **byte == b' ').count();
                    (SPACES + spaces as u8, spaces)
                }
                b'\t' | b'\n' | b'\r' => (next, 1),
                _ => return None,
            };
            spacing.push(part);
            body = &body[length..];
            payload = &payload[same..];
        }
        payload.is_empty().then_some(spacing)
    }

    /// The body that `payload` came in, or `payload` itself if the spacing is not that of a payload of this length.
    pub fn body<'a>(&self, payload: &'a [u8]) -> Cow<'a, [u8]> {
        let mut body = Vec::new();
        let mut rest = payload;
        for &part in &self.spacing {
            match part {
                MARK => body.extend_from_slice(BYTE_ORDER_MARK),
                PAYLOAD.. => match rest.split_off(..usize::from(part - PAYLOAD)) {
                    Some(bytes) => body.extend_from_slice(bytes),
                    None => return payload.into(),
                },
                SPACES.. => body.resize(body.len() + usize::from(part - SPACES), b' '),
                _ => body.push(part),
            }
        }
        if rest.is_empty() {
            body.into()
        } else {
            payload.into()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_white_space_between_tokens_is_put_back() {
        let long = format!("\"{}\"", "é ".repeat(200));
        let wide = " ".repeat(130);
        let tokens = ["{", "}", ":", "1", r#"" a  b ""#, &long];
        let gaps = ["", "", " ", "\t", "\r\n", "\n  ", &wide];
        let mut random = fastrand::Rng::with_seed(26);
        for _ in 0..500 {
            let mut body = random.choice(["", "\u{feff}", " "]).unwrap().to_owned();
            let mut payload = String::new();
            for _ in 0..random.usize(1..20) {
                let token = random.choice(tokens).unwrap();
                payload += token;
                body = body + token + random.choice(gaps).unwrap();
            }
            let packaging = Packaging {
                content_type: None,
                spacing: Packaging::spacing_of(body.as_bytes(), payload.as_bytes()).unwrap(),
            };
            assert_eq!(packaging.body(payload.as_bytes()), body.as_bytes());
        }
    }

    #[test]
    fn a_body_that_holds_more_or_less_than_the_payload_has_no_spacing() {
        assert_eq!(Packaging::spacing_of(b"[1]", b"1"), None);
        assert_eq!(Packaging::spacing_of(b"1", b"12"), None);
    }
}
