//! Keeping tokens and passwords out of everything that is stored or shown.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use percent_encoding::percent_decode_str;
use url::Url;

pub const HIDDEN: &str = "[hidden]";
/// A shorter secret also occurs in ordinary words. Hiding it there would show what it is.
const MIN_SECRET_BYTES: usize = 4;
/// Enough for every request in flight to have a token of its own.
const MAX_FETCHED_TOKENS: usize = 512;

/// The secrets that one output or mailer was given. An endpoint may repeat them in an answer.
#[derive(Clone, Default)]
pub struct Secrets {
    given: Vec<String>,
    /// The spellings of the latest tokens, oldest first. All clones share these.
    fetched: Arc<Mutex<VecDeque<Vec<String>>>>,
}

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        for spelling in spellings(secret) {
            if !self.given.contains(&spelling) {
                self.given.push(spelling);
            }
        }
    }

    /// Adds a token that was fetched after the output was opened.
    pub fn add_fetched(&self, token: &str) {
        let mut fetched = self.fetched.lock().unwrap_or_else(PoisonError::into_inner);
        if fetched.len() == MAX_FETCHED_TOKENS {
            fetched.pop_front();
        }
        fetched.push_back(spellings(token));
    }

    /// What a command is given as `${VAR}` is as secret as it would be in a URL.
    pub fn add_variables_of(&mut self, script: &str) {
        for after in script.split("${").skip(1) {
            if let Some((name, _)) = after.split_once('}')
                && let Ok(value) = std::env::var(name)
            {
                self.add(&value);
            }
        }
    }

    /// Adds a URL's credentials, and returns them decoded as user and password.
    pub fn add_login(&mut self, url: &Url) -> Option<(String, String)> {
        // With no password, the user's name is often a token.
        let secret = url.password().unwrap_or(url.username());
        if secret.is_empty() && url.username().is_empty() {
            return None;
        }
        self.add(secret);
        self.add(&decode(secret));
        let password = url.password().unwrap_or_default();
        Some((decode(url.username()), decode(password)))
    }

    /// Adds the values of a URL's query, both decoded and as they are written. A name that stands
    /// alone is often a token.
    pub fn add_query(&mut self, url: &Url) {
        for (_, value) in url.query_pairs() {
            self.add(&value);
        }
        for pair in url.query().unwrap_or_default().split('&') {
            self.add(pair.split_once('=').map_or(pair, |(_, value)| value));
        }
    }

    pub fn hide(&self, text: &str) -> String {
        let fetched = self.fetched.lock().unwrap_or_else(PoisonError::into_inner);
        let all = self.given.iter().chain(fetched.iter().flatten());
        let mut quoted: Vec<&String> = all.filter(|secret| text.contains(*secret)).collect();
        // Longest first, so that a secret that contains another is hidden whole.
        quoted.sort_by_key(|secret| Reverse(secret.len()));
        let mut text = text.to_owned();
        for secret in quoted {
            text = text.replace(secret, HIDDEN);
        }
        text
    }
}

/// A secret as it is, and as JSON and a URL would spell it.
fn spellings(secret: &str) -> Vec<String> {
    if secret.len() < MIN_SECRET_BYTES {
        return Vec::new();
    }
    let quoted = serde_json::Value::from(secret).to_string();
    let in_json = &quoted[1..quoted.len() - 1];
    let mut spellings = vec![
        secret.to_owned(),
        in_json.to_owned(),
        // PHP escapes slashes, which base64 tokens have.
        in_json.replace('/', "\\/"),
        url::form_urlencoded::byte_serialize(secret.as_bytes()).collect(),
    ];
    spellings.dedup();
    spellings
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
