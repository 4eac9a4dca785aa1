//! Dead letters counted by queue, reason and code.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use crate::event::{Fault, Id, Reason, Time};

/// Endpoints choose the codes. Past this many groups, new codes are counted together as no code.
const MAX_GROUPS: usize = 10_000;

#[derive(Serialize)]
pub struct FaultGroup {
    pub queue: String,
    pub reason: Reason,
    pub code: Option<String>,
    pub count: u64,
    pub first_at: Time,
    pub last_at: Time,
    /// The message of the letter that died last.
    pub message: String,
    /// The id of that letter.
    pub sample_id: Id,
    pub messages_differ: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    queue: String,
    reason: Reason,
    code: Option<String>,
}

#[derive(Default)]
pub struct FaultGroups(BTreeMap<Key, FaultGroup>);

impl FaultGroups {
    pub fn add(&mut self, queue: &str, id: Id, fault: Fault) {
        let mut key = Key {
            queue: queue.to_owned(),
            reason: fault.reason,
            code: fault.code,
        };
        if self.0.len() >= MAX_GROUPS && !self.0.contains_key(&key) {
            key.code = None;
        }
        let group = self.0.entry(key).or_insert_with_key(|key| FaultGroup {
            queue: key.queue.clone(),
            reason: key.reason,
            code: key.code.clone(),
            count: 0,
            first_at: fault.at,
            last_at: fault.at,
            message: fault.message.clone(),
            sample_id: id,
            messages_differ: false,
        });
        group.count += 1;
        group.first_at = group.first_at.min(fault.at);
        if group.message != fault.message {
            group.messages_differ = true;
        }
        if fault.at >= group.last_at {
            group.last_at = fault.at;
            group.message = fault.message;
            group.sample_id = id;
        }
    }

    pub fn largest_first(self) -> Vec<FaultGroup> {
        let mut groups: Vec<FaultGroup> = self.0.into_values().collect();
        groups.sort_by_key(|group| Reverse(group.count));
        groups
    }
}
