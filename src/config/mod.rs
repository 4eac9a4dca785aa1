//! Settings: declared in `setting`, read from `spool.toml` and from options, merged for each queue, and checked.

mod declaration;
mod expressions;
mod file;
mod inputs;
mod layer;
mod links;
#[cfg(test)]
mod manual;
mod merging;
mod order;
mod parse;
mod reading;
mod resolved;
mod rules;
mod secrets;
pub mod setting;
mod settings;
mod tables;
mod validation;
mod values;

pub use declaration::{Group, Key};
pub use inputs::InputKind;
pub use layer::{Layer, Level};
pub use links::Meeting;
pub use order::order_key;
pub use parse::nearest;
pub use reading::FlagForm;
pub use resolved::{Order, Policy};
pub use rules::Rule;
#[cfg(feature = "serve")]
pub use secrets::shown_file;
pub use secrets::{HIDDEN, Secrets, hide_opaque_parts};
pub use settings::Settings;
pub use tables::{Config, FILE_NAME};
#[cfg(feature = "serve")]
pub use values::WebhookSender;
pub use values::{
    BodyShape, Code, Delimiter, InDoubt, InputFormat, Method, OnOutage, OnReject, Pattern, Period,
    QueueName, Signing, Size, Start, TextEncoding, Then, WhenFull,
};

/// What `spool init` writes.
pub const TEMPLATE: &str = include_str!("template.toml");
