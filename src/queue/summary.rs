//! Dead letters counted in groups, in bounded memory.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;

use serde::Serialize;
use serde_json::value::RawValue;

use super::cause::{CauseName, pattern_of};
use super::is_invalid_input;
use crate::event::{Fault, Format, Id, Meta, Reason, Time};

/// Endpoints choose the codes and the messages. Once the groups take about this much memory, the
/// letters that would begin another are counted together.
const MAX_BYTES: usize = 16 << 20;
const MAX_GROUPS: usize = 10_000;

/// What the letters of a group have in common, apart from their queue.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GroupKey {
    Code(Reason, Option<String>),
    /// The last part is the pattern of the message.
    Cause(Reason, Option<String>, String),
    /// What an expression gave, as JSON.
    Value(String),
    /// There was no room for these letters' own groups.
    Overflow(Reason),
}

impl GroupKey {
    pub fn code(fault: &Fault) -> Self {
        Self::Code(fault.reason, fault.code.clone())
    }

    pub fn cause(fault: &Fault) -> Self {
        Self::Cause(fault.reason, fault.code.clone(), pattern_of(&fault.message))
    }

    fn byte_len(&self) -> usize {
        match self {
            Self::Cause(.., text) | Self::Value(text) => text.len(),
            Self::Code(..) | Self::Overflow(_) => 0,
        }
    }
}

#[derive(Serialize)]
pub struct FaultGroup {
    pub queue: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<CauseName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pattern: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub overflow: bool,
    /// In a group of one value, the reason and code are those of the letter that died last.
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
    #[serde(skip)]
    pub payloads: Payloads,
}

impl FaultGroup {
    /// What it has in common with the same group of another queue.
    pub fn identity(&self) -> impl Hash + Eq {
        match &self.group {
            Some(value) => (Some(value.get()), None, false),
            None => (
                self.pattern.as_deref(),
                Some((self.reason, self.code.as_deref())),
                self.overflow,
            ),
        }
    }
}

/// What the letters of a group hold, as far as that decides how they can be mended.
#[derive(Clone, Copy, Default)]
pub struct Payloads {
    /// How many are JSON objects.
    pub objects: u64,
    /// How many are input that was not valid JSON, and still is not.
    pub invalid: u64,
    pub first_invalid: Option<Id>,
}

impl Payloads {
    pub fn of(meta: &Meta, payload: &[u8]) -> Self {
        let is_invalid = is_invalid_input(meta);
        Self {
            objects: u64::from(meta.format == Format::Json && payload.starts_with(b"{")),
            invalid: u64::from(is_invalid),
            first_invalid: is_invalid.then_some(meta.id),
        }
    }

    fn add(&mut self, other: Self) {
        self.objects += other.objects;
        self.invalid += other.invalid;
        self.first_invalid = self.first_invalid.or(other.first_invalid);
    }
}

struct GroupCounts {
    count: u64,
    first_at: Time,
    last: Fault,
    last_id: Id,
    messages_differ: bool,
    payloads: Payloads,
}

impl GroupCounts {
    fn add(&mut self, id: Id, fault: Fault, payloads: Payloads) {
        self.payloads.add(payloads);
        self.count += 1;
        self.first_at = self.first_at.min(fault.at);
        self.messages_differ |= self.last.message != fault.message;
        if fault.at >= self.last.at {
            self.last = fault;
            self.last_id = id;
        }
    }

    fn into_group(self, queue: &str, key: GroupKey) -> FaultGroup {
        let mut group = FaultGroup {
            queue: queue.to_owned(),
            cause: None,
            pattern: None,
            group: None,
            overflow: false,
            reason: self.last.reason,
            code: self.last.code,
            count: self.count,
            first_at: self.first_at,
            last_at: self.last.at,
            message: self.last.message,
            sample_id: self.last_id,
            messages_differ: self.messages_differ,
            payloads: self.payloads,
        };
        match key {
            GroupKey::Code(..) => {}
            GroupKey::Cause(reason, code, pattern) => {
                group.cause = Some(CauseName::of_pattern(reason, code.as_deref(), &pattern));
                group.pattern = Some(pattern);
            }
            GroupKey::Value(json) => group.group = RawValue::from_string(json).ok(),
            GroupKey::Overflow(_) => {
                group.overflow = true;
                group.code = None;
            }
        }
        group
    }
}

#[derive(Default)]
pub struct FaultGroups {
    by_queue: HashMap<String, HashMap<GroupKey, GroupCounts>>,
    groups: usize,
    bytes: usize,
}

impl FaultGroups {
    pub fn add(
        &mut self,
        queue: &str,
        mut key: GroupKey,
        id: Id,
        fault: Fault,
        payloads: Payloads,
    ) {
        let tallies = match self.by_queue.get_mut(queue) {
            Some(tallies) => tallies,
            None => self.by_queue.entry(queue.to_owned()).or_default(),
        };
        if let Some(tally) = tallies.get_mut(&key) {
            return tally.add(id, fault, payloads);
        }
        if self.groups >= MAX_GROUPS || self.bytes >= MAX_BYTES {
            key = GroupKey::Overflow(fault.reason);
            if let Some(tally) = tallies.get_mut(&key) {
                return tally.add(id, fault, payloads);
            }
        }
        self.groups += 1;
        self.bytes += key.byte_len() + fault.message.len();
        let tally = GroupCounts {
            count: 1,
            first_at: fault.at,
            last: fault,
            last_id: id,
            messages_differ: false,
            payloads,
        };
        tallies.insert(key, tally);
    }

    pub fn largest_first(self) -> Vec<FaultGroup> {
        let mut all = Vec::new();
        for (queue, tallies) in self.by_queue {
            for (key, tally) in tallies {
                all.push((queue.clone(), key, tally));
            }
        }
        all.sort_by(|a, b| (Reverse(a.2.count), &a.0, &a.1).cmp(&(Reverse(b.2.count), &b.0, &b.1)));
        let group =
            |(queue, key, tally): (String, GroupKey, GroupCounts)| tally.into_group(&queue, key);
        all.into_iter().map(group).collect()
    }
}
