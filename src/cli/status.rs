//! `spool status`

use super::Context;
use super::console::Exit;
use super::listing::{gist, unless_pipe_closed};
use super::table::{Cell, Fit, Screen, Table, Tone, age, counted, number};
use crate::config::Period;
use crate::error::Result;
use crate::event::{AlertKind, Mode, Reason, Time, clip, escape};
use crate::queue::{Health, Spool, Status};

/// Show each queue's state, and what to do about it
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spool status
  spool status | jq 'select(.dead > 0) | .queue'
  spool status --check --max-age 1h || echo 'look at the spool'
  spool status --prometheus > spool.prom")]
pub struct Args {
    /// Print metrics in Prometheus's text format
    #[arg(long)]
    prometheus: bool,
    /// Exit with 69 if a queue is blocked or paused, 75 if one is storing, 65 for dead letters or damage
    #[arg(long)]
    check: bool,
    /// With --check, also exit with 69 if an event has waited longer than this
    #[arg(long, value_name = "DURATION", requires = "check")]
    max_age: Option<Period>,
}

impl Args {
    fn is_overdue(&self, status: &Status) -> bool {
        self.max_age
            .zip(status.oldest_pending_at)
            .is_some_and(|(most, oldest)| Time::now().since(oldest) > most.0)
    }
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let (spool, names) = context.queues_to_read()?;
    let console = &context.console;
    // One queue that cannot be read does not hide the others.
    let read = |name| {
        spool
            .status(name)
            .inspect_err(|error| console.error(error, Exit::of(error)))
            .ok()
    };
    let statuses: Vec<Status> = names.iter().filter_map(read).collect();
    for status in statuses.iter().filter(|_| args.check) {
        console.raise(match status.state {
            _ if args.is_overdue(status) => Exit::NeedsPerson,
            Health::Paused | Health::Blocked => Exit::NeedsPerson,
            Health::Storing => Exit::TryLater,
            Health::Ready if status.dead > 0 || status.incidents.contains(&AlertKind::Damage) => {
                Exit::WithLosses
            }
            Health::Ready => Exit::Done,
        });
    }
    unless_pipe_closed(if args.prometheus {
        console.write(Status::prometheus(&statuses).as_bytes())
    } else if console.shows_tables() {
        console.write(for_people(&statuses, &spool, args, context).as_bytes())
    } else {
        statuses
            .iter()
            .try_for_each(|status| console.write_json(status))
    })
}

fn for_people(statuses: &[Status], spool: &Spool, args: &Args, context: &Context) -> String {
    const COLUMNS: [(&str, Fit); 9] = [
        ("QUEUE", Fit::Elastic),
        ("STATE", Fit::Left),
        ("MODE", Fit::Left),
        ("PENDING", Fit::Right),
        ("RETRY", Fit::Right),
        ("DEAD", Fit::Right),
        ("DEFERRED", Fit::Right),
        ("SIZE", Fit::Right),
        ("OLDEST", Fit::Right),
    ];
    if statuses.is_empty() {
        return "no queues yet; `spool enqueue` creates one\n".to_owned();
    }
    let screen = Screen::of(&context.console);
    let wary_if = |is_amiss: bool| if is_amiss { Tone::Wary } else { Tone::Plain };
    let row = |status: &Status| {
        vec![
            status.queue.as_str().into(),
            Cell::new(
                status.state.name(),
                [Tone::Good, Tone::Wary, Tone::Bad, Tone::Bad][status.state as usize],
            ),
            Cell::new(status.mode.name(), wary_if(status.mode != Mode::Open)),
            number(status.pending).into(),
            number(status.retry).into(),
            Cell::new(number(status.dead), wary_if(status.dead > 0)),
            number(status.deferred).into(),
            bytesize::ByteSize(status.bytes).to_string().into(),
            Cell::new(
                status.oldest_pending_at.map_or("-".to_owned(), age),
                wary_if(args.is_overdue(status)),
            ),
        ]
    };
    let mut text = Table::whole(
        screen,
        &COLUMNS,
        &statuses.iter().map(row).collect::<Vec<_>>(),
    );
    for status in statuses {
        for (words, commands) in advice(status, spool, args) {
            text += &format!(
                "\n{}",
                screen.wrap("", &format!("{} {words}", status.queue))
            );
            for command in commands {
                text += &format!(
                    "  {}\n",
                    screen.paint(
                        &escape(&context.command_for(&status.queue, &command)),
                        Tone::Heading
                    )
                );
            }
        }
    }
    text
}

/// Each thing that is amiss, in words that follow the queue's name, and the commands that come next.
fn advice(status: &Status, spool: &Spool, args: &Args) -> Vec<(String, Vec<String>)> {
    let mut advice = Vec::new();
    let mut add = |words: String, commands: &[&str]| {
        advice.push((words, commands.iter().map(|c| (*c).to_owned()).collect()))
    };
    let last = status.last_error.as_ref();
    let why = last
        .map(|note| {
            let code = note
                .fault
                .code
                .as_ref()
                .map(|code| format!("{code}, "))
                .unwrap_or_default();
            format!(
                " ({code}{} ago: {})",
                age(note.fault.at),
                clip(&gist(&note.fault.message), 240)
            )
        })
        .unwrap_or_default();
    let waiting = status.pending + status.retry;
    if let Ok(name) = status.queue.parse()
        && let Err(refusal) = spool.config.settings(&name).require_trust_to_forward()
    {
        add(
            format!(
                "cannot be forwarded by you: {}; {}.",
                refusal.message,
                refusal.hint.unwrap_or_default()
            ),
            &[],
        );
    }
    if status.state == Health::Paused
        && status.dead > 0
        && last.is_some_and(|note| note.fault.reason == Reason::Unavailable)
    {
        let words =
            format!("is paused by an outage{why}. The event that met it is dead. When it is over:");
        add(words, &["dlq replay --reason unavailable", "resume"]);
    } else if status.state == Health::Paused {
        add(
            format!("is paused{why}. Nothing is sent until:"),
            &["resume"],
        );
    }
    if let Some(id) = status.blocked_by.map(|id| id.short()) {
        let commands =
            ["inspect", "edit", "replay", "purge"].map(|verb| format!("dlq {verb} {id}"));
        let words = format!(
            "keeps its events in order, and is blocked by one that failed{why}. Look at it, mend and replay it, or purge it:"
        );
        add(words, &commands.each_ref().map(String::as_str));
    }
    if status.state == Health::Storing {
        let output = last
            .and_then(|note| note.fault.output.as_deref())
            .unwrap_or("its output");
        let words = format!("cannot deliver to {output}{why}. Nothing is lost.");
        let is_unexplained = |code: &str| {
            code == "http:500"
                || code.starts_with("exit:") && !["exit:75", "exit:126", "exit:127"].contains(&code)
        };
        let suspect = last.filter(|note| {
            note.fault.reason == Reason::InDoubt
                || note.fault.code.as_deref().is_some_and(is_unexplained)
        });
        match (status.not_before, suspect.and_then(|note| note.id)) {
            (Some(time), _) => add(
                format!("{words} It asked to be left until {time}. To try sooner:"),
                &["forward --force"],
            ),
            (None, Some(id)) => add(
                format!("{words} Try again or, if this one event is the cause, set it aside:"),
                &["forward", &format!("hold {}", id.short())],
            ),
            (None, None) => add(format!("{words} The next run tries again:"), &["forward"]),
        }
    } else if args.is_overdue(status) {
        add(
            "has events that have waited too long. Is anything running this?".to_owned(),
            &["forward"],
        );
    } else if waiting > 0 && !status.has_output && status.totals.delivered == 0 {
        add(
            format!(
                "has {} waiting, and no output in spool.toml.",
                counted(waiting, "event")
            ),
            &["forward --to OUTPUT"],
        );
    }
    if status.dead > 0 {
        add(
            format!("has {}. To see why:", counted(status.dead, "dead letter")),
            &["dlq summary"],
        );
    }
    match status.mode {
        Mode::Defer => add(
            "is deferring new events. To send them on and open it:".to_owned(),
            &["defer replay --open"],
        ),
        Mode::Discard | Mode::Reject => add(
            format!("is set to {} new events. To open it:", status.mode),
            &["mode open"],
        ),
        Mode::Open if status.deferred > 0 => add(
            format!("holds {}.", counted(status.deferred, "deferred event")),
            &["defer replay"],
        ),
        Mode::Open => {}
    }
    if status.incidents.contains(&AlertKind::Damage) {
        add(
            "has met damaged files. To check the rest and close the incident:".to_owned(),
            &["repair"],
        );
    }
    advice
}
