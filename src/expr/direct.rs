//! Working out an expression that only picks, compares and adds up fields, without jaq's chains of iterators.
//!
//! It uses the operations that jaq would. Where one fails, it gives up and jaq runs, so errors are jaq's own.

use jaq_core::ValT;
use jaq_core::load::parse::BinaryOp;
use jaq_core::ops::{Cmp, Math};
use jaq_json::Val;

use super::projection::{constant_path, constant_text};
use super::syntax::Term;
use super::value::Value;

/// A deeper expression is left to jaq, which has limits for it.
const MAX_DEPTH: usize = 8;

/// An expression that has exactly one output, unless it fails.
pub enum Direct {
    Integer(isize),
    Text(String),
    /// The value at these keys, or what the second part makes of it.
    Path(Vec<String>, Option<Box<Self>>),
    Object(Vec<(String, Self)>),
    Equality(Cmp, Box<[Self; 2]>),
    /// It works only on numbers, which cannot grow far.
    Sum(Math, Box<[Self; 2]>),
}

impl Direct {
    pub fn of(term: &Term<'_>) -> Option<Self> {
        Self::within(MAX_DEPTH, term)
    }

    fn within(depth: usize, term: &Term<'_>) -> Option<Self> {
        let inner = |term: &Term<'_>| Self::within(depth.checked_sub(1)?, term);
        let both = |left, right| Some(Box::new([inner(left)?, inner(right)?]));
        let keys = |term| {
            Some(
                constant_path(term)?
                    .into_iter()
                    .map(str::to_owned)
                    .collect(),
            )
        };
        Some(match term {
            Term::Num(digits) => Self::Integer(digits.parse().ok()?),
            Term::Str(..) => Self::Text(constant_text(term)?.to_owned()),
            Term::Path(..) => Self::Path(keys(term)?, None),
            Term::BinOp(left, BinaryOp::Pipe(None), right) => {
                Self::Path(keys(left)?, Some(Box::new(inner(right)?)))
            }
            Term::BinOp(left, BinaryOp::Cmp(test @ (Cmp::Eq | Cmp::Ne)), right) => {
                Self::Equality(*test, both(left, right)?)
            }
            Term::BinOp(left, BinaryOp::Math(sign @ (Math::Add | Math::Sub)), right) => {
                Self::Sum(*sign, both(left, right)?)
            }
            Term::Obj(entries) => {
                let mut fields = Vec::new();
                for (key, value) in entries {
                    let key = constant_text(key)?.to_owned();
                    let value = match value {
                        Some(value) => inner(value)?,
                        None => Self::Path(vec![key.clone()], None),
                    };
                    fields.push((key, value));
                }
                Self::Object(fields)
            }
            _ => return None,
        })
    }

    /// `None` if jaq must decide.
    pub fn output(&self, input: &Value) -> Option<Value> {
        match self {
            Self::Integer(integer) => Some(Value::from(*integer)),
            Self::Text(text) => Some(Value::from(text.clone())),
            Self::Path(keys, next) => {
                let mut value = input.clone();
                for key in keys {
                    value = value.index(&Value::from(key.clone())).ok()?;
                }
                match next {
                    Some(next) => next.output(&value),
                    None => Some(value),
                }
            }
            Self::Object(fields) => {
                let mut entries = Vec::with_capacity(fields.len());
                for (key, field) in fields {
                    entries.push((Value::from(key.clone()), field.output(input)?));
                }
                Value::from_map(entries).ok()
            }
            Self::Equality(test, sides) => {
                let [left, right] = [sides[0].output(input)?, sides[1].output(input)?];
                Some(Value::from(test.run(&left, &right)))
            }
            Self::Sum(sign, sides) => match [sides[0].output(input)?, sides[1].output(input)?] {
                [left @ Value(Val::Num(_)), right @ Value(Val::Num(_))] => {
                    sign.run(left, right).ok()
                }
                _ => None,
            },
        }
    }
}
