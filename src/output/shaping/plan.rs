//! Transforming a batch and dividing it into requests.
//!
//! The plan depends only on the events. So a batch that is resent makes the same requests again,
//! and so do the members of one request when they come back as a batch of their own.

use std::borrow::Cow;
use std::collections::HashMap;

use super::newlines::without_newlines;
use crate::config::{Settings, setting};
use crate::error::Result;
use crate::event::{Event, Format, Meta, Record};
use crate::expr::{Expression, on_every_core};
use crate::output::{Failure, Grouping, Kind, count_lines, newline_in_value};

/// The most separate stretches of a queue that one request with an idempotency key may draw from.
/// A request in doubt is recorded by its stretches, and the state has room for only so many.
const MAX_STRETCHES: usize = 64;

pub struct Planner {
    queue: String,
    transform: Option<Expression>,
    divides_by_lines: bool,
    grouping: Grouping,
    order: Order,
}

/// Which earlier events an event must follow.
enum Order {
    Free,
    Sequential,
    /// Those for which this has the same value.
    Keyed(Expression),
}

/// Events are named by their places in the batch.
pub enum Part {
    Request(Vec<usize>),
    Rejected(usize, Failure),
}

pub struct Plan<'a> {
    /// In the order of their first events.
    pub parts: Vec<Part>,
    stored: &'a [&'a Event],
    /// Empty without `transform`.
    transformed: Vec<Result<Event, Failure>>,
}

impl Plan<'_> {
    /// These events as they are to be sent, and as they are stored.
    pub fn events_of(&self, members: &[usize]) -> (Vec<&Event>, Vec<&Event>) {
        let both = |member: &usize| {
            let stored = self.stored[*member];
            let transformed = self
                .transformed
                .get(*member)
                .and_then(|it| it.as_ref().ok());
            (transformed.unwrap_or(stored), stored)
        };
        members.iter().map(both).unzip()
    }
}

/// A request that later events may join.
#[derive(Clone, Copy)]
struct Open {
    part: usize,
    last_arrival: u64,
    stretches: usize,
}

impl Planner {
    pub fn new(kind: &Kind, settings: &Settings, grouping: Grouping) -> Result<Self> {
        let order = match settings.order_expression()? {
            Some(key) => Order::Keyed(key),
            None if settings.policy.is_sequential() => Order::Sequential,
            None => Order::Free,
        };
        Ok(Self {
            queue: settings.queue.to_string(),
            transform: settings.expression(&setting::TRANSFORM)?,
            divides_by_lines: (kind.divides_by_lines)(settings),
            grouping,
            order,
        })
    }

    pub fn keeps_order(&self) -> bool {
        !matches!(self.order, Order::Free)
    }

    /// Events that agree share a request, unless one would then overtake an event that it must follow.
    pub fn plan<'a>(&self, batch: &'a [&'a Event]) -> Plan<'a> {
        let mut plan = Plan {
            parts: Vec::new(),
            stored: batch,
            transformed: self.transform_all(batch),
        };
        if self.transform.is_none() && self.grouping.templates.is_empty() {
            plan.parts.push(Part::Request((0..batch.len()).collect()));
            return plan;
        }
        // What the templates give for this event, and for the one before it.
        let mut texts = vec![String::new(); self.grouping.templates.len()];
        let mut last_texts = texts.clone();
        let mut last: Option<Open> = None;
        let mut others: HashMap<Vec<String>, Open> = HashMap::new();
        let mut last_part_of_key: HashMap<Cow<'_, str>, usize> = HashMap::new();
        for (place, event) in batch.iter().enumerate() {
            // The first part that this event may be in, and afterwards the one that it is in.
            let earliest = match &self.order {
                Order::Free => &mut 0,
                Order::Sequential => &mut plan.parts.len().saturating_sub(1),
                Order::Keyed(key) => last_part_of_key.entry(self.key_of(key, event)).or_default(),
            };
            if let Err(failure) = self.shape(event, &mut texts, plan.transformed.get(place)) {
                *earliest = plan.parts.len();
                plan.parts.push(Part::Rejected(place, failure));
                continue;
            }
            if texts != last_texts {
                if let Some(open) = last {
                    others.insert(last_texts.clone(), open);
                }
                last = others.get(&texts).copied();
                std::mem::swap(&mut texts, &mut last_texts);
            }
            let open = last.filter(|open| open.part >= *earliest);
            let open = open.and_then(|open| self.extended(open, event));
            let open = open.unwrap_or(Open {
                part: plan.parts.len(),
                last_arrival: event.arrival,
                stretches: 1,
            });
            match plan.parts.get_mut(open.part) {
                Some(Part::Request(members)) => members.push(place),
                _ => plan.parts.push(Part::Request(vec![place])),
            }
            *earliest = open.part;
            last = Some(open);
        }
        plan
    }

    /// Events without a key share the empty one. One on which `key` fails never reaches an output.
    fn key_of<'a>(&'a self, key: &Expression, event: &'a Event) -> Cow<'a, str> {
        let text = key.borrowed_text(Record::of(&self.queue, event));
        text.ok().flatten().unwrap_or_default()
    }

    /// The request with `event` in it, if it has room.
    fn extended(&self, open: Open, event: &Event) -> Option<Open> {
        let stretches = open.stretches + usize::from(event.arrival != open.last_arrival + 1);
        let may_be_scattered = !matches!(self.order, Order::Sequential);
        if self.grouping.has_batch_key && may_be_scattered && stretches > MAX_STRETCHES {
            return None;
        }
        Some(Open {
            part: open.part,
            last_arrival: event.arrival,
            stretches,
        })
    }

    /// Renders the templates into `texts`. It fails if one of them does, or if `transform` did.
    fn shape(
        &self,
        event: &Event,
        texts: &mut [String],
        transformed: Option<&Result<Event, Failure>>,
    ) -> Result<(), Failure> {
        for (template, text) in self.grouping.templates.iter().zip(texts) {
            template.render_into(event, text)?;
        }
        match transformed {
            Some(Err(failure)) => Err(failure.clone()),
            _ => Ok(()),
        }
    }

    fn transform_all(&self, batch: &[&Event]) -> Vec<Result<Event, Failure>> {
        let Some(transform) = &self.transform else {
            return Vec::new();
        };
        let transform_one = |event: &&Event| {
            let shaped = self.apply(transform, event)?;
            if self.divides_by_lines && self.has_newline_from_value(transform, event, &shaped) {
                return Err(newline_in_value());
            }
            Ok(shaped)
        };
        let parts = on_every_core(batch.len(), |places| {
            batch[places].iter().map(transform_one).collect::<Vec<_>>()
        });
        parts.into_iter().flatten().collect()
    }

    /// A transform may write several lines of its own. It then writes as many for an event with no newline in it.
    fn has_newline_from_value(
        &self,
        transform: &Expression,
        event: &Event,
        shaped: &Event,
    ) -> bool {
        let lines = count_lines(&shaped.payload);
        if lines == 1 {
            return false;
        }
        match self.apply(transform, &without_newlines(event)) {
            Ok(plain) => count_lines(&plain.payload) < lines,
            Err(_) => true,
        }
    }

    fn apply(&self, transform: &Expression, event: &Event) -> Result<Event, Failure> {
        let mut payload = Vec::new();
        match transform.json(Record::of(&self.queue, event), &mut payload) {
            Ok(true) => {}
            Ok(false) => return Err(Failure::of_event("transform", "it gave no value")),
            Err(why) => return Err(Failure::of_event("transform", &why)),
        }
        let mut format = Format::Json;
        if payload.starts_with(b"\"") {
            let text: String = serde_json::from_slice(&payload).expect("it was written as JSON");
            payload = text.into_bytes();
            format = Format::Lines;
        }
        Ok(Event {
            arrival: event.arrival,
            meta: Meta {
                format,
                packaging: None,
                ..event.meta.clone()
            },
            payload,
        })
    }
}
