//! jq expressions over an event's record.

mod jq;
mod projection;

pub use jq::Jq;
