//! What happens between a queue and any output: `transform`, dividing a batch by its templates, and `-v`.
//!
//! An output that needs none of these is not wrapped.

mod newlines;
mod plan;
mod trace;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use self::trace::{Trace, Tracer};

use self::plan::{Part, Plan, Planner};
use super::{Class, Failure, Grouping, Kind, NewOutput, Outcome, Outcomes, Output, Preview};
use crate::config::{Settings, setting};
use crate::error::Result;
use crate::event::Event;

/// A batch begins no request after this long. The rest go back to the scheduler, which records what
/// has been delivered and notices signals and `--max-time`.
const LONGEST_TURN: Duration = Duration::from_secs(1);

pub fn wrap(
    new_inner: NewOutput,
    kind: &Kind,
    settings: &Settings,
    grouping: Grouping,
    tracer: Option<Tracer>,
) -> Result<NewOutput> {
    if !settings.has(&setting::TRANSFORM) && grouping.templates.is_empty() && tracer.is_none() {
        return Ok(new_inner);
    }
    let tracer = tracer.map(Arc::new);
    let planner = Arc::new(Planner::new(kind, settings, grouping)?);
    Ok(Box::new(move || {
        Box::new(Shaped {
            inner: new_inner(),
            planner: planner.clone(),
            tracer: tracer.clone(),
            requests: 0,
        })
    }))
}

struct Shaped {
    inner: Box<dyn Output>,
    planner: Arc<Planner>,
    tracer: Option<Arc<Tracer>>,
    /// How many the last batch took.
    requests: usize,
}

impl Shaped {
    fn request(&mut self, plan: &Plan<'_>, members: &[usize]) -> Vec<(usize, Outcome)> {
        let (events, stored) = plan.events_of(members);
        let began = Instant::now();
        self.requests += 1;
        let outcomes = self.inner.send_transformed(&events, &stored);
        let runs = outcomes.into_runs(members.len());
        if let Some(tracer) = &self.tracer {
            tracer.report(&stored, &runs, began.elapsed());
        }
        runs
    }

    /// Whether a batch's other requests wait, after one that ended in this way.
    fn stops_at(&self, outcome: &Outcome) -> bool {
        match outcome {
            Outcome::Delivered => false,
            Outcome::Failed(failure) if !self.planner.keeps_order() => {
                !matches!(failure.class, Class::Rejected | Class::Accepted)
            }
            _ => true,
        }
    }
}

impl Output for Shaped {
    fn send(&mut self, batch: &[&Event]) -> Outcomes {
        let began = Instant::now();
        self.requests = 0;
        let plan = self.planner.plan(batch);
        let mut results = Results::new(batch.len());
        for part in &plan.parts {
            let (members, runs) = match part {
                Part::Request(_) if self.requests > 0 && began.elapsed() > LONGEST_TURN => break,
                Part::Request(members) => (&members[..], self.request(&plan, members)),
                Part::Rejected(member, failure) => {
                    let runs = vec![(1, Outcome::Failed(failure.clone()))];
                    (std::slice::from_ref(member), runs)
                }
            };
            if members.len() == batch.len() {
                return Outcomes::Runs(runs);
            }
            let stops = |(count, outcome): &(usize, Outcome)| *count > 0 && self.stops_at(outcome);
            let must_stop = runs.iter().any(stops);
            results.add(members, runs);
            if must_stop {
                break;
            }
        }
        results.into_outcomes()
    }

    fn preview(&mut self, batch: &[&Event], _stored: &[&Event]) -> Vec<Preview> {
        let plan = self.planner.plan(batch);
        let mut previews = Vec::new();
        for part in &plan.parts {
            match part {
                Part::Request(members) => {
                    let (events, stored) = plan.events_of(members);
                    previews.extend(self.inner.preview(&events, &stored));
                }
                Part::Rejected(member, failure) => {
                    previews.push(Preview::of(&[batch[*member]], Err(failure.clone())));
                }
            }
        }
        previews
    }

    /// Of several requests, the last one's answer is not about all the events.
    fn answer(&self) -> Option<&str> {
        self.inner.answer().filter(|_| self.requests == 1)
    }

    fn reach(&mut self) -> Result<(), Failure> {
        self.inner.reach()
    }

    fn free_buffers(&mut self) {
        self.inner.free_buffers();
    }
}

/// The outcomes of a batch's parts so far. Events that failed together must stay together, because
/// the scheduler takes a failure that one event has alone to be that event's.
struct Results {
    /// For each event: `DELIVERED`, `NOT_ATTEMPTED`, or its failure's place in `failures`, from 1.
    numbers: Vec<usize>,
    failures: Vec<Failure>,
}

const DELIVERED: usize = 0;
const NOT_ATTEMPTED: usize = usize::MAX;

impl Results {
    fn new(events: usize) -> Self {
        Self {
            numbers: vec![NOT_ATTEMPTED; events],
            failures: Vec::new(),
        }
    }

    fn add(&mut self, members: &[usize], runs: Vec<(usize, Outcome)>) {
        let mut members = members.iter();
        for (count, outcome) in runs {
            let number = match outcome {
                Outcome::Delivered => DELIVERED,
                Outcome::NotAttempted => NOT_ATTEMPTED,
                Outcome::Failed(failure) => {
                    self.failures.push(failure);
                    self.failures.len()
                }
            };
            for member in members.by_ref().take(count) {
                self.numbers[*member] = number;
            }
        }
    }

    fn into_outcomes(mut self) -> Outcomes {
        if let [failure] = &self.failures[..]
            && failure.class == Class::Unavailable
            && !self.numbers.contains(&DELIVERED)
        {
            // The batch stays whole, in case it is a resend.
            return self.failures.remove(0).into();
        }
        if self.numbers.is_sorted() {
            return Outcomes::Runs(self.runs(&self.numbers));
        }
        let mut sorted = self.numbers.clone();
        sorted.sort_unstable();
        let runs = self.runs(&sorted);
        Outcomes::Sorted(self.numbers, runs)
    }

    fn runs(&self, numbers: &[usize]) -> Vec<(usize, Outcome)> {
        let outcome = |number: usize| match number {
            DELIVERED => Outcome::Delivered,
            NOT_ATTEMPTED => Outcome::NotAttempted,
            _ => Outcome::Failed(self.failures[number - 1].clone()),
        };
        let runs = numbers.chunk_by(|a, b| a == b);
        runs.map(|run| (run.len(), outcome(run[0]))).collect()
    }
}
