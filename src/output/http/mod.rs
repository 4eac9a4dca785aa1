//! The outputs that speak HTTP, and the client that they share.
//!
//! `plain`, `opensearch` and `splunk` turn events into requests. `client` sends one to an `endpoint`, over a
//! `stream` that `connect` opens. `exchange` writes it and reads the `answer`.
//!
//! ureq-proto does the framing. The socket is handled here, because delivery has to know whether a request
//! was wholly sent, and has to read an answer that comes before that.

mod answer;
mod bulk;
mod client;
mod connect;
mod endpoint;
mod exchange;
mod headers;
mod html;
mod opensearch;
mod plain;
mod proxy;
mod sign;
mod splunk;
mod splunk_envelope;
mod stream;
mod token;
mod url_template;

pub use opensearch::OPENSEARCH;
pub use plain::HTTP;
pub use splunk::SPLUNK;
