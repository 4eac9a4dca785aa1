//! jq expressions over an event's record.
//!
//! jaq runs them, on a `value` that behaves as jq's. `builtins` lists the filters that it lacks or has differently,
//! `instrument` and `limits` stop an expression that would never end or would use up the memory, and `projection` makes
//! the usual ones quick. A plain `path` and a `direct` one do not need jaq at all.

mod access;
mod arithmetic;
mod builtins;
mod cores;
mod direct;
mod evaluator;
mod expression;
mod field_paths;
mod fields;
mod functions;
mod instrument;
mod json;
mod limits;
mod literals;
mod number;
mod outputs;
mod parts;
mod path;
mod pattern;
mod program;
mod projection;
mod purpose;
mod regex;
mod run;
mod syntax;
mod template;
mod time;
mod update;
mod value;

pub use cores::on_every_core;
pub use evaluator::{Evaluator, Failures};
pub use expression::Expression;
pub use field_paths::FieldPath;
#[cfg(any(
    feature = "mysql",
    feature = "odbc",
    feature = "postgres",
    feature = "sqlite"
))]
pub use path::Pointer;
pub use pattern::LazyRegex;
pub use purpose::Purpose;
pub use template::{Escape, Template};
