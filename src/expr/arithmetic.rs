//! jq's arithmetic operators, with its errors.

use std::collections::BinaryHeap;

use jaq_json::{Num, Val};
use jaq_std::ValT as _;

use super::json::describe;
use super::number::{computed, from_float, to_float};

pub fn add(left: Val, right: Val) -> Result<Val, String> {
    match (left, right) {
        (Val::Num(left), Val::Num(right)) => Ok(computed(left + right)),
        (Val::Null, other) | (other, Val::Null) => Ok(other),
        (left @ Val::TStr(_), right @ Val::TStr(_))
        | (left @ Val::Arr(_), right @ Val::Arr(_))
        | (left @ Val::Obj(_), right @ Val::Obj(_)) => (left + right).map_err(text_of),
        (left, right) => Err(mismatch(&left, &right, "cannot be added")),
    }
}

pub fn subtract(left: Val, right: Val) -> Result<Val, String> {
    match (left, right) {
        (Val::Num(left), Val::Num(right)) => Ok(computed(left - right)),
        (Val::Arr(items), Val::Arr(unwanted)) => {
            let unwanted = sorted(unwanted.iter());
            let is_kept = |item: &&Val| unwanted.binary_search(item).is_err();
            Ok(items.iter().filter(is_kept).cloned().collect())
        }
        (left, right) => Err(mismatch(&left, &right, "cannot be subtracted")),
    }
}

pub fn multiply(left: Val, right: Val) -> Result<Val, String> {
    match (left, right) {
        (Val::Num(left), Val::Num(right)) => Ok(computed(left * right)),
        (Val::TStr(text), Val::Num(times)) | (Val::Num(times), Val::TStr(text)) => {
            let times = to_float(&times);
            if times >= 0.0 {
                Ok(Val::utf8_str(text.repeat(times as usize)))
            } else {
                Ok(Val::Null)
            }
        }
        (left @ Val::Obj(_), right @ Val::Obj(_)) => (left * right).map_err(text_of),
        (left, right) => Err(mismatch(&left, &right, "cannot be multiplied")),
    }
}

pub fn divide(left: Val, right: Val) -> Result<Val, String> {
    if let (Some(dividend), Some(divisor)) = (left.as_f64(), right.as_f64()) {
        if divisor == 0.0 {
            let why = "cannot be divided because the divisor is zero";
            return Err(mismatch(&left, &right, why));
        }
        return Ok(from_float(dividend / divisor));
    }
    if left.is_utf8_str() && right.is_utf8_str() {
        return (left / right).map_err(text_of);
    }
    Err(mismatch(&left, &right, "cannot be divided"))
}

/// jq drops the fractions of both numbers first.
pub fn remainder(left: Val, right: Val) -> Result<Val, String> {
    let (Val::Num(dividend), Val::Num(divisor)) = (&left, &right) else {
        return Err(mismatch(&left, &right, "cannot be divided (remainder)"));
    };
    let (Some(dividend), Some(divisor)) = (truncated(dividend), truncated(divisor)) else {
        return Ok(Val::from(f64::NAN));
    };
    if divisor == Num::Int(0) {
        let why = "cannot be divided (remainder) because the divisor is zero";
        return Err(mismatch(&left, &right, why));
    }
    Ok(computed(dividend % divisor))
}

/// NaN has no whole part.
fn truncated(number: &Num) -> Option<Num> {
    if let Num::Int(_) | Num::BigInt(_) = number {
        return Some(number.clone());
    }
    let float = to_float(number);
    (!float.is_nan()).then_some(Num::Int(float as isize))
}

pub fn negate(value: Val) -> Result<Val, String> {
    match value {
        // A negative literal is a negation, and a long id must keep its digits.
        Val::Num(integer @ (Num::Int(_) | Num::BigInt(_))) => Ok(Val::Num(-integer)),
        Val::Num(fraction) => Ok(computed(-fraction)),
        other => Err(format!("{} cannot be negated", describe(&other))),
    }
}

pub fn mismatch(left: &Val, right: &Val, problem: &str) -> String {
    format!("{} and {} {problem}", describe(left), describe(right))
}

fn text_of(error: jaq_json::Error) -> String {
    error.to_string()
}

/// The standard sort panics if the order is not total, and NaN is less than itself. A heap does not mind.
pub fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.collect::<BinaryHeap<_>>().into_sorted_vec()
}
