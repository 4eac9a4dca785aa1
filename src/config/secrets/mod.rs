//! Keeping tokens and passwords out of everything that is stored or shown.

mod echo;
mod opaque;
mod reading;
mod variables;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use percent_encoding::percent_decode_str;
use url::Url;

use self::echo::Secret;
pub use self::opaque::{hide_opaque_parts, shown_file, shown_variable};

pub const HIDDEN: &str = "[hidden]";
/// Enough for every request in flight to have a token of its own.
const MAX_FETCHED_TOKENS: usize = 512;

/// The secrets that one output, mailer or command was given. An endpoint may repeat them in an answer.
#[derive(Clone, Default)]
pub struct Secrets {
    given: Vec<Secret>,
    /// The latest tokens, oldest first. All clones share these.
    fetched: Arc<Mutex<VecDeque<Secret>>>,
}

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        match url_in(secret) {
            // Its scheme and host are no secret, and messages need them.
            Some(url) => {
                self.keep(Secret::only_whole(secret));
                self.add_url(&url);
            }
            None => self.keep(Secret::new(secret)),
        }
    }

    fn keep(&mut self, secret: Secret) {
        if !self.given.contains(&secret) {
            self.given.push(secret);
        }
    }

    /// Adds a token that was fetched after the output was opened.
    pub fn add_fetched(&self, token: &str) {
        let mut fetched = self.fetched.lock().unwrap_or_else(PoisonError::into_inner);
        if fetched.len() == MAX_FETCHED_TOKENS {
            fetched.pop_front();
        }
        fetched.push_back(Secret::new(token));
    }

    /// Adds the variables that a shell command reads, its opaque words, and the secrets of the URLs in it.
    pub fn add_command(&mut self, script: &str) {
        for value in variables::secret_values(script) {
            self.add(value.trim());
        }
        for word in opaque::words(script) {
            self.add(word);
        }
        let words = shlex::split(script).unwrap_or_default();
        for url in words.iter().filter_map(|word| url_in(word)) {
            self.add_url(&url);
        }
    }

    /// Adds a URL's login, the opaque parts of its path, and the values of its query. Returns the
    /// login as [`add_login`](Self::add_login) does.
    pub fn add_url(&mut self, url: &Url) -> Option<(String, String)> {
        for part in opaque::parts(url.path()) {
            self.add(part);
        }
        for pair in url.query().unwrap_or_default().split('&') {
            // A name that stands alone is often a token.
            self.add(pair.split_once('=').map_or(pair, |(_, value)| value));
        }
        self.add_login(url)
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

    /// `text` with [`HIDDEN`] in place of each echo of a secret.
    pub fn hide(&self, text: &str) -> String {
        let fetched = self.fetched.lock().unwrap_or_else(PoisonError::into_inner);
        let secrets: Vec<&Secret> = self.given.iter().chain(fetched.iter()).collect();
        let mut shown = String::new();
        let mut copied_to = 0;
        for echo in echo::find(&secrets, text) {
            shown.push_str(&text[copied_to..echo.start]);
            shown.push_str(HIDDEN);
            copied_to = echo.end;
        }
        shown + &text[copied_to..]
    }
}

/// The URL of a server, if that is all that `text` is.
fn url_in(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(Url::has_host)
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests;
