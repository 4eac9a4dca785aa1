//! What a client needs besides its URL.

use std::path::PathBuf;
use std::time::Duration;

use crate::config::{Key, Secrets, Settings};
use crate::error::{Error, Result};
use crate::net::tls::Credentials;

/// Servers count their own timeouts in 32 bits of milliseconds.
pub const MAX_TIMEOUT: Duration = Duration::from_secs(86_400);

pub struct Login {
    /// It is used only if the URL has none, and only then does an error in reading it count.
    pub password: Result<Option<String>>,
    pub credentials: Credentials,
    /// What a relative path in the URL is relative to.
    pub folder: PathBuf,
    /// How long the server is asked to work or wait at most. It is no more than `MAX_TIMEOUT`.
    pub timeout: Duration,
}

/// Opens the database at `url`, which the setting `key` gave, with the login in `settings`.
pub fn open_with<D>(
    open: fn(&str, &Login, &mut Secrets) -> Result<D>,
    url: &str,
    key: Key,
    settings: &Settings,
    secrets: &mut Secrets,
) -> Result<D> {
    let login = Login {
        password: settings.token(secrets),
        credentials: Credentials::read(settings)?,
        folder: settings.relative_to_file(key, "".as_ref()),
        timeout: settings.timeout().min(MAX_TIMEOUT),
    };
    open(url, &login, secrets).map_err(|error| match error.blame {
        Some(_) => error,
        // An error that names no setting is about the URL.
        None => Error {
            path: error.path.clone(),
            source: error.source.clone(),
            ..settings.locate(key, error)
        },
    })
}
