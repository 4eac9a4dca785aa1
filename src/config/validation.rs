//! The faults in a queue's settings that show without opening its output.

use std::ops::Range;

use super::declaration::{Content, Key, Setting};
use super::rules::Rule;
use super::setting::*;
use super::settings::Settings;
use super::values::{Period, Size, Then, WhenFull};
use crate::error::{Error, Result};

/// The most requests that the state has room to record as in flight.
const MAX_CONCURRENCY: usize = 256;
/// Events a second. At the slowest, the wait after the largest batch still fits in a `Duration`.
const RATES: Range<f64> = 1e-6..1e12;

impl Settings {
    /// Fails with the first of [`Self::faults`]. Whatever changes a queue calls this first.
    pub fn check(&self) -> Result<()> {
        self.faults().into_iter().next().map_or(Ok(()), Err)
    }

    /// What could not be read, what is out of range, and what does not go together.
    pub fn faults(&self) -> Vec<Error> {
        let mut faults = self.unread.to_vec();
        let periods = [
            &TIMEOUT,
            &EXPIRE_AFTER,
            &KEEP_DELIVERED,
            &DEDUP_WINDOW,
            &INTERVAL,
        ];
        faults.extend(periods.into_iter().filter_map(|key| self.zero(key)));
        let sizes = [
            (&SEGMENT_SIZE, 2),
            (&DLQ_SEGMENT_SIZE, 2),
            (&MAX_EVENT_SIZE, 1),
        ];
        faults.extend(
            sizes
                .into_iter()
                .filter_map(|(key, most)| self.over(key, most)),
        );
        self.add_sending_faults(&mut faults);
        self.add_missing_partners(&mut faults);
        let mut rules = self.policy.rules.iter();
        faults.extend(rules.find_map(|rule| self.fault_of_rule(rule)));
        self.add_input_faults(&mut faults);
        faults
    }

    /// The fault of one setting whose file is missing, whose variable is not set, or whose expression does not compile.
    pub fn fault_of_content(&self, key: Key) -> Option<Error> {
        match key.content {
            Content::Plain => None,
            // Reading it could drain a pipe.
            Content::File => {
                let path = self.file_of(key)?;
                Some(self.unreadable(key, &path, path.metadata().err()?))
            }
            Content::Variable => self.variable(key, self.text_of(key)?).err(),
            Content::Expression(purpose) => self.compile(key, self.text_of(key)?, purpose).err(),
        }
    }

    /// The fault of the first expression that does not compile. Unlike a file or a variable, it is the same for every user.
    pub fn fault_of_expressions(&self) -> Option<Error> {
        let is_expression = |key: &Key| matches!(key.content, Content::Expression(_));
        self.keys()
            .filter(is_expression)
            .find_map(|key| self.fault_of_content(key))
    }

    fn text_of(&self, key: Key) -> Option<&String> {
        self.given(key)?.value.downcast_ref()
    }

    fn zero(&self, key: &'static Setting<Period>) -> Option<Error> {
        let is_zero = self.get(key)?.0.is_zero();
        is_zero.then(|| self.bad(key, "it must be above zero"))
    }

    fn over(&self, key: &'static Setting<Size>, most_gib: u64) -> Option<Error> {
        let is_over = self.get(key)?.0 > most_gib << 30;
        is_over.then(|| self.bad(key, format!("it can be at most {most_gib}GiB")))
    }

    fn add_sending_faults(&self, faults: &mut Vec<Error>) {
        let policy = &self.policy;
        if policy.concurrency > MAX_CONCURRENCY {
            faults.push(self.bad(&CONCURRENCY, "it can be at most 256"));
        } else if policy.concurrency > 1 && policy.is_sequential() {
            faults.push(self.bad(&CONCURRENCY, "a sequential queue sends one at a time"));
        }
        if self.has(&ORDER_KEY) && policy.is_sequential() {
            let error = self.bad(
                &ORDER_KEY,
                "a sequential queue keeps all its events in one order",
            );
            let hint = "set ordering = \"continuous\" to keep order only within each key";
            faults.push(error.hint(hint));
        }
        if policy.rate.is_some_and(|rate| !RATES.contains(&rate)) {
            faults.push(self.bad(&RATE, "it must be a number from 0.000001 to below 1e12"));
        }
    }

    fn add_missing_partners(&self, faults: &mut Vec<Error>) {
        if self.storage.when_full == WhenFull::DropOldest && !self.has(&MAX_SIZE) {
            faults.push(self.lacks(&WHEN_FULL, "it needs max_size as well"));
        }
        match (self.has(&VERIFY), self.has(&VERIFY_KEY_FILE)) {
            (true, false) => faults.push(self.lacks(&VERIFY, "it needs verify_key_file as well")),
            (false, true) => faults.push(self.lacks(&VERIFY_KEY_FILE, "it needs verify as well")),
            _ => {}
        }
        if !self.list(&ALERT_EMAIL).is_empty() && !self.has(&SMTP_URL) {
            faults.push(self.lacks(&ALERT_EMAIL, "it needs smtp_url as well"));
        }
        if self.has(&ALERT_AFTER) && !self.has(&ALERT_COMMAND) && !self.has(&ALERT_EMAIL) {
            faults.push(self.lacks(&ALERT_AFTER, "it needs alert_command or alert_email"));
        }
        if self.is_on(&ALERT_RESOLVED) && !self.has(&ALERT_COMMAND) && !self.has(&ALERT_EMAIL) {
            faults.push(self.lacks(&ALERT_RESOLVED, "it needs alert_command or alert_email"));
        }
    }

    fn fault_of_rule(&self, rule: &Rule) -> Option<Error> {
        let has_own_tries = rule.max_tries.is_some() || rule.retry_delay.is_some();
        if has_own_tries && rule.then != Then::Retry {
            let problem = "only a rule with then = \"retry\" has max_tries and retry_delay";
            return Some(self.bad(&RULES, problem));
        }
        if rule.then == Then::Retry && rule.max_tries.unwrap_or(self.policy.max_tries) == 1 {
            let problem = "a rule with then = \"retry\" needs a max_tries other than 1";
            return Some(self.lacks(&RULES, problem));
        }
        // Such a rule would count every rejected event as delivered.
        if rule.then == Then::Delivered && rule.codes.is_empty() && rule.message.is_none() {
            let problem = "a rule with then = \"delivered\" needs codes or a message";
            let hint = "to drop every rejected event, set on_reject = \"discard\"";
            return Some(self.bad(&RULES, problem).hint(hint));
        }
        None
    }
}
