//! What `--by` groups letters by.

use crate::cli::console::Console;
use crate::cli::selection::warn_of_slip;
use crate::error::Result;
use crate::event::{MAX_MESSAGE_BYTES, Record};
use crate::expr::{Evaluator, Expression, Purpose};
use crate::queue::GroupKey;

pub enum Grouping {
    Code,
    Cause,
    Value(Evaluator),
}

impl Grouping {
    pub fn of(by: &str, console: &Console) -> Result<Self> {
        Ok(match by {
            "code" => Self::Code,
            "cause" => Self::Cause,
            code => {
                let hint = "write cause, code, or a jq expression like .labels.source";
                let expression = Expression::compile(code, Purpose::Display);
                let expression = expression.map_err(|error| error.context("--by").hint(hint))?;
                warn_of_slip("--by", code, Purpose::Display, console);
                Self::Value(Evaluator::new(expression))
            }
        })
    }

    /// `None` for a record that has no error.
    pub fn key_of(&mut self, record: Record<'_>) -> Result<Option<GroupKey>> {
        let Some(fault) = &record.meta.error else {
            return Ok(None);
        };
        Ok(Some(match self {
            Self::Code => GroupKey::code(fault),
            Self::Cause => GroupKey::cause(fault),
            Self::Value(evaluator) => GroupKey::Value(value_of(evaluator, record)?),
        }))
    }
}

/// The JSON of a record's value, or `null` if the expression fails on it.
fn value_of(evaluator: &mut Evaluator, record: Record<'_>) -> Result<String> {
    let json = evaluator.json(record);
    evaluator.check_limits("--by")?;
    match json {
        Some(json) if json.len() <= MAX_MESSAGE_BYTES => {
            return Ok(String::from_utf8_lossy(&json).into_owned());
        }
        Some(_) => {
            evaluator.count_failure(record.meta.id, "its value is longer than 4 KiB".to_owned())
        }
        None => {}
    }
    Ok("null".to_owned())
}
