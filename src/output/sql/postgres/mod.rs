//! `postgres://…`: one transaction for each batch.
//!
//! Nothing is kept on the server from one transaction to the next, so it works behind a pooler in
//! transaction mode.

mod blame;
mod catalog;
mod connect;
mod convert;
mod copy;
mod insert;
mod options;
mod passfile;
mod security;
mod settings;
mod times;
mod types;
mod writer;

use std::sync::Arc;
use std::time::Instant;

use tokio::runtime::Runtime;

use self::settings::PostgresSettings;
use self::writer::Writer;
use super::shared::output::{Database, Written, new_output};
use super::shared::url::without_secrets;
use super::shared::value::Value;
use crate::config::{Secrets, Settings, setting};
use crate::error::Result;
use crate::output::{Class, Failure, NewOutput};

type Sent<T> = std::result::Result<T, Failure>;

struct Postgres {
    writer: Writer,
    /// Started by the first batch, since it holds descriptors.
    runtime: Option<Runtime>,
}

pub fn open(url: &str, settings: &Settings, secrets: &mut Secrets) -> Result<(NewOutput, String)> {
    let resolved = Arc::new(PostgresSettings::resolve(url, settings, secrets)?);
    let new_output = new_output(resolved.table.clone(), resolved.timeout, move || Postgres {
        writer: Writer::new(resolved.clone()),
        runtime: None,
    });
    // As it was written, so that the value of a ${VARIABLE} is not shown.
    let written = settings.text(&setting::TO).unwrap_or_default();
    Ok((new_output, without_secrets(written, options::is_option)))
}

impl Database for Postgres {
    fn write(&mut self, values: &[Value<'_>], deadline: Instant) -> Written {
        match started(&mut self.runtime) {
            Ok(runtime) => runtime.block_on(self.writer.write(values, deadline.into())),
            Err(failure) => Written::Failed(failure),
        }
    }

    fn reach(&mut self, deadline: Instant) -> Sent<()> {
        started(&mut self.runtime)?.block_on(self.writer.reach(deadline.into()))
    }
}

fn started(runtime: &mut Option<Runtime>) -> Sent<&Runtime> {
    let running = runtime.take().map_or_else(start_runtime, Ok)?;
    Ok(runtime.insert(running))
}

fn start_runtime() -> Sent<Runtime> {
    let started = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    started.map_err(|cause| {
        Failure::new(Class::Unavailable, "net:connect", "cannot start the client")
            .because([cause.to_string()])
    })
}
