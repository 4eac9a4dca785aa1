//! Outputs. Each sends one batch and says how it went: no retrying, no splitting, no storage.

mod exec;
mod failover;
mod file;
mod file_names;
mod http;
#[cfg(feature = "kafka")]
mod kafka;
mod name;
mod outcome;
mod own_files;
mod preview;
mod shaping;
mod sql;

use std::fs::File;
use std::sync::{Arc, Mutex, PoisonError};

pub use file::append_lines;
pub use outcome::{Cause, Class, Failure, Outcome, Outcomes};
pub use preview::{Preview, Request};
pub use shaping::{Grouping, SettingTemplate, Trace};

use self::name::name_of;
use crate::config::{Secrets, Settings, setting};
use crate::error::Result;
use crate::event::{Body, Event};

pub trait Output: Send {
    /// A failure is the whole batch's: if it is a rejection, the caller splits the batch to find the cause.
    fn send(&mut self, batch: &[&Event]) -> Outcomes;

    /// Sends `batch`, which `transform` made from `stored`, event for event. An output that has
    /// templates or expressions overrides this, because those read the stored events.
    fn send_transformed(&mut self, batch: &[&Event], _stored: &[&Event]) -> Outcomes {
        self.send(batch)
    }

    /// What `send_transformed` would do, without connecting to anything or changing anything.
    fn preview(&mut self, batch: &[&Event], _stored: &[&Event]) -> Vec<Preview> {
        let mut body = Vec::new();
        write_lines(batch, &mut body);
        let head = Vec::new();
        vec![Preview::of(batch, Ok(Request { head, body }))]
    }

    /// Which events may share a request. The output is given only batches that obey it.
    fn grouping(&self) -> Grouping {
        Grouping::default()
    }

    /// The start of the endpoint's answer to the last batch, if that succeeded. It may quote a secret.
    fn answer(&self) -> Option<&str> {
        None
    }

    /// Connects and logs in, for `spool check --connect`. It sends no event, and creates nothing.
    /// The default is for outputs that have nothing to connect to.
    fn reach(&mut self) -> std::result::Result<(), Failure> {
        Ok(())
    }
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
    /// Whether the events of one request succeed or fail one by one, so that a later one may pass an earlier one.
    pub fails_by_item: bool,
    /// How many descriptors one request in flight may need.
    pub descriptors: usize,
    pub new_output: NewOutput,
    pub warnings: Warnings,
    /// The outputs to try in turn when this one is down.
    pub failover: Vec<Route>,
}

/// What outputs have to say about requests that succeeded. The forwarder takes it and reports it.
#[derive(Clone, Default)]
pub struct Warnings(Arc<Mutex<Vec<&'static str>>>);

impl Warnings {
    fn add(&self, warning: &'static str) {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(warning);
    }

    pub fn take(&self) -> Vec<&'static str> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// Makes an output, which serves one request at a time. It connects when it first sends.
pub type NewOutput = Box<dyn Fn() -> Box<dyn Output> + Send + Sync>;

const DEFAULT_BATCH: usize = 1000;
const KINDS: &str = "http://…, https://…, opensearch+https://…, elasticsearch+https://…, splunk+https://…, postgres://…, mysql://…, sqlite:PATH, odbc:…, kafka://…, file:PATH, exec:COMMAND or -";

impl Route {
    /// `trace` is given a line for each request.
    pub fn open_traced(settings: &Settings, stdout: &Stdout, trace: Option<Trace>) -> Result<Self> {
        let route = Self::open_unshaped(settings, stdout)?;
        let mut route = shaping::wrap(route, settings, trace.clone())?;
        route.failover = failover::open(settings, stdout, trace.as_ref())?;
        Ok(route)
    }

    pub fn open(settings: &Settings, stdout: &Stdout) -> Result<Self> {
        Self::open_traced(settings, stdout, None)
    }

    fn open_unshaped(settings: &Settings, stdout: &Stdout) -> Result<Self> {
        let written = settings.text(&setting::TO).unwrap_or_default();
        let mut secrets = Secrets::default();
        let warnings = Warnings::default();
        // A command's variables are left to its shell. Pasted into it, their values would be run.
        let is_command = written.starts_with("exec:");
        let to = if is_command {
            written.to_owned()
        } else {
            settings.expand(&setting::TO, written, &mut secrets)?
        };
        let mut batch = match settings.get(&setting::BATCH) {
            Some(batch) => batch.get() as usize,
            None if is_command => 1,
            None => DEFAULT_BATCH,
        };
        let mut name = name_of(written);
        let new_output = match to.split_once(':').unwrap_or((&to, "")) {
            ("-", "") => file::open_stdout(stdout, settings)?,
            ("file" | "exec" | "odbc" | "sqlite", "") => {
                return Err(settings.bad(&setting::TO, "nothing follows the colon"));
            }
            ("file", path) => file::open(path, settings)?,
            ("exec", command) => exec::open(command, settings, stdout, &mut secrets)?,
            ("http" | "https", _) => {
                let (new_output, most_events) = http::open(&to, batch, settings, &mut secrets)?;
                batch = most_events;
                new_output
            }
            _ if is_search_cluster(&to) => http::open_opensearch(&to, settings, &mut secrets)?,
            ("splunk+http" | "splunk+https", _) => {
                http::open_splunk(&to["splunk+".len()..], settings, &mut secrets, &warnings)?
            }
            _ if let Some(feature) = sql::feature_for(&to) => {
                let (new_output, own_name) = sql::open(feature, &to, settings, &mut secrets)?;
                name = own_name;
                new_output
            }
            #[cfg(feature = "kafka")]
            ("kafka", address) => kafka::open(address, settings, &mut secrets)?,
            #[cfg(not(feature = "kafka"))]
            ("kafka", _) => {
                return Err(settings.bad(&setting::TO, "this spool was built without Kafka").hint(
                    "build it with `cargo install --locked --path . --features kafka`, which needs make, \
                     a C++ compiler, and the headers of OpenSSL and zlib",
                ));
            }
            _ => {
                return Err(settings
                    .bad(&setting::TO, "this is not a kind of output")
                    .hint(format!("use {KINDS}")));
            }
        };
        let mut route = Self {
            name,
            secrets,
            batch,
            isolates_raw: is_command,
            fails_by_item: fails_by_item(&to),
            descriptors: descriptors_for(&to),
            new_output,
            warnings,
            failover: Vec::new(),
        };
        if route.fails_by_item && settings.policy.is_sequential() {
            route.batch = 1;
        }
        Ok(route)
    }
}

fn is_search_cluster(to: &str) -> bool {
    let scheme = to.split(':').next().unwrap_or_default();
    matches!(
        scheme.split_once('+'),
        Some(("opensearch" | "elasticsearch", "http" | "https"))
    )
}

fn fails_by_item(to: &str) -> bool {
    to.starts_with("kafka:") || is_search_cluster(to)
}

fn descriptors_for(to: &str) -> usize {
    match to.split(':').next() {
        Some(scheme) if scheme.contains("http") => 1,
        // A command's pipes, or a client library's own sockets and files.
        _ => 6,
    }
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
