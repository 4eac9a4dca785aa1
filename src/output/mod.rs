//! Outputs. Each sends one batch and says how it went: no retrying, no splitting, no storage.

mod columns;
mod exec;
mod file;
mod http;
mod http_client;
#[cfg(feature = "kafka")]
mod kafka;
mod outcome;
mod postgres;
mod splunk;
mod sqlite;
mod tls;

use std::fs::File;
use std::sync::{Arc, Mutex};

use url::Url;

pub use file::append_lines;
pub use outcome::{Class, Failure, Outcome, Outcomes};

use crate::config::{Secrets, Settings};
use crate::error::Result;
use crate::event::{Body, Event};

pub trait Output: Send {
    /// A failure is the whole batch's: if it is a rejection, the caller splits the batch to find the cause.
    fn send(&mut self, batch: &[&Event]) -> Outcomes;
}

/// Where `-` writes. Queues that share it take turns, a batch at a time.
pub type Stdout = Arc<Mutex<File>>;

/// A queue's output, checked and ready. Nothing has been connected to yet.
pub struct Route {
    /// What records and messages call it. It has no credentials in it.
    pub name: String,
    pub secrets: Secrets,
    /// The most events in one request.
    pub batch: usize,
    /// Whether a `raw` event travels alone, as it must where newlines are what separates events.
    pub isolates_raw: bool,
    /// Makes an output, which serves one request at a time. It connects when it first sends.
    pub new_output: Box<dyn Fn() -> Result<Box<dyn Output>> + Send + Sync>,
}

const DEFAULT_BATCH: usize = 1000;
const KINDS: &str = "http://…, https://…, splunk+https://…, postgres://…, sqlite:PATH, kafka://…, file:PATH, exec:COMMAND or -";

impl Route {
    pub fn open(settings: &Settings, stdout: &Stdout) -> Result<Self> {
        let (mut route, _) = Self::build(settings, stdout)?;
        let (settings, stdout) = (settings.clone(), stdout.clone());
        route.new_output = Box::new(move || Ok(Self::build(&settings, &stdout)?.1));
        Ok(route)
    }

    fn build(settings: &Settings, stdout: &Stdout) -> Result<(Self, Box<dyn Output>)> {
        let written = settings.to.as_deref().unwrap_or_default();
        let batch_or =
            |default: usize| settings.batch.map_or(default, |batch| batch.get() as usize);
        let mut route = Self {
            name: name_of(written),
            secrets: Secrets::default(),
            batch: batch_or(DEFAULT_BATCH),
            isolates_raw: false,
            new_output: Box::new(|| unreachable!()),
        };
        // A command's variables are left to its shell. Pasted into it, their values would be run.
        let is_command = written.starts_with("exec:");
        let to: String = if is_command {
            written.to_owned()
        } else {
            settings.expand("to", written, &mut route.secrets)?
        };
        let output = {
            let secrets = &mut route.secrets;
            let output: Box<dyn Output> = match to.split_once(':').unwrap_or((&to, "")) {
                ("-", "") => Box::new(file::ToStdout::new(stdout)),
                ("file" | "exec" | "sqlite", "") => {
                    return Err(settings.bad("to", "nothing follows the colon"));
                }
                ("file", path) => Box::new(file::ToFile::new(settings.path("to", path.as_ref()))),
                ("exec", command) => {
                    route.batch = batch_or(1);
                    route.isolates_raw = true;
                    Box::new(exec::Exec::new(command, settings, stdout, secrets))
                }
                ("http" | "https", _) => {
                    let output = http::Http::new(parse_url(&to, settings)?, settings, secrets)?;
                    route.batch = output.most_events(route.batch, settings)?;
                    Box::new(output)
                }
                ("splunk+http" | "splunk+https", _) => Box::new(splunk::Splunk::new(
                    parse_url(&to["splunk+".len()..], settings)?,
                    settings,
                    secrets,
                )?),
                ("postgres" | "postgresql", _) => {
                    Box::new(postgres::Postgres::new(&to, settings, secrets)?)
                }
                ("sqlite", path) => Box::new(sqlite::Sqlite::new(
                    &settings.path("to", path.as_ref()),
                    settings,
                )?),
                #[cfg(feature = "kafka")]
                ("kafka", address) => {
                    // Messages succeed or fail one by one, so in a batch a later one could pass an earlier one.
                    route.batch = if settings.is_sequential() {
                        1
                    } else {
                        route.batch
                    };
                    Box::new(kafka::Kafka::new(address, settings, secrets)?)
                }
                #[cfg(not(feature = "kafka"))]
                ("kafka", _) => {
                    return Err(settings.bad("to", "this spool was built without Kafka").hint(
                        "build it with `cargo install --locked --path . --features kafka`, which needs make, \
                         a C++ compiler, and the headers of OpenSSL and zlib",
                    ));
                }
                _ => {
                    return Err(settings
                        .bad("to", "this is not a kind of output")
                        .hint(format!("use {KINDS}")));
                }
            };
            output
        };
        Ok((route, output))
    }
}

fn parse_url(text: &str, settings: &Settings) -> Result<Url> {
    Url::parse(text).map_err(|why| settings.bad("to", format!("it is not a URL: {why}")))
}

/// The output as it was written, less the parts where secrets go: a login, a query, a command's arguments.
fn name_of(written: &str) -> String {
    if let Some(command) = written.strip_prefix("exec:") {
        let program = command
            .split_whitespace()
            .find(|word| !word.contains('='))
            .unwrap_or_default();
        return format!(
            "exec:{program}{}",
            if program == command.trim() {
                ""
            } else {
                " …"
            }
        );
    }
    let Some((scheme, rest)) = written.split_once("://") else {
        return written.to_owned();
    };
    // A database's password is often pasted in as it is, with any `/` or `?` that it has.
    let is_raw_login = |(login, _): &(&str, &str)| {
        let after_colon = login.split_once(':').map_or("0", |(_, after)| after);
        after_colon
            .split(['/', '?', '#'])
            .next()
            .is_some_and(|port| port.parse::<u16>().is_err())
    };
    let rest = rest
        .rsplit_once('@')
        .filter(is_raw_login)
        .map_or(rest, |(_, host)| host);
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let host = authority.rsplit('@').next().unwrap_or_default();
    format!(
        "{scheme}://{host}{}",
        path.split(['?', '#']).next().unwrap_or_default()
    )
}

/// Appends the payloads as they are, one on a line.
fn write_lines(batch: &[&Event], out: &mut Vec<u8>) {
    for event in batch {
        out.extend_from_slice(&event.payload);
        if !event.payload.ends_with(b"\n") {
            out.push(b'\n');
        }
    }
}

/// Appends a payload as a JSON value. Arbitrary bytes have no such form that an endpoint would read as they were meant.
fn write_json(event: &Event, out: &mut Vec<u8>) -> std::result::Result<(), Failure> {
    match event.body() {
        Body::Binary(_) => Err(Failure::new(
            Class::Rejected,
            "payload:binary",
            "the payload is not UTF-8, so it cannot be sent as JSON",
        )),
        body => {
            body.write_json(out);
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_has_no_secret_in_it() {
        for (written, name) in [
            ("https://me:pw@host:8/in?key=k#f", "https://host:8/in"),
            ("https://host:8/to/a@b", "https://host:8/to/a@b"),
            (
                "postgres://me:p/w?x@host/db?sslmode=require",
                "postgres://host/db",
            ),
            ("exec:TOKEN=t curl -u me:pw", "exec:curl …"),
            ("sqlite:events.db", "sqlite:events.db"),
        ] {
            assert_eq!(super::name_of(written), name);
        }
    }
}
