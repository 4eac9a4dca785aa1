//! Which queues an event is to be copied to.

use std::ops::ControlFlow;

use crate::config::{Meeting, QueueName, Settings, setting};
use crate::error::Result;
use crate::event::{Event, Id, Lane, Record, Time};
use crate::expr::{Expression, Purpose};
use crate::queue::Queue;
use crate::queue::waiting::{Resume, Sections, Waiting, WaitingReader, hash};
use crate::store;

/// A queue's `copy_to`, checked and compiled.
pub struct Copier {
    pub(super) targets: Vec<Target>,
    /// Tells these targets and conditions from any that they have replaced.
    pub(super) hash: u64,
}

pub(super) struct Target {
    pub name: QueueName,
    filter: Option<Expression>,
}

/// Why an event cannot be copied.
pub struct Stray {
    pub code: &'static str,
    pub why: String,
}

impl Stray {
    pub const FAILED_CONDITION: &'static str = "event:copy_to";
}

/// How an event stands with one target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Unwanted,
    Owed,
    /// The target had it before this pass.
    Had,
    Given,
    /// It would not fit even if the target were empty.
    TooLarge,
}

impl Copier {
    pub fn new(settings: &Settings) -> Result<Self> {
        let mut targets = Vec::new();
        let mut written = Vec::new();
        for target in settings.list(&setting::COPY_TO) {
            let code = target.filter.as_deref();
            let compile = |code: &str| settings.compile(&setting::COPY_TO, code, Purpose::Route);
            targets.push(Target {
                name: target.queue.clone(),
                filter: code.map(compile).transpose()?,
            });
            written.push((target.queue.as_str(), code));
        }
        let hash = hash(&store::encode(&written)).get();
        Ok(Self { targets, hash })
    }

    pub fn has_conditions(&self) -> bool {
        self.targets.iter().any(|target| target.filter.is_some())
    }

    /// Writes how the event stands with each target. A stray dies once the targets that it is owed to have it.
    pub(super) fn route(
        &self,
        source: &Queue,
        meetings: &[Meeting],
        event: &Event,
        standings: &mut [Standing],
    ) -> Result<(), Stray> {
        let record = Record::of(source.name().as_str(), event);
        let copied_to = &event.meta.copied_to;
        let mut failure = None;
        for (Target { name, filter }, standing) in self.targets.iter().zip(&mut *standings) {
            if copied_to.iter().any(|holder| holder == name.as_str()) {
                *standing = Standing::Had;
                continue;
            }
            let fits = filter.as_ref().map_or(Ok(true), |it| it.is_true(record));
            let fits = fits.unwrap_or_else(|why| {
                failure.get_or_insert(Stray {
                    code: Stray::FAILED_CONDITION,
                    why: format!("copy_to, for {name}: {why}"),
                });
                false
            });
            *standing = if fits {
                Standing::Owed
            } else {
                Standing::Unwanted
            };
        }
        if failure.is_none() && copied_to.is_empty() && !standings.contains(&Standing::Owed) {
            return Err(Stray {
                code: "route:none",
                why: "it fits none of the queues in copy_to".to_owned(),
            });
        }
        let goes_both_ways = |meeting: &&Meeting| {
            let ways = meeting.targets.map(|target| standings[target]);
            ways.contains(&Standing::Owed) && !ways.contains(&Standing::Unwanted)
        };
        if let Some(meeting) = meetings.iter().find(goes_both_ways) {
            standings.fill(Standing::Unwanted);
            return Err(Stray {
                code: "route:twice",
                why: format!("it could reach {} twice, {}", meeting.queue, meeting.ways),
            });
        }
        failure.map_or(Ok(()), Err)
    }

    /// Shows the queues that each waiting event is still to go to, until `show` has seen enough. It changes nothing.
    pub fn preview(
        &self,
        source: &Queue,
        mut show: impl FnMut(Id, Result<Vec<&QueueName>, Stray>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let state = source.snapshot()?;
        let end = state.lane(Lane::Pending).end;
        let sections = &mut Sections::default();
        let mut waiting = Waiting::new(source, sections, state, Time::NEVER).without_mending();
        let mut reader = WaitingReader::new(&waiting, Resume::default(), end)?;
        let meetings = source.spool.config.meetings(source.name());
        let mut standings = vec![Standing::Unwanted; self.targets.len()];
        while let Some(next) = reader.next(&mut waiting)? {
            let routed = self.route(source, &meetings, &next.event, &mut standings);
            let queues = routed.map(|()| self.names_where(&standings, Standing::Owed).collect());
            if show(next.event.meta.id, queues)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn names_where<'a>(
        &'a self,
        standings: &[Standing],
        wanted: Standing,
    ) -> impl Iterator<Item = &'a QueueName> {
        let targets = self.targets.iter().zip(standings);
        targets.filter_map(move |(target, it)| (*it == wanted).then_some(&target.name))
    }
}
