//! What the clients of databases take from the system when they are not told.

#![cfg_attr(not(feature = "postgres"), allow(dead_code))]

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Where packaged servers keep their sockets. One built from source uses `/tmp`.
const PACKAGED_SOCKET_FOLDER: &str = "/var/run/postgresql";

/// The name of the user that this process runs as, if it has one.
pub fn user_name() -> Option<String> {
    uzers::get_effective_username()?.into_string().ok()
}

/// Whether only its owner has access to a file.
pub fn is_private(metadata: &Metadata) -> bool {
    metadata.mode() & 0o077 == 0
}

pub fn default_socket_folder() -> &'static str {
    // On Linux the packaged folder can be missing while the server is stopped, and anyone could
    // listen in /tmp meanwhile.
    if cfg!(target_os = "linux") || Path::new(PACKAGED_SOCKET_FOLDER).is_dir() {
        PACKAGED_SOCKET_FOLDER
    } else {
        "/tmp"
    }
}
