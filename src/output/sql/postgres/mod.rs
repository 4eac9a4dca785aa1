//! `postgres://…`: one transaction for each batch.
//!
//! Nothing is kept on the server from one transaction to the next, so it works behind a pooler in
//! transaction mode.

mod blame;
mod catalog;
mod connect;
mod convert;
mod insert;
mod options;
mod passfile;
mod security;
mod settings;
mod times;
mod types;
mod writer;

use std::sync::Arc;

use tokio::runtime::Runtime;
use tokio::time::Instant;

use self::settings::PostgresSettings;
use self::writer::{Writer, Written};
use super::shared::value::Value;
use crate::config::{Secrets, Settings};
use crate::error::Result;
use crate::event::Event;
use crate::output::{Class, Failure, NewOutput, Outcome, Outcomes, Output};

struct Postgres {
    settings: Arc<PostgresSettings>,
    writer: Writer,
    /// Started by the first batch, since it holds descriptors.
    runtime: Option<Runtime>,
}

/// Also returns the route's name, since only this module can tell where a password in the URL ends.
pub fn open(url: &str, settings: &Settings, secrets: &mut Secrets) -> Result<(NewOutput, String)> {
    let resolved = Arc::new(PostgresSettings::resolve(url, settings, secrets)?);
    let new_output: NewOutput = Box::new(move || {
        Box::new(Postgres {
            settings: resolved.clone(),
            writer: Writer::new(resolved.clone()),
            runtime: None,
        })
    });
    // As it was written, so that the value of a ${VARIABLE} is not shown.
    let written = settings.to.as_deref().unwrap_or_default();
    Ok((new_output, options::without_secrets(written)))
}

impl Output for Postgres {
    fn send(&mut self, batch: &[&Event]) -> Outcomes {
        let runtime = match self.runtime.take().map_or_else(start_runtime, Ok) {
            Ok(runtime) => self.runtime.insert(runtime),
            Err(failure) => return failure.into(),
        };
        match self.settings.table.values(batch) {
            Ok(values) => runtime.block_on(send_rows(&mut self.writer, &values, &self.settings)),
            Err(failure) => failure.into(),
        }
    }
}

fn start_runtime() -> std::result::Result<Runtime, Failure> {
    let started = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    started.map_err(|cause| {
        Failure::new(Class::Unavailable, "net:connect", "cannot start the client")
            .because([cause.to_string()])
    })
}

async fn send_rows(
    writer: &mut Writer,
    values: &[Value<'_>],
    settings: &PostgresSettings,
) -> Outcomes {
    let deadline = Instant::now() + settings.timeout;
    match writer.write(values, deadline).await {
        Written::Stored => Outcome::Delivered.into(),
        Written::Failed(failure) => failure.into(),
        Written::MayHoldResends => send_one_by_one(writer, values, settings, deadline).await,
    }
}

/// Stops at the first failure, or when half of the time is gone, so that no commit is cut short.
async fn send_one_by_one(
    writer: &mut Writer,
    values: &[Value<'_>],
    settings: &PostgresSettings,
    deadline: Instant,
) -> Outcomes {
    let rows = values.chunks(settings.table.columns.len());
    let total = rows.len();
    let mut stored = 0;
    let mut failure = None;
    for row in rows {
        if stored > 0 && Instant::now() + settings.timeout / 2 > deadline {
            break;
        }
        match writer.write(row, deadline).await {
            Written::Stored => stored += 1,
            Written::Failed(why) => {
                failure = Some(why);
                break;
            }
            Written::MayHoldResends => unreachable!("a lone row is stored or has failed"),
        }
    }
    let mut runs = vec![(stored, Outcome::Delivered)];
    let mut rest = total - stored;
    if let Some(failure) = failure {
        runs.push((1, Outcome::Failed(failure)));
        rest -= 1;
    }
    runs.push((rest, Outcome::NotAttempted));
    runs.retain(|(count, _)| *count > 0);
    Outcomes::Runs(runs)
}
