//! The simulated `spool forward`, from cron or with `--follow`, and the course of one simulation.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fastrand::Rng;

use super::endpoint::{Manner, Nature};
use super::inline::route;
use super::ledger::Seen;
use super::sabotage::{Moment, Rule};
use super::scenario::{self, STANDBY, Scenario};
use super::world::World;
use crate::config::Settings;
use crate::delivery::testing::{Agenda, Budget, Forwarder, Host, Next, Setup, Shared};
use crate::delivery::{Caller, RunOptions};
use crate::error::{Error, Result};
use crate::event::{Lane, Reason};
use crate::output::Route;
use crate::queue::is_in_outage;

const TROUBLED_TIME: Duration = Duration::from_secs(400);
/// How long the queues may go without shrinking, once the trouble is over. It is several of the longest retry delay.
const CALM_TIME: Duration = Duration::from_secs(1500);
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

struct Outputs<'a> {
    scenario: &'a Scenario,
    /// Whether the first queue's token file is missing.
    is_token_missing: AtomicBool,
}

impl Caller for Outputs<'_> {
    fn open_route(&self, settings: &Settings) -> Result<Route> {
        let mut plans = self.scenario.queues.iter();
        let queue = plans.position(|plan| plan.name == settings.queue.as_str());
        if queue == Some(0) && self.is_token_missing.load(Ordering::Relaxed) {
            return Err(Error::usage("the token file is missing"));
        }
        let plan = &self.scenario.queues[queue.unwrap()];
        let output = |name: &str| Route {
            name: name.to_owned(),
            fails_by_item: plan.manner == Manner::PerItem
                && plan.ordering != scenario::Ordering::Sequential,
            ..route(plan.batch)
        };
        Ok(Route {
            failover: Vec::from_iter(plan.has_standby.then(|| output(STANDBY))),
            ..output("first")
        })
    }
}

/// One process: what the supervisor has, without its threads.
struct Process {
    agenda: Agenda,
    forwarders: Vec<Forwarder>,
}

fn setup(world: &World, queue: usize) -> Setup {
    let spool = world.disk.unobserved(|| world.spool());
    Setup {
        settings: Some(Arc::new(spool.config.settings(&world.name(queue)))),
        spool,
        reload_error: None,
    }
}

impl Process {
    fn start(world: &World, options: RunOptions) -> Self {
        let mut agenda = Agenda::new(1);
        let mut forwarders = Vec::new();
        for _ in (0..world.ledgers.len()).chain(world.source) {
            let queue = agenda.add();
            forwarders.push(Forwarder::new(
                world.name(queue),
                setup(world, queue),
                options,
            ));
        }
        if let Some(source) = world.source.filter(|_| !options.follow) {
            (0..source).for_each(|target| agenda.put_after(target, source));
        }
        Self { agenda, forwarders }
    }

    fn reload(&mut self, world: &mut World) {
        for (queue, forwarder) in self.forwarders.iter_mut().enumerate() {
            forwarder.reload(setup(world, queue));
            self.agenda.wake(queue);
        }
        world.note("reload");
    }

    /// Returns false if no queue is ready for a visit.
    fn visit_next(&mut self, world: &mut World, run: &Shared<'_>) -> bool {
        for queue in world.changed.drain(..) {
            self.agenda.changed(queue);
        }
        let Some(queue) = self.agenda.next_visit(world.now()) else {
            return false;
        };
        world.visiting = queue;
        world.visit_began = world.steady;
        let before = world.contents(queue).map(|contents| contents.state);
        self.forwarders[queue].expect_copies(self.agenda.has_sources_running(queue));
        let mut visit = self.forwarders[queue].visit(run, world);
        world.note_retry_after(queue);
        world.sabotage(queue, Moment::AfterVisit);
        if let (Some(rule), Some(contents)) = (world.broken, world.contents(queue)) {
            visit.next = rule.break_next(visit.next, !is_in_outage(&contents.state));
        }
        world.advance(Duration::from_millis(1));
        if matches!(visit.next, Next::Again | Next::After(Duration::ZERO)) {
            world.note("yield");
        }
        let jitter = world.rng.f64();
        self.agenda.visited(queue, visit, world.now(), jitter);
        if let Some(contents) = world.contents(queue) {
            // A forwarder's own commits wake it too.
            if before.as_ref() != Some(&contents.state) {
                world.changed.push(queue);
                if world.source == Some(queue) {
                    world.changed.extend(0..queue);
                    world.note("copy");
                }
            }
        }
        world.check_contents(queue);
        true
    }
}

/// Returns how often each kind of thing happened, or the first promise that was broken.
pub fn simulate(
    seed: u64,
    broken: Option<Rule>,
) -> std::result::Result<BTreeMap<&'static str, u64>, String> {
    let mut rng = Rng::with_seed(seed);
    let scenario = Scenario::choose(&mut rng);
    let outputs = Outputs {
        scenario: &scenario,
        is_token_missing: AtomicBool::new(false),
    };
    let run = Shared {
        options: RunOptions {
            follow: scenario.follows,
            ..RunOptions::default()
        },
        caller: &outputs,
        budget: Budget::new(scenario.budget_bytes),
    };
    let mut world = World::new(&scenario, broken, rng);
    if world.rng.u8(..8) == 0 {
        outputs.is_token_missing.store(true, Ordering::Relaxed);
        world.note("bad setting");
    }
    let mut process = Process::start(&world, run.options);
    let mut deadline = TROUBLED_TIME + CALM_TIME;
    let mut fewest_waiting = usize::MAX;
    while world.verdict.is_ok() && world.steady < deadline {
        let has_visited = process.visit_next(&mut world, &run);
        if world.is_forwarder_dead() {
            world.recover_from_death();
            process = Process::start(&world, run.options);
            continue;
        }
        if has_visited {
            continue;
        }
        if world.is_calm {
            let waiting = tend(&mut world);
            if waiting == 0 {
                break;
            }
            // An ordered queue waits out the retries of each rejected event in turn.
            if waiting < fewest_waiting {
                fewest_waiting = waiting;
                deadline = world.steady + CALM_TIME;
            }
        }
        if scenario.follows {
            check_not_stuck(&mut world);
        }
        let sleep = process.agenda.next_timer(world.now());
        world.advance(sleep.unwrap_or(LONGEST_SLEEP).min(LONGEST_SLEEP));
        if !scenario.follows && process.agenda.are_all_done() {
            process = Process::start(&world, run.options);
        }
        let turns_calm = !world.is_calm && world.steady >= TROUBLED_TIME;
        if turns_calm {
            world.become_calm();
        }
        if turns_calm || (!world.is_calm && world.rng.u8(..30) == 0) {
            let is_missing = !world.is_calm && world.rng.u8(..3) == 0;
            outputs
                .is_token_missing
                .store(is_missing, Ordering::Relaxed);
            process.reload(&mut world);
        }
        world.stir();
    }
    let upstream = world.upstream();
    if !upstream.is_empty() {
        world.check(0, Err(format!("{upstream:?} were never copied")));
    }
    for queue in 0..world.ledgers.len() {
        if let Some(contents) = world.contents(queue) {
            let verdict = world.ledgers[queue].check_drained(&contents);
            world.check(queue, verdict);
        }
    }
    world.verdict.clone()?;
    Ok(std::mem::take(&mut world.happened))
}

fn check_not_stuck(world: &mut World) {
    for queue in 0..world.ledgers.len() {
        if let Some(contents) = world.contents(queue) {
            let wall = world.wall();
            let verdict = world.ledgers[queue].check_not_stuck(&contents, wall, world.steady);
            world.check(queue, verdict);
        }
    }
}

/// Does what a person would once the trouble is over. Returns how many events are left waiting.
fn tend(world: &mut World) -> usize {
    let mut left = world.upstream().len();
    for queue in 0..world.ledgers.len() {
        let Some(contents) = world.contents(queue) else {
            continue;
        };
        let is_poison = |n: &u32| world.ledgers[queue].events[n].nature == Nature::Poison;
        let waiting: Vec<u32> = contents.waiting().map(|(n, _)| n).collect();
        let has_only_poison =
            !waiting.is_empty() && world.ledgers[queue].has_only_poison(&contents);
        let mut dead = contents.in_lanes(&[Lane::Dead]);
        if dead.any(|(n, seen)| is_poison(&n) && seen.died_of == Some(Reason::Rejected)) {
            world.note("conviction");
        }
        // The clock has been set back since these were scheduled.
        let horizon = world.wall().plus(TROUBLED_TIME / 2);
        let is_far_off = |(_, seen): &(u32, Seen)| seen.is_scheduled && seen.due_at > Some(horizon);
        let far_off: Vec<u32> = contents
            .waiting()
            .filter(is_far_off)
            .map(|(n, _)| n)
            .collect();
        if !far_off.is_empty() {
            world.make_due(queue, far_off);
        }
        if contents.state.paused {
            world.set_paused(queue, false);
        }
        if contents.state.count(Lane::Dead) > 0 {
            world.purge(queue, 1);
        }
        // These are the witnesses that convict what is left.
        if has_only_poison && world.steady + 10 * LONGEST_SLEEP < TROUBLED_TIME + CALM_TIME / 2 {
            world.enqueue(queue, 4);
        }
        left += waiting.len();
    }
    left
}
