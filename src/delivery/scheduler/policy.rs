//! What to do about a failure. This is a pure function of the failure, the settings and the event.

use std::time::Duration;

use crate::config::{InDoubt, OnOutage, OnReject, Policy, Rule, Then};
use crate::event::{Meta, Reason};
use crate::output::{Cause, Class, Failure};

/// From this many unanswered requests in a row, the silence may be the event's doing.
pub const DOUBTS_UNTIL_UNEXPLAINED: u8 = 3;

/// What a probe has shown about a failure whose cause is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Evidence {
    #[default]
    None,
    /// This event keeps failing while others pass.
    Guilty,
    /// Nothing can be blamed on the event.
    Outage,
}

/// What is known about the request, apart from its answer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Attempt {
    /// How many times running it has gone unanswered, counting this one.
    pub doubts: u8,
    pub evidence: Evidence,
    pub is_probing: bool,
    /// Whether this pass has delivered anything.
    pub have_others_passed: bool,
    pub was_sent_in_outage: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Count the events as delivered.
    Deliver,
    /// Send the batch in parts, to find whose failure this is.
    Split,
    /// Find out whether this is chance, an outage or the event's fault.
    Investigate,
    /// An outage: everything stays, and the run stops.
    Store,
    /// An outage for a person to look at: the first event dies, and the queue is paused.
    Pause,
    /// The same request goes again in the next run.
    Resend,
    /// The event spends a try and waits this long in the retry lane.
    Retry(Duration),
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
    policy: &'a Policy,
    failure: &Failure,
    attempt: Attempt,
    events: &[&Meta],
) -> Decision<'a> {
    let message = failure.message();
    let rules: Vec<&Rule> = policy
        .rules
        .iter()
        .filter(|rule| fits(rule, failure, &message, attempt.evidence))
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
        // Of several that say the same, the first wins.
        let applying = rules.iter().filter(applies).rev();
        let rule = applying.max_by_key(|rule| rule.then).copied();
        actions.push(for_event(policy, failure, rule, attempt, meta));
    }
    actions.dedup();
    let action = match actions[..] {
        [action] if events.len() == 1 || is_about_request(action, failure.class) => action,
        _ => Action::Split,
    };
    Decision {
        action,
        missing_labels,
    }
}

/// Whether an action holds for a whole batch. Any other is about one event, which has to be found.
fn is_about_request(action: Action, class: Class) -> bool {
    match action {
        Action::Investigate | Action::Store | Action::Pause | Action::Resend => true,
        Action::Die(reason) => reason == Reason::InDoubt,
        // An error such as "duplicate" may be true of one event, and have kept the others out.
        Action::Deliver => class == Class::Accepted,
        Action::Split | Action::Retry(_) | Action::Discard => false,
    }
}

fn fits(rule: &Rule, failure: &Failure, message: &str, evidence: Evidence) -> bool {
    let names_code = rule.codes.iter().any(|code| code.0 == failure.code);
    // A rule with only a message is written for the endpoint's refusals, and could match these by chance.
    let must_be_named = failure.class == Class::Accepted || failure.cause == Cause::Login;
    if !names_code && (!rule.codes.is_empty() || must_be_named) {
        return false;
    }
    if let Some(pattern) = &rule.message {
        let body = failure.body.as_deref();
        return pattern.0.is_match(message) || body.is_some_and(|body| pattern.0.is_match(body));
    }
    // A rule that names no code and no message is about what events are to blame for, never outages.
    names_code || failure.class == Class::Rejected || evidence == Evidence::Guilty
}

fn for_event(
    policy: &Policy,
    failure: &Failure,
    rule: Option<&Rule>,
    attempt: Attempt,
    meta: &Meta,
) -> Action {
    let outage = if policy.on_outage == OnOutage::Pause {
        Action::Pause
    } else {
        Action::Store
    };
    match rule.map(|rule| rule.then) {
        Some(Then::Delivered) => return Action::Deliver,
        Some(Then::Reject) => return for_rejected(policy, None, meta),
        Some(Then::Retry) => {
            return match for_rejected(policy, rule, meta) {
                Action::Retry(wait) => {
                    Action::Retry(wait.max(failure.retry_after.unwrap_or_default()))
                }
                out_of_tries => out_of_tries,
            };
        }
        Some(Then::Soft) => return Action::Die(Reason::Soft),
        Some(Then::Store) => return outage,
        None => {}
    }
    let holds_doubt = policy.in_doubt == InDoubt::Hold;
    let is_new_doubt = attempt.doubts < DOUBTS_UNTIL_UNEXPLAINED && !attempt.is_probing;
    match (failure.class, attempt.evidence) {
        (Class::Accepted, _) => Action::Deliver,
        (Class::Unavailable, _) => outage,
        (Class::Rejected, _) => for_rejected(policy, None, meta),
        (Class::InDoubt, _) if holds_doubt => Action::Die(Reason::InDoubt),
        // Once the backend is known to be down, the request is taken not to have reached it.
        (Class::BadGateway, _) if holds_doubt && !attempt.was_sent_in_outage => {
            Action::Die(Reason::InDoubt)
        }
        (Class::InDoubt, Evidence::Guilty) if failure.cause == Cause::Conflict => {
            Action::Die(Reason::InDoubt)
        }
        (_, Evidence::Guilty) => for_rejected(policy, None, meta),
        (_, Evidence::Outage) => outage,
        (Class::InDoubt, _) if is_new_doubt => Action::Resend,
        (Class::BadGateway, _) if is_new_doubt && !attempt.have_others_passed => outage,
        (Class::InDoubt | Class::BadGateway | Class::Unexplained, _) => Action::Investigate,
    }
}

/// `rule` may have tries and delays of its own.
pub fn for_rejected(policy: &Policy, rule: Option<&Rule>, meta: &Meta) -> Action {
    let max_tries = rule.and_then(|rule| rule.max_tries);
    match max_tries.unwrap_or(policy.max_tries) {
        _ if meta.periodic => Action::Discard,
        max if max == 0 || meta.tries.saturating_add(1) < max => {
            Action::Retry(policy.retry_delay(rule, meta.tries))
        }
        _ if policy.on_reject == OnReject::Discard => Action::Discard,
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

    fn settings(text: &str) -> Policy {
        let text = format!("[defaults]\n{}", text.replace("; ", "\n"));
        Config::parse(&text)
            .unwrap()
            .settings(&Default::default())
            .policy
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
        use Evidence::{Guilty, None as Unproven, Outage};
        let dead = Die(Reason::Rejected);
        let retry = |seconds| Retry(Duration::from_secs(seconds));
        let growing = "max_tries = 0; retry_delay = ['1s', '5s']";
        let rule = |body: &str| format!("rules = [{body}]");
        let store = rule("{ codes = ['x:1'], then = 'store' }");
        let soft = rule("{ message = 'out of (stock|paper)', then = 'soft' }");
        let reject = rule("{ codes = ['x:1'], then = 'reject' }");
        let delivered = rule("{ codes = ['x:1'], then = 'delivered' }");
        let own_tries =
            rule("{ codes = ['x:1'], then = 'retry', max_tries = 2, retry_delay = '2s' }");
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
            ("max_tries = 3", Rejected, 0, Unproven, "tries=1", retry(60)),
            (growing, Rejected, 0, Unproven, "", retry(1)),
            (growing, Rejected, 0, Unproven, "tries=1", retry(5)),
            (growing, Rejected, 0, Unproven, "tries=7", retry(5)),
            (&own_tries, Unavailable, 0, Unproven, "", retry(2)),
            (&own_tries, Rejected, 0, Unproven, "tries=1", dead),
            (&own_tries, Rejected, 0, Unproven, "|", Split),
            ("max_tries = 3", Rejected, 0, Unproven, "tries=2", dead),
            (
                "max_tries = 0",
                Rejected,
                0,
                Unproven,
                "tries=4294967295",
                retry(60),
            ),
            ("max_tries = 3", Rejected, 0, Unproven, "periodic", Discard),
            ("on_reject = 'discard'", Rejected, 0, Unproven, "", Discard),
            (
                "on_reject = 'discard'; max_tries = 2",
                Rejected,
                0,
                Unproven,
                "",
                retry(60),
            ),
            ("on_reject = 'discard'", Rejected, 0, Unproven, "|", Split),
            ("", Unexplained, 0, Unproven, "", Investigate),
            ("", Unexplained, 0, Unproven, "|", Investigate),
            ("", Unexplained, 0, Guilty, "", dead),
            ("", Unexplained, 0, Outage, "|", Store),
            ("on_outage = 'pause'", Unexplained, 0, Outage, "", Pause),
            ("", InDoubt, 2, Unproven, "|", Resend),
            ("", InDoubt, 3, Unproven, "|", Investigate),
            ("", InDoubt, 4, Guilty, "", dead),
            ("", BadGateway, 1, Unproven, "|", Store),
            ("", BadGateway, 3, Unproven, "|", Investigate),
            ("", Accepted, 0, Unproven, "|", Deliver),
            (&soft, Accepted, 0, Unproven, "", Deliver),
            (&reject, Accepted, 0, Unproven, "", dead),
            (&reject, Accepted, 0, Unproven, "|", Split),
            (&delivered, Rejected, 0, Unproven, "", Deliver),
            (&delivered, Rejected, 0, Unproven, "|", Split),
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
                Attempt {
                    doubts,
                    evidence,
                    ..Attempt::default()
                },
                &batch.iter().collect::<Vec<_>>(),
            );
            assert_eq!(
                decision.action, expected,
                "{text} {class:?} {doubts} {evidence:?} {batch:?}"
            );
        }
    }

    #[test]
    fn a_rule_of_labels_alone_waits_for_a_conviction() {
        let settings = settings("rules = [{ labels = { i = 'A' }, then = 'soft' }]");
        let failure = Failure::new(Unexplained, "http:500", "no");
        for (evidence, expected) in [
            (Evidence::None, Investigate),
            (Evidence::Outage, Store),
            (Evidence::Guilty, Die(Reason::Soft)),
        ] {
            let attempt = Attempt {
                evidence,
                ..Attempt::default()
            };
            let decision = decide(&settings, &failure, attempt, &[&events("i=A")[0]]);
            assert_eq!(decision.action, expected);
        }
    }

    #[test]
    fn a_missing_label_is_named_only_if_its_rule_fits_the_failure() {
        let settings = settings(
            "rules = [{ labels = { i = 'A', o = 'one' }, codes = ['x:1'], then = 'store' }]",
        );
        let attempt = Attempt::default();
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
