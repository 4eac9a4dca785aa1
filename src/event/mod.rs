//! Events and what is known about them.
//!
//! The types that derive `Encode` are stored by position, so changing their fields or variants
//! changes the spool format.

mod duration;
pub mod html;
mod id;
mod packaging;
mod record;
pub mod relay;
pub mod skim;
mod time;

use std::collections::BTreeMap;
use std::fmt;

use bincode::{Decode, Encode};
use serde::{Deserialize, Serialize};

pub use duration::parse_duration;
pub use id::Id;
pub use packaging::Packaging;
pub use record::{Body, Record};
pub use time::{Schedule, Time};

pub type Labels = BTreeMap<String, String>;

/// The label that `--source` sets and that source modes look at.
pub const SOURCE_LABEL: &str = "source";
/// The label that says what a raw event holds, as a media type.
pub const CONTENT_TYPE_LABEL: &str = "content-type";
/// All of an event's label names and values together.
pub const MAX_LABEL_BYTES: usize = 16 << 10;
/// How much of an endpoint's answer is kept beside a dead letter.
pub const MAX_MESSAGE_BYTES: usize = 4 << 10;
pub const MAX_HISTORY_STEPS: usize = 16;
const MAX_HISTORY_MESSAGE_BYTES: usize = 512;

/// Declares a stored enum whose variants each have one spelling in flags, settings and output.
macro_rules! named_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$inner:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(bincode::Encode, bincode::Decode, serde::Serialize)]
        pub enum $name {
            $($(#[$inner])* #[serde(rename = $text)] $variant,)+
        }

        impl $name {
            pub const ALL: [Self; [$($text),+].len()] = [$(Self::$variant),+];

            pub fn name(self) -> &'static str {
                [$($text),+][self as usize]
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

/// Where in its queue an event is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Lane {
    Pending,
    Retry,
    Dead,
    Deferred,
    /// Copies of delivered events, for `keep_delivered`.
    Delivered,
    /// The dedup keys of accepted events. Its frames are not events.
    Keys,
    /// Changes to bookmarks. Nor are its frames events.
    Bookmarks,
}

impl Lane {
    /// The lanes whose events the queue still answers for, and counts.
    pub const ALL: [Self; 4] = [Self::Pending, Self::Retry, Self::Dead, Self::Deferred];
    pub const STORED: [Self; 7] = [
        Self::Pending,
        Self::Retry,
        Self::Dead,
        Self::Deferred,
        Self::Delivered,
        Self::Keys,
        Self::Bookmarks,
    ];

    pub fn is_counted(self) -> bool {
        Self::ALL.contains(&self)
    }

    pub fn name(self) -> &'static str {
        [
            "pending",
            "retry",
            "dead",
            "deferred",
            "delivered",
            "keys",
            "bookmarks",
        ][self as usize]
    }
}

impl fmt::Display for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

named_enum! {
    /// Why an event failed or died.
    Reason {
        Rejected = "rejected",
        Soft = "soft",
        InDoubt = "in-doubt",
        Unavailable = "unavailable",
        Invalid = "invalid",
        Expired = "expired",
        Held = "held",
        NotCommitted = "not-committed",
        Imported = "imported",
    }
}

named_enum! {
    /// What happens to new events.
    Mode {
        /// Queue them for delivery
        Open = "open",
        /// Keep them in the deferred lane until `spool defer replay`
        Defer = "defer",
        /// Count and drop them
        Discard = "discard",
        /// Refuse them
        Reject = "reject",
    }
}

named_enum! {
    /// A kind of incident. Each is announced once, until it is resolved.
    AlertKind {
        DeadLetter = "dead-letter",
        Soft = "soft",
        InDoubt = "in-doubt",
        Outage = "outage",
        Damage = "damage",
        NotCommitted = "not-committed",
        Dropped = "dropped",
        Failover = "failover",
        Reload = "reload",
        Input = "input",
    }
}

impl Reason {
    /// Whether a letter that died of this holds up a sequential queue.
    pub fn blocks(self) -> bool {
        matches!(self, Self::Rejected | Self::InDoubt | Self::Unavailable)
    }

    /// Whether the failure was held against the event, and cost it a try.
    pub fn is_refusal(self) -> bool {
        matches!(self, Self::Rejected | Self::Soft)
    }

    /// The incident that such a letter opens, and keeps open until it is delivered or purged.
    pub fn alert(self) -> Option<AlertKind> {
        match self {
            Self::Rejected | Self::Invalid | Self::Expired => Some(AlertKind::DeadLetter),
            Self::Soft => Some(AlertKind::Soft),
            Self::InDoubt => Some(AlertKind::InDoubt),
            Self::NotCommitted => Some(AlertKind::NotCommitted),
            Self::Unavailable | Self::Held | Self::Imported => None,
        }
    }
}

/// How a payload was read, which decides how it is sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// Each top-level JSON value is an event
    #[default]
    Json,
    /// Each line is a text event
    Lines,
    /// Each file, or all of stdin, is one event of any bytes
    Raw,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize)]
pub struct Fault {
    pub reason: Reason,
    pub code: Option<String>,
    pub message: String,
    pub at: Time,
    /// The output's name, without credentials.
    pub output: Option<String>,
}

impl Fault {
    pub fn new(reason: Reason, message: &str) -> Self {
        Self {
            reason,
            code: None,
            message: clip(message, MAX_MESSAGE_BYTES),
            at: Time::now(),
            output: None,
        }
    }
}

/// One entry of an event's history.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize)]
#[serde(tag = "action", rename_all = "lowercase")]
pub enum Step {
    Failed(Fault),
    Edited {
        at: Time,
        by: String,
    },
    /// A replay from before format 3, which did not record who made it.
    Replayed {
        at: Time,
    },
    #[serde(rename = "replayed")]
    ReplayedBy {
        at: Time,
        by: String,
    },
    Held {
        at: Time,
        by: String,
    },
}

impl Step {
    pub fn at(&self) -> Time {
        match self {
            Self::Failed(fault) => fault.at,
            Self::Edited { at, .. }
            | Self::Replayed { at }
            | Self::ReplayedBy { at, .. }
            | Self::Held { at, .. } => *at,
        }
    }
}

/// When an event was delivered, and the start of what the endpoint said.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub at: Time,
    pub answer: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Meta {
    pub id: Id,
    pub enqueued_at: Time,
    pub format: Format,
    pub periodic: bool,
    pub labels: Labels,
    /// Rejections since it arrived or was last replayed.
    pub tries: u32,
    pub edits: u32,
    /// A random number from when it was last imported or edited, or else 0. Another spool takes it anew under each.
    pub sending: u64,
    /// When a rejected or scheduled event may be tried.
    pub due_at: Option<Time>,
    pub replayed_at: Option<Time>,
    /// Why it last died. A replay keeps this, because the incident is open until it is delivered. So does a hold
    /// after that, if it is a reason that blocks.
    pub died_of: Option<Reason>,
    pub error: Option<Fault>,
    pub history: Vec<Step>,
    /// A JSON object that describes where an imported event came from.
    pub origin: Option<String>,
    /// The time that somebody asked it to wait for, as with `enqueue --at`.
    pub scheduled_for: Option<Time>,
    /// It has been refused, but never under its present idempotency key: only in batches, or before an edit.
    pub has_unrefused_key: bool,
    /// Only in the delivered lane.
    pub delivery: Option<Delivery>,
    /// Only for an event that was the whole body of a request.
    pub packaging: Option<Box<Packaging>>,
    /// The queues of `copy_to` that have it already.
    pub copied_to: Vec<String>,
    /// Whether it has been moved or imported as a dead letter. A queue that knows its dedup key may have it no longer.
    pub has_moved: bool,
    /// What tells it from the other events that one request, file or run of `prepare` gave. It is 0 for the first.
    pub part: u64,
    /// The queues of other spools that have sent it on, in order.
    pub via: Box<[Id]>,
}

impl Meta {
    pub fn new(format: Format, labels: Labels) -> Self {
        Self {
            id: Id::new(),
            enqueued_at: Time::now(),
            format,
            periodic: false,
            labels,
            tries: 0,
            edits: 0,
            sending: 0,
            due_at: None,
            replayed_at: None,
            died_of: None,
            error: None,
            history: Vec::new(),
            origin: None,
            scheduled_for: None,
            has_unrefused_key: false,
            delivery: None,
            packaging: None,
            copied_to: Vec::new(),
            has_moved: false,
            part: 0,
            via: Box::default(),
        }
    }

    /// The same, now that these queues have it too.
    pub fn with_copies_in(&self, queues: impl Iterator<Item = impl ToString>) -> Self {
        let mut meta = self.clone();
        meta.copied_to.extend(queues.map(|name| name.to_string()));
        meta
    }

    /// Makes it one that no other spool takes for a resend of what it was.
    pub fn begin_new_sending(&mut self) {
        self.sending = uuid::Uuid::new_v4().as_u64_pair().1;
    }

    /// Makes it an event that arrives now.
    pub fn arrive(&mut self, schedule: Option<Schedule>) {
        self.enqueued_at = Time::now();
        self.scheduled_for = schedule.and_then(|it| it.due(self.enqueued_at));
        self.due_at = self.scheduled_for;
    }

    /// Whether its wait is one that somebody asked for, rather than one that a failure caused.
    pub fn is_scheduled(&self) -> bool {
        self.scheduled_for.is_some() && self.due_at == self.scheduled_for
    }

    /// Whether it is a dead letter of a kind that holds up an ordered queue. A periodic one is replaced by the next.
    pub fn died_blocking(&self) -> bool {
        self.died_of.is_some_and(Reason::blocks) && !self.periodic
    }

    pub fn was_refused(&self) -> bool {
        self.faults().any(|fault| fault.reason.is_refusal())
    }

    /// Counts a refusal whose fault is about to be recorded.
    pub fn spend_try(&mut self, was_in_batch: bool) {
        self.has_unrefused_key = was_in_batch && (!self.was_refused() || self.has_unrefused_key);
        self.tries = self.tries.saturating_add(1);
    }

    /// Makes `fault` the current error, and the one before it history.
    pub fn fail(&mut self, fault: Fault) {
        if let Some(earlier) = self.error.replace(fault) {
            let message = clip(&earlier.message, MAX_HISTORY_MESSAGE_BYTES);
            self.remember(Step::Failed(Fault { message, ..earlier }));
        }
    }

    pub fn die(&mut self, fault: Fault) {
        self.died_of = Some(fault.reason);
        self.due_at = None;
        self.fail(fault);
    }

    pub fn remember(&mut self, step: Step) {
        // A failure enters the history only when the next one replaces it. Edits and replays may
        // have been recorded in between, and it goes before those.
        let place = match &step {
            Step::Failed(fault) => {
                let is_earlier = |old: &Step| matches!(old, Step::Failed(_)) || old.at() < fault.at;
                self.history
                    .iter()
                    .rposition(is_earlier)
                    .map_or(0, |found| found + 1)
            }
            _ => self.history.len(),
        };
        self.history.insert(place, step);
        if self.history.len() > MAX_HISTORY_STEPS {
            // The last refusal stays, because the event's idempotency key is made from it.
            let is_refusal =
                |step: &Step| matches!(step, Step::Failed(fault) if fault.reason.is_refusal());
            let must_keep_first = self.history.iter().rposition(is_refusal) == Some(0);
            self.history.remove(usize::from(must_keep_first));
        }
    }

    /// The failures that it remembers, oldest first.
    pub fn faults(&self) -> impl DoubleEndedIterator<Item = &Fault> {
        let earlier = self.history.iter().filter_map(|step| match step {
            Step::Failed(fault) => Some(fault),
            _ => None,
        });
        earlier.chain(&self.error)
    }

    /// The time that selections go by: of death for a dead letter, else of arrival.
    pub fn time_in(&self, lane: Lane) -> Time {
        match &self.error {
            Some(fault) if lane == Lane::Dead => fault.at,
            _ => self.enqueued_at,
        }
    }

    /// The time that `expire_after` counts from. A replay resets it, since an expired letter would
    /// otherwise expire again before it could be sent. A scheduled wait does not count.
    pub fn waiting_since(&self) -> Time {
        let since = self.replayed_at.unwrap_or(self.enqueued_at);
        since.max(self.scheduled_for.unwrap_or_default())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// Its place in the queue's order of arrival, kept through every move. Zero until it is first
    /// committed.
    pub arrival: u64,
    pub meta: Meta,
    pub payload: Vec<u8>,
}

impl Event {
    /// The key by which an endpoint recognises a resend. An edit changes it, so that the endpoint
    /// does not drop the new content as a duplicate of the old.
    pub fn idempotency_key(&self) -> String {
        match self.meta.edits {
            0 => self.meta.id.to_string(),
            edits => format!("{}.{edits}", self.meta.id),
        }
    }
}

/// At most `max_bytes` of `text`, ending in `…` if some was left out.
pub fn clip(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let end = text.floor_char_boundary(max_bytes.saturating_sub('…'.len_utf8()));
    format!("{}…", &text[..end])
}

/// Escapes the characters that have a special meaning to a terminal, a log reader or a mail header.
pub fn escape(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders_text = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders_text {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}
