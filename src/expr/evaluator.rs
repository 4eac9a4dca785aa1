//! Running one expression over many records, as `--where` and `--by` do.

use std::collections::HashMap;

use super::expression::Expression;
use super::limits::Exceeded;
use super::program::Failure;
use super::projection::Projected;
use crate::error::{Error, Result};
use crate::event::{Body, Id, Record};

const MAX_CACHED_ANSWERS: usize = 4096;
const MAX_CACHED_INPUT_BYTES: usize = 256;

/// The records that an expression failed on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failures {
    pub count: u64,
    pub first: Id,
    pub first_error: String,
}

/// Counts the records that its expression fails on, and stops at the first that takes it past a limit.
pub struct Evaluator {
    expression: Expression,
    input: Projected,
    /// The answers for the first inputs. The fields that people filter on mostly have few values, and jaq is slow to start.
    answers: HashMap<Vec<u8>, bool>,
    pub failures: Option<Failures>,
    /// An expression that went past a limit would most likely do so on every record, so it runs no more.
    stopped_at: Option<(Id, Exceeded)>,
}

impl Evaluator {
    pub fn new(expression: Expression) -> Self {
        Self {
            expression,
            input: Projected::default(),
            answers: HashMap::new(),
            failures: None,
            stopped_at: None,
        }
    }

    /// Whether the payload is all of the record that the expression looks at.
    pub fn sees_only_payload(&self) -> bool {
        self.expression.projection().only("payload").is_some()
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped_at.is_some()
    }

    /// An error if the expression, which `option` gave, has gone past a limit.
    pub fn check_limits(&self, option: &str) -> Result<()> {
        let Some((id, exceeded)) = self.stopped_at else {
            return Ok(());
        };
        let message = format!("{option} was stopped at the record {id}: {exceeded}");
        Err(Error::failed(message))
    }

    /// The output as compact JSON. `None` if there is none, it is null, or the expression fails.
    pub fn json(&mut self, record: Record<'_>) -> Option<Vec<u8>> {
        if self.is_stopped() {
            return None;
        }
        let mut json = Vec::new();
        match self.expression.write(record, &mut json) {
            Ok(has_value) => has_value.then_some(json),
            Err(failure) => {
                self.note(record.meta.id, failure);
                None
            }
        }
    }

    /// Every output as compact JSON, null included. There are none if the expression fails.
    pub fn all_json(&mut self, record: Record<'_>) -> Vec<Vec<u8>> {
        if self.is_stopped() {
            return Vec::new();
        }
        self.expression.outputs(record).unwrap_or_else(|failure| {
            self.note(record.meta.id, failure);
            Vec::new()
        })
    }

    /// As jq's `select` would: whether any output is neither false nor null. A failure is false.
    pub fn accepts(&mut self, record: Record<'_>) -> bool {
        self.expression.projection().fill(&mut self.input, record);
        self.accepts_input(record.meta.id)
    }

    /// The same, for an expression that sees only the payload.
    pub fn accepts_payload(&mut self, id: Id, payload: Body<'_>) -> bool {
        let projection = self.expression.projection();
        projection.fill_from_payload(&mut self.input, payload);
        self.accepts_input(id)
    }

    fn accepts_input(&mut self, id: Id) -> bool {
        if self.is_stopped() {
            return false;
        }
        let input = &self.input.json;
        let is_short = input.len() <= MAX_CACHED_INPUT_BYTES;
        if is_short && let Some(answer) = self.answers.get(input) {
            return *answer;
        }
        match self.expression.is_true_for(input) {
            Ok(answer) => {
                if is_short && self.answers.len() < MAX_CACHED_ANSWERS {
                    self.answers.insert(input.clone(), answer);
                }
                answer
            }
            Err(failure) => {
                self.note(id, failure);
                false
            }
        }
    }

    fn note(&mut self, id: Id, failure: Failure) {
        match failure {
            Failure::Error(why) => self.count_failure(id, why),
            Failure::Exceeded(exceeded) => self.stopped_at = Some((id, exceeded)),
        }
    }

    pub fn count_failure(&mut self, id: Id, why: String) {
        let failures = self.failures.get_or_insert(Failures {
            count: 0,
            first: id,
            first_error: why,
        });
        failures.count += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{Format, Lane, Meta};
    use crate::expr::Purpose;
    use crate::expr::projection::Projection;

    #[test]
    fn leaving_out_what_a_filter_cannot_see_never_changes_its_answer() {
        let narrow = [
            ".payload.a == 1",
            ".payload.a.b > 1 and .tries == 0",
            ".payload.a | length == 2",
            ".payload[.labels.key] == 1",
            ".payload.l[.payload.a:] == [2]",
            r#""\(.payload.a)-\(.lane)" == "1-dead""#,
            r#".payload."a"?.b // false"#,
            "[.payload.a, .payload.l[]?] | add == 4",
            "{(.lane): .payload.a} == {dead: 1}",
            "(.payload | keys | length) == 2 or .payload.a == null",
            "select(.payload.a) | .tries == 0",
            "{tries} == {tries: 0}",
            ".payload | {a, next: (.a + 1)} == {a: 1, next: 2}",
            ".payload | select(.a == 1) | .l[.a] == 2",
            ".payload | select(.a == 1) | length == 2",
            ".payload.a? | .b | . == 2",
            ".payload.a.b | true",
            ".payload | if .a == 1 then .l[0] == 1 elif .b then empty else .a.c end",
        ];
        let whole = [
            ".payload.a as $a | .payload.l[0] == $a",
            "select(.payload.a) | length > 3",
            "if .payload.a then false end",
            "[..] | length > 12",
            "length > 3",
            r#"{"\(.lane)"} == {dead: null}"#,
        ];
        let payloads = [
            r#"{"a":1,"l":[1,2]}"#,
            r#"{ "a" : {"b":2,"c":3} }"#,
            r#"{"a":2,"a":1}"#,
            r#"{"\u0061":1,"b":2}"#,
            r#"{"a":"ab"}"#,
            "[1]",
            "\"text\"",
            "null",
        ];
        let meta = Meta::new(Format::Json, [("key".into(), "a".into())].into());
        for code in narrow.into_iter().chain(whole) {
            let evaluator =
                |code: &str| Evaluator::new(Expression::compile(code, Purpose::Search).unwrap());
            let is_whole = |it: &Evaluator| matches!(it.expression.projection(), Projection::Whole);
            let mut projected = evaluator(code);
            assert_eq!(is_whole(&projected), whole.contains(&code), "{code}");
            let mut plain = evaluator(&format!(". | {code}"));
            assert!(is_whole(&plain), "{code}");
            let records = payloads.map(|payload| Record {
                queue: "q",
                lane: Lane::Dead,
                meta: &meta,
                payload: payload.as_bytes(),
            });
            let answers = |jq: &mut Evaluator| {
                (
                    [records, records].map(|all| all.map(|record| jq.accepts(record))),
                    jq.failures.clone(),
                )
            };
            assert_eq!(answers(&mut projected), answers(&mut plain), "{code}");
            assert!(
                records.iter().any(|record| plain.accepts(*record)),
                "{code}"
            );
        }
    }
}
