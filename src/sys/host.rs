//! This machine and its users.
