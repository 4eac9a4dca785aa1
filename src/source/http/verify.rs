//! `verify`: checking that a webhook is its sender's.
//!
//! Every sender signs with HMAC-SHA256. They differ in the headers, and in what goes before the body.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use hyper::StatusCode;
use hyper::header::HeaderMap;
use serde::Deserialize;
use subtle::ConstantTimeEq;

use super::answer::Refusal;
use crate::config::{Settings, WebhookSender, setting};
use crate::error::Error;

/// How far a signed time may be from this machine's.
const TOLERANCE_SECONDS: u64 = 300;

/// One queue's sender and keys.
pub struct Verifier {
    sender: WebhookSender,
    keys: Vec<hmac::Key>,
}

/// What a request's headers say of its body.
pub struct Claim {
    /// What is signed before the body.
    prefix: String,
    /// A sender that is changing its key signs with both.
    signatures: Vec<Vec<u8>>,
}

impl Verifier {
    /// Reads the keys. `None` if the queue has no `verify`.
    pub fn read(settings: &Settings) -> Result<Option<Self>, Error> {
        let key = &setting::VERIFY_KEY_FILE;
        let (Some(sender), Some(path)) = (settings.get(&setting::VERIFY), settings.get(key)) else {
            return Ok(None);
        };
        let text = String::from_utf8(settings.read(key, path)?).unwrap_or_default();
        let verifier = Self::new(*sender, &text).map_err(|problem| settings.bad(key, problem))?;
        Ok(Some(verifier))
    }

    fn new(sender: WebhookSender, key_file: &str) -> Result<Self, &'static str> {
        let lines = key_file
            .trim_start_matches('\u{feff}')
            .lines()
            .map(str::trim);
        let mut keys = Vec::new();
        for line in lines.filter(|line| !line.is_empty()) {
            keys.push(hmac::Key::new(hmac::HMAC_SHA256, &key_in(line, sender)?));
        }
        if keys.is_empty() {
            return Err("it must hold one or more keys, each as a line of text");
        }
        Ok(Self { sender, keys })
    }

    /// Refuses what it can before the body is read. `now` is in seconds since 1970.
    pub fn claim(&self, headers: &HeaderMap, now: i64) -> Result<Claim, Refusal> {
        let header = |name: &str| {
            let value = headers.get(name).and_then(|value| value.to_str().ok());
            value.ok_or_else(|| refusal(format!("the request has no {name} header")))
        };
        let (prefix, signatures) = match self.sender {
            WebhookSender::Github => {
                let texts = tagged(header("x-hub-signature-256")?, ',', "sha256=");
                (String::new(), texts.filter_map(from_hex).collect())
            }
            WebhookSender::Shopify => {
                let signature = from_base64(header("x-shopify-hmac-sha256")?);
                (String::new(), Vec::from_iter(signature))
            }
            WebhookSender::Slack => {
                let time = recent(header("x-slack-request-timestamp")?, now)?;
                let texts = tagged(header("x-slack-signature")?, ',', "v0=");
                (format!("v0:{time}:"), texts.filter_map(from_hex).collect())
            }
            WebhookSender::StandardWebhooks => {
                let id = header("webhook-id")?;
                let time = recent(header("webhook-timestamp")?, now)?;
                let texts = tagged(header("webhook-signature")?, ' ', "v1,");
                (
                    format!("{id}.{time}."),
                    texts.filter_map(from_base64).collect(),
                )
            }
            WebhookSender::Stripe => {
                let items = header("stripe-signature")?;
                let time = recent(tagged(items, ',', "t=").next().unwrap_or_default(), now)?;
                let texts = tagged(items, ',', "v1=");
                (format!("{time}."), texts.filter_map(from_hex).collect())
            }
        };
        Ok(Claim { prefix, signatures })
    }

    /// `body` is as it came, before it is decompressed.
    pub fn check(&self, claim: &Claim, body: &[u8]) -> Result<(), Refusal> {
        for key in &self.keys {
            let mut mac = hmac::Context::with_key(key);
            mac.update(claim.prefix.as_bytes());
            mac.update(body);
            let expected = mac.sign();
            let is_right = |given: &Vec<u8>| bool::from(expected.as_ref().ct_eq(given));
            if claim.signatures.iter().any(is_right) {
                return Ok(());
            }
        }
        Err(refusal(
            "the signature is not that of this body under any of the queue's keys",
        ))
    }

    /// The text that Slack wants back before it sends events to a URL.
    pub fn challenge_in(&self, body: &[u8]) -> Option<String> {
        #[derive(Deserialize)]
        struct Handshake {
            r#type: String,
            challenge: String,
        }
        if self.sender != WebhookSender::Slack {
            return None;
        }
        let handshake: Handshake = serde_json::from_slice(body).ok()?;
        (handshake.r#type == "url_verification").then_some(handshake.challenge)
    }
}

/// Stripe's keys begin with `whsec_` too, but are used as they are written.
fn key_in(line: &str, sender: WebhookSender) -> Result<Vec<u8>, &'static str> {
    if sender != WebhookSender::StandardWebhooks {
        return Ok(line.into());
    }
    let encoded = line.strip_prefix("whsec_").unwrap_or(line);
    let key = STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).ok();
    key.filter(|key| !key.is_empty())
        .ok_or("a standard-webhooks key is whsec_ followed by base64")
}

/// What follows `tag` in each item of a list that has it.
fn tagged<'a>(list: &'a str, separator: char, tag: &'a str) -> impl Iterator<Item = &'a str> {
    let items = list.split(separator);
    items.filter_map(move |item| item.trim().strip_prefix(tag))
}

fn recent(time: &str, now: i64) -> Result<&str, Refusal> {
    match time.parse::<i64>() {
        Ok(seconds) if seconds.abs_diff(now) <= TOLERANCE_SECONDS => Ok(time),
        Ok(_) => Err(refusal(
            "the signed time is more than five minutes from the server's",
        )),
        Err(_) => Err(refusal("the signed time is not a number of seconds")),
    }
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let pairs = text.as_bytes().chunks(2);
    pairs
        .map(|pair| Some((digit(pair[0])? * 16 + digit(*pair.get(1)?)?) as u8))
        .collect()
}

fn from_base64(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode(text).ok()
}

fn refusal(message: impl Into<String>) -> Refusal {
    Refusal::new(StatusCode::UNAUTHORIZED, "Unauthorized", message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Copy)]
    struct Example<'a> {
        sender: WebhookSender,
        key: &'a str,
        headers: &'a [(&'static str, &'a str)],
        body: &'a str,
        signed_at: Option<i64>,
    }

    impl Example<'_> {
        fn passes(&self, late_seconds: i64) -> bool {
            let mut headers = HeaderMap::new();
            for (name, value) in self.headers {
                headers.insert(*name, value.parse().unwrap());
            }
            let verifier = Verifier::new(self.sender, self.key).unwrap();
            let claim = verifier.claim(&headers, self.signed_at.unwrap_or(0) + late_seconds);
            claim.is_ok_and(|claim| verifier.check(&claim, self.body.as_bytes()).is_ok())
        }
    }

    /// The first three are the values that their senders publish. The other two were signed by Python's `hmac`.
    const EXAMPLES: [Example<'_>; 5] = [
        Example {
            sender: WebhookSender::Github,
            key: "It's a Secret to Everybody",
            headers: &[(
                "x-hub-signature-256",
                "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17",
            )],
            body: "Hello, World!",
            signed_at: None,
        },
        Example {
            sender: WebhookSender::Slack,
            key: "8f742231b10e8888abcd99yyyzzz85a5",
            headers: &[
                ("x-slack-request-timestamp", "1531420618"),
                (
                    "x-slack-signature",
                    "v0=a2114d57b48eac39b9ad189dd8316235a7b4a8d21a10bd27519666489c69b503",
                ),
            ],
            body: "token=xyzz0WbapA4vBCDEFasx0q6G&team_id=T1DC2JH3J&team_domain=testteamnow&channel_id=G8PSS9T3V\
                   &channel_name=foobar&user_id=U2CERLKJA&user_name=roadrunner&command=%2Fwebhook-collect&text=\
                   &response_url=https%3A%2F%2Fhooks.slack.com%2Fcommands%2FT1DC2JH3J%2F397700885554%2F\
                   96rGlfmibIGlgcZRskXaIFfN&trigger_id=398738663015.47445629121.803a0bc887a14d10d2c447fce8b6703c",
            signed_at: Some(1_531_420_618),
        },
        Example {
            sender: WebhookSender::StandardWebhooks,
            key: "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw",
            headers: &[
                ("webhook-id", "msg_p5jXN8AQM9LWM0D4loKWxJek"),
                ("webhook-timestamp", "1614265330"),
                (
                    "webhook-signature",
                    "v1,AAAA v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
                ),
            ],
            body: r#"{"test": 2432232314}"#,
            signed_at: Some(1_614_265_330),
        },
        Example {
            sender: WebhookSender::Stripe,
            key: "whsec_made_up",
            headers: &[(
                "stripe-signature",
                "t=1700000000,v1=00,v0=11,v1=0dc878eec4513fdb47c846aba6ccd5841fc7349cf3098a87dd53595776684a12",
            )],
            body: "{}",
            signed_at: Some(1_700_000_000),
        },
        Example {
            sender: WebhookSender::Shopify,
            key: "made-up",
            headers: &[(
                "x-shopify-hmac-sha256",
                "QkBv8pHV/uGOdMtp37eIDpei/3yF1DZf/mwn1dj/Zwc=",
            )],
            body: "{}",
            signed_at: None,
        },
    ];

    #[test]
    fn an_example_passes_only_with_its_body_and_its_key_and_near_its_time() {
        for example in EXAMPLES {
            let has_no_time = example.signed_at.is_none();
            let passes = [-301, -300, 0, 300, 301].map(|late| example.passes(late));
            assert_eq!(
                passes,
                [has_no_time, true, true, true, has_no_time],
                "{}",
                example.key
            );
            let body = &format!("{} ", example.body);
            assert!(!Example { body, ..example }.passes(0));
            assert!(
                !Example {
                    key: "b3RoZXI=",
                    ..example
                }
                .passes(0)
            );
            let key = &format!("b3RoZXI=\r\n\r\n{}\r\n", example.key);
            assert!(Example { key, ..example }.passes(0));
        }
    }

    #[test]
    fn an_example_fails_with_any_header_missing_empty_cut_or_of_another_version() {
        for example in EXAMPLES {
            for (n, (_, value)) in example.headers.iter().enumerate() {
                let mut fewer = example.headers.to_vec();
                fewer.remove(n);
                assert!(
                    !Example {
                        headers: &fewer,
                        ..example
                    }
                    .passes(0)
                );
                let other_version = value.replace("v1", "v0");
                let cuts = (0..value.len()).map(|length| &value[..length]);
                for changed in cuts
                    .chain([other_version.as_str()])
                    .filter(|it| it != value)
                {
                    let mut headers = example.headers.to_vec();
                    headers[n].1 = changed;
                    assert!(
                        !Example {
                            headers: &headers,
                            ..example
                        }
                        .passes(0),
                        "{changed}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_file_with_no_key_is_refused_so_that_the_empty_key_signs_nothing() {
        assert!(Verifier::new(WebhookSender::Github, " \n\n").is_err());
        assert!(Verifier::new(WebhookSender::StandardWebhooks, "whsec_\n").is_err());
    }
}
