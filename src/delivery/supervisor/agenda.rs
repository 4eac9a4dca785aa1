//! Which queue is visited next, and when. Like the scheduler, it has no I/O, clock or randomness.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use crate::delivery::forwarder::Visit;
use crate::delivery::scheduler::Next;
use crate::delivery::scheduler::Now;

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// A visit that has lasted this long makes way if other queues are waiting.
const TIME_SLICE: Duration = Duration::from_secs(1);
/// When the two clocks move apart by more than this, the wall clock has stepped.
const CLOCK_STEP_MILLIS: u128 = 1000;

/// Queues are numbered in the order in which they were added.
pub type QueueNumber = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// In one of the lines for a worker.
    Ready,
    Visiting,
    /// Waiting for a change or its timer.
    Idle,
    /// Waiting for its timer alone.
    Resting,
    /// Waiting for a queue that copies to it, or that it copies to.
    Parked,
    Done,
}

/// What has happened to a queue during its visit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Missed {
    Nothing,
    Change,
    Wake,
}

struct Entry {
    phase: Phase,
    missed: Missed,
    /// By the steady clock.
    timer: Option<Duration>,
    backoff: Duration,
    /// Whether its last visit ended in an outage or an error.
    is_troubled: bool,
    /// Without `--follow`: the queues that copy to it and are not done, and those that it copies to.
    sources: BTreeSet<QueueNumber>,
    targets: Vec<QueueNumber>,
    /// The targets that are to send what they can before its next visit.
    awaited: BTreeSet<QueueNumber>,
}

pub struct Agenda {
    workers: usize,
    entries: Vec<Entry>,
    healthy_line: VecDeque<QueueNumber>,
    /// These get at most half of the workers, since each may wait out a timeout.
    troubled_line: VecDeque<QueueNumber>,
    /// The visits in progress, with when each began.
    visits: Vec<(QueueNumber, Duration)>,
    timers: BTreeSet<(Duration, QueueNumber)>,
    done: usize,
    /// How far the wall clock was ahead of the steady one at the last step, in milliseconds.
    clock_offset: Option<i128>,
}

impl Agenda {
    pub fn new(workers: usize) -> Self {
        Self {
            workers,
            entries: Vec::new(),
            healthy_line: VecDeque::new(),
            troubled_line: VecDeque::new(),
            visits: Vec::new(),
            timers: BTreeSet::new(),
            done: 0,
            clock_offset: None,
        }
    }

    /// Adds a queue, which is ready for its first visit.
    pub fn add(&mut self) -> QueueNumber {
        self.add_entry(false)
    }

    /// The same, for a queue whose last run ended in an outage.
    pub fn add_troubled(&mut self) -> QueueNumber {
        self.add_entry(true)
    }

    fn add_entry(&mut self, is_troubled: bool) -> QueueNumber {
        let number = self.entries.len();
        self.entries.push(Entry {
            phase: Phase::Ready,
            missed: Missed::Nothing,
            timer: None,
            backoff: FIRST_BACKOFF,
            is_troubled,
            sources: BTreeSet::new(),
            targets: Vec::new(),
            awaited: BTreeSet::new(),
        });
        self.make_ready(number);
        number
    }

    /// Has `target`, which has had no visit yet, wait until its sources are done or one of them needs room in it.
    pub fn put_after(&mut self, target: QueueNumber, source: QueueNumber) {
        self.entries[source].targets.push(target);
        let entry = &mut self.entries[target];
        entry.sources.insert(source);
        entry.phase = Phase::Parked;
        self.healthy_line.retain(|number| *number != target);
        self.troubled_line.retain(|number| *number != target);
    }

    pub fn has_sources_running(&self, number: QueueNumber) -> bool {
        !self.entries[number].sources.is_empty()
    }

    /// Has a target send what its sources have given it so far.
    fn let_send(&mut self, target: QueueNumber) {
        let entry = &mut self.entries[target];
        match entry.phase {
            Phase::Visiting => entry.missed = Missed::Wake,
            Phase::Parked if entry.awaited.is_empty() => self.make_ready(target),
            _ => {}
        }
    }

    fn wait_for_targets(&mut self, source: QueueNumber) {
        for target in self.entries[source].targets.clone() {
            if !self.is_done(target) {
                self.entries[source].awaited.insert(target);
                self.let_send(target);
            }
        }
        if self.entries[source].awaited.is_empty() {
            self.make_ready(source);
        }
    }

    /// The target has sent what it can.
    fn resume_sources(&mut self, target: QueueNumber) {
        for source in self.entries[target].sources.clone() {
            let awaited = &mut self.entries[source].awaited;
            if awaited.remove(&target) && awaited.is_empty() {
                self.make_ready(source);
            }
        }
    }

    fn release_targets(&mut self, source: QueueNumber) {
        for target in std::mem::take(&mut self.entries[source].targets) {
            self.entries[target].sources.remove(&source);
            if !self.has_sources_running(target) {
                self.let_send(target);
            }
        }
    }

    /// The queue has had a commit.
    pub fn changed(&mut self, number: QueueNumber) {
        let entry = &mut self.entries[number];
        match entry.phase {
            Phase::Visiting => entry.missed = entry.missed.max(Missed::Change),
            Phase::Idle => self.make_ready(number),
            Phase::Ready | Phase::Resting | Phase::Parked | Phase::Done => {}
        }
    }

    /// Has the queue visited as soon as can be, even if it is backing off.
    pub fn wake(&mut self, number: QueueNumber) {
        let entry = &mut self.entries[number];
        entry.backoff = FIRST_BACKOFF;
        match entry.phase {
            Phase::Visiting => entry.missed = Missed::Wake,
            Phase::Idle | Phase::Resting => self.make_ready(number),
            Phase::Ready | Phase::Parked | Phase::Done => {}
        }
    }

    fn make_ready(&mut self, number: QueueNumber) {
        let entry = &mut self.entries[number];
        entry.phase = Phase::Ready;
        if let Some(at) = entry.timer.take() {
            self.timers.remove(&(at, number));
        }
        if entry.is_troubled {
            self.troubled_line.push_back(number);
        } else {
            self.healthy_line.push_back(number);
        }
    }

    /// The queue to visit now, if one is ready and a worker is free.
    pub fn next_visit(&mut self, now: Now) -> Option<QueueNumber> {
        self.notice_clock_step(now);
        while let Some(&(at, number)) = self.timers.first()
            && at <= now.steady
        {
            self.make_ready(number);
        }
        if self.visits.len() >= self.workers {
            return None;
        }
        let visited = self.visits.iter().map(|(number, _)| &self.entries[*number]);
        let troubled_visits = visited.filter(|entry| entry.is_troubled).count();
        let mut number = None;
        if troubled_visits < self.workers.div_ceil(2) {
            number = self.troubled_line.pop_front();
        }
        let number = number.or_else(|| self.healthy_line.pop_front())?;
        self.entries[number].phase = Phase::Visiting;
        self.entries[number].missed = Missed::Nothing;
        self.visits.push((number, now.steady));
        Some(number)
    }

    /// Timers stand for stored times, which are by the wall clock. After a step they are all wrong.
    fn notice_clock_step(&mut self, now: Now) {
        let offset = i128::from(now.wall.0) - now.steady.as_millis() as i128;
        let before = *self.clock_offset.get_or_insert(offset);
        if offset.abs_diff(before) <= CLOCK_STEP_MILLIS {
            return;
        }
        self.clock_offset = Some(offset);
        for number in 0..self.entries.len() {
            let entry = &self.entries[number];
            if entry.timer.is_some() || entry.phase == Phase::Visiting {
                self.changed(number);
            }
        }
    }

    /// `jitter` is a random number from 0 to 1.
    pub fn visited(&mut self, number: QueueNumber, visit: Visit, now: Now, jitter: f64) {
        self.visits.retain(|(visited, _)| *visited != number);
        let entry = &mut self.entries[number];
        entry.is_troubled = visit.next == Next::BackOff;
        if visit.has_delivered {
            entry.backoff = FIRST_BACKOFF;
        }
        let (phase, wait) = match visit.next {
            Next::Never => (Phase::Done, None),
            Next::Again => (Phase::Resting, Some(Duration::ZERO)),
            Next::OnChange(wait) => (Phase::Idle, wait),
            Next::After(wait) => (Phase::Resting, Some(wait)),
            Next::AfterTargets | Next::AfterSources => (Phase::Parked, None),
            Next::BackOff => {
                // The jitter keeps hosts that lost an endpoint together from all returning together.
                let wait = entry.backoff.mul_f64(0.5 + jitter / 2.0);
                entry.backoff = MAX_BACKOFF.min(entry.backoff * 2);
                (Phase::Resting, Some(wait))
            }
        };
        entry.phase = phase;
        if phase == Phase::Done {
            self.done += 1;
        }
        if let Some(wait) = wait {
            let at = now.steady.saturating_add(wait);
            entry.timer = Some(at);
            self.timers.insert((at, number));
        }
        match (visit.next, entry.missed) {
            (Next::Never, _) => {
                self.resume_sources(number);
                self.release_targets(number);
            }
            (Next::AfterTargets, _) => self.wait_for_targets(number),
            (Next::AfterSources, Missed::Wake) => self.make_ready(number),
            (Next::AfterSources, _) => self.resume_sources(number),
            (_, Missed::Nothing) => {}
            (_, Missed::Change) => self.changed(number),
            (_, Missed::Wake) => self.wake(number),
        }
    }

    /// Undoes `next_visit`, because no thread could be started for it. There are only `workers`.
    pub fn lower_workers(&mut self, number: QueueNumber, workers: usize) {
        self.visits.retain(|(visited, _)| *visited != number);
        self.workers = workers;
        self.make_ready(number);
    }

    /// The visits that should make way for other queues.
    pub fn overdue(&self, now: Now) -> Vec<QueueNumber> {
        if self.healthy_line.is_empty() && self.troubled_line.is_empty() {
            return Vec::new();
        }
        let visits = self.visits.iter();
        let long = visits.filter(|(_, began)| now.steady >= *began + TIME_SLICE);
        long.map(|(number, _)| *number).collect()
    }

    /// How long until the next timer.
    pub fn next_timer(&self, now: Now) -> Option<Duration> {
        let (at, _) = self.timers.first()?;
        Some(at.saturating_sub(now.steady))
    }

    pub fn visits_in_progress(&self) -> usize {
        self.visits.len()
    }

    pub fn is_done(&self, number: QueueNumber) -> bool {
        self.entries[number].phase == Phase::Done
    }

    pub fn are_all_done(&self) -> bool {
        self.done == self.entries.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Time;

    fn at(seconds: u64) -> Now {
        Now {
            wall: Time(seconds * 1000),
            steady: Duration::from_secs(seconds),
        }
    }

    fn end(agenda: &mut Agenda, number: QueueNumber, next: Next, now: Now) {
        let visit = Visit {
            next,
            has_delivered: false,
        };
        agenda.visited(number, visit, now, 1.0);
    }

    #[test]
    fn troubled_queues_leave_half_of_the_workers_to_the_others() {
        let mut agenda = Agenda::new(4);
        for number in 0..10 {
            agenda.add();
            assert_eq!(agenda.next_visit(at(0)), Some(number));
            let next = if number < 9 {
                Next::BackOff
            } else {
                Next::OnChange(None)
            };
            end(&mut agenda, number, next, at(0));
        }
        let begun: Vec<_> = std::iter::from_fn(|| agenda.next_visit(at(1))).collect();
        assert_eq!(begun, [0, 1]);
        agenda.changed(9);
        assert_eq!(agenda.next_visit(at(1)), Some(9));
    }

    #[test]
    fn a_change_during_a_visit_is_not_missed_and_does_not_end_a_backoff() {
        let mut agenda = Agenda::new(2);
        agenda.add();
        for (next, is_visited_again) in [(Next::OnChange(None), true), (Next::BackOff, false)] {
            agenda.next_visit(at(0));
            agenda.changed(0);
            end(&mut agenda, 0, next, at(0));
            assert_eq!(agenda.next_visit(at(0)).is_some(), is_visited_again);
        }
    }

    #[test]
    fn a_queue_that_waits_for_a_stored_time_is_visited_when_the_clock_steps() {
        for wall in [at(5000).wall, at(0).wall] {
            let mut agenda = Agenda::new(1);
            agenda.add();
            agenda.next_visit(at(100));
            end(
                &mut agenda,
                0,
                Next::OnChange(Some(Duration::from_secs(60))),
                at(100),
            );
            assert_eq!(agenda.next_visit(at(110)), None);
            assert_eq!(agenda.next_visit(Now { wall, ..at(110) }), Some(0));
        }
    }

    #[test]
    fn a_source_and_its_target_take_turns_until_the_source_is_done() {
        let mut agenda = Agenda::new(4);
        let [source, target] = [agenda.add(), agenda.add()];
        agenda.put_after(target, source);
        for (number, next) in [
            (source, Next::AfterTargets),
            (target, Next::AfterSources),
            (source, Next::Never),
            (target, Next::Never),
        ] {
            let begun: Vec<_> = std::iter::from_fn(|| agenda.next_visit(at(0))).collect();
            assert_eq!(begun, [number]);
            assert_eq!(
                agenda.has_sources_running(number),
                next == Next::AfterSources
            );
            end(&mut agenda, number, next, at(0));
        }
        assert!(agenda.are_all_done());
    }

    #[test]
    fn a_long_visit_makes_way_only_when_another_queue_waits() {
        let mut agenda = Agenda::new(1);
        agenda.add();
        agenda.next_visit(at(0));
        assert!(agenda.overdue(at(5)).is_empty());
        agenda.add();
        assert_eq!(agenda.overdue(at(5)), [0]);
        end(&mut agenda, 0, Next::After(Duration::ZERO), at(5));
        assert_eq!(agenda.next_visit(at(5)), Some(1));
    }
}
