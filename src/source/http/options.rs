//! What the server is told at its start.

use std::path::PathBuf;
use std::time::Duration;

use super::request::Kept;
use crate::config::{QueueName, Settings};
use crate::net::tls::ServerFiles;

pub struct Options {
    /// The token that clients must send, and the settings that it is read from again when its file changes.
    pub token: Option<String>,
    pub token_settings: Settings,
    /// The file that `--config` named.
    pub config_file: Option<PathBuf>,
    /// The one queue that takes events, if not all do.
    pub only_queue: Option<QueueName>,
    /// Whether other machines can connect, so that a request needs the token or a signature.
    pub is_off_loopback: bool,
    pub tls: Option<ServerFiles>,
    pub kept: Kept,
    pub max_body_bytes: usize,
    pub max_connections: usize,
    /// How long a client has for a request's head, for its body, and to take the answer.
    pub timeout: Duration,
}
