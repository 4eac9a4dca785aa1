//! Outputs. Each sends one batch and says how it went: no retrying, no splitting, no storage.

mod amqp;
mod destination;
mod exec;
mod file;
mod file_names;
mod http;
mod kafka;
mod kind;
mod name;
mod outcome;
pub mod own_files;
mod payloads;
mod preview;
mod route;
mod sending;
mod shaping;
mod sql;
mod template;

pub use destination::{Destination, forms_of_to};
pub use file::append_lines;
pub use kind::Prints;
pub use outcome::{Cause, Class, Failure, Outcome, Outcomes};
pub use own_files::refuse_own_file;
pub use preview::{Preview, Request};
pub use route::Route;
pub use sending::{NewOutput, Output, Stdout};
pub use shaping::Trace;
pub use template::{Grouping, SettingTemplate};

use self::kind::{Kind, Opening};
use self::name::name_of;
use self::payloads::{count_lines, newline_in_value, write_json, write_lines};

/// Every kind of output, in the order that the help lists them.
static KINDS: &[&Kind] = &[
    &http::HTTP,
    &http::OPENSEARCH,
    &http::SPLUNK,
    &http::SPOOL,
    &sql::POSTGRES,
    &sql::MYSQL,
    &sql::SQLITE,
    &sql::ODBC,
    &kafka::KAFKA,
    &amqp::AMQP,
    &file::FILE,
    &exec::EXEC,
    &file::STDOUT,
];
