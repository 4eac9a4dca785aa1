//! What `spool forward` prints, and its exit code.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use serde::Serialize;

use crate::alert;
use crate::cli::Context;
use crate::cli::console::{Console, Exit, Progress};
use crate::cli::table::{counted, number};
use crate::config::{Level, QueueName, Settings, setting};
use crate::delivery::{Caller, Halt, Inlet, InputTrouble, Report, RunOptions, RunTotals};
use crate::error::{Error, Kind, Result};
use crate::event::{Lane, Time};
use crate::output::{Destination, Prints, Route, Trace};
use crate::queue::waiting::{BlockedKeys, retry_after};
use crate::queue::{Condition, Copier, Health, Queue, Reporter, Spool, State};
use crate::source::from;

#[derive(Serialize)]
struct Line<'a> {
    queue: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    collected: Option<u64>,
    #[serde(flatten)]
    totals: &'a RunTotals,
    state: Health,
}

pub struct Reports<'a> {
    context: &'a Context,
    has_one_queue: bool,
    follows: bool,
    progress: Mutex<Progress>,
    trace: Option<Trace>,
    /// How many events each queue that has inputs has taken from them.
    collected: Mutex<BTreeMap<QueueName, u64>>,
}

impl<'a> Reports<'a> {
    pub fn new(
        context: &'a Context,
        spool: &Spool,
        queues: &[Settings],
        options: RunOptions,
        is_verbose: bool,
    ) -> Self {
        // The bar would be drawn over what these outputs print.
        let prints = |settings: &Settings| {
            Destination::of(settings).is_ok_and(|to| to.kind.prints != Prints::Nothing)
        };
        let prints_on_terminal = context.console.is_stdout_terminal() && queues.iter().any(prints);
        let mut progress = Progress::default();
        if !options.follow && !prints_on_terminal {
            let to_send = |settings: &Settings| {
                let state = spool.queue(&settings.queue).ok()??.snapshot().ok()?;
                Some(waiting(&state).min(options.limit.unwrap_or(u64::MAX)))
            };
            let total = queues.iter().filter_map(to_send).sum();
            let total = Some(total).filter(|_| !queues.iter().any(Settings::has_inputs));
            progress = context.console.progress("sending", total, false);
        }
        if !context.quiet {
            let idle = |settings: &Settings| spool.config.idle_prepare_of(&settings.queue);
            for warning in queues.iter().filter_map(idle) {
                context.console.warn(&warning);
            }
        }
        let console = context.console.clone();
        let trace: Trace = Arc::new(move |line| console.say(line));
        Self {
            context,
            has_one_queue: queues.len() == 1,
            follows: options.follow,
            progress: Mutex::new(progress),
            trace: is_verbose.then_some(trace),
            collected: Mutex::default(),
        }
    }

    fn explain(&self, queue: &Queue, halt: Condition, state: &State) -> Error {
        let command = |rest: &str| format!("`spool -q {} {rest}`", queue.name());
        let kept = counted(waiting(state), "event");
        let fault = state.last_error.as_ref().map(|note| &note.fault);
        let why = fault.map_or(String::new(), |fault| format!(": {}", fault.message));
        match halt {
            Condition::OtherForwarder => Error::failed("another forwarder is running"),
            Condition::RetriesWaiting => {
                let retries = counted(state.count(Lane::Retry), "event");
                Error::failed(format!("{retries} to be tried again later"))
                    .hint(format!("{} shows when each is due", command("dump --json")))
            }
            Condition::Paused => Error::failed(format!("paused with {kept} waiting{why}"))
                .hint(format!("{} starts it again", command("resume"))),
            Condition::Blocked => {
                let id = state
                    .blocked_by
                    .map_or(String::new(), |(id, _)| id.to_string());
                let inspect = command(&format!("dlq inspect {id}"));
                Error::failed(format!(
                    "blocked by the dead letter {id}, with {kept} behind it"
                ))
                .hint(format!("see it with {inspect}, then replay or purge it"))
            }
            Condition::KeysBlocked => {
                let keys = counted(BlockedKeys::of(state).count, "key");
                Error::failed(format!(
                    "{keys} blocked by dead letters, with {kept} waiting"
                ))
                .hint(format!("{} says which, and what to do", command("status")))
            }
            Condition::Outage => {
                let output = fault.and_then(|fault| fault.output.as_deref());
                let output = output.unwrap_or("the output");
                let next = match retry_after(state, Time::now()) {
                    Some(time) => format!("it asked to be left until {time}; --force tries sooner"),
                    None => "the next run tries again".to_owned(),
                };
                Error::failed(format!("cannot deliver to {output}{why}"))
                    .hint(format!("nothing is lost, with {kept} waiting; {next}"))
            }
        }
    }

    fn print_summary(&self, report: &Report<'_>) {
        let totals = report.totals;
        let delivered = counted(totals.delivered, "event");
        let collected = self
            .collected
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let collected = collected.get(report.queue).copied();
        let before = collected.map_or(String::new(), |count| {
            format!("collected {}, ", number(count))
        });
        let mut words = format!("{}: {before}delivered {delivered}", report.queue);
        for (count, what) in [
            (totals.dead, "dead"),
            (totals.retrying, "to be tried again"),
            (totals.discarded, "discarded"),
        ] {
            if count > 0 {
                words += &format!(", {} {what}", number(count));
            }
        }
        let line = Line {
            queue: report.queue.as_str(),
            collected,
            totals,
            state: report.health,
        };
        self.context.console.summary(&line, &words);
    }
}

impl Caller for Reports<'_> {
    fn open_route(&self, settings: &Settings) -> Result<Route> {
        settings.require_trust_to_forward()?;
        alert::check_settings(settings)?;
        let console = &self.context.console;
        let route = Route::open_traced(settings, &console.stdout, self.trace.clone())?;
        warn_of_withheld_logins(settings, &route, console);
        Ok(route)
    }

    fn open_copier(&self, settings: &Settings) -> Result<Copier> {
        settings.require_trust_to_forward()?;
        alert::check_settings(settings)?;
        Copier::new(settings)
    }

    fn open_input(
        &self,
        spool: &Spool,
        input: &Settings,
        queue: &Settings,
    ) -> Result<Box<dyn Inlet>> {
        from::open_inlet(spool, input, queue)
    }

    fn collected(&self, queue: &QueueName, taken: u64, dead: u64) {
        let mut collected = self
            .collected
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        *collected.entry(queue.clone()).or_default() += taken;
        if dead > 0 {
            let console = &self.context.console;
            let letters = counted(dead, "dead letter");
            console.warn(&format!("{queue}: {letters} among what was collected"));
            console.raise(Exit::WithLosses);
        }
    }

    fn input_failed(&self, trouble: InputTrouble<'_>) {
        let console = &self.context.console;
        let (queue, name) = (&trouble.input.queue, trouble.input.input_name());
        let error = trouble
            .error
            .clone()
            .context(format!("{queue}: from {name}"));
        if self.follows {
            console.warn(&error.to_string());
        } else if error.kind == Kind::Usage {
            console.error(&error, Exit::Usage);
        } else if self.context.quiet && !trouble.is_news {
            console.raise(Exit::TryLater);
        } else {
            console.error(&error, Exit::TryLater);
        }
    }

    fn advanced(&self, events: u64) {
        let mut progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        progress.add(events);
    }

    fn halted(&self, queue: &Queue, halt: Halt<'_>) {
        if self.context.quiet && !halt.is_news {
            return;
        }
        let error = self.explain(queue, halt.condition, halt.state);
        let error = error.context(queue.name());
        if halt.ends_run {
            self.context.console.error(&error, exit_for(halt.condition));
        } else {
            self.context.console.warn(&error.message);
        }
    }

    /// Every run begins with the first output, so under `--quiet` this is left to the alert.
    fn failed_over(&self, queue: &Queue, message: &str) {
        if self.follows || !self.context.quiet {
            queue.warn(message);
        }
    }

    fn finished(&self, report: Report<'_>) {
        let console = &self.context.console;
        if let Some(error) = &report.error {
            // Nothing at all was done, so there is nothing to sum up.
            if error.kind == Kind::Usage && self.has_one_queue {
                console.error(error, Exit::of(error));
                return;
            }
            console.error(&error.clone().context(report.queue), Exit::of(error));
        }
        if let Some(halt) = report.halt {
            console.raise(exit_for(halt));
        }
        if report.totals.dead > 0 {
            console.raise(Exit::WithLosses);
        }
        self.print_summary(&report);
    }
}

/// A queue's own `to` does without the logins of `[defaults]` as a matter of course. An option may have been meant to
/// use them.
fn warn_of_withheld_logins(settings: &Settings, route: &Route, console: &Console) {
    if settings.withheld.is_empty() || settings.level_of(&setting::TO) != Some(Level::Flags) {
        return;
    }
    let names: Vec<&str> = settings.withheld.iter().map(|key| key.name).collect();
    let (queue, names, output) = (&settings.queue, names.join(", "), &route.name);
    console.warn(&format!(
        "{queue}: {output} does not get the file's {names}, which is for another host; give it as an option"
    ));
}

fn waiting(state: &State) -> u64 {
    state.count(Lane::Pending) + state.count(Lane::Retry)
}

fn exit_for(halt: Condition) -> Exit {
    match halt {
        Condition::Paused | Condition::Blocked | Condition::KeysBlocked => Exit::NeedsPerson,
        Condition::Outage | Condition::OtherForwarder | Condition::RetriesWaiting => Exit::TryLater,
    }
}
