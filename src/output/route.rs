//! Opening a queue's output, and those of `failover`.

use super::destination::Destination;
use super::kind::{Kind, Opening};
use super::name::name_of;
use super::sending::{NewOutput, Stdout};
use super::shaping::{self, Trace, Tracer};
use crate::config::{Secrets, Settings, setting};
use crate::error::{Error, Result};
use crate::expr::Template;

/// A queue's output, checked and ready. Nothing has been connected to yet.
pub struct Route {
    /// What records and messages call it. It has no credentials in it.
    pub name: String,
    pub secrets: Secrets,
    /// The most events in one request.
    pub batch: usize,
    /// Whether it sends one event at a time, and one request at a time.
    pub is_one_by_one: bool,
    /// Whether a `raw` event travels alone, as it must where newlines are what separates events.
    pub isolates_raw: bool,
    /// Whether the events of one request succeed or fail one by one, so that a later one may pass an earlier one.
    pub fails_by_item: bool,
    /// How many descriptors one request in flight may need.
    pub descriptors: usize,
    pub new_output: NewOutput,
    /// The outputs to try in turn when this one is down.
    pub failover: Vec<Route>,
}

impl Route {
    pub fn open(settings: &Settings, stdout: &Stdout) -> Result<Self> {
        Self::open_traced(settings, stdout, None)
    }

    /// `trace` is given a line for each request.
    pub fn open_traced(settings: &Settings, stdout: &Stdout, trace: Option<Trace>) -> Result<Self> {
        let first = Destination::of(settings)?;
        let mut faults = first.faults_of_unread_settings(settings).into_iter();
        faults.next().map_or(Ok(()), Err)?;
        let mut route = Self::open_one(&first, settings, stdout, trace.clone())?;
        for to in settings.list(&setting::FAILOVER) {
            let own = settings.for_failover(to);
            let other = Destination::of(&own)?;
            // Outputs of one kind take the same settings.
            if !std::ptr::eq(other.kind, first.kind) {
                let kind = first.kind.name;
                let problem =
                    format!("each must be the same kind of output as to, which is {kind}");
                return Err(settings.bad(&setting::FAILOVER, problem));
            }
            route
                .failover
                .push(Self::open_one(&other, &own, stdout, trace.clone())?);
        }
        Ok(route)
    }

    fn open_one(
        destination: &Destination,
        settings: &Settings,
        stdout: &Stdout,
        trace: Option<Trace>,
    ) -> Result<Self> {
        let kind = destination.kind;
        let open = kind.open.ok_or_else(|| not_built(kind, settings))?;
        refuse_idle_template(destination, settings)?;
        let mut opening = Opening {
            to: &destination.to,
            address: destination.address(),
            settings,
            stdout,
            secrets: destination.secrets.clone(),
            name: name_of(settings.text(&setting::TO).unwrap_or_default()),
        };
        let new_output = open(&mut opening)?;
        let grouping = new_output().grouping();
        let tracer = trace.map(|trace| Tracer::new(trace, &opening, &grouping));
        let batch = most_events(kind, settings);
        Ok(Self {
            name: opening.name,
            secrets: opening.secrets,
            batch,
            is_one_by_one: batch == 1 && settings.policy.concurrency == 1,
            isolates_raw: kind.isolates_raw,
            fails_by_item: kind.fails_by_item,
            descriptors: kind.descriptors,
            new_output: shaping::wrap(new_output, kind, settings, grouping, tracer)?,
            failover: Vec::new(),
        })
    }
}

fn most_events(kind: &Kind, settings: &Settings) -> usize {
    let could_reorder = kind.fails_by_item && settings.policy.is_sequential();
    if could_reorder || !(kind.batches)(settings) {
        return 1;
    }
    let given = settings.get(&setting::BATCH);
    given.map_or(kind.default_batch, |batch| batch.get() as usize)
}

fn refuse_idle_template(destination: &Destination, settings: &Settings) -> Result<()> {
    let may_have_braces = destination.kind.takes_templates || destination.kind.is_verbatim;
    if may_have_braces || Template::parse(&destination.to).is_ok_and(|it| it.is_literal()) {
        return Ok(());
    }
    let problem = format!("a {} output cannot have a template", destination.scheme);
    Err(settings.bad(&setting::TO, problem))
}

fn not_built(kind: &Kind, settings: &Settings) -> Error {
    let feature = kind
        .feature
        .as_ref()
        .expect("a kind with no feature is in every build");
    let name = feature.name;
    let problem = format!("this spool was built without the feature `{name}`");
    let mut hint = format!("build it with `cargo install --locked --path . --features {name}`");
    if let Some(needs) = feature.needs {
        hint += &format!(", which needs {needs}");
    }
    settings.bad(&setting::TO, problem).hint(hint)
}
