//! Files outside the store: settings, logs, archives and `file:` outputs.
