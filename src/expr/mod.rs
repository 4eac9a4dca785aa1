//! jq expressions over an event's record.
//!
//! jaq runs them. Around it, `builtins` and `regex` supply what it lacks or does differently from jq, `instrument` and
//! `limits` stop an expression that would never end or would use up the memory, and `projection` makes the usual ones quick.

mod builtins;
mod instrument;
mod jq;
mod limits;
mod program;
mod projection;
mod regex;

pub use jq::Jq;
