//! The real binary and two endpoints, taken through the steps beside the account.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::account::{Account, KEYS, leads_to, number};
use super::inputs::{self, Input};
use super::steps::{Hindrance, Letters, QUEUES, Step, Switch, Switches};
use crate::support::endpoint::{Endpoint, Request};
use crate::support::{Rig, Running};

/// A fault that the product has had, put back from outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    ForgetsWhoHasIt,
    LosesALetter,
    KeepsNoOrder,
    HidesStrandedEvents,
    RemovesAFileEarly,
    TakesAFileTwice,
}

#[derive(Default)]
struct Outside {
    received: [Vec<u64>; 2],
    is_down: [bool; 2],
}

/// The endpoints of `a` and `b`, and the standby of `a`, which is never down.
pub struct Services {
    outside: Arc<Mutex<Outside>>,
    urls: [String; 3],
}

impl Services {
    pub fn start() -> Self {
        let outside = Arc::<Mutex<Outside>>::default();
        let urls = [(0, true), (1, true), (0, false)].map(|(endpoint, may_be_down)| {
            let outside = outside.clone();
            let service = Endpoint::new(move |request: &Request| {
                let mut outside = outside.lock().unwrap();
                if may_be_down && outside.is_down[endpoint] {
                    return 503;
                }
                if request.values().iter().any(|it| it["bad"] == true) {
                    return 400;
                }
                outside.received[endpoint].extend(request.numbers());
                200
            });
            format!("http://{}/", service.address)
        });
        Self { outside, urls }
    }
}

pub struct World<'a> {
    rig: Rig,
    services: &'a Services,
    fault: Option<Fault>,
    switches: Switches,
    account: Account,
    /// The events in the queues, after the last step.
    records: Vec<Value>,
    backed_up: Option<(Switches, Account, [Vec<u64>; 2])>,
}

impl<'a> World<'a> {
    pub fn new(services: &'a Services, fault: Option<Fault>) -> Self {
        *services.outside.lock().unwrap() = Outside::default();
        let binary = std::env::var_os("SPOOL_TEST_BINARY");
        let world = Self {
            rig: binary.map_or_else(Rig::new, |binary| Rig::using(binary.into())),
            services,
            fault,
            switches: Switches::default(),
            account: Account::default(),
            records: Vec::new(),
            backed_up: None,
        };
        world.configure("");
        world
    }

    fn configure(&self, more: &str) {
        let mut toml = self.switches.toml(self.services.urls.clone());
        if self.fault == Some(Fault::KeepsNoOrder) {
            toml = toml.replace("order_key = '.payload.k'", "");
        }
        let inputs = self.inputs_toml();
        self.rig.configure(&format!("{toml}\n{more}\n{inputs}"));
    }

    /// An input is set up when it gets its first event.
    fn inputs(&self) -> BTreeSet<Input> {
        self.account.inputs.values().copied().collect()
    }

    fn inputs_toml(&self) -> String {
        let [is_respelled, empties_all] =
            [Switch::Respelled, Switch::EmptiesInputs].map(|it| self.switches.has(it));
        let inputs = self.inputs().into_iter();
        inputs
            .map(|it| it.toml(is_respelled, empties_all))
            .collect()
    }

    fn received(&self) -> [Vec<u64>; 2] {
        self.services.outside.lock().unwrap().received.clone()
    }

    /// Runs a command. It may find nothing to do, or be told to try later, and must not fail in any other way.
    fn run(&self, line: &str) -> Result<bool, String> {
        let line = line.replace("-q b ", &format!("-q {} ", self.switches.name_of_b()));
        let ran = self.rig.run(&line);
        match ran.code {
            Some(0 | 65 | 69 | 75) => Ok(ran.code == Some(0)),
            code => Err(format!("`{line}` gave {code:?}: {}", ran.err)),
        }
    }

    pub fn take(&mut self, step: &Step) -> Result<(), String> {
        match *step {
            Step::Enqueue {
                count,
                first_is_bad,
                is_scheduled,
            } => self.enqueue(count, first_is_bad, is_scheduled),
            Step::Supply {
                input,
                count,
                first_is_bad,
            } => self.supply(input, count, first_is_bad),
            Step::RotateLog => inputs::rotate_log(&self.rig, self.account.is_bad.len()),
            Step::Collect(hindrance) => self.collect(hindrance)?,
            Step::Resend => {
                let all = self.account.is_bad.iter().rev();
                let last = all
                    .filter(|(n, _)| !self.account.inputs.contains_key(n))
                    .take(5);
                let events: String = last
                    .map(|(n, is_bad)| format!("{}\n", event(*n, *is_bad)))
                    .collect();
                self.rig.feed("enqueue -q in", events).exits(0);
            }
            Step::Forward => self.forward("")?,
            Step::ForwardAtMost(limit) => self.forward(&format!("--limit {limit}"))?,
            Step::Outage(endpoint, is_down) => {
                self.services.outside.lock().unwrap().is_down[endpoint] = is_down
            }
            Step::Close(queue, is_on) => {
                self.run(&format!(
                    "mode -q {queue} {}",
                    if is_on { "reject" } else { "open" }
                ))?;
            }
            Step::Pause(queue, is_on) => {
                self.run(&format!(
                    "{} -q {queue} --quiet",
                    if is_on { "pause" } else { "resume" }
                ))?;
            }
            Step::Hold(letters) => drop(self.run(&format!("hold {}", letters.options()))?),
            Step::Mend(letters) => drop(self.run(&format!(
                "dlq edit {} --jq '.payload.bad = false'",
                letters.options()
            ))?),
            Step::Replay(letters) => drop(self.run(&format!("dlq replay {}", letters.options()))?),
            Step::MakeDue(letters) => drop(self.run(&format!("retry {}", letters.options()))?),
            Step::Purge(letters) => {
                for letter in self.take_out_of_line(letters) {
                    for endpoint in (0..2).filter(|endpoint| leads_to(&letter, *endpoint)) {
                        self.account.excused[endpoint].insert(number(&letter));
                    }
                }
                self.run(&format!("dlq purge {}", letters.options()))?;
            }
            Step::MoveOutAndBack(letters) => {
                self.take_out_of_line(letters);
                self.run(&format!("dlq move {} --to-queue parked", letters.options()))?;
                let queue = self.name_of(letters);
                self.with_room(&format!("dlq move -q parked --all --to-queue {queue}"))?;
            }
            Step::ArchiveAndImport(letters) => self.archive_and_import(letters)?,
            Step::BackUp => {
                self.rig.sh("rm -rf backup; spool backup backup").exits(0);
                self.rig.sh(inputs::BACK_UP).exits(0);
                self.backed_up =
                    Some((self.switches.clone(), self.account.clone(), self.received()));
            }
            Step::Restore => {
                if let Some((switches, account, received)) = self.backed_up.clone() {
                    self.rig.sh("rm -r s; cp -a backup s").exits(0);
                    self.rig.sh(inputs::RESTORE).exits(0);
                    (self.switches, self.account) = (switches, account);
                    self.services.outside.lock().unwrap().received = received;
                }
            }
            Step::Flip(switch) => {
                if !self.switches.0.remove(&switch) {
                    self.switches.0.insert(switch);
                }
                self.configure("");
            }
        }
        self.check()
    }

    fn look(&mut self) {
        self.records = self.rig.run("find --all").exits(0).rows();
        self.records.retain(|record| record["lane"] != "delivered");
        let received = self.received();
        self.account.note_collected(&self.records, &received);
    }

    fn check(&mut self) -> Result<(), String> {
        self.look();
        for input in self.inputs() {
            let Some(held) = input.holds(&self.rig) else {
                continue;
            };
            let mut uncollected = self.account.uncollected.iter();
            if let Some(n) =
                uncollected.find(|n| self.account.inputs[n] == input && !held.contains(n))
            {
                return Err(format!("event {n} left {input:?} before it was stored"));
            }
        }
        let received = self.received();
        self.account.check(&self.records, &received)
    }

    /// Enters so many more events in the account, and gives their numbers.
    fn number_events(&mut self, count: u64, first_is_bad: bool) -> Range<u64> {
        let first = self.account.is_bad.len() as u64 + 1;
        for n in first..first + count {
            self.account.is_bad.insert(n, first_is_bad && n == first);
        }
        first..first + count
    }

    fn supply(&mut self, input: Input, count: u64, first_is_bad: bool) {
        let numbers = self.number_events(count, first_is_bad);
        self.account
            .inputs
            .extend(numbers.clone().map(|n| (n, input)));
        self.account.uncollected.extend(numbers.clone());
        let events: Vec<Value> = numbers.map(|n| event(n, self.account.is_bad[&n])).collect();
        input.supply(&self.rig, &events);
        match self.fault {
            Some(Fault::RemovesAFileEarly) => drop(self.rig.sh("rm from/drop/000001").exits(0)),
            Some(Fault::TakesAFileTwice) => {
                drop(self.rig.sh("cd from/drop; cp 000001 again").exits(0))
            }
            _ => {}
        }
        self.configure("");
    }

    /// The run has no output, since a kill would leave a request in doubt, which is then rightly sent twice.
    fn collect(&mut self, hindrance: Hindrance) -> Result<(), String> {
        if self.account.inputs.is_empty() {
            return Ok(());
        }
        self.rig.write("s/collect.toml", self.inputs_toml());
        self.rig.chmod("s/collect.toml", 0o644);
        let line = "forward -q in --config s/collect.toml";
        match hindrance {
            Hindrance::ClosedQueue => {
                let uncollected = self.account.uncollected.clone();
                self.run("mode -q in reject")?;
                self.run(line)?;
                self.run("mode -q in open")?;
                self.look();
                if self.account.uncollected != uncollected {
                    return Err("a closed queue took events".to_owned());
                }
            }
            Hindrance::FullDisk(blocks) => {
                let ran = self.rig.sh(&format!(
                    "trap '' XFSZ; ulimit -f {blocks}; exec spool {line}"
                ));
                if !matches!(ran.code, Some(0 | 75)) {
                    return Err(format!("a full disk gave {:?}: {}", ran.code, ran.err));
                }
            }
            Hindrance::Kill(writes) => kill_after(writes, self.rig.start(line)),
        }
        Ok(())
    }

    fn enqueue(&mut self, count: u64, first_is_bad: bool, is_scheduled: bool) {
        let mut events = String::new();
        for n in self.number_events(count, first_is_bad) {
            events += &format!("{}\n", event(n, self.account.is_bad[&n]));
            self.account.out_of_line.extend(is_scheduled.then_some(n));
        }
        let delay = if is_scheduled { "--delay 1h" } else { "" };
        self.rig
            .feed(&format!("enqueue -q in {delay}"), events)
            .exits(0);
    }

    fn forward(&mut self, limit: &str) -> Result<(), String> {
        if self.switches.has(Switch::OnlyEven) {
            let waiting = self.records.iter().filter(|it| it["queue"] == "in");
            let waiting = waiting
                .map(number)
                .chain(self.account.uncollected.iter().copied());
            self.account.excused[1].extend(waiting.filter(|n| n % 2 == 1));
        }
        let check = self.rig.run("status --check");
        let before = check.rows();
        let passes = check.code == Some(0) || self.fault == Some(Fault::HidesStrandedEvents);
        let is_down = self.services.outside.lock().unwrap().is_down;
        self.run(&format!("forward {limit}"))?;
        let after = self.rig.run("status").exits(0).rows();
        let had_bad_events = self.records.iter().any(|it| it["payload"]["bad"] == true)
            || self
                .account
                .uncollected
                .iter()
                .any(|n| self.account.is_bad[n]);
        self.look();
        if let Some(n) = self.account.uncollected.first() {
            return Err(format!(
                "event {n} was left in {:?}",
                self.account.inputs[n]
            ));
        }

        let dropped = total(&after, "discarded") - total(&before, "discarded");
        if dropped > 0 {
            let is_paused =
                |it: &Value| it["queue"] == self.switches.name_of_b() && it["state"] == "paused";
            let was_storing = before.iter().any(|it| it["state"] == "storing") && !limit.is_empty();
            let could_not_send = is_down[1] || was_storing || before.iter().any(is_paused);
            if !could_not_send || !self.switches.has(Switch::DropOldest) {
                return Err(format!("a healthy target dropped {dropped}"));
            }
            let missing = self.account.missing(1, &self.records, &self.received()[1]);
            self.account.excused[1].extend(missing.iter().take(dropped as usize));
        }
        let gone = ["delivered", "purged", "discarded"].map(|name| total(&after, name));
        if total(&after, "accepted") != gone.iter().sum::<u64>() + self.records.len() as u64 {
            return Err(format!("the totals do not add up: {after:?}"));
        }

        // A closed target is to its source what a down endpoint is to a queue. Scheduled events can fill a small one.
        let is_closed = before.iter().any(|it| it["mode"] == "reject");
        let is_scheduled = |it: &Value| it["due_at"].is_string() && it["lane"] != "dead";
        let may_be_full = self.switches.has(Switch::Small) && self.records.iter().any(is_scheduled);
        let is_healthy = is_down == [false; 2] && !is_closed && !had_bad_events && !may_be_full;
        let mut waiting = self.records.iter().filter(|it| it["lane"] != "dead");
        match waiting.find(|it| !is_scheduled(it)) {
            Some(left) if passes && is_healthy && limit.is_empty() => {
                Err(format!("--check passed, and the next run left {left}"))
            }
            _ => Ok(()),
        }
    }

    fn name_of(&self, letters: Letters) -> &'static str {
        if letters.queue == "b" {
            self.switches.name_of_b()
        } else {
            letters.queue
        }
    }

    /// Notes that these letters leave their queue, so that their keys go on without them. Returns them.
    fn take_out_of_line(&mut self, letters: Letters) -> Vec<Value> {
        let mut taken = self.records.clone();
        taken.retain(|it| it["queue"] == self.name_of(letters) && it["lane"] == "dead");
        taken.retain(|it| number(it).is_multiple_of(letters.every));
        let ordered = taken.iter().filter(|it| leads_to(it, 0));
        self.account.out_of_line.extend(ordered.map(number));
        taken
    }

    /// Runs a command that brings letters back, while no queue is small.
    fn with_room(&mut self, line: &str) -> Result<(), String> {
        let switches = self.switches.clone();
        self.switches.0.remove(&Switch::Small);
        self.configure("");
        self.run(line)?;
        self.switches = switches;
        self.configure("");
        Ok(())
    }

    fn archive_and_import(&mut self, letters: Letters) -> Result<(), String> {
        self.take_out_of_line(letters);
        self.rig.write("archive", "");
        self.run(&format!(
            "dlq purge {} --archive archive",
            letters.options()
        ))?;
        let archive = self.rig.read("archive");
        match self.fault {
            Some(Fault::ForgetsWhoHasIt) => self
                .rig
                .write("archive", archive.replace("copied_to", "nothing")),
            Some(Fault::LosesALetter) => self
                .rig
                .write("archive", archive.split_once('\n').unwrap().1),
            _ => {}
        }
        // The second time must add nothing.
        (0..2).try_for_each(|_| self.with_room("dlq import archive"))
    }

    /// Once everything is mended, every event must get to its endpoints.
    pub fn finish(mut self) -> Result<(), String> {
        self.services.outside.lock().unwrap().is_down = [false; 2];
        self.switches
            .0
            .retain(|it| !matches!(it, Switch::Expiry | Switch::Small));
        let other = if self.switches.has(Switch::Renamed) {
            "b"
        } else {
            "b2"
        };
        self.configure(&format!(
            "[queues.{other}]\nto = '{}'",
            self.services.urls[1]
        ));
        for queue in QUEUES[1..3].iter().chain(&["b", "b2"]) {
            self.rig.run(&format!("mode -q {queue} open")).exits(0);
        }
        self.run("resume --all-queues")?;
        self.forward("")?;
        self.check()?;
        for input in self.inputs().into_iter().filter(|it| it.is_emptied()) {
            if let Some(n) = input.holds(&self.rig).unwrap_or_default().first() {
                return Err(format!("event {n} is still in {input:?}"));
            }
        }
        // Bad events of one key die one after another.
        for _ in 0..=self.account.is_bad.len() {
            if self.records.is_empty() {
                break;
            }
            self.run("dlq edit --all-queues --all --jq '.payload.bad = false'")?;
            self.run("dlq replay --all-queues --all")?;
            self.run("retry --all-queues --all")?;
            self.look();
            self.forward("")?;
            self.check()?;
        }
        match self.records.first() {
            Some(left) => Err(format!("nothing sends {left}")),
            None => self
                .run("verify")?
                .then_some(())
                .ok_or("it is damaged".to_owned()),
        }
    }
}

fn event(n: u64, is_bad: bool) -> Value {
    json!({"n": n, "k": n % KEYS, "bad": is_bad, "pad": "x".repeat(100)})
}

/// Counting its writes finds the same places in a run on a fast machine and on a slow one.
fn kill_after(writes: u64, mut run: Running) {
    let path = format!("/proc/{}/io", run.0.id());
    let written = || -> Option<u64> {
        let figures = std::fs::read_to_string(&path).ok()?;
        let mut lines = figures.lines();
        lines
            .find_map(|line| line.strip_prefix("syscw: "))?
            .parse()
            .ok()
    };
    while run.0.try_wait().unwrap().is_none() && written().is_some_and(|count| count < writes) {
        std::thread::yield_now();
    }
}

fn total(statuses: &[Value], name: &str) -> u64 {
    statuses
        .iter()
        .map(|it| it["totals"][name].as_u64().unwrap())
        .sum()
}
