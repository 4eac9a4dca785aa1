//! `copy_to`: giving each event to every queue that it fits, exactly once.
//!
//! A target commits the events together with how far it has read the source. The source lets go of an event once every
//! target is past it. So a crash between any two commits repeats nothing, and a target that refuses holds up no other.

mod cursor;
mod pass;

use std::ops::ControlFlow;

use self::pass::Pass;
use super::Queue;
use super::settling::Settlement;
use crate::config::{QueueName, Settings, setting};
use crate::error::{Error, Result};
use crate::event::{Id, Lane, Record};
use crate::expr::{Expression, Purpose};
use crate::store::State;

/// The lanes that are copied, in order. A scheduled event is copied at once, and waits in the targets.
const LANES: [Lane; 2] = [Lane::Retry, Lane::Pending];

/// A queue's `copy_to`, checked and compiled.
pub struct Copier {
    targets: Vec<Target>,
}

struct Target {
    name: QueueName,
    filter: Option<Expression>,
    /// Tells this filter from one that it has replaced.
    filter_hash: u64,
}

/// The code and the message of an event that cannot be copied.
pub type Stray = (&'static str, String);

impl Target {
    fn fits(&self, record: Record<'_>) -> Result<bool, Stray> {
        let Self { name, filter, .. } = self;
        let fits = filter.as_ref().map_or(Ok(true), |it| it.is_true(record));
        fits.map_err(|why| ("event:copy_to", format!("copy_to, for {name}: {why}")))
    }
}

fn fits_none() -> Stray {
    let why = "it fits none of the queues in copy_to";
    ("route:none", why.to_owned())
}

/// Is told of the events that each commit took out of the source, and says whether to go on.
pub type OnSettled<'a> = &'a mut dyn FnMut(&[Settlement]) -> ControlFlow<()>;

impl Copier {
    pub fn new(settings: &Settings) -> Result<Self> {
        let mut targets = Vec::new();
        for target in settings.list(&setting::COPY_TO) {
            let code = target.filter.as_deref();
            let compile = |code: &str| settings.compile(&setting::COPY_TO, code, Purpose::Route);
            targets.push(Target {
                name: target.queue.clone(),
                filter: code.map(compile).transpose()?,
                filter_hash: super::waiting::hash(code.unwrap_or_default().as_bytes()).get(),
            });
        }
        Ok(Self { targets })
    }

    /// Copies what waits in `state`, up to `limit` events. The caller must be the queue's forwarder.
    ///
    /// Returns the targets that did not take everything, each with its reason.
    pub fn copy(
        &self,
        source: &Queue,
        state: State,
        limit: u64,
        on_settled: OnSettled<'_>,
    ) -> Result<Vec<(QueueName, Error)>> {
        let mut pass = Pass::begin(source, &self.targets, state, limit, on_settled)?;
        for lane in 0..LANES.len() {
            pass.copy_lane(lane)?;
        }
        pass.end()
    }

    /// Shows the queues that each of the first `limit` events fits. Returns how many it showed.
    pub fn preview(
        &self,
        source: &Queue,
        limit: u64,
        mut show: impl FnMut(Id, Result<Vec<&QueueName>, Stray>) -> Result<()>,
    ) -> Result<u64> {
        let state = source.snapshot()?;
        let mut shown = 0;
        for lane in LANES {
            let mut scanner = source.store.scan(lane, &state)?;
            while shown < limit {
                match scanner.next_stored()? {
                    Some(Ok(stored)) => {
                        let record = Record::of(source.name().as_str(), &stored.event);
                        show(stored.event.meta.id, self.queues_for(record))?;
                        shown += 1;
                    }
                    Some(Err(damage)) => source.store.report_damage(&damage.to_string()),
                    None => break,
                }
            }
        }
        Ok(shown)
    }

    fn queues_for(&self, record: Record<'_>) -> Result<Vec<&QueueName>, Stray> {
        let mut names = Vec::new();
        for target in &self.targets {
            if target.fits(record)? {
                names.push(&target.name);
            }
        }
        if names.is_empty() {
            return Err(fits_none());
        }
        Ok(names)
    }
}
