//! Numbers. One that is only passed on keeps its digits, and integers stay exact. Any other that is computed is a
//! 64-bit float, as in jq.

use std::borrow::Cow;

use jaq_json::{Num, Val};
use jaq_std::ValT as _;
use serde::de::IgnoredAny;

/// Every whole number below this is exact as a float, and no other is rounded to it.
const MAX_EXACT: usize = 1 << 53;
/// A whole number of up to this many digits has no exponent, so that it can go where a 64-bit integer is wanted.
const MAX_INTEGER_DIGITS: i32 = 20;
/// jq writes an exponent in place of more zeros than these.
const MAX_TRAILING_ZEROS: i32 = 15;
const MAX_LEADING_ZEROS: i32 = 3;
/// For a number that it has not computed, jq writes no exponent from this one up to 0.
const MIN_PLAIN_EXPONENT: i64 = -6;

/// The result of a calculation. An integer is never rounded.
pub fn computed(number: Num) -> Val {
    match number {
        Num::Int(_) | Num::BigInt(_) => number.as_isize().map_or(Val::Num(number), Val::from),
        _ => from_float(to_float(&number)),
    }
}

/// It is an integer if it is whole and cannot have been rounded.
pub fn from_float(float: f64) -> Val {
    if float.fract() == 0.0 && float.abs() < MAX_EXACT as f64 {
        Val::from(float as isize)
    } else {
        Val::from(float)
    }
}

pub fn to_float(number: &Num) -> f64 {
    Val::Num(number.clone()).as_f64().unwrap_or(f64::NAN)
}

/// Reads a decimal number. It keeps its spelling if JSON allows that, which is not so for `.5` or `+1.5`.
pub fn parse(text: &str) -> Option<Val> {
    let is_allowed = |byte: u8| byte.is_ascii_digit() || b"+-.eE".contains(&byte);
    if !text.bytes().all(is_allowed) {
        return None;
    }
    if let Some(integer) = Num::from_str_radix(text, 10) {
        return Some(Val::Num(integer));
    }
    let float = text.parse().ok()?;
    Some(match serde_json::from_str::<IgnoredAny>(text) {
        Ok(_) => Val::Num(Num::Dec(text.to_owned().into())),
        Err(_) => from_float(float),
    })
}

/// As jq does, this gives `null` for NaN and the largest float for infinity.
pub fn digits_of(number: &Num) -> Cow<'_, str> {
    match number {
        Num::Dec(digits) => digits.as_str().into(),
        Num::Float(float) if float.is_nan() => "null".into(),
        Num::Float(float) => digits_of_float(float.clamp(f64::MIN, f64::MAX)).into(),
        integer => integer.to_string().into(),
    }
}

/// How jq spells a number that was written with an exponent: `100e-2` is `1.00`, and `15e2` is `1.5E+3`.
pub fn respelled(text: &str) -> Option<String> {
    let (mantissa, exponent) = text.split_once(['e', 'E'])?;
    let (sign, mantissa) = mantissa.split_at(usize::from(mantissa.starts_with('-')));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    let digits = match digits.trim_start_matches('0') {
        "" => "0",
        significant => significant,
    };
    let exponent_of_last = i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64;
    let exponent_of_first = exponent_of_last + digits.len() as i64 - 1;
    let with_point = |position: usize| match digits.split_at(position) {
        (whole, "") => format!("{sign}{whole}"),
        (whole, fraction) => format!("{sign}{whole}.{fraction}"),
    };
    Some(
        if exponent_of_last > 0 || exponent_of_first < MIN_PLAIN_EXPONENT {
            format!("{}E{exponent_of_first:+}", with_point(1))
        } else if exponent_of_first >= 0 {
            with_point(exponent_of_first as usize + 1)
        } else {
            let zeros = "0".repeat((-exponent_of_first - 1) as usize);
            format!("{sign}0.{zeros}{digits}")
        },
    )
}

fn digits_of_float(float: f64) -> String {
    if (1e-4..1e16).contains(&float.abs()) {
        return float.to_string();
    }
    let scientific = format!("{float:e}");
    let (mantissa, exponent) = scientific.split_once('e').expect("it has an exponent");
    let exponent: i32 = exponent.parse().expect("an exponent is an integer");
    let digits = mantissa.bytes().filter(u8::is_ascii_digit).count() as i32;
    let before_point = exponent + 1;
    let max_before_point = MAX_INTEGER_DIGITS.max(digits + MAX_TRAILING_ZEROS);
    if (-MAX_LEADING_ZEROS..=max_before_point).contains(&before_point) {
        float.to_string()
    } else {
        format!("{mantissa}e{exponent:+03}")
    }
}
