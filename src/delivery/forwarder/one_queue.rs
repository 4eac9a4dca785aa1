//! One queue's settings, output and role, through the visits of a run.

use std::sync::Arc;
use std::time::Duration;

use super::new_folder::{LOOK_PERIOD, NewFolder};
use crate::alert::Alerter;
use crate::config::{QueueName, Settings};
use crate::delivery::budget::Budget;
use crate::delivery::caller::{Caller, Onward, Report, RunTotals};
use crate::delivery::driver::Host;
use crate::delivery::scheduler::{CopyRun, Next, QueueRun, RunOptions};
use crate::error::{Error, Kind, Result};
use crate::event::{Fault, Reason};
use crate::queue::{
    Condition, FAILED_CODE, FolderId, Health, Lock, MISCONFIGURED_CODE, Queue, QueueCache, Spool,
};

/// How often a follower looks to see whether another forwarder has finished.
const ROLE_RETRY: Duration = Duration::from_millis(500);

/// What all the forwarders of a run share.
pub struct Shared<'a> {
    pub options: RunOptions,
    pub caller: &'a dyn Caller,
    pub budget: Budget,
}

#[derive(Clone, Copy, Debug)]
pub struct Visit {
    pub next: Next,
    pub has_delivered: bool,
}

/// The spool and a queue's settings, as they were last loaded.
pub struct Setup {
    pub spool: Spool,
    /// `None` if the queue has no output.
    pub settings: Option<Arc<Settings>>,
    /// Why these are not the newest, if they are not.
    pub reload_error: Option<Error>,
}

pub struct Forwarder {
    name: QueueName,
    setup: Setup,
    /// The newest settings whose output could be opened, and that output.
    working: Option<(Arc<Settings>, Arc<Onward>)>,
    /// Why those are not the settings of `setup`, if they are not.
    reopen_error: Option<Error>,
    pub(super) must_reopen_route: bool,
    /// Why the first output was last given up.
    pub(super) failover_cause: String,
    pub(super) alerter: Option<Alerter>,

    /// The folder that `role` and `cache` are about.
    folder: Option<FolderId>,
    new_folder: NewFolder,
    role: Option<Lock>,
    pub(super) cache: QueueCache,

    pub(super) run: QueueRun,
    pub(super) copy_run: CopyRun,
    /// Whether the run is not over for some queue that copies to this one.
    expects_copies: bool,
    pub(super) totals: RunTotals,
    /// The last warning of an error, which is not repeated while the error lasts.
    last_warning: Option<String>,
    /// Why a follower's last visit failed. If the run ends then, it ends with this.
    lasting_error: Option<Error>,
}

impl Forwarder {
    pub fn new(name: QueueName, setup: Setup, options: RunOptions) -> Self {
        Self {
            name,
            setup,
            working: None,
            reopen_error: None,
            must_reopen_route: true,
            failover_cause: String::new(),
            alerter: None,
            folder: None,
            new_folder: NewFolder::default(),
            role: None,
            cache: QueueCache::default(),
            run: QueueRun::new(options),
            copy_run: CopyRun::new(options),
            expects_copies: false,
            totals: RunTotals::default(),
            last_warning: None,
            lasting_error: None,
        }
    }

    /// Takes up settings that have been loaded afresh, or a folder that may have been replaced.
    pub fn reload(&mut self, setup: Setup) {
        self.setup = setup;
        self.must_reopen_route = true;
        self.alerter = None;
        self.cache = QueueCache::default();
        self.run.forget_outputs();
        self.last_warning = None;
    }

    /// The queue's folder has just appeared, and may not be whole yet.
    pub fn expect_new_folder(&mut self) {
        self.new_folder.expect();
    }

    /// Says before a visit whether more may be copied to the queue in this run.
    pub fn expect_copies(&mut self, expects_copies: bool) {
        if std::mem::replace(&mut self.expects_copies, expects_copies) {
            self.run.forget_positions();
        }
    }

    /// Lets other forwarders have the queue until the next visit, which frees two descriptors.
    pub fn give_up_role(&mut self) {
        self.role = None;
    }

    pub fn has_role(&self) -> bool {
        self.role.is_some()
    }

    /// Sends what is waiting, until there is no more or something stops it.
    pub fn visit(&mut self, shared: &Shared<'_>, host: &mut dyn Host) -> Visit {
        let delivered_before = self.totals.delivered;
        self.lasting_error = None;
        let next = match self.try_visit(shared, host) {
            Ok(Next::Never) if self.expects_copies && self.makes_room() => Next::AfterSources,
            Ok(Next::Never) => self.finish(shared, None),
            Ok(next) => next,
            Err(error) if shared.options.follow => {
                self.warn_once(error.to_string());
                if !matches!(error.kind, Kind::Busy | Kind::DiskFull) {
                    self.lasting_error = Some(error);
                }
                Next::BackOff
            }
            Err(error) => self.finish(shared, Some(error)),
        };
        let has_delivered = self.totals.delivered > delivered_before;
        if has_delivered && self.lasting_error.is_none() && next != Next::BackOff {
            self.last_warning = None;
        }
        Visit {
            next,
            has_delivered,
        }
    }

    /// Frees the space of what it has sent. Returns false if it is in trouble, which this run would only meet again.
    fn makes_room(&self) -> bool {
        let Ok(queue) = self.setup.spool.queue(&self.name) else {
            return false;
        };
        queue.is_none_or(|queue| {
            queue.snapshot().is_ok_and(|state| !state.storing) && queue.give_space_back().is_ok()
        })
    }

    fn try_visit(&mut self, shared: &Shared<'_>, host: &mut dyn Host) -> Result<Next> {
        let nothing_to_do = if shared.options.follow {
            Next::OnChange(None)
        } else {
            Next::Never
        };
        let Some(settings) = self.setup.settings.clone().filter(|it| !it.only_collects()) else {
            self.role = None;
            self.working = None;
            host.drop_senders();
            return Ok(nothing_to_do);
        };
        let has_new_settings = self.must_reopen_route;
        let opened = self.open_route(&settings, shared, host);
        let Some(mut queue) = self.setup.spool.queue(&self.name)? else {
            self.role = None;
            return opened.map(|_| nothing_to_do);
        };
        self.notice_new_folder(&queue)?;
        if shared.options.follow && !self.new_folder.is_settled(&queue)? {
            return Ok(Next::After(LOOK_PERIOD));
        }
        let (settings, destination) = match opened {
            Ok(working) => working,
            Err(error) => {
                // A mistyped command says nothing about a queue that has a good output of its own, or
                // that another forwarder is sending.
                let has_own_output = queue.settings.has_destination()
                    && Onward::open(&queue.settings, shared.caller).is_ok();
                queue.settings = settings;
                if !has_own_output && self.take_role(&queue).unwrap_or(false) {
                    self.record_fault(&queue, MISCONFIGURED_CODE, &error);
                }
                self.role = None;
                return Err(error);
            }
        };
        queue.settings = settings;
        if has_new_settings {
            queue.forget_former_inputs()?;
        }
        let outcome = self.send(&queue, &destination, shared, host);
        if outcome.is_err() {
            // It may have been left half updated.
            self.cache.blockers = None;
        }
        // Neither of these lets anything be recorded. `status --check` notices both by itself.
        if let Err(error) = &outcome
            && !matches!(error.kind, Kind::Busy | Kind::LaterFormat)
        {
            let code = match error.kind {
                Kind::Usage => MISCONFIGURED_CODE,
                _ => FAILED_CODE,
            };
            self.record_fault(&queue, code, error);
        }
        outcome
    }

    fn send(
        &mut self,
        queue: &Queue,
        destination: &Onward,
        shared: &Shared<'_>,
        host: &mut dyn Host,
    ) -> Result<Next> {
        if self.take_role(queue)? {
            queue.note_visit();
            return match destination {
                Onward::Output(route) => self.make_passes(queue, route, shared, host),
                Onward::Queues(copier) => self.copy(queue, copier, shared, host),
            };
        }
        let state = queue.snapshot()?;
        self.set_halt(Some(Condition::OtherForwarder), queue, &state, shared)?;
        if shared.options.follow {
            return Ok(Next::After(ROLE_RETRY));
        }
        Ok(Next::Never)
    }

    /// If the newest settings cannot be used, those that worked before go on.
    fn open_route(
        &mut self,
        newest: &Arc<Settings>,
        shared: &Shared<'_>,
        host: &mut dyn Host,
    ) -> Result<(Arc<Settings>, Arc<Onward>)> {
        if let Some(working) = &self.working
            && !self.must_reopen_route
        {
            return Ok(working.clone());
        }
        self.must_reopen_route = false;
        match (Onward::open(newest, shared.caller), self.working.clone()) {
            (Ok(destination), _) => {
                self.reopen_error = None;
                host.drop_senders();
                Ok(self
                    .working
                    .insert((newest.clone(), Arc::new(destination)))
                    .clone())
            }
            (Err(error), Some(working)) => {
                self.warn_once(format!("{error}; going on with the settings from before"));
                self.reopen_error = Some(error);
                Ok(working)
            }
            (Err(error), None) => Err(error),
        }
    }

    /// Why the settings in use are not the newest, if they are not.
    pub(super) fn reload_fault(&self, queue: &Queue) -> Option<Fault> {
        let error = self
            .setup
            .reload_error
            .as_ref()
            .or(self.reopen_error.as_ref())?;
        Some(Fault {
            code: Some(MISCONFIGURED_CODE.to_owned()),
            at: queue.now(),
            ..Fault::new(Reason::Unavailable, &error.to_string())
        })
    }

    fn notice_new_folder(&mut self, queue: &Queue) -> Result<()> {
        let folder = queue.folder_id()?;
        if self.folder.replace(folder).is_some_and(|old| old != folder) {
            self.role = None;
            self.cache = QueueCache::default();
            self.run.forget_positions();
            self.new_folder.expect();
        }
        Ok(())
    }

    /// Returns false if another forwarder has the queue.
    fn take_role(&mut self, queue: &Queue) -> Result<bool> {
        if self.role.is_none() {
            self.role = queue.try_lock_forwarding()?;
        }
        Ok(self.role.is_some())
    }

    /// Makes `status` show that this queue is not being sent, and alerts.
    fn record_fault(&mut self, queue: &Queue, code: &str, error: &Error) {
        let fault = Fault {
            code: Some(code.to_owned()),
            at: queue.now(),
            ..Fault::new(Reason::Unavailable, &error.to_string())
        };
        // The caller reports `error`, which is most likely also why this would fail.
        if let Ok(state) = queue.record_own_fault(&fault) {
            self.alerter(queue).nudge(&state);
        }
    }

    pub(super) fn alerter(&mut self, queue: &Queue) -> &mut Alerter {
        self.alerter.get_or_insert_with(|| Alerter::new(queue))
    }

    fn warn_once(&mut self, message: String) {
        if self.last_warning.as_ref() != Some(&message) {
            let reporter = &self.setup.spool.reporter;
            reporter.warn(&format!("{}: {message}", self.name));
            self.last_warning = Some(message);
        }
    }

    /// Ends the run for this queue.
    pub fn finish(&mut self, shared: &Shared<'_>, error: Option<Error>) -> Next {
        let mut error = error.or(self.lasting_error.take());
        let queue = self.setup.spool.queue(&self.name);
        // Also after a failure, since a full disk is one. A busy lock would only be waited for again.
        let is_busy = error.as_ref().is_some_and(|error| error.kind == Kind::Busy);
        let has_sent = self.totals.delivered > 0 || (self.has_role() && !shared.options.follow);
        if let Ok(Some(queue)) = &queue
            && has_sent
            && queue.has_state().unwrap_or(false)
            && !is_busy
            && let Err(failure) = queue.give_space_back()
        {
            error.get_or_insert(failure);
        }
        self.role = None;
        if let Some(alerter) = &mut self.alerter {
            alerter.finish();
        }
        let health = match queue {
            Ok(Some(queue)) => queue.snapshot().map(|state| Health::of(&state)),
            Ok(None) => Ok(Health::Ready),
            Err(error) => Err(error),
        };
        shared.caller.finished(Report {
            queue: &self.name,
            totals: &self.totals,
            health: health.unwrap_or(Health::Storing),
            halt: self.run.halt().filter(|_| !shared.options.follow),
            error,
        });
        Next::Never
    }
}
