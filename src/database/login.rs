//! What a client needs besides its URL.

use std::path::PathBuf;
use std::time::Duration;

use crate::error::Result;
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
