//! `postgres://…`: one transaction for each batch.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use tokio::runtime::Runtime;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::{DbError, Severity, SqlState};
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Config, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::columns::{Table, Value};
use crate::config::{Secrets, Settings};
use crate::error::{self, Result};
use crate::event::Event;
use crate::output::tls::{self, Scrutiny};
use crate::output::{Class, Failure, NewOutput, Outcomes, Output};

const MAX_PARAMETERS: usize = i16::MAX as usize;
const MAX_ROWS: usize = 1024;
const STATEMENT_LIFETIME: Duration = Duration::from_secs(1);

/// Outcomes as text, so that the server converts each value to its column's type, and refuses what it cannot.
impl ToSql for Value<'_> {
    fn to_sql(
        &self,
        kind: &Type,
        out: &mut BytesMut,
    ) -> std::result::Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        let bytes = match self {
            Self::Null => return Ok(IsNull::Yes),
            Self::Text(text) if matches!(*kind, Type::JSON | Type::JSONB) => {
                &serde_json::to_vec(text)?
            }
            Self::Text(text) | Self::Json(text) => text.as_bytes(),
            Self::Number(digits) => digits.as_bytes(),
            Self::Bool(truth) => &truth.to_string().into_bytes(),
            Self::Bytes(bytes) => bytes,
        };
        if *kind == Type::BYTEA {
            out.extend_from_slice(b"\\x");
            bytes
                .iter()
                .try_for_each(|byte| write!(out, "{byte:02x}"))?;
        } else {
            out.extend_from_slice(bytes);
        }
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

/// How far a batch got, which decides what a failure means.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Connecting,
    Preparing,
    Inserting,
    Committing,
}

struct Session {
    client: Client,
    /// By their number of rows, which is a power of two, so that there are only a few.
    inserts: HashMap<usize, Statement>,
    prepared_at: Instant,
}

struct PostgresSettings {
    config: Config,
    tls: MakeRustlsConnect,
    table: Table,
    timeout: Duration,
}

struct Database {
    settings: Arc<PostgresSettings>,
    session: Option<Session>,
    stage: Stage,
}

struct Postgres {
    /// Started by the first batch, since it holds descriptors.
    runtime: Option<Runtime>,
    database: Database,
}

/// The connection settings, and how closely the server's certificate is looked at. The modes are libpq's.
fn configure(url: &str, settings: &Settings, secrets: &mut Secrets) -> Result<(Config, Scrutiny)> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let (address, query) = url
        .rsplit_once('?')
        .filter(|(_, query)| query.contains("sslmode="))
        .unwrap_or((url, ""));
    let (modes, others): (Vec<&str>, Vec<&str>) = query
        .split('&')
        .partition(|pair| pair.starts_with("sslmode="));
    let url = format!("{address}?{}", others.join("&"));
    // The cause may quote a part of the password.
    let mut config: Config = url.trim_end_matches('?').parse().map_err(|_| {
        let hint = "write it like postgres://USER@HOST:5432/DATABASE?sslmode=require; \
                          certificates go in ca_file, client_cert and client_key";
        settings
            .bad(
                "to",
                "it is not a PostgreSQL URL, or has an option that is not known",
            )
            .hint(hint)
    })?;
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        return Err(settings
            .bad("to", "it names no host")
            .hint("for a socket, write postgres:///DATABASE?host=/run/postgresql"));
    }
    if config.get_password().is_none()
        && let Some(password) = settings.token(secrets)?.or_else(|| variable("PGPASSWORD"))
    {
        config.password(password);
    }
    secrets.add(&String::from_utf8_lossy(
        config.get_password().unwrap_or_default(),
    ));
    if config.get_application_name().is_none() {
        config.application_name("spool");
    }
    let mode = modes
        .last()
        .map(|pair| pair["sslmode=".len()..].to_owned())
        .or_else(|| variable("PGSSLMODE"));
    let unless_ca_file = if settings.ca_file.is_some() {
        Scrutiny::Issuer
    } else {
        Scrutiny::None
    };
    let (mode, scrutiny) = match mode.as_deref().unwrap_or("prefer") {
        "disable" => (SslMode::Disable, Scrutiny::None),
        "allow" | "prefer" => (SslMode::Prefer, unless_ca_file),
        "require" => (SslMode::Require, unless_ca_file),
        "verify-ca" => (SslMode::Require, Scrutiny::Issuer),
        "verify-full" => (SslMode::Require, Scrutiny::IssuerAndName),
        _ => {
            return Err(settings.bad(
                "to",
                "sslmode must be disable, prefer, require, verify-ca or verify-full",
            ));
        }
    };
    config.ssl_mode(mode);
    Ok((config, scrutiny))
}

pub fn open(url: &str, settings: &Settings, secrets: &mut Secrets) -> Result<NewOutput> {
    let (config, scrutiny) = configure(url, settings, secrets)?;
    let resolved = Arc::new(PostgresSettings {
        config,
        tls: MakeRustlsConnect::new(tls::client_config(settings, scrutiny)?),
        table: Table::new(settings)?,
        timeout: settings.timeout(),
    });
    Ok(Box::new(move || {
        Box::new(Postgres {
            runtime: None,
            database: Database {
                settings: resolved.clone(),
                session: None,
                stage: Stage::Connecting,
            },
        })
    }))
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

impl Database {
    async fn connect(&mut self) -> std::result::Result<Session, tokio_postgres::Error> {
        let (client, connection) = self
            .settings
            .config
            .connect(self.settings.tls.clone())
            .await?;
        tokio::spawn(connection);
        let mut session = Session {
            client,
            inserts: HashMap::new(),
            prepared_at: Instant::now(),
        };
        self.stage = Stage::Preparing;
        // CREATE TABLE IF NOT EXISTS needs the right to create even where the table exists.
        match session
            .client
            .prepare(&self.settings.table.insert(1, '$'))
            .await
        {
            Err(why)
                if self.settings.table.may_create
                    && why.code() == Some(&SqlState::UNDEFINED_TABLE) =>
            {
                let columns =
                    "id uuid PRIMARY KEY, enqueued_at timestamptz NOT NULL, payload jsonb NOT NULL";
                session
                    .client
                    .batch_execute(&format!(
                        "CREATE TABLE IF NOT EXISTS {} ({columns})",
                        self.settings.table.name
                    ))
                    .await?;
            }
            other => drop(session.inserts.insert(1, other?)),
        }
        Ok(session)
    }

    async fn insert(
        &mut self,
        mut values: &[Value<'_>],
    ) -> std::result::Result<(), tokio_postgres::Error> {
        // The spool forgets an event once it is committed, so the commit must wait for the server's disk.
        let begin = format!(
            "BEGIN; SET LOCAL statement_timeout = {}; \
             SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'",
            self.settings.timeout.as_millis().min(i32::MAX as u128)
        );
        self.stage = Stage::Connecting;
        // The server may have closed a connection that was idle.
        if let Some(idle) = &self.session
            && idle.client.batch_execute(&begin).await.is_err()
        {
            self.session = None;
        }
        let session = match self.session.take() {
            Some(begun) => self.session.insert(begun),
            None => {
                let fresh = self.connect().await?;
                fresh.client.batch_execute(&begin).await?;
                self.session.insert(fresh)
            }
        };
        let width = self.settings.table.width();
        // A statement keeps the types that its columns had. A lone event is about to be judged, so it never gets an old one.
        if values.len() == width || session.prepared_at.elapsed() > STATEMENT_LIFETIME {
            session.inserts = HashMap::new();
            session.prepared_at = Instant::now();
        }
        while !values.is_empty() {
            let rows = 1
                << (values.len().min(MAX_PARAMETERS) / width)
                    .clamp(1, MAX_ROWS)
                    .ilog2();
            if !session.inserts.contains_key(&rows) {
                self.stage = Stage::Preparing;
                session.inserts.insert(
                    rows,
                    session
                        .client
                        .prepare(&self.settings.table.insert(rows, '$'))
                        .await?,
                );
            }
            self.stage = Stage::Inserting;
            session
                .client
                .execute_raw(&session.inserts[&rows], &values[..rows * width])
                .await?;
            values = &values[rows * width..];
        }
        self.stage = Stage::Committing;
        session.client.batch_execute("COMMIT").await
    }

    /// What it means that the server has gone, or gone quiet.
    fn unanswered(&self) -> Class {
        if self.stage == Stage::Committing {
            Class::InDoubt
        } else {
            Class::Unavailable
        }
    }

    /// Errors that look like the row's, and that any row would meet.
    fn is_tables_fault(&self, said: &DbError) -> bool {
        let parameter = said.where_().and_then(|place| {
            place
                .split_once(" $")?
                .1
                .split(' ')
                .next()?
                .parse::<usize>()
                .ok()
        });
        let key = said
            .detail()
            .and_then(|detail| Some(detail.split_once(")=(")?.0.split_once('(')?.1));
        match said.code().code() {
            "23502" => said
                .column()
                .is_some_and(|column| !self.settings.table.fills(column)),
            // A sequence that has fallen behind its rows, and one that is used up.
            "23505" => key.is_some_and(|key| !self.settings.table.fills_any_in(key)),
            "2200H" => true,
            _ => {
                said.routine() == Some("ExecFindPartition")
                    || parameter.is_some_and(|n| self.settings.table.is_our_own(n))
            }
        }
    }

    fn class_of(&self, said: &DbError) -> Class {
        let code = said.code().code();
        match (code, code.get(..2).unwrap_or_default()) {
            _ if matches!(self.stage, Stage::Connecting | Stage::Preparing)
                || self.is_tables_fault(said) =>
            {
                Class::Unavailable
            }
            _ if said.parsed_severity() != Some(Severity::Error) => self.unanswered(),
            ("08007" | "40003", _) => Class::InDoubt,
            // An index entry that is too large, but also a server that has run out of transaction ids.
            ("54000", _) => Class::Unexplained,
            ("54001" | "P0001", _) | (_, "22" | "23" | "44") => Class::Rejected,
            _ => Class::Unavailable,
        }
    }

    fn failure(&self, why: &tokio_postgres::Error) -> Failure {
        match why.as_db_error() {
            Some(said) => Failure::new(
                self.class_of(said),
                format!("sql:{}", said.code().code()),
                said.message(),
            )
            .because(said.detail().map(str::to_owned)),
            None if self.stage == Stage::Connecting => {
                Failure::new(Class::Unavailable, "net:connect", "cannot connect")
                    .because(error::causes(why))
            }
            None => Failure::new(self.unanswered(), "net:closed", "the connection ended")
                .because(error::causes(why)),
        }
    }

    async fn send(&mut self, batch: &[&Event]) -> std::result::Result<(), Failure> {
        let values = self.settings.table.values(batch)?;
        let failure = match tokio::time::timeout(self.settings.timeout, self.insert(&values)).await
        {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(why)) => self.failure(&why),
            Err(_) => Failure::new(self.unanswered(), "net:timeout", "no answer came in time"),
        };
        if let Some(session) = self
            .session
            .take()
            .filter(|_| failure.class == Class::Rejected)
            && let Ok(Ok(())) = tokio::time::timeout(
                self.settings.timeout,
                session.client.batch_execute("ROLLBACK"),
            )
            .await
        {
            self.session = Some(session);
        }
        // Lets a connection that was given up say goodbye, which ends its transaction and frees its locks.
        tokio::task::yield_now().await;
        Err(failure)
    }
}

impl Output for Postgres {
    fn send(&mut self, batch: &[&Event]) -> Outcomes {
        let runtime = match self.runtime.take().map_or_else(start_runtime, Ok) {
            Ok(runtime) => self.runtime.insert(runtime),
            Err(failure) => return failure.into(),
        };
        runtime.block_on(self.database.send(batch)).into()
    }
}
