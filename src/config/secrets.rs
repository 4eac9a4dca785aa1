//! Keeping tokens and passwords out of everything that is stored or shown.

use percent_encoding::percent_decode_str;
use url::Url;

const HIDDEN: &str = "[hidden]";
/// Hiding anything shorter would riddle messages with holes, and give it away by where they fall.
const MIN_SECRET_BYTES: usize = 4;

/// The secrets that one output or mailer was given. Endpoints do echo them back.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        let in_json = serde_json::Value::from(secret).to_string();
        let in_url: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
        for spelling in [secret, &in_json[1..in_json.len() - 1], &in_url] {
            if secret.len() >= MIN_SECRET_BYTES && !self.0.iter().any(|known| known == spelling) {
                self.0.push(spelling.to_owned());
            }
        }
        // Longest first, so that hiding a part of one never leaves the rest of it showing.
        self.0.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    }

    /// Takes in a URL's credentials, and returns them decoded as user and password.
    pub fn add_login(&mut self, url: &Url) -> Option<(String, String)> {
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        // With no password, the user's name is often a token.
        let secret = url.password().unwrap_or(url.username());
        self.add(secret);
        self.add(&decoded(secret));
        (!secret.is_empty() || !url.username().is_empty()).then(|| {
            (
                decoded(url.username()),
                decoded(url.password().unwrap_or_default()),
            )
        })
    }

    pub fn hide(&self, text: &str) -> String {
        self.0
            .iter()
            .fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN))
    }
}
