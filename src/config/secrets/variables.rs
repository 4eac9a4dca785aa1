//! The environment variables that a shell command reads.

use std::path::Path;

/// The system or spool sets these, and messages are of little use without them.
const PUBLIC: [&str; 12] = [
    "HOME",
    "HOSTNAME",
    "LANG",
    "LOGNAME",
    "PATH",
    "PWD",
    "SPOOL_DIR",
    "SPOOL_EVENT_ID",
    "SPOOL_EVENT_QUEUE",
    "SPOOL_QUEUE",
    "TERM",
    "USER",
];

/// The value of each `$NAME`, `${NAME}` or `${NAME:-…}`, unless it is public or the full path of a file or folder.
pub fn secret_values(script: &str) -> impl Iterator<Item = String> {
    let names = script.split('$').skip(1).filter_map(|after| {
        let after = after.strip_prefix('{').unwrap_or(after);
        let ends_name = |c: char| !c.is_ascii_alphanumeric() && c != '_';
        after.split(ends_name).next()
    });
    names
        .filter(|name| !PUBLIC.contains(name))
        .filter_map(|name| std::env::var(name).ok())
        .filter(|value| !(value.starts_with('/') && Path::new(value).exists()))
}
