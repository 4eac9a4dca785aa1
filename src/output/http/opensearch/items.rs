//! The items of a `_bulk` answer, and whose fault each failure is.
//!
//! The status does not tell: a closed index draws 400, as a bad document does. So it goes by the error's type.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::event::Id;
use crate::output::{Class, Failure};

/// A document's own fault. Elasticsearch 8 has the second where the others have the first.
const MAPPING_ERRORS: [&str; 4] = [
    "mapper_parsing_exception",
    "document_parsing_exception",
    "strict_dynamic_mapping_exception",
    "mapper_exception",
];
/// The faults of an index or a cluster that come under status 400.
const ENDPOINT_ERRORS: [&str; 4] = [
    "index_closed_exception",
    "invalid_index_name_exception",
    "routing_missing_exception",
    "validation_exception",
];
/// The type of many faults of both kinds, which only their words tell apart.
const ILLEGAL_ARGUMENT: &str = "illegal_argument_exception";
const DOCUMENT_WORDS: [&str; 3] = [
    "immense term",
    "cannot be changed from type",
    "can't merge a non object mapping",
];
const ENDPOINT_WORDS: [&str; 3] = [
    "pipeline with id",
    "no write index is defined",
    "op_type of create",
];
/// OpenSearch's and Elasticsearch's words for a document that lacks what a data stream needs.
const NO_TIMESTAMP_WORDS: [&str; 2] = [
    "must contain a single-valued timestamp field",
    "data stream timestamp field [@timestamp] is missing",
];
/// Elasticsearch's words when a time-series stream refuses an id, as it does any that it did not make.
const NO_ID_WORDS: [&str; 1] = ["_id must be unset"];
const VERSION_CONFLICT: &str = "version_conflict_engine_exception";
/// An error with one of these in its type is about a part of the cluster. An id always goes to the same
/// shard, so a probe would blame an event for one that is broken.
const CLUSTER_PARTS: [&str; 4] = ["shard", "node", "transport", "engine_closed"];

#[derive(Deserialize)]
pub struct Item {
    /// A pipeline may have replaced the one that was sent.
    #[serde(rename = "_id")]
    id: Option<String>,
    /// `used` if a data stream refused the document, and put it aside with a success for its status.
    failure_store: Option<String>,
    status: u16,
    error: Option<ItemError>,
}

#[derive(Deserialize)]
pub struct ItemError {
    #[serde(rename = "type")]
    pub kind: String,
    reason: Option<String>,
    caused_by: Option<Box<ItemError>>,
}

/// What is known about a failed item, apart from its error.
#[derive(Clone, Copy)]
pub struct Circumstances {
    pub event_chose_index: bool,
    /// Whether the same index took another document of the request.
    pub index_works: bool,
}

/// The items, as far as they can be read. An answer that is too long has lost its end.
pub fn read(body: &[u8]) -> Vec<Item> {
    const KEY: &[u8] = b"\"items\"";
    let mut items = Vec::new();
    let after_key = memchr::memmem::find(body, KEY).map(|at| &body[at + KEY.len()..]);
    let after = |text: &[u8], mark: u8| {
        let rest = text.trim_ascii_start().strip_prefix(&[mark])?;
        Some(body.len() - rest.len())
    };
    let mut next = after_key
        .and_then(|rest| after(rest, b':'))
        .and_then(|at| after(&body[at..], b'['));
    while let Some(at) = next {
        // Each has one entry, under the name of its action.
        let mut values =
            serde_json::Deserializer::from_slice(&body[at..]).into_iter::<BTreeMap<&str, Item>>();
        let Some(Ok(entry)) = values.next() else {
            break;
        };
        items.extend(entry.into_values());
        next = after(&body[at + values.byte_offset()..], b',');
    }
    items
}

impl ItemError {
    fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |cause| cause.caused_by.as_deref())
    }

    fn says_any(&self, phrases: &[&str]) -> bool {
        let mut reasons = self.chain().filter_map(|cause| cause.reason.as_deref());
        reasons.any(|reason| phrases.iter().any(|phrase| reason.contains(phrase)))
    }
}

impl Item {
    /// `created` is the id that was sent, if the action was `create`. A conflict with that id is a resend of what
    /// is stored already. One with another id may be with another event's document.
    pub fn is_stored(&self, created: Option<Id>) -> bool {
        let Some(error) = &self.error else {
            return (200..300).contains(&self.status) && !self.is_in_failure_store();
        };
        let is_own = |sent: Id| self.id.as_ref().is_none_or(|id| *id == sent.to_string());
        error.kind == VERSION_CONFLICT && created.is_some_and(is_own)
    }

    fn is_in_failure_store(&self) -> bool {
        self.failure_store.as_deref() == Some("used")
    }

    /// `product` begins the failure's code.
    pub fn failure(&self, product: &str, circumstances: Circumstances) -> Failure {
        let Some(error) = &self.error else {
            if self.is_in_failure_store() {
                let what = "the data stream refused the document; its failure store has the reason";
                return Failure::new(Class::Rejected, format!("{product}:failure_store"), what);
            }
            let what = format!("status {} for the document, with no reason", self.status);
            return Failure::new(self.class_by_status(), format!("{product}:unknown"), what);
        };
        let code = format!("{product}:{}", error.kind);
        let reasons = error.chain().filter_map(|cause| cause.reason.clone());
        let failure = Failure::new(self.class(error, circumstances), code, &error.kind);
        let advice = if error.says_any(&NO_TIMESTAMP_WORDS) {
            "transform can add @timestamp"
        } else if error.says_any(&NO_ID_WORDS) {
            "a time-series stream makes its own ids; add ?pipeline=NAME to the URL, \
             for an ingest pipeline that removes the field _id"
        } else {
            ""
        };
        failure.because(reasons).because([advice.to_owned()])
    }

    fn class_by_status(&self) -> Class {
        match self.status {
            401 | 403 | 404 | 408 | 429 | 502..=504 => Class::Unavailable,
            _ => Class::Unexplained,
        }
    }

    fn class(&self, error: &ItemError, circumstances: Circumstances) -> Class {
        // What a fault in the settings would do to every document.
        let unless_all_fail = if circumstances.index_works {
            Class::Rejected
        } else {
            Class::Unexplained
        };
        match (self.status, error.kind.as_str()) {
            _ if error.says_any(&NO_ID_WORDS) => Class::Unavailable,
            (400, _) if error.says_any(&NO_TIMESTAMP_WORDS) => unless_all_fail,
            (400, kind) if MAPPING_ERRORS.contains(&kind) => Class::Rejected,
            (400, kind) if ENDPOINT_ERRORS.contains(&kind) => Class::Unavailable,
            (400, ILLEGAL_ARGUMENT) if error.says_any(&DOCUMENT_WORDS) => Class::Rejected,
            (400, ILLEGAL_ARGUMENT) if error.says_any(&ENDPOINT_WORDS) => Class::Unavailable,
            (400, ILLEGAL_ARGUMENT) | (_, "fail_processor_exception") => unless_all_fail,
            (400, _) => Class::Unexplained,
            (_, "index_not_found_exception" | "security_exception")
                if circumstances.event_chose_index =>
            {
                Class::Unexplained
            }
            (_, kind) if CLUSTER_PARTS.iter().any(|part| kind.contains(part)) => Class::Unavailable,
            _ => self.class_by_status(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_that_ends_anywhere_gives_the_items_before_its_end() {
        let item = r#"{ "create" : { "status" : 400, "error": {"type": "x", "reason": "}},"} } }"#;
        let start = r#"{ "errors" : true, "items" : [ "#;
        let body = format!("{start}{item} ,{item} ] }}");
        let ends = [start.len() + item.len(), start.len() + 2 * item.len() + 2];
        for length in 0..=body.len() {
            let whole = ends.iter().filter(|end| **end <= length).count();
            assert_eq!(read(&body.as_bytes()[..length]).len(), whole, "{length}");
        }
    }
}
