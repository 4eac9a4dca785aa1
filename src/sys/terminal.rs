//! Terminals and the standard streams.
