//! The outputs that speak HTTP, and the client that they share.
//!
//! `plain`, `opensearch`, `splunk` and `relay` turn events into requests. `client` adds the `endpoint`'s token to one,
//! and `transport` sends it over a `stream` that `connect` opens. `exchange` writes it and reads the `answer`.

mod answer;
mod bulk;
mod client;
mod connect;
mod content;
mod endpoint;
mod exchange;
mod head;
mod headers;
mod idempotency;
mod opensearch;
mod plain;
mod proxy;
mod relay;
mod server;
mod sign;
mod splunk;
mod splunk_envelope;
mod stream;
mod token;
mod transport;
mod url_template;

pub use opensearch::OPENSEARCH;
pub use plain::HTTP;
pub use relay::SPOOL;
pub use splunk::SPLUNK;
