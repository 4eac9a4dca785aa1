//! What the server is told at its start.

use std::path::PathBuf;
use std::time::Duration;

use hyper::header::HeaderName;

use crate::config::{QueueName, Settings};

pub struct Options {
    /// The token that clients must send, and the settings that it is read from again when its file changes.
    pub token: Option<String>,
    pub token_settings: Settings,
    /// The file that `--config` named.
    pub config_file: Option<PathBuf>,
    /// The one queue that takes events, if not all do.
    pub only_queue: Option<QueueName>,
    /// The headers that become labels.
    pub kept_headers: Vec<HeaderName>,
    pub max_body_bytes: usize,
    pub max_connections: usize,
    /// How long a client has for a request's head, for its body, and to take the answer.
    pub timeout: Duration,
}
