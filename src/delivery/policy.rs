//! What to do about a failure. This is a pure function of the failure, the settings and the event.

use crate::config::{InDoubt, OnOutage, OnReject, Rule, Settings, Then};
use crate::event::{Meta, Reason};
use crate::output::{Class, Failure};

/// From this many unanswered requests in a row, the silence may be the event's doing.
const DOUBTS_UNTIL_FAILED: u8 = 3;

/// What other events have shown about a failure whose cause is unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    None,
    /// This event failed, then another was delivered, and now this one has failed again.
    OthersPass,
    /// Other events were tried, and none was delivered.
    OthersFail,
}

/// What is known about the request, apart from its answer.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    /// How many times running it has gone unanswered, counting this one.
    pub doubts: u8,
    pub evidence: Evidence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Send the batch in parts, to find whose failure this is.
    Split,
    /// Try other events, to find whether this is the endpoint's failure.
    Probe,
    /// An outage: everything stays, and the run stops.
    Store,
    /// An outage for a person to look at: the first event dies, and the queue is paused.
    Pause,
    /// The same request goes again in the next run.
    Resend,
    /// The event spends a try and waits in the retry lane.
    Retry,
    Die(Reason),
    Discard,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Decision<'a> {
    pub action: Action,
    /// Labels that an event lacks, and for want of which a rule that fits the failure did not apply.
    pub missing_labels: Vec<&'a str>,
}

/// Decides for a request that failed, given its events.
pub fn decide<'a>(
    settings: &'a Settings,
    failure: &Failure,
    attempt: Attempt,
    events: &[&Meta],
) -> Decision<'a> {
    let message = failure.message();
    let rules: Vec<&Rule> = settings
        .rules
        .iter()
        .flatten()
        .filter(|rule| fits(rule, failure, &message))
        .collect();
    let mut missing_labels = Vec::new();
    let mut actions = Vec::with_capacity(events.len());
    for meta in events {
        for name in rules.iter().flat_map(|rule| rule.labels.keys()) {
            if !meta.labels.contains_key(name) && !missing_labels.contains(&name.as_str()) {
                missing_labels.push(name);
            }
        }
        let applies = |rule: &&&Rule| {
            rule.labels
                .iter()
                .all(|(name, value)| meta.labels.get(name) == Some(value))
        };
        let then = rules.iter().filter(applies).map(|rule| rule.then).max();
        actions.push(for_event(
            settings,
            failure.class,
            then,
            attempt,
            meta,
            events.len() == 1,
        ));
    }
    actions.dedup();
    let action = match actions[..] {
        [action] if events.len() == 1 => action,
        // These are about the request as a whole. Everything else is about one event, which has to be found.
        [
            action
            @ (Action::Store | Action::Pause | Action::Resend | Action::Die(Reason::InDoubt)),
        ] => action,
        _ => Action::Split,
    };
    Decision {
        action,
        missing_labels,
    }
}

/// A rule that names no code and no message is about what events can be blamed for, never about outages.
fn fits(rule: &Rule, failure: &Failure, message: &str) -> bool {
    if rule.codes.is_empty() && rule.message.is_none() {
        return matches!(failure.class, Class::Rejected | Class::Unexplained);
    }
    (rule.codes.is_empty() || rule.codes.iter().any(|code| code.0 == failure.code))
        && rule
            .message
            .as_ref()
            .is_none_or(|pattern| pattern.0.is_match(message))
}

fn for_event(
    settings: &Settings,
    class: Class,
    then: Option<Then>,
    attempt: Attempt,
    meta: &Meta,
    is_alone: bool,
) -> Action {
    let outage = if settings.on_outage == Some(OnOutage::Pause) {
        Action::Pause
    } else {
        Action::Store
    };
    match (then, class) {
        (Some(Then::Soft), _) => Action::Die(Reason::Soft),
        (Some(Then::Store | Then::Delivered), _)
        | (None, Class::Unavailable | Class::BadGateway | Class::Accepted) => outage,
        (Some(Then::Reject), _) | (None, Class::Rejected) => for_rejected(settings, meta),
        (None, Class::InDoubt) if settings.in_doubt == Some(InDoubt::Hold) => {
            Action::Die(Reason::InDoubt)
        }
        (None, Class::InDoubt) if attempt.doubts < DOUBTS_UNTIL_FAILED => Action::Resend,
        (None, Class::InDoubt | Class::Unexplained) => match attempt.evidence {
            _ if !is_alone => Action::Split,
            // Nothing may overtake, so nothing can bear witness.
            _ if settings.is_sequential() => outage,
            Evidence::None => Action::Probe,
            Evidence::OthersPass => for_rejected(settings, meta),
            Evidence::OthersFail => outage,
        },
    }
}

fn for_rejected(settings: &Settings, meta: &Meta) -> Action {
    match settings.max_tries() {
        _ if meta.periodic => Action::Discard,
        max if max == 0 || meta.tries.saturating_add(1) < max => Action::Retry,
        _ if settings.on_reject == Some(OnReject::Discard) => Action::Discard,
        _ => Action::Die(Reason::Rejected),
    }
}

#[cfg(test)]
mod tests {
    use super::Action::*;
    use super::*;
    use crate::config::Config;
    use crate::event::Format;
    use crate::output::Class::*;

    fn settings(text: &str) -> Settings {
        let text = format!("[defaults]\n{}", text.replace("; ", "\n"));
        Config::parse(&text, "spool.toml".into(), None)
            .unwrap()
            .settings(&Default::default())
    }

    /// Events are written as `label=value,tries=2,periodic`, with `|` between the events of a batch.
    fn events(text: &str) -> Vec<Meta> {
        let event = |text: &str| {
            let mut meta = Meta::new(Format::Json, Default::default());
            for part in text.split(',').filter(|part| !part.is_empty()) {
                match part.split_once('=') {
                    Some(("tries", tries)) => meta.tries = tries.parse().unwrap(),
                    Some((name, value)) => drop(meta.labels.insert(name.into(), value.into())),
                    None => meta.periodic = true,
                }
            }
            meta
        };
        text.split('|').map(event).collect()
    }

    #[test]
    fn every_failure_has_its_action() {
        use Evidence::{None as Unproven, OthersFail, OthersPass};
        let dead = Die(Reason::Rejected);
        let rule = |body: &str| format!("rules = [{body}]");
        let store = rule("{ codes = ['x:1'], then = 'store' }");
        let soft = rule("{ message = 'out of (stock|paper)', then = 'soft' }");
        let reject = rule("{ codes = ['x:1'], then = 'reject' }");
        let other_code = rule("{ codes = ['x:2'], then = 'soft' }");
        let both = rule("{ codes = ['x:1'], message = 'never said', then = 'soft' }");
        let scoped = rule("{ labels = { i = 'A', o = 'one' }, codes = ['x:1'], then = 'store' }");
        let bare = rule("{ labels = { i = 'A' }, then = 'soft' }");
        let soft_reject =
            rule("{ codes = ['x:1'], then = 'soft' }, { codes = ['x:1'], then = 'reject' }");
        let soft_store =
            rule("{ codes = ['x:1'], then = 'store' }, { codes = ['x:1'], then = 'soft' }");
        let table = [
            ("", Unavailable, 0, Unproven, "", Store),
            ("", Unavailable, 0, Unproven, "|", Store),
            ("", Unavailable, 0, Unproven, "periodic", Store),
            ("on_outage = 'pause'", Unavailable, 0, Unproven, "|", Pause),
            ("", Rejected, 0, Unproven, "", dead),
            ("", Rejected, 0, Unproven, "|", Split),
            ("max_tries = 3", Rejected, 0, Unproven, "tries=1", Retry),
            ("max_tries = 3", Rejected, 0, Unproven, "tries=2", dead),
            (
                "max_tries = 0",
                Rejected,
                0,
                Unproven,
                "tries=4294967295",
                Retry,
            ),
            ("max_tries = 3", Rejected, 0, Unproven, "periodic", Discard),
            ("on_reject = 'discard'", Rejected, 0, Unproven, "", Discard),
            (
                "on_reject = 'discard'; max_tries = 2",
                Rejected,
                0,
                Unproven,
                "",
                Retry,
            ),
            ("on_reject = 'discard'", Rejected, 0, Unproven, "|", Split),
            ("", Unexplained, 0, Unproven, "", Probe),
            ("", Unexplained, 0, OthersPass, "|", Split),
            ("", Unexplained, 0, OthersPass, "", dead),
            ("", Unexplained, 0, OthersFail, "", Store),
            ("on_outage = 'pause'", Unexplained, 0, OthersFail, "", Pause),
            (
                "ordering = 'sequential'",
                Unexplained,
                0,
                OthersPass,
                "",
                Store,
            ),
            (
                "ordering = 'sequential'",
                Unexplained,
                0,
                Unproven,
                "|",
                Split,
            ),
            ("", InDoubt, 2, Unproven, "|", Resend),
            ("", InDoubt, 3, Unproven, "|", Split),
            ("", InDoubt, 3, Unproven, "", Probe),
            ("", InDoubt, 4, OthersPass, "", dead),
            (
                "in_doubt = 'hold'",
                InDoubt,
                1,
                Unproven,
                "|",
                Die(Reason::InDoubt),
            ),
            (&store, Rejected, 0, Unproven, "|", Store),
            (&soft, Rejected, 0, Unproven, "periodic", Die(Reason::Soft)),
            (&soft, Unexplained, 0, Unproven, "|", Split),
            (&reject, Unexplained, 0, Unproven, "", dead),
            (&reject, Unavailable, 0, Unproven, "", dead),
            (&other_code, Rejected, 0, Unproven, "", dead),
            (&both, Rejected, 0, Unproven, "", dead),
            (&scoped, Rejected, 0, Unproven, "i=A,o=one,x=y", Store),
            (&scoped, Rejected, 0, Unproven, "i=A,o=two", dead),
            (&scoped, Rejected, 0, Unproven, "i=A,o=one|i=A,o=two", Split),
            (&bare, Rejected, 0, Unproven, "i=A", Die(Reason::Soft)),
            (&bare, Unavailable, 0, Unproven, "i=A", Store),
            (&soft_reject, Rejected, 0, Unproven, "", Die(Reason::Soft)),
            (&soft_store, Rejected, 0, Unproven, "", Store),
        ];
        for (text, class, doubts, evidence, batch, expected) in table {
            let settings = settings(text);
            let batch = events(batch);
            let failure = Failure::new(class, "x:1", "out of stock");
            let decision = decide(
                &settings,
                &failure,
                Attempt { doubts, evidence },
                &batch.iter().collect::<Vec<_>>(),
            );
            assert_eq!(
                decision.action, expected,
                "{text} {class:?} {doubts} {evidence:?} {batch:?}"
            );
        }
    }

    #[test]
    fn a_missing_label_is_named_only_if_its_rule_fits_the_failure() {
        let settings = settings(
            "rules = [{ labels = { i = 'A', o = 'one' }, codes = ['x:1'], then = 'store' }]",
        );
        let attempt = Attempt {
            doubts: 0,
            evidence: Evidence::None,
        };
        for (code, labels, missing) in [
            ("x:1", "i=A", vec!["o"]),
            ("x:2", "i=A", vec![]),
            ("x:1", "i=B,o=two", vec![]),
        ] {
            let decision = decide(
                &settings,
                &Failure::new(Rejected, code, ""),
                attempt,
                &[&events(labels)[0]],
            );
            assert_eq!(
                decision,
                Decision {
                    action: Die(Reason::Rejected),
                    missing_labels: missing
                }
            );
        }
    }
}
