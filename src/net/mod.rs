//! What every client of a server needs: a connection by a deadline, and TLS.

pub mod connect;
pub mod tls;
