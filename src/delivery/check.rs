//! What `forward`, `serve` and alerts would refuse in a queue's settings, and whether its outputs answer.

use crate::alert;
use crate::config::{Settings, setting};
use crate::error::{Blame, Error, Result};
use crate::output::{Destination, Failure, Route, Stdout};
use crate::queue::Copier;
use crate::sys::threads::share_out;

const MAX_CONNECTIONS: usize = 16;

pub struct Checked {
    pub faults: Vec<Error>,
    /// The output and then those of `failover`, if there is no fault.
    pub routes: Vec<Route>,
}

/// Most checks stop at their first fault. So the setting that it blames is taken away, and the check is run again.
struct Checker {
    settings: Settings,
    faults: Vec<Error>,
    /// Whether a setting that was given is missing from `settings`, because of its fault.
    is_incomplete: bool,
}

pub fn check_queue(settings: Settings, stdout: &Stdout) -> Checked {
    let mut checker = Checker {
        settings,
        faults: Vec::new(),
        is_incomplete: false,
    };
    for fault in checker.settings.faults() {
        checker.add(fault);
    }
    checker.run(Copier::new);
    let mut routes = Vec::new();
    // The files that an untrusted file names are not to be read.
    if let Err(refusal) = checker.settings.require_trust(|_| true) {
        checker.faults.push(refusal);
    } else {
        checker.take_unread_settings();
        for key in checker.settings.clone().keys() {
            if let Some(fault) = checker.settings.fault_of_content(key) {
                checker.add(fault);
            }
        }
        checker.run(alert::check_settings);
        let open = |settings: &Settings| {
            let has_output = settings.has(&setting::TO);
            has_output
                .then(|| Route::open(settings, stdout))
                .transpose()
        };
        if let Some(Some(mut first)) = checker.run(open)
            && checker.faults.is_empty()
        {
            let others = std::mem::take(&mut first.failover);
            routes = [first].into_iter().chain(others).collect();
        }
    }
    Checked {
        faults: checker.faults,
        routes,
    }
}

impl Checker {
    /// Takes away what the output does not read. Nothing that it does read can then be lacking.
    fn take_unread_settings(&mut self) {
        // A bad `to` is reported when the output is opened.
        let Ok(destination) = Destination::of(&self.settings) else {
            return;
        };
        self.faults
            .extend(destination.faults_of_unread_settings(&self.settings));
        for key in destination.unread_settings(&self.settings) {
            self.settings = self.settings.without(key);
        }
    }

    /// Runs `check` until it passes, or fails for something that is not a setting.
    fn run<T>(&mut self, check: impl Fn(&Settings) -> Result<T>) -> Option<T> {
        loop {
            match check(&self.settings) {
                Ok(passed) => return Some(passed),
                Err(fault) => self.add(fault)?,
            }
        }
    }

    /// Records a fault and takes its setting away. `None` if there is none to take.
    fn add(&mut self, fault: Error) -> Option<()> {
        let blame = fault.blame.as_deref().copied();
        // What it lacks may be the setting that was taken away.
        if !(self.is_incomplete && matches!(blame, Some(Blame::Lack(_)))) {
            self.faults.push(fault);
        }
        self.is_incomplete = true;
        let (Blame::Value(name) | Blame::Lack(name)) = blame?;
        let key = setting::named(name).filter(|key| self.settings.has(key))?;
        self.settings = self.settings.without(key);
        Some(())
    }
}

/// Reaches each output, several at a time. The failures have no secrets in them.
pub fn reach_all(routes: &[&Route]) -> Vec<Result<(), Failure>> {
    let mut results = vec![Ok(()); routes.len()];
    let mut workers = vec![(); routes.len().min(MAX_CONNECTIONS)];
    let jobs = routes.iter().zip(&mut results);
    share_out(&mut workers, jobs, |(), (route, result)| {
        *result = reach(route);
    });
    results
}

fn reach(route: &Route) -> Result<(), Failure> {
    (route.new_output)().reach().map_err(|mut failure| {
        for cause in &mut failure.causes {
            *cause = route.secrets.hide(cause);
        }
        failure
    })
}
