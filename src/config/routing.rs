//! `copy_to`: the queues that a queue's events are given to.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Deserializer, de};

use super::{Config, Layer, QueueName};
use crate::error::Result;

/// Settings that mean nothing to a queue whose events are copied rather than sent.
const FOR_OUTPUTS: [&str; 14] = [
    "to",
    "body",
    "batch",
    "header",
    "transform",
    "failover",
    "concurrency",
    "rate",
    "ordering",
    "order_key",
    "max_tries",
    "retry_delay",
    "on_reject",
    "rules",
];

#[derive(Clone, Debug)]
pub struct Target {
    pub queue: QueueName,
    /// A jq condition. Without one, every event fits.
    pub filter: Option<String>,
}

impl<'de> Deserialize<'de> for Target {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Table {
            queue: QueueName,
            r#where: Option<String>,
        }
        let refuse = |why: toml::de::Error| de::Error::custom(why.message());
        let value = toml::Value::deserialize(deserializer)?;
        if value.is_str() {
            return Ok(Self {
                queue: value.try_into().map_err(refuse)?,
                filter: None,
            });
        }
        let table: Table = value.try_into().map_err(refuse)?;
        Ok(Self {
            queue: table.queue,
            filter: table.r#where,
        })
    }
}

impl Layer {
    pub fn targets(&self) -> &[Target] {
        self.copy_to.as_deref().unwrap_or_default()
    }

    /// Whether `forward` has anywhere to take the events.
    pub fn has_destination(&self) -> bool {
        self.to.is_some() || self.copy_to.is_some()
    }
}

impl Config {
    /// Whether some queue copies to others, so that one id may be in several queues.
    pub fn has_copies(&self) -> bool {
        let mut layers = self.tables.queues.values();
        layers.any(|layer| layer.copy_to.is_some())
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

    /// `names` in an order in which each queue comes before those that it copies to.
    pub fn sources_first(&self, names: &[QueueName]) -> Vec<QueueName> {
        let mut ordered = names.to_vec();
        // A source reaches every queue that its target does, and the target too.
        ordered.sort_by_cached_key(|name| {
            let mut reached = vec![name.clone()];
            self.add_targets(&mut reached);
            std::cmp::Reverse(reached.len())
        });
        ordered
    }

    fn targets_of(&self, name: &QueueName) -> impl Iterator<Item = &QueueName> + use<'_> {
        let targets = self.tables.queues.get(name).map(Layer::targets);
        targets.into_iter().flatten().map(|target| &target.queue)
    }

    pub(super) fn check_routing(&self) -> Result<()> {
        if let Some(line) = self.tables.default_lines.get("copy_to") {
            let file = self.path.display();
            let message = format!("{file} line {line}: copy_to: it belongs under [queues.NAME]");
            return Err(crate::error::Error::usage(message).in_file(&self.path));
        }
        for (name, own) in &self.tables.queues {
            if own.copy_to.is_some() {
                self.check_source(name, own)?;
            }
        }
        match self.find_copy_cycle() {
            Some(name) => Err(self.settings(name).bad(
                "copy_to",
                "its events would go round for ever, in a circle of queues that copy or log to each other",
            )),
            None => Ok(()),
        }
    }

    fn check_source(&self, name: &QueueName, own: &Layer) -> Result<()> {
        let settings = self.settings(name);
        if let Some(key) = own.keys().iter().find(|key| FOR_OUTPUTS.contains(key)) {
            let error = settings.bad("copy_to", format!("it does not go with {key}"));
            return Err(error.hint(format!("set {key} on the queues that it copies to")));
        }
        if own.targets().is_empty() {
            return Err(settings.bad("copy_to", "it names no queue"));
        }
        let mut named = BTreeSet::new();
        for target in self.targets_of(name) {
            if !named.insert(target) {
                let error = settings.bad("copy_to", format!("it names {target} twice"));
                return Err(error.hint("join the two conditions with `or`"));
            }
            if !self.allows(target) {
                let error = settings.bad("copy_to", format!("there is no queue named {target}"));
                return Err(error.hint(format!("add the table [queues.{target}]")));
            }
        }
        Ok(())
    }

    /// A queue with `copy_to` that is on a cycle, or after one.
    fn find_copy_cycle(&self) -> Option<&QueueName> {
        if !self.has_copies() {
            return None;
        }
        let onward = |name: &QueueName| -> Vec<QueueName> {
            let log = self.settings(name).transaction_log.clone();
            self.targets_of(name).cloned().chain(log).collect()
        };
        let mut sources: BTreeMap<QueueName, usize> = BTreeMap::new();
        for next in self.tables.queues.keys().flat_map(onward) {
            *sources.entry(next).or_default() += 1;
        }
        // Queues that nothing leads to are taken away until none is left. What remains has a cycle before it.
        let mut free: Vec<QueueName> = self.tables.queues.keys().cloned().collect();
        free.retain(|name| !sources.contains_key(name));
        while let Some(name) = free.pop() {
            for next in onward(&name) {
                let count = sources.entry(next.clone()).or_insert(1);
                *count -= 1;
                if *count == 0 {
                    free.push(next);
                }
            }
        }
        let mut queues = self.tables.queues.iter();
        let (name, _) = queues.find(|(name, own)| {
            own.copy_to.is_some() && sources.get(*name).is_some_and(|count| *count > 0)
        })?;
        Some(name)
    }
}
