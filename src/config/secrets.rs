//! Keeping tokens and passwords out of everything that is stored or shown.

use percent_encoding::percent_decode_str;
use url::Url;

pub const HIDDEN: &str = "[hidden]";
/// A shorter secret also occurs in ordinary words. Hiding it there would show what it is.
const MIN_SECRET_BYTES: usize = 4;

/// The secrets that one output or mailer was given. An endpoint may repeat them in an answer.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Adds a secret as it is, and as JSON and a URL would spell it.
    pub fn add(&mut self, secret: &str) {
        if secret.len() < MIN_SECRET_BYTES {
            return;
        }
        let quoted = serde_json::Value::from(secret).to_string();
        let in_json = &quoted[1..quoted.len() - 1];
        let in_url: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
        for spelling in [secret, in_json, &in_url] {
            if !self.0.iter().any(|known| known == spelling) {
                self.0.push(spelling.to_owned());
            }
        }
        // Longest first, so that a secret that contains another is hidden whole.
        self.0.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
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
        let mut text = text.to_owned();
        for secret in &self.0 {
            text = text.replace(secret, HIDDEN);
        }
        text
    }
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
