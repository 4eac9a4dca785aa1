//! Tokens that are fetched while sending. They are kept in memory only, and a queue's senders share one.

mod command;
mod issued;
mod oauth2;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ureq_proto::http::{HeaderValue, StatusCode};

use self::command::TokenCommand;
use self::issued::Issued;
use self::oauth2::ClientCredentials;
use super::headers::encode_login;
use super::server::Server;
use crate::config::{Key, Secrets, Settings, setting};
use crate::error::Result;
use crate::output::Failure;

/// A token is replaced when a tenth of its life is left, but no sooner than this before its end.
const LONGEST_MARGIN: Duration = Duration::from_secs(60);

/// The last login of each queue at each server. A follower opens its output again at each attempt in
/// an outage, and providers limit how many tokens they issue.
static KEPT: Mutex<BTreeMap<Holder, Kept>> = Mutex::new(BTreeMap::new());

/// A queue and a server.
type Holder = (String, String);

struct Kept {
    /// The settings that it was fetched with.
    identity: Vec<String>,
    login: Arc<Login>,
}

fn kept() -> MutexGuard<'static, BTreeMap<Holder, Kept>> {
    KEPT.lock().unwrap_or_else(PoisonError::into_inner)
}

enum TokenSource {
    Command(TokenCommand),
    OAuth2(Box<ClientCredentials>),
}

pub struct Login {
    /// The value of `Authorization`.
    pub header: HeaderValue,
    /// The token, in each form that must be hidden.
    secrets: Vec<String>,
    replace_at: Option<Instant>,
    /// Whether the last answer may have been about the token. An output that is opened again then fetches another.
    is_suspect: AtomicBool,
}

impl Login {
    /// Not every endpoint answers 401 to a token that has expired. Some answer 400 or 403, or redirect to a login page.
    pub fn note_answer(&self, status: StatusCode) {
        let is_suspect = matches!(status.as_u16(), 300..=403 | 419 | 440 | 498);
        self.is_suspect.store(is_suspect, Ordering::Relaxed);
    }
}

struct Fetch {
    ended: Instant,
    result: Result<Arc<Login>, Failure>,
}

pub struct Tokens {
    holder: Holder,
    source: TokenSource,
    scheme: &'static str,
    /// With a user, the token is a password.
    user: Option<String>,
    secrets: Secrets,
    last_fetch: Mutex<Option<Fetch>>,
}

impl Tokens {
    /// `None` if the settings fetch no token. `server` is the one that is given the tokens.
    pub fn of(
        server: &Server,
        scheme: &'static str,
        settings: &Settings,
        secrets: &mut Secrets,
    ) -> Result<Option<Self>> {
        let command = TokenCommand::of(settings, secrets)?;
        let source = match (command, ClientCredentials::of(server, settings, secrets)?) {
            (Some(command), _) => TokenSource::Command(command),
            (None, Some(client)) => TokenSource::OAuth2(Box::new(client)),
            (None, None) => return Ok(None),
        };
        let mut tokens = Self {
            holder: (settings.queue.to_string(), server.to_string()),
            source,
            scheme,
            user: settings.get(&setting::USER).cloned(),
            secrets: secrets.clone(),
            last_fetch: Mutex::default(),
        };
        tokens.take_up_kept_login();
        Ok(Some(tokens))
    }

    fn identity(&self) -> Vec<String> {
        let mut parts = match &self.source {
            TokenSource::Command(command) => command.identity(),
            TokenSource::OAuth2(client) => client.identity(),
        };
        parts.push(self.scheme.to_owned());
        parts.extend(self.user.clone());
        parts
    }

    fn take_up_kept_login(&mut self) {
        let kept = kept();
        let Some(Kept { identity, login }) = kept.get(&self.holder) else {
            return;
        };
        if *identity != self.identity() || login.is_suspect.load(Ordering::Relaxed) {
            return;
        }
        self.hide(login);
        self.last_fetch = Mutex::new(Some(Fetch {
            ended: Instant::now(),
            result: Ok(login.clone()),
        }));
    }

    fn hide(&self, login: &Login) {
        for secret in &login.secrets {
            self.secrets.add_fetched(secret);
        }
    }

    /// The setting that turns it on.
    pub fn setting(&self) -> Key {
        match self.source {
            TokenSource::Command(_) => &setting::TOKEN_COMMAND,
            TokenSource::OAuth2(_) => &setting::OAUTH2_TOKEN_URL,
        }
    }

    /// The current login, or a new one if that has expired or is the one that was `refused`.
    pub fn login(&self, refused: Option<&Arc<Login>>) -> Result<Arc<Login>, Failure> {
        let asked = Instant::now();
        let mut last_fetch = self
            .last_fetch
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        match &*last_fetch {
            // Those who waited for a fetch share its failure too, or each would wait for a timeout of its own.
            Some(fetch) if fetch.ended > asked => return fetch.result.clone(),
            Some(Fetch {
                result: Ok(login), ..
            }) if login.replace_at.is_none_or(|at| asked < at)
                && refused.is_none_or(|refused| !Arc::ptr_eq(refused, login)) =>
            {
                return Ok(login.clone());
            }
            _ => {}
        }
        let result = self.fetch().map(Arc::new);
        if let Ok(login) = &result {
            self.hide(login);
            let (identity, login) = (self.identity(), login.clone());
            kept().insert(self.holder.clone(), Kept { identity, login });
        }
        *last_fetch = Some(Fetch {
            ended: Instant::now(),
            result: result.clone(),
        });
        result
    }

    fn fetch(&self) -> Result<Login, Failure> {
        let began = Instant::now();
        let Issued { token, lifetime } = match &self.source {
            TokenSource::Command(command) => command.run(&self.secrets)?,
            TokenSource::OAuth2(client) => client.fetch()?,
        };
        let mut secrets = vec![token.clone()];
        let line = match &self.user {
            Some(user) => {
                let encoded = encode_login(user, &token);
                secrets.push(encoded.clone());
                format!("Basic {encoded}")
            }
            None => format!("{} {token}", self.scheme),
        };
        let usable_life = lifetime.map(|life| life - LONGEST_MARGIN.min(life / 10));
        Ok(Login {
            header: HeaderValue::try_from(line).expect("a token has no control characters"),
            secrets,
            is_suspect: AtomicBool::new(false),
            replace_at: usable_life.and_then(|life| began.checked_add(life)),
        })
    }
}
