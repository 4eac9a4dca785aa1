//! The `_bulk` API of Elasticsearch and OpenSearch, which answers 200 even when it refuses items.
//!
//! Here the events are the user's own bulk text, so items cannot be resent one by one.

use std::collections::BTreeMap;

use serde::Deserialize;
use url::Url;

use super::answer::{Answer, RuleNeeds};
use crate::output::{Class, Outcome, Outcomes};

#[derive(Deserialize)]
struct Report {
    /// Each has one entry, under the name of its action.
    items: Vec<BTreeMap<String, Item>>,
}

#[derive(Deserialize)]
struct Item {
    status: u16,
    error: Option<serde_json::Value>,
    failure_store: Option<String>,
}

impl Item {
    /// A data stream refused the document and put it aside, which does not count among the answer's `errors`.
    fn is_set_aside(&self) -> bool {
        self.failure_store.as_deref() == Some("used")
    }
}

/// None if the answer cannot be read to its end.
fn items_of(answer: &Answer) -> Vec<Item> {
    let Ok(report) = serde_json::from_slice::<Report>(&answer.body) else {
        return Vec::new();
    };
    report
        .items
        .into_iter()
        .flat_map(BTreeMap::into_values)
        .collect()
}

fn has_set_any_aside(answer: &Answer) -> bool {
    memchr::memmem::find(&answer.body, b"\"failure_store\"").is_some()
        && items_of(answer).iter().any(Item::is_set_aside)
}

pub fn is_bulk_url(url: &Url) -> bool {
    url.path().trim_end_matches('/').ends_with("/_bulk")
}

/// The outcomes of a request of this many events that was answered with a 2xx.
pub fn outcomes(answer: &Answer, events: usize, rules: &RuleNeeds) -> Outcomes {
    match has_errors(&answer.body) {
        Some(true) => refused(answer, events, rules),
        _ if has_set_any_aside(answer) => refused(answer, events, rules),
        None if answer.is_cut_short => answer.cut_short().into(),
        _ => answer.outcome(rules).into(),
    }
}

/// `errors` comes before the items, so it is found even in the start of a long answer.
fn has_errors(body: &[u8]) -> Option<bool> {
    const KEY: &[u8] = b"\"errors\"";
    let after_key = &body[memchr::memmem::find(body, KEY)? + KEY.len()..];
    let value = after_key.trim_ascii_start().strip_prefix(b":")?;
    Some(value.trim_ascii_start().first()? == &b't')
}

fn refused(answer: &Answer, events: usize, rules: &RuleNeeds) -> Outcomes {
    let items = items_of(answer);
    let failed: Vec<&Item> = items
        .iter()
        .filter(|item| item.error.is_some() || item.status >= 400 || item.is_set_aside())
        .collect();
    let none_stored = !items.is_empty() && failed.len() == items.len();
    let is_busy = |item: &&Item| item.status == 429 || item.status >= 500;
    let class = if !none_stored || items.iter().any(Item::is_set_aside) {
        // A resend would store the other items again.
        Class::Rejected
    } else if events == 1 && !failed.iter().all(is_busy) {
        Class::Unexplained
    } else {
        // Splitting a batch to find a cause could part an action from its document.
        Class::Unavailable
    };
    let count = if failed.is_empty() {
        "some".to_owned()
    } else {
        format!("{} of {}", failed.len(), items.len())
    };
    let mut failure = answer.failure(class, rules);
    failure.causes[0] += &format!(
        ", but {count} items were refused, and any others are stored; \
         resending only those takes an opensearch+ or elasticsearch+ output"
    );
    if let Some(error) = failed.iter().find_map(|item| item.error.as_ref()) {
        failure.causes.truncate(1);
        failure.causes.push(error.to_string());
    }
    if class != Class::Rejected {
        return failure.into();
    }
    // Each event has a failure of its own, since one that they shared would have the batch split and resent.
    if events > 1 {
        failure.body = None;
        let quoted = failure.causes.last_mut().expect("there is a cause");
        quoted.truncate(quoted.floor_char_boundary(1024));
    }
    Outcomes::Runs(vec![(1, Outcome::Failed(failure)); events])
}
