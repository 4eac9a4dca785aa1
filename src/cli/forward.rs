//! `spool forward`

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::Context;
use super::console::{Exit, Progress};
use super::setting_flags::SettingFlags;
use super::table::{counted, number};
use crate::alert;
use crate::config::{Period, QueueName, Settings};
use crate::delivery::{Forwarder, Listener, RunOptions, Summary};
use crate::error::{Error, Result};
use crate::event::{Lane, Time};
use crate::output::Route;
use crate::queue::{Condition, State};
use crate::queue::{Health, Queue, Reporter, Spool};
use crate::sys::signals::stop_flag;

/// How often `--follow` looks for queues that did not exist when it began.
const NEW_QUEUE_PERIOD: Duration = Duration::from_millis(250);

/// Send what is waiting
///
/// Due retries go first, then pending events in order. An outage keeps everything for the next run; an event that the
/// endpoint rejects becomes a dead letter. Without --to or -q, every queue that has an output is sent. Each option under
/// "Output" and "When delivery fails" is also a setting in spool.toml.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spool forward --quiet    from cron, with the outputs in spool.toml
  spool forward --to https://example.com/in --body ndjson --token-file token
  spool forward --to 'exec:./import.sh' --max-tries 3
  spool forward --follow")]
pub struct Args {
    /// Keep running, and send new events as they come
    #[arg(long, short)]
    follow: bool,
    /// Stop after this many events of each queue
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Begin no request after this long
    #[arg(long, value_name = "DURATION")]
    max_time: Option<Period>,
    /// Ignore the endpoint's Retry-After, and allow --to - on a queue that has an output
    #[arg(long)]
    force: bool,
    /// Let --to apply to every queue
    #[arg(long)]
    all_queues: bool,
    #[command(flatten)]
    settings: SettingFlags,
}

#[derive(Serialize)]
struct Line<'a> {
    queue: &'a str,
    #[serde(flatten)]
    summary: &'a Summary,
    state: Health,
}

impl Args {
    /// A queue's settings and output, checked. `None` if it has no output.
    fn plan(
        &self,
        spool: &Spool,
        name: &QueueName,
        context: &Context,
    ) -> Result<Option<(Settings, Route)>> {
        let configured = spool.config.settings(name);
        if self.settings.to_layer().to.as_deref() == Some("-")
            && configured.to.as_ref().is_some_and(|to| to != "-")
            && !self.force
        {
            return Err(Error::usage(format!(
                "--to - would take the events of {name} away from its configured output"
            ))
            .hint("`spool dump --payload` prints them and leaves them there; --force takes them"));
        }
        let settings = configured.with_flags(&self.settings.to_layer())?;
        if settings.to.is_none() {
            return Ok(None);
        }
        settings.require_trust_to_forward()?;
        alert::check_settings(&settings)?;
        let route = Route::open(&settings, &context.console.stdout)?;
        Ok(Some((settings, route)))
    }
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let (spool, mut names) = match args.settings.to_layer().to.is_some() || args.all_queues {
        true => context.queues_to_change(args.all_queues)?,
        false => context.queues_to_read()?,
    };
    let takes_new_queues =
        args.all_queues || (context.queue.is_none() && args.settings.to_layer().to.is_none());
    // A spool with no queue yet will get this one from a plain `enqueue`.
    names.extend(names.is_empty().then(QueueName::default));
    // Every queue is checked before any is sent.
    let plans = names
        .iter()
        .filter_map(|name| args.plan(&spool, name, context).transpose());
    let mut waiting: Vec<(Settings, Route)> = plans.collect::<Result<_>>()?;
    if waiting.is_empty() {
        return Err(Error::usage("there is nowhere to send to")
            .hint("give --to, or set `to` in spool.toml"));
    }
    let reporter = Reports {
        context,
        follows: args.follow,
        progress: Mutex::new(progress(args, context, &spool, &waiting)?),
    };
    let stop = stop_flag()?;
    let deadline = args.max_time.map(|most| Instant::now() + most.0);
    let orders = RunOptions {
        follow: args.follow,
        limit: args.limit,
        deadline,
        force: args.force,
        stop: &stop,
        listener: &reporter,
    };
    std::thread::scope(|scope| {
        let mut running = Vec::new();
        loop {
            for (settings, route) in std::mem::take(&mut waiting) {
                match spool.queue(&settings.queue) {
                    Ok(Some(queue)) => {
                        let queue = queue.with_settings(settings);
                        let orders = &orders;
                        running.push(
                            scope.spawn(move || forward_queue(queue, route, orders, context)),
                        );
                    }
                    Ok(None) if args.follow && !orders.must_stop() => {
                        waiting.push((settings, route))
                    }
                    Ok(None) => {
                        report(&settings.queue, &Summary::default(), Health::Ready, context)
                    }
                    Err(error) => context.console.error(&error, Exit::of(&error)),
                }
            }
            let have_all_ended =
                waiting.is_empty() && running.iter().all(|thread| thread.is_finished());
            if !args.follow
                || have_all_ended
                || (waiting.is_empty() && (orders.must_stop() || !takes_new_queues))
            {
                return;
            }
            std::thread::sleep(NEW_QUEUE_PERIOD);
            for name in spool
                .queue_names()
                .into_iter()
                .flatten()
                .filter(|_| takes_new_queues)
            {
                if !names.contains(&name) {
                    waiting.extend(
                        args.plan(&spool, &name, context)
                            .inspect_err(|error| context.console.warn(&error.message))
                            .ok()
                            .flatten(),
                    );
                    names.push(name);
                }
            }
        }
    });
    Ok(())
}

fn progress(
    args: &Args,
    context: &Context,
    spool: &Spool,
    plans: &[(Settings, Route)],
) -> Result<Progress> {
    // These print, and the bar would be drawn over what they print.
    let prints =
        |(_, route): &(Settings, Route)| route.name == "-" || route.name.starts_with("exec:");
    if args.follow || (context.console.is_stdout_terminal() && plans.iter().any(prints)) {
        return Ok(Progress::default());
    }
    let count = |(settings, _): &(Settings, Route)| {
        let state = spool.queue(&settings.queue).ok()??.snapshot().ok()?;
        Some(
            (state.count(Lane::Retry) + state.count(Lane::Pending))
                .min(args.limit.unwrap_or(u64::MAX)),
        )
    };
    Ok(context
        .console
        .progress("sending", Some(plans.iter().filter_map(count).sum()), false))
}

fn forward_queue(queue: Queue, route: Route, orders: &RunOptions<'_>, context: &Context) {
    let name = queue.name().clone();
    let mut forwarder = Forwarder::new(queue, route);
    match forwarder.run(orders, &context.console.stdout) {
        Ok(halt) => context.console.raise(halt.map_or(Exit::Done, exit_for)),
        Err(error) => context
            .console
            .error(&error.clone().context(&name), Exit::of(&error)),
    }
    if forwarder.summary.dead > 0 {
        context.console.raise(Exit::WithLosses);
    }
    report(
        &name,
        &forwarder.summary,
        forwarder.health().unwrap_or(Health::Storing),
        context,
    );
}

fn report(queue: &QueueName, summary: &Summary, state: Health, context: &Context) {
    let others = [
        (summary.dead, "dead"),
        (summary.retrying, "to be tried again"),
        (summary.discarded, "discarded"),
    ];
    let first = format!("{queue}: delivered {}", counted(summary.delivered, "event"));
    let words = others
        .iter()
        .filter(|other| other.0 > 0)
        .fold(first, |words, (count, what)| {
            format!("{words}, {} {what}", number(*count))
        });
    context.console.summary(
        &Line {
            queue: queue.as_str(),
            summary,
            state,
        },
        &words,
    );
}

fn exit_for(halt: Condition) -> Exit {
    if matches!(halt, Condition::Paused | Condition::Blocked) {
        Exit::NeedsPerson
    } else {
        Exit::TryLater
    }
}

struct Reports<'a> {
    context: &'a Context,
    follows: bool,
    progress: Mutex<Progress>,
}

impl Listener for Reports<'_> {
    fn advanced(&self, events: u64) {
        self.progress
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .add(events);
    }

    fn halted(&self, queue: &Queue, halt: Condition, state: &State, is_news: bool) {
        if self.context.quiet && !is_news {
            return;
        }
        let command = |rest: &str| {
            format!(
                "`{}`",
                self.context.command_for(queue.name().as_str(), rest)
            )
        };
        let kept = counted(
            state.count(Lane::Pending) + state.count(Lane::Retry),
            "event",
        );
        let why = state
            .last_error
            .as_ref()
            .map(|note| format!(": {}", note.fault.message))
            .unwrap_or_default();
        let error = match halt {
            Condition::OtherForwarder => Error::failed("another forwarder is running"),
            Condition::RetriesWaiting => Error::failed(format!(
                "{} to be tried again later",
                counted(state.count(Lane::Retry), "event")
            ))
            .hint(format!("{} shows when each is due", command("dump --json"))),
            Condition::Paused => Error::failed(format!("paused with {kept} waiting{why}"))
                .hint(format!("{} starts it again", command("resume"))),
            Condition::Blocked => {
                let id = state
                    .blocked_by
                    .map(|(id, _)| id.to_string())
                    .unwrap_or_default();
                Error::failed(format!(
                    "blocked by the dead letter {id}, with {kept} behind it"
                ))
                .hint(format!(
                    "see it with {}, then replay or purge it",
                    command(&format!("dlq inspect {id}"))
                ))
            }
            Condition::Outage => {
                let output = state
                    .last_error
                    .as_ref()
                    .and_then(|note| note.fault.output.as_deref())
                    .unwrap_or("the output");
                let next = match state.not_before.filter(|time| *time > Time::now()) {
                    Some(time) => format!("it asked to be left until {time}; --force tries sooner"),
                    None => "the next run tries again".to_owned(),
                };
                Error::failed(format!("cannot deliver to {output}{why}"))
                    .hint(format!("nothing is lost, with {kept} waiting; {next}"))
            }
        };
        let error = error.context(queue.name());
        match self.follows && halt != Condition::OtherForwarder {
            true => self.context.console.warn(&error.message),
            false => self.context.console.error(&error, exit_for(halt)),
        }
    }
}
