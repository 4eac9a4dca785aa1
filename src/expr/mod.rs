//! jq expressions over an event's record.
//!
//! jaq runs them. Around it, `builtins` and `regex` supply what it lacks or does differently from jq, `instrument` and
//! `limits` stop an expression that would never end or would use up the memory, and `projection` makes the usual ones quick.
//! A plain `path` does not need jaq at all.

mod builtins;
mod expression;
mod instrument;
mod jq;
mod json;
mod limits;
mod path;
mod program;
mod projection;
mod regex;
mod settings;
mod skim;
mod template;

pub use expression::Expression;
pub use jq::Jq;
#[cfg(any(
    feature = "mysql",
    feature = "odbc",
    feature = "postgres",
    feature = "sqlite"
))]
pub use path::Pointer;
pub use template::{Escape, Template};
