//! The settings by which one queue names another: `copy_to` and `transaction_log`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::declaration::Key;
use super::setting::{COPY_TO, PREPARE, TRANSACTION_LOG, VERIFY};
use super::tables::Config;
use super::values::QueueName;
use crate::error::Error;

/// For each queue, the queues that it gives events to.
type Links = BTreeMap<QueueName, Vec<QueueName>>;

/// Two targets of a `copy_to` that lead to one queue.
pub struct Meeting {
    /// Their places in the list.
    pub targets: [usize; 2],
    pub queue: QueueName,
    /// Their names, for a message.
    pub ways: String,
}

impl Config {
    /// Whether some queue copies to others, so that one id may be in several queues.
    pub fn has_copies(&self) -> bool {
        let mut sections = self.sections.queues.values();
        sections.any(|section| section.layer.has(&COPY_TO))
    }

    /// Adds every queue that one of `names` copies to, directly or through others.
    pub fn add_targets(&self, names: &mut Vec<QueueName>) {
        let mut known: BTreeSet<QueueName> = names.iter().cloned().collect();
        let mut next = 0;
        while let Some(name) = names.get(next).cloned() {
            let targets = self.targets_of(&name);
            names.extend(targets.filter(|it| known.insert((*it).clone())).cloned());
            next += 1;
        }
    }

    /// The pairs of a queue's targets that lead to one queue, which would get twice an event that fitted both.
    pub fn meetings(&self, source: &QueueName) -> Vec<Meeting> {
        let targets = Vec::from_iter(self.targets_of(source));
        let mut ways: BTreeMap<QueueName, Vec<usize>> = BTreeMap::new();
        let mut meetings = Vec::new();
        for (second, target) in targets.iter().enumerate() {
            let mut reached = vec![(*target).clone()];
            self.add_targets(&mut reached);
            for queue in reached {
                let earlier = ways.entry(queue.clone()).or_default();
                meetings.extend(earlier.iter().map(|&first| Meeting {
                    targets: [first, second],
                    ways: format!("by way of {} and of {target}", targets[first]),
                    queue: queue.clone(),
                }));
                earlier.push(second);
            }
        }
        meetings
    }

    /// A warning for a target of `copy_to` whose `prepare` is not its source's, and which shows no way in of its own.
    /// It is no fault, since `enqueue` or `serve` may give the queue events.
    pub fn idle_prepare_of(&self, name: &QueueName) -> Option<String> {
        let own = &self.sections.queues.get(name)?;
        let prepare = own.layer.text(&PREPARE)?;
        if !own.inputs.is_empty() || own.layer.has(&VERIFY) {
            return None;
        }
        let source = self.sections.queues.keys().find(|source| {
            self.targets_of(source).any(|target| target == name)
                && self.settings(source).text(&PREPARE) != Some(prepare)
        })?;
        Some(format!(
            "{name}: prepare does not apply to the copies from {source}; \
             set it on {source}, or use transform and a condition in copy_to"
        ))
    }

    fn targets_of(&self, name: &QueueName) -> impl Iterator<Item = &QueueName> + use<'_> {
        let own = self.sections.queues.get(name);
        let targets = own.into_iter().flat_map(|own| own.layer.list(&COPY_TO));
        targets.map(|target| &target.queue)
    }

    /// Makes each link that cannot be followed a fault of its queue, and takes it away.
    pub(super) fn check_links(&mut self) {
        let defaults = &mut self.sections.defaults;
        if let Some(given) = Arc::make_mut(&mut defaults.layer).remove(&COPY_TO) {
            let problem = "copy_to: it belongs under [queues.NAME]";
            let line = given.line.unwrap_or_default();
            defaults.faults.push(self.origin.fault(line, problem));
        }
        let names: Vec<QueueName> = self.sections.queues.keys().cloned().collect();
        for name in &names {
            if let Some(fault) = self.fault_of_source(name) {
                self.cut(name, &COPY_TO, fault);
            }
        }
        for name in on_circles(self.links()) {
            let settings = self.settings(&name);
            if settings.has(&COPY_TO) {
                let problem = "its events would go round for ever, \
                               in a circle of queues that copy or log to each other";
                self.cut(&name, &COPY_TO, settings.bad(&COPY_TO, problem));
            }
        }
        for name in &names {
            if let Some(fault) = self.fault_of_two_ways(name) {
                self.cut(name, &COPY_TO, fault);
            }
        }
        for name in on_circles(self.links()) {
            let problem = "a queue may not log to itself, or to one that logs to it";
            let fault = self.settings(&name).bad(&TRANSACTION_LOG, problem);
            self.cut(&name, &TRANSACTION_LOG, fault);
        }
    }

    fn cut(&mut self, name: &QueueName, link: Key, fault: Error) {
        let section = self.sections.queues.entry(name.clone()).or_default();
        Arc::make_mut(&mut section.layer).remove(link);
        section.faults.push(fault);
    }

    fn fault_of_source(&self, name: &QueueName) -> Option<Error> {
        let own = &self.sections.queues[name].layer;
        let targets = own.get(&COPY_TO)?;
        let bad = |problem: String| self.settings(name).bad(&COPY_TO, problem);
        if let Some(key) = own.keys().find(|key| key.group.needs_output()) {
            let error = bad(format!("it does not go with {}", key.name));
            return Some(error.hint(format!("set {} on the queues that it copies to", key.name)));
        }
        if targets.is_empty() {
            return Some(bad("it names no queue".to_owned()));
        }
        let mut named = BTreeSet::new();
        for target in self.targets_of(name) {
            if !named.insert(target) {
                let error = bad(format!("it names {target} twice"));
                return Some(error.hint("join the two conditions with `or`"));
            }
            if !self.allows(target) {
                let error = bad(format!("there is no queue named {target}"));
                return Some(error.hint(format!("add the table [queues.{target}]")));
            }
        }
        None
    }

    fn fault_of_two_ways(&self, name: &QueueName) -> Option<Error> {
        let targets = self.sections.queues[name].layer.get(&COPY_TO)?;
        let takes_all = |target: usize| targets[target].filter.is_none();
        let mut meetings = self.meetings(name).into_iter();
        let Meeting { queue, ways, .. } =
            meetings.find(|it| it.targets.into_iter().all(takes_all))?;
        let problem = format!("{queue} could get each event twice, {ways}");
        let error = self.settings(name).bad(&COPY_TO, problem);
        Some(error.hint("take one way out, or give the two conditions that exclude each other"))
    }

    fn links(&self) -> Links {
        let mut links = Links::new();
        for (name, own) in &self.sections.queues {
            let shared_log = self.sections.defaults.layer.get(&TRANSACTION_LOG);
            let shared_log = shared_log.filter(|_| !self.is_log(name));
            let log = own.layer.get(&TRANSACTION_LOG).or(shared_log);
            let onward: Vec<QueueName> = self.targets_of(name).chain(log).cloned().collect();
            if !onward.is_empty() {
                links.insert(name.clone(), onward);
            }
        }
        links
    }
}

/// The queues that are on a circle of links, or between two.
fn on_circles(links: Links) -> Vec<QueueName> {
    let mut backwards = Links::new();
    for (name, onward) in after_circles(links) {
        for next in onward {
            backwards.entry(next).or_default().push(name.clone());
        }
    }
    after_circles(backwards).into_keys().collect()
}

/// Takes away the queues that nothing leads to, until there is none. What remains has a circle before it.
fn after_circles(mut links: Links) -> Links {
    let mut sources: BTreeMap<QueueName, usize> = BTreeMap::new();
    for next in links.values().flatten() {
        *sources.entry(next.clone()).or_default() += 1;
    }
    let mut free: Vec<QueueName> = links.keys().cloned().collect();
    free.retain(|name| !sources.contains_key(name));
    while let Some(name) = free.pop() {
        for next in links.remove(&name).unwrap_or_default() {
            let count = sources.entry(next.clone()).or_insert(1);
            *count -= 1;
            if *count == 0 {
                free.push(next);
            }
        }
    }
    links
}
