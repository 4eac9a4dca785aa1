//! What `forward`, `serve` and alerts would refuse in a queue's settings, and whether its outputs answer.

use crate::alert;
use crate::config::{Layer, Settings};
use crate::error::{Error, Result};
use crate::output::{Failure, Route, Stdout};
use crate::queue::Copier;
use crate::sys::threads::share_out;

/// Takes the place of a `to` that is at fault, so that other settings can be checked. Nothing connects to it.
const STAND_IN: &str = "https://stand-in.invalid/";
/// The beginnings of the settings whose faults with that output are faults with any other.
const CHECKED_BY_STAND_IN: [&str; 8] = [
    "ca_file", "client_", "header", "oauth2_", "pin_cert", "proxy", "sign", "token_",
];
const MAX_CONNECTIONS: usize = 16;

pub struct Checked {
    pub faults: Vec<Error>,
    /// The output and then those of `failover`, if there is no fault.
    pub routes: Vec<Route>,
}

struct Checker {
    settings: Settings,
    faults: Vec<Error>,
    /// The settings that have been taken away for their faults.
    removed: Vec<String>,
}

/// `left_out` are the settings that could not be read.
pub fn check_queue(settings: Settings, left_out: &[String], stdout: &Stdout) -> Checked {
    let mut checker = Checker {
        settings,
        faults: Vec::new(),
        removed: left_out.to_vec(),
    };
    let has_output = checker.settings.to.is_some();
    checker.run(Settings::check);
    checker.run(Settings::dedup_expression);
    checker.run(Settings::order_expression);
    checker.run(Copier::new);
    let mut routes = Vec::new();
    // The files that an untrusted file names are not to be read.
    if let Err(refusal) = checker.settings.require_trust(|_| true) {
        checker.faults.push(refusal);
    } else {
        checker.run(alert::check_settings);
        if has_output {
            routes = checker.open_routes(stdout);
        }
    }
    if !checker.faults.is_empty() {
        routes.clear();
    }
    Checked {
        faults: checker.faults,
        routes,
    }
}

impl Checker {
    fn run<T>(&mut self, check: impl Fn(&Settings) -> Result<T>) -> Option<T> {
        self.run_for(|_| true, check)
    }

    /// Runs `check` until it passes, or fails for something that is not a setting.
    fn run_for<T>(
        &mut self,
        is_wanted: impl Fn(&str) -> bool,
        check: impl Fn(&Settings) -> Result<T>,
    ) -> Option<T> {
        loop {
            let error = match check(&self.settings) {
                Ok(passed) => return Some(passed),
                Err(error) => error,
            };
            let key = self.settings.remove_blamed(&error);
            if key.as_deref().is_some_and(&is_wanted) || key.is_none() && is_wanted("") {
                self.add(error);
            }
            self.removed.push(key?);
        }
    }

    /// A setting that needs one which was taken away has no fault of its own.
    fn add(&mut self, error: Error) {
        let text = format!("{} {}", error.message, error.hint.as_deref().unwrap_or(""));
        let needed = text.split_once(" needs ").unwrap_or_default().1;
        let mut words = needed.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        if !words.any(|word| word != "to" && self.removed.iter().any(|key| key == word)) {
            self.faults.push(error);
        }
    }

    fn open_routes(&mut self, stdout: &Stdout) -> Vec<Route> {
        let open = |settings: &Settings| match settings.to {
            // As `forward` does with no flags. It is what tells the file's headers from a flag's.
            Some(_) => Route::open(&settings.with_flags(&Layer::default())?, stdout).map(Some),
            None => Ok(None),
        };
        if let Some(Some(mut first)) = self.run(open) {
            let others = std::mem::take(&mut first.failover);
            return [first].into_iter().chain(others).collect();
        }
        self.run(compile_expressions);
        let flags = Layer {
            to: Some(STAND_IN.to_owned()),
            ..Layer::default()
        };
        self.run_for(
            |key| CHECKED_BY_STAND_IN.iter().any(|it| key.starts_with(it)),
            |settings| Route::open(&settings.with_flags(&flags)?, stdout),
        );
        Vec::new()
    }
}

fn compile_expressions(settings: &Settings) -> Result<()> {
    for (key, code) in [
        ("transform", &settings.transform),
        ("document_id", &settings.document_id),
        ("splunk_time", &settings.splunk_time),
    ] {
        if let Some(code) = code {
            settings.repeatable_expression(key, code)?;
        }
    }
    settings.wrap_expression().map(drop)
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
