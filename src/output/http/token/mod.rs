//! Tokens that are fetched while sending. They are kept in memory only, and a queue's senders share one.

mod command;
mod issued;
mod oauth2;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use ureq_proto::http::HeaderValue;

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

enum Source {
    Command(TokenCommand),
    OAuth2(Box<ClientCredentials>),
}

pub struct Login {
    /// The value of `Authorization`.
    pub header: HeaderValue,
    replace_at: Option<Instant>,
}

struct Fetch {
    ended: Instant,
    result: Result<Arc<Login>, Failure>,
}

pub struct Tokens {
    source: Source,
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
            (Some(command), _) => Source::Command(command),
            (None, Some(client)) => Source::OAuth2(Box::new(client)),
            (None, None) => return Ok(None),
        };
        Ok(Some(Self {
            source,
            scheme,
            user: settings.get(&setting::USER).cloned(),
            secrets: secrets.clone(),
            last_fetch: Mutex::default(),
        }))
    }

    /// The setting that turns it on.
    pub fn setting(&self) -> Key {
        match self.source {
            Source::Command(_) => &setting::TOKEN_COMMAND,
            Source::OAuth2(_) => &setting::OAUTH2_TOKEN_URL,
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
        *last_fetch = Some(Fetch {
            ended: Instant::now(),
            result: result.clone(),
        });
        result
    }

    fn fetch(&self) -> Result<Login, Failure> {
        let began = Instant::now();
        let Issued { token, lifetime } = match &self.source {
            Source::Command(command) => command.run(&self.secrets)?,
            Source::OAuth2(client) => client.fetch()?,
        };
        self.secrets.add_fetched(&token);
        let line = match &self.user {
            Some(user) => {
                let encoded = encode_login(user, &token);
                self.secrets.add_fetched(&encoded);
                format!("Basic {encoded}")
            }
            None => format!("{} {token}", self.scheme),
        };
        let usable_life = lifetime.map(|life| life - LONGEST_MARGIN.min(life / 10));
        Ok(Login {
            header: HeaderValue::try_from(line).expect("a token has no control characters"),
            replace_at: usable_life.and_then(|life| began.checked_add(life)),
        })
    }
}
