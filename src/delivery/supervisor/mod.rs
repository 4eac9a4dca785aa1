//! Forwarding many queues with a bounded number of threads and descriptors.
//!
//! Each queue is visited by a worker when it may have something to send. It fails, backs off and is
//! taken up again by itself.

pub(super) mod agenda;
mod capacity;
mod following;
mod host;
mod inputs;
mod senders;
mod watches;
mod workers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use self::agenda::{Agenda, QueueNumber};
use self::capacity::Capacity;
use self::host::{Clock, SystemHost};
use self::senders::SenderPool;
use self::watches::{Folder, Following};
use self::workers::{Job, Work, Workers};
use super::budget::Budget;
use super::caller::{Caller, Onward};
use super::collector::InputSetup;
use super::forwarder::{Forwarder, Setup, Shared, Visit};
use super::scheduler::{Next, RunOptions};
use crate::config::{QueueName, Settings, setting};
use crate::error::{Error, Result};
use crate::queue::{STATE_FILE, Spool};
use crate::sys::watch::Watcher;
use crate::sys::{limits, signals};

/// The longest sleep, and so how soon a signal that another thread took is noticed.
const TICK: Duration = Duration::from_millis(250);

/// Which queues a run sends, and under which settings.
pub trait Queues {
    /// Opens the spool and reads its settings afresh. It fails if they would stop a queue that runs now.
    fn load_spool(&self, current: &Spool) -> Result<Spool>;
    /// `None` if the queue has no output and no input.
    fn settings(&self, spool: &Spool, name: &QueueName) -> Result<Option<Settings>>;
    /// Whether a follower also sends the queues that appear, or get an output, while it runs.
    fn takes_new_queues(&self) -> bool;
}

struct Slot {
    /// `None` during a visit.
    job: Option<Box<Job>>,
    settings: Option<Arc<Settings>>,
    /// For the forwarder to take up at its next visit.
    new_setup: Option<Setup>,
    /// The same for a collector. It holds `None` if the input has gone.
    new_input: Option<Option<InputSetup>>,
    /// The jobs of a queue's inputs.
    collectors: Vec<QueueNumber>,
    has_new_folder: bool,
    must_yield: Arc<AtomicBool>,
    is_resident: bool,
}

pub struct Supervisor<'a> {
    spool: Spool,
    /// Why `spool` does not have the newest settings, if it does not.
    reload_error: Option<Error>,
    queues: &'a dyn Queues,
    options: RunOptions,
    clock: Clock,
    capacity: Capacity,
    pool: Arc<SenderPool>,
    watcher: Watcher,
    agenda: Agenda,
    slots: Vec<Slot>,
    numbers: BTreeMap<QueueName, QueueNumber>,
    residents: usize,
}

impl<'a> Supervisor<'a> {
    /// Sends the queues of `first`, until the run is over for each, or a signal or `longest_run` ends it.
    pub fn run(
        spool: Spool,
        first: &[Settings],
        queues: &'a dyn Queues,
        caller: &dyn Caller,
        options: RunOptions,
        longest_run: Option<Duration>,
    ) -> Result<()> {
        let clock = Clock::start(longest_run);
        limits::return_large_blocks();
        if options.follow && !can_follow(&spool, first, caller) {
            // A follower that could send nothing makes one run instead, which says why.
            let once = RunOptions {
                follow: false,
                ..options
            };
            Self::run_as(&spool, first, queues, caller, once, clock)?;
            if !can_follow(&spool, first, caller) {
                return Ok(());
            }
        }
        Self::run_as(&spool, first, queues, caller, options, clock)
    }

    fn run_as(
        spool: &Spool,
        first: &[Settings],
        queues: &'a dyn Queues,
        caller: &dyn Caller,
        options: RunOptions,
        clock: Clock,
    ) -> Result<()> {
        let capacity = Capacity::within(limits::max_descriptors());
        let mut supervisor = Self {
            spool: spool.clone(),
            reload_error: None,
            queues,
            options,
            clock,
            capacity,
            pool: SenderPool::new(capacity.sender_descriptors),
            watcher: Watcher::new(STATE_FILE).map_err(cannot_wait)?,
            agenda: Agenda::new(capacity.workers),
            slots: Vec::new(),
            numbers: BTreeMap::new(),
            residents: 0,
        };
        for settings in first {
            // With a worker for each, it does not matter which queues are in trouble.
            let is_troubled = first.len() > capacity.workers && was_storing(spool, &settings.queue);
            supervisor.add_queue(&settings.queue, Arc::new(settings.clone()), is_troubled);
        }
        if !options.follow {
            supervisor.put_sources_first(first);
        }
        let shared = Shared {
            options,
            caller,
            budget: Budget::default(),
        };
        let outcome = std::thread::scope(|scope| {
            let workers = Workers::new(scope, &shared, supervisor.watcher.waker());
            supervisor.supervise(workers)
        });
        for slot in &mut supervisor.slots {
            if let Some(job) = &mut slot.job
                && !supervisor.agenda.is_done(job.number)
            {
                job.work.finish(&shared);
            }
        }
        supervisor.slots.clear();
        supervisor.pool.join();
        outcome
    }

    /// A run ends for a queue that has nothing to send, so a target waits until its sources have copied to it.
    fn put_sources_first(&mut self, queues: &[Settings]) {
        for source in queues {
            for target in source.list(&setting::COPY_TO) {
                if let Some(&target) = self.numbers.get(&target.queue) {
                    self.agenda.put_after(target, self.numbers[&source.queue]);
                }
            }
        }
    }

    fn supervise(&mut self, mut workers: Workers<'_, '_>) -> Result<()> {
        let mut following = None;
        if self.options.follow {
            let mut started = Following::new(&self.spool, signals::reload_flag()?);
            self.take_up_all(&mut started, Folder::Known);
            following = Some(started);
        }
        loop {
            while let Some((job, visit)) = workers.take_finished() {
                self.end_visit(job, visit);
            }
            let is_stopping = self.clock.reason_to_stop().is_some();
            if self.agenda.are_all_done() || (is_stopping && self.agenda.visits_in_progress() == 0)
            {
                return Ok(());
            }
            let mut sleep = TICK;
            if !is_stopping {
                if let Some(following) = &mut following {
                    self.check(following);
                }
                self.begin_visits(&mut workers)?;
                sleep = sleep.min(self.agenda.next_timer(self.clock.now()).unwrap_or(TICK));
            }
            for event in self.watcher.wait(sleep).map_err(cannot_wait)? {
                if let Some(following) = &mut following {
                    self.take_event(following, event);
                }
            }
        }
    }

    fn add_queue(
        &mut self,
        name: &QueueName,
        settings: Arc<Settings>,
        is_troubled: bool,
    ) -> QueueNumber {
        let number = if is_troubled {
            self.agenda.add_troubled()
        } else {
            self.agenda.add()
        };
        let setup = Setup {
            spool: self.spool.clone(),
            settings: Some(settings.clone()),
            reload_error: self.reload_error.clone(),
        };
        let forwarder = Forwarder::new(name.clone(), setup, self.options);
        self.add_slot(number, Work::Forward(Box::new(forwarder)), Some(settings));
        self.numbers.insert(name.clone(), number);
        self.take_up_inputs(number);
        number
    }

    fn add_slot(&mut self, number: QueueNumber, work: Work, settings: Option<Arc<Settings>>) {
        let must_yield = Arc::new(AtomicBool::new(false));
        let job = Job {
            number,
            work,
            host: SystemHost {
                clock: self.clock,
                pool: self.pool.clone(),
                senders: None,
                must_yield: must_yield.clone(),
            },
        };
        self.slots.push(Slot {
            job: Some(Box::new(job)),
            settings,
            new_setup: None,
            new_input: None,
            collectors: Vec::new(),
            has_new_folder: false,
            must_yield,
            is_resident: false,
        });
    }

    fn begin_visits(&mut self, workers: &mut Workers<'_, '_>) -> Result<()> {
        let now = self.clock.now();
        let mut jobs = Vec::new();
        while let Some(number) = self.agenda.next_visit(now) {
            if workers.count() < self.agenda.visits_in_progress()
                && let Err(error) = workers.add_one()
            {
                if workers.count() == 0 {
                    return Err(error);
                }
                self.agenda.lower_workers(number, workers.count());
                break;
            }
            let slot = &mut self.slots[number];
            let mut job = slot
                .job
                .take()
                .expect("the agenda begins one visit at a time");
            match &mut job.work {
                Work::Forward(forwarder) => {
                    if let Some(setup) = slot.new_setup.take() {
                        forwarder.reload(setup);
                    }
                    if std::mem::take(&mut slot.has_new_folder) {
                        forwarder.expect_new_folder();
                    }
                    forwarder.expect_copies(self.agenda.has_sources_running(number));
                }
                Work::Collect(collector) => {
                    if let Some(setup) = slot.new_input.take() {
                        collector.reload(setup);
                    }
                }
            }
            slot.must_yield.store(false, Ordering::Relaxed);
            jobs.push(job);
        }
        // Before any of them begins, so that the first does not take the whole pool.
        let visits = self.agenda.visits_in_progress();
        self.pool.visits.store(visits, Ordering::Relaxed);
        for job in jobs {
            workers.begin(job);
        }
        for number in self.agenda.overdue(now) {
            self.slots[number].must_yield.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// The first queues to get their roles keep them, and their connections, between visits.
    fn end_visit(&mut self, mut job: Box<Job>, visit: Visit) {
        let number = job.number;
        let slot = &mut self.slots[number];
        self.residents -= usize::from(slot.is_resident);
        slot.is_resident = job.work.is_open()
            && visit.next != Next::Never
            && self.residents < self.capacity.residents;
        self.residents += usize::from(slot.is_resident);
        let senders = job.host.senders.as_ref();
        let has_many_senders = senders.is_some_and(|senders| senders.count() > 1);
        if !slot.is_resident || (has_many_senders && self.pool.is_half_used()) {
            job.host.senders = None;
        }
        if !slot.is_resident {
            job.work.close();
        }
        slot.job = Some(job);
        self.agenda
            .visited(number, visit, self.clock.now(), fastrand::f64());
    }
}

/// False if every queue is misconfigured or has another forwarder.
///
/// Another follower keeps the roles of only so many queues, so that many are enough to show it.
fn can_follow(spool: &Spool, queues: &[Settings], caller: &dyn Caller) -> bool {
    let capacity = Capacity::within(limits::max_descriptors());
    let mut taken = 0;
    let mut can_send_some = false;
    for settings in queues {
        let queue = spool.queue(&settings.queue).ok().flatten();
        if queue.is_some_and(|queue| queue.seems_to_have_forwarder()) {
            taken += 1;
        } else if !can_send_some {
            can_send_some = settings.only_collects() || Onward::open(settings, caller).is_ok();
        }
    }
    can_send_some && taken < capacity.residents.max(2)
}

fn was_storing(spool: &Spool, name: &QueueName) -> bool {
    let queue = spool.queue(name).ok().flatten();
    queue.is_some_and(|queue| queue.snapshot().is_ok_and(|state| state.storing))
}

fn cannot_wait(cause: std::io::Error) -> Error {
    Error::failed(format!("cannot wait for the queues: {cause}")).caused_by(cause)
}
