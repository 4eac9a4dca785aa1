//! `sign`: headers by which a webhook's receiver can tell that a request is ours.

use std::fmt::Write;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use ureq_proto::http::{HeaderName, HeaderValue, header};

use super::endpoint::Endpoint;
use super::headers::Header;
use crate::config::{Key, Secrets, Settings, Signing, setting};
use crate::error::Result;
use crate::event::Time;

const ID: HeaderName = HeaderName::from_static("webhook-id");
const TIMESTAMP: HeaderName = HeaderName::from_static("webhook-timestamp");
const SIGNATURE: HeaderName = HeaderName::from_static("webhook-signature");
const HUB_SIGNATURE: HeaderName = HeaderName::from_static("x-hub-signature-256");
/// The headers that a request needs for something else.
const RESERVED: [HeaderName; 5] = [
    header::CONTENT_LENGTH,
    header::CONTENT_TYPE,
    header::HOST,
    header::TRANSFER_ENCODING,
    super::plain::IDEMPOTENCY_KEY,
];

#[derive(Clone)]
pub struct Signer {
    scheme: Signing,
    key: hmac::Key,
    /// The one that holds the signature.
    header: HeaderName,
}

impl Signer {
    pub fn of(
        endpoint: &Endpoint,
        settings: &Settings,
        secrets: &mut Secrets,
    ) -> Result<Option<Self>> {
        let Some(&scheme) = settings.get(&setting::SIGN) else {
            let parts: [Key; 2] = [&setting::SIGN_KEY_FILE, &setting::SIGN_HEADER];
            return match parts.into_iter().find(|key| settings.has(key)) {
                Some(key) => Err(settings.lacks(key, "it needs sign")),
                None => Ok(None),
            };
        };
        let signer = Self {
            scheme,
            header: header_of(scheme, settings)?,
            key: read_key(scheme, settings, secrets)?,
        };
        if endpoint.transport.gzip {
            let why = "receivers differ on whether they check the compressed body";
            return Err(settings.bad(&setting::SIGN, format!("it does not go with gzip: {why}")));
        }
        for (name, _) in signer.headers("", b"") {
            if endpoint.sets_header(&name) {
                let problem = format!("it sets {name}, and so does another setting");
                return Err(settings.bad(&setting::SIGN, problem));
            }
        }
        Ok(Some(signer))
    }

    /// `key` is the request's idempotency key, so a resend has the same `webhook-id`.
    pub fn headers(&self, key: &str, body: &[u8]) -> Vec<Header> {
        let value = |text: String| HeaderValue::try_from(text).expect("it is printable");
        let mut headers = Vec::new();
        let mut mac = hmac::Context::with_key(&self.key);
        let mut signature = value(match self.scheme {
            Signing::StandardWebhooks => {
                // Dots divide the parts of what is signed, so an id may have none.
                let id = key.replace('.', "_");
                let seconds = Time::now().0 / 1000;
                mac.update(format!("{id}.{seconds}.").as_bytes());
                mac.update(body);
                headers.extend([(ID, value(id)), (TIMESTAMP, seconds.into())]);
                format!("v1,{}", STANDARD.encode(mac.sign()))
            }
            Signing::HmacSha256 => {
                mac.update(body);
                let mut text = "sha256=".to_owned();
                for byte in mac.sign().as_ref() {
                    write!(text, "{byte:02x}").expect("a String takes every write");
                }
                text
            }
        });
        // Whoever saw it in a dry run could send that request.
        signature.set_sensitive(true);
        headers.push((self.header.clone(), signature));
        headers
    }
}

fn header_of(scheme: Signing, settings: &Settings) -> Result<HeaderName> {
    let bad = |problem| Err(settings.bad(&setting::SIGN_HEADER, problem));
    match (scheme, settings.get(&setting::SIGN_HEADER)) {
        (Signing::StandardWebhooks, None) => Ok(SIGNATURE),
        (Signing::StandardWebhooks, Some(_)) => bad("standard-webhooks has fixed headers"),
        (Signing::HmacSha256, None) => Ok(HUB_SIGNATURE),
        (Signing::HmacSha256, Some(name)) => match name.parse() {
            Ok(name) if RESERVED.contains(&name) => bad("spool sets that header itself"),
            Ok(name) => Ok(name),
            Err(_) => bad("a header's name may not have spaces or punctuation"),
        },
    }
}

fn read_key(scheme: Signing, settings: &Settings, secrets: &mut Secrets) -> Result<hmac::Key> {
    let Some(path) = settings.get(&setting::SIGN_KEY_FILE) else {
        return Err(settings.lacks(&setting::SIGN, "it needs sign_key_file"));
    };
    let bad = |problem| settings.bad(&setting::SIGN_KEY_FILE, problem);
    let text = String::from_utf8(settings.read(&setting::SIGN_KEY_FILE, path)?).unwrap_or_default();
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.is_empty() || text.contains(char::is_control) {
        return Err(bad("it must hold the key alone, as one line of text"));
    }
    secrets.add(text);
    if scheme == Signing::HmacSha256 {
        return Ok(hmac::Key::new(hmac::HMAC_SHA256, text.as_bytes()));
    }
    let encoded = text.strip_prefix("whsec_").unwrap_or(text);
    secrets.add(encoded);
    match STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')) {
        Ok(key) if !key.is_empty() => Ok(hmac::Key::new(hmac::HMAC_SHA256, &key)),
        _ => Err(bad("a standard-webhooks key is whsec_ followed by base64")),
    }
}
