//! What is wrong with a queue, and which commands to run next.

use std::time::Duration;

use super::args::Args;
use crate::cli::table::{ago, counted, number, short_message, span};
use crate::event::{Fault, Id, Lane, Mode, Reason, clip, escape};
use crate::queue::waiting::BlockedKey;
use crate::queue::{
    Age, FAILED_CODE, Health, IdSet, MISCONFIGURED_CODE, Purpose, Queue, Selection, Spool, Status,
};

pub struct Advice {
    /// They follow the queue's name.
    pub words: String,
    /// Each without `spool` and its common options.
    pub commands: Vec<String>,
}

impl Advice {
    fn new(words: impl Into<String>, commands: &[&str]) -> Self {
        Self {
            words: words.into(),
            commands: commands.iter().map(ToString::to_string).collect(),
        }
    }
}

/// Who can send a queue's events next, which decides whether `forward` is suggested.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sender {
    /// Whoever runs a plain `forward`.
    Anyone,
    /// A forwarder that is running, beside which another would be refused.
    Running,
    /// Only a `forward` with other options or another user than this command has.
    Another,
}

impl Sender {
    fn of(status: &Status, spool: &Spool) -> Self {
        if queue_of(status, spool).is_some_and(|queue| queue.has_forwarder()) {
            Self::Running
        } else if !status.has_output || untrusted_settings(status, spool).is_some() {
            Self::Another
        } else {
            Self::Anyone
        }
    }

    /// `words`, and then how the next try comes about.
    fn tries_again(self, words: &str) -> Advice {
        match self {
            Self::Anyone => Advice::new(format!("{words} The next run tries again:"), &["forward"]),
            Self::Running => {
                Advice::new(format!("{words} The running forwarder tries again."), &[])
            }
            Self::Another => Advice::new(format!("{words} The next run tries again."), &[]),
        }
    }
}

fn queue_of(status: &Status, spool: &Spool) -> Option<Queue> {
    spool.queue(&status.queue.parse().ok()?).ok()?
}

/// Every command in it can be run as the queue is now.
pub fn for_queue(status: &Status, spool: &Spool, args: &Args) -> Vec<Advice> {
    if let Some(fault) = faulty_settings(status) {
        // Until that is mended, the queue can only be looked at.
        let all = [Some(fault), tail_behind(status)];
        return all.into_iter().flatten().collect();
    }
    let all = [
        untrusted_settings(status, spool),
        old_settings(status),
        failover(status),
        paused(status),
        blocked(status),
        blocked_keys(status),
        not_sending(status, spool, args),
        draining(status, spool),
        mode(status),
        tail_behind(status),
        damage(status),
    ];
    let inputs = status.failing_inputs().map(|(name, why)| {
        let words = input_words(name, why) + ".";
        match Sender::of(status, spool) {
            // A queue with inputs needs no output to collect.
            Sender::Another if untrusted_settings(status, spool).is_none() => {
                Sender::Anyone.tries_again(&words)
            }
            sender => sender.tries_again(&words),
        }
    });
    all.into_iter().flatten().chain(inputs).collect()
}

pub fn input_words(name: &str, why: &str) -> String {
    format!("cannot collect all from {} ({})", escape(name), escape(why))
}

fn last_fault(status: &Status) -> Option<&Fault> {
    status.last_error.as_ref().map(|note| &note.fault)
}

/// The last failure in brackets, after a space. Empty if there has been none.
fn cause(status: &Status) -> String {
    let Some(fault) = last_fault(status) else {
        return String::new();
    };
    let ago = ago(fault.at);
    let message = clip(&short_message(&fault.message), 240);
    match &fault.code {
        Some(code) => format!(" ({code}, {ago}: {message})"),
        None => format!(" ({ago}: {message})"),
    }
}

fn faulty_settings(status: &Status) -> Option<Advice> {
    let fault = status.settings_fault.as_ref()?;
    let words = format!("cannot work until its settings are mended ({fault}):");
    Some(Advice::new(words, &["check"]))
}

fn untrusted_settings(status: &Status, spool: &Spool) -> Option<Advice> {
    let settings = spool.config.settings(&status.queue.parse().ok()?);
    let refusal = settings.require_trust_to_forward().err()?;
    let hint = refusal.hint.as_deref().unwrap_or_default();
    let words = format!("cannot be forwarded by you: {refusal}; {hint}.");
    Some(Advice::new(words, &[]))
}

fn old_settings(status: &Status) -> Option<Advice> {
    let words = format!(
        "{}. To try the settings:",
        reload_words(status.reload_fault.as_ref()?)
    );
    Some(Advice::new(words, &["check"]))
}

pub fn reload_words(why: &str) -> String {
    format!(
        "is being sent under old settings, because the follower cannot use the new ones ({why})"
    )
}

fn failover(status: &Status) -> Option<Advice> {
    let output = status.failover.as_ref()?;
    let words = format!("has failed over to {output}. To see whether its first output is back:");
    Some(Advice::new(words, &["check --connect"]))
}

pub fn stranded_words(status: &Status) -> String {
    let events = counted(status.pending + status.retry, "event");
    format!("has {events} that nothing will send, because the settings give it no output")
}

pub fn unread_file_words(trouble: &str) -> String {
    format!("is not getting one of its files: {}", escape(trouble))
}

fn tail_behind(status: &Status) -> Option<Advice> {
    if let Some(trouble) = status.tail_troubles.first() {
        return Some(Advice::new(unread_file_words(trouble) + ".", &[]));
    }
    let bytes = bytesize::ByteSize(status.tail_behind_bytes.filter(|bytes| *bytes > 0)?);
    let words = format!("is about {bytes} behind the files that `spool tail` follows.");
    Some(Advice::new(words, &[]))
}

fn paused(status: &Status) -> Option<Advice> {
    if status.state != Health::Paused {
        return None;
    }
    let cause = cause(status);
    let met_outage = last_fault(status).is_some_and(|fault| fault.reason == Reason::Unavailable);
    if met_outage && status.dead > 0 {
        let words = format!(
            "is paused by an outage{cause}. The event that met it is dead. When it is over:"
        );
        let commands = ["dlq replay --reason unavailable", "resume"];
        return Some(Advice::new(words, &commands));
    }
    let words = format!("is paused{cause}. Nothing is sent until:");
    Some(Advice::new(words, &["resume"]))
}

fn blocked(status: &Status) -> Option<Advice> {
    let id = status.blocked_by?.short();
    let words = format!(
        "keeps its events in order, and is blocked by one that failed{}. \
         Look at it, mend and replay it, or purge it:",
        cause(status)
    );
    let verbs = ["inspect", "edit", "replay", "purge"];
    let commands = verbs.map(|verb| format!("dlq {verb} {id}")).into();
    Some(Advice { words, commands })
}

fn blocked_keys(status: &Status) -> Option<Advice> {
    let first = status.first_blocked_keys.first()?;
    let quoted = |it: &BlockedKey| format!("\"{}\" by {}", escape(&it.key), it.id.short());
    let mut named: Vec<String> = status.first_blocked_keys.iter().map(quoted).collect();
    if status.blocked_keys > named.len() as u64 {
        named.push("and more".to_owned());
    }
    let words = format!(
        "has {} blocked by dead letters: {}. Other keys go on. To free a key, mend and replay its \
         letter, or purge it:",
        counted(status.blocked_keys, "key"),
        named.join(", ")
    );
    let verbs = ["inspect", "edit", "replay", "purge"];
    let id = first.id.short();
    let commands = verbs.map(|verb| format!("dlq {verb} {id}")).into();
    Some(Advice { words, commands })
}

fn not_sending(status: &Status, spool: &Spool, args: &Args) -> Option<Advice> {
    let sender = || Sender::of(status, spool);
    let give_output = "Set `to` in spool.toml, or give `forward` the option --to. To see them:";
    if status.stranded {
        let words = format!("{}. {give_output}", stranded_words(status));
        return Some(Advice::new(words, &["dump"]));
    }
    if let Some(words) = forwarder_failure(status) {
        return Some(sender().tries_again(&words));
    }
    if status.state == Health::Storing {
        return Some(outage(status, spool, sender()));
    }
    // What holds up a paused or blocked queue has been said, and `forward` would only say it again.
    let is_held_up = status.state != Health::Ready || status.blocked_keys > 0;
    if let Some(age) = args.overdue_age(status) {
        let words = overdue_words(age);
        return Some(match sender() {
            _ if is_held_up => Advice::new(words + ".", &[]),
            Sender::Anyone => Advice::new(words + ". Is anything running this?", &["forward"]),
            Sender::Running => Advice::new(words + ", though a forwarder is running.", &[]),
            Sender::Another => Advice::new(words + ". Is anything forwarding it?", &[]),
        });
    }
    if let Some(time) = args.overdue_collecting(status) {
        let words = uncollected_words(time) + ". Is anything running this?";
        return Some(Advice::new(words, &["forward"]));
    }
    let waiting = status.pending + status.retry;
    let is_log = status.purpose == Purpose::Log;
    if waiting > 0 && !status.has_output && !is_log && status.totals.delivered == 0 {
        let events = counted(waiting, "event");
        let words = format!("has {events} waiting, and no output. {give_output}");
        return Some(Advice::new(words, &["dump"]));
    }
    if status.retry > 0 && status.state == Health::Ready && status.rate.is_none() {
        let events = counted(status.retry, "event");
        let words = format!("has {events} in the retry lane. To see when each is due");
        return Some(match sender() {
            Sender::Anyone => {
                Advice::new(words + ", and send those that are:", &["dump", "forward"])
            }
            Sender::Running | Sender::Another => Advice::new(words + ":", &["dump"]),
        });
    }
    None
}

pub fn uncollected_words(time: Duration) -> String {
    let time = span(time);
    format!("has inputs that nothing has collected from for {time}, which is past --max-age")
}

pub fn overdue_words(age: Age) -> String {
    let distance = span(age.distance());
    match age {
        Age::Past(_) => format!("has an event that has waited {distance}, which is past --max-age"),
        Age::Future(_) => format!(
            "has an event with a time {distance} ahead of this clock, which is past --max-age"
        ),
    }
}

/// A failure of the forwarder itself, which is not the endpoint's doing.
fn forwarder_failure(status: &Status) -> Option<String> {
    if !matches!(status.state, Health::Storing | Health::Misconfigured) {
        return None;
    }
    let fault = last_fault(status)?;
    let problem = match fault.code.as_deref()? {
        MISCONFIGURED_CODE => "has a setting that cannot be used",
        FAILED_CODE => "could not be forwarded",
        _ => return None,
    };
    let (ago, why) = (ago(fault.at), &fault.message);
    Some(format!("{problem} ({ago}: {why}). Nothing is lost."))
}

fn outage(status: &Status, spool: &Spool, sender: Sender) -> Advice {
    let output = last_fault(status).and_then(|fault| fault.output.as_deref());
    let output = output.unwrap_or("its output");
    let words = format!(
        "cannot deliver to {output}{}. Nothing is lost.",
        cause(status)
    );
    if let Some(time) = status.not_before {
        let words = format!("{words} It asked to be left until {time}.");
        return match sender {
            Sender::Anyone => Advice::new(words + " To try sooner:", &["forward --force"]),
            Sender::Running | Sender::Another => Advice::new(words, &[]),
        };
    }
    if let Some(note) = &status.last_error
        && let Some(id) = note.id
        && may_be_one_events_fault(&note.fault)
        && is_in(&[Lane::Retry, Lane::Pending], id, status, spool)
    {
        let hold = format!("hold {}", id.short());
        if sender == Sender::Anyone {
            let words = words + " Try again or, if this one event is the cause, set it aside:";
            return Advice::new(words, &["forward", &hold]);
        }
        return Advice::new(
            words + " If this one event is the cause, set it aside:",
            &[&hold],
        );
    }
    sender.tries_again(&words)
}

/// The state names the event that failed last even after it has been moved.
fn is_in(lanes: &[Lane], id: Id, status: &Status, spool: &Spool) -> bool {
    let names = Vec::from_iter(status.queue.parse().ok());
    let mut selection = Selection::of_ids(IdSet::new(vec![id]));
    let search = spool.select(&names, lanes, &mut selection, drop, |_, _| Ok(Ok(())));
    search.is_ok() && selection.picked > 0
}

fn may_be_one_events_fault(fault: &Fault) -> bool {
    if fault.reason == Reason::InDoubt {
        return true;
    }
    match fault.code.as_deref() {
        Some("http:500") => true,
        Some("exit:75" | "exit:126" | "exit:127") | None => false,
        Some(code) => code.starts_with("exit:"),
    }
}

fn draining(status: &Status, spool: &Spool) -> Option<Advice> {
    let rate = status.rate?;
    let pace = if rate >= 2.0 {
        format!("{} events a second", number(rate.round() as u64))
    } else {
        format!(
            "{} a minute",
            counted((rate * 60.0).round() as u64, "event")
        )
    };
    let wait = status.eta_seconds.map(Duration::from_secs).map(span);
    let sender = Sender::of(status, spool);
    if sender == Sender::Running {
        let outlook = match wait {
            Some(wait) => format!("should have caught up in about {wait}"),
            None => "is not catching up, because as many arrive".to_owned(),
        };
        return Some(Advice::new(
            format!("is sending {pace}, and {outlook}."),
            &[],
        ));
    }
    let outlook = match wait {
        Some(wait) => format!("at which the rest would take about {wait}"),
        None => "and as many arrived".to_owned(),
    };
    let events = counted(status.pending + status.retry, "event");
    let words = format!(
        "has {events} waiting, and no forwarder is running. The last run sent {pace}, {outlook}."
    );
    Some(match sender {
        Sender::Anyone => Advice::new(words + " To go on:", &["forward"]),
        Sender::Running | Sender::Another => Advice::new(words, &[]),
    })
}

fn mode(status: &Status) -> Option<Advice> {
    match status.mode {
        Mode::Defer => {
            let words = "is deferring new events. To send them on and open it:";
            Some(Advice::new(words, &["defer replay --open"]))
        }
        Mode::Discard | Mode::Reject => {
            let words = format!("is set to {} new events. To open it:", status.mode);
            Some(Advice::new(words, &["mode open"]))
        }
        Mode::Open if status.deferred > 0 => {
            let words = format!("holds {}.", counted(status.deferred, "deferred event"));
            Some(Advice::new(words, &["defer replay"]))
        }
        Mode::Open => None,
    }
}

fn damage(status: &Status) -> Option<Advice> {
    if !status.is_damaged() {
        return None;
    }
    let words = "has met damaged files. To check the rest and close the incident:";
    Some(Advice::new(words, &["repair"]))
}
