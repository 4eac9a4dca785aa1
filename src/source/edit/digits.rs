//! Giving back the digits that a tool rounded off on the way to an edit.
//!
//! jq 1.6 and JavaScript hold each number as a double, so they print 1234567890123456789 as
//! 1234567890123456800. A number is taken for a rounding only if it is exactly what such a tool
//! prints. Any other change, even of the last digit, was meant.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{check_payload, is_same_json, or_unchanged};
use crate::error::Result;
use crate::event::{Event, Format, clip};
use crate::queue::{Correction, Edits, Queue};
use crate::source::stream::json;

/// A double holds any number of this many digits.
const EXACT_DIGITS: usize = 15;

/// Corrections that came through a program which may have rounded their numbers.
pub struct KeepingDigits<'a> {
    pub edits: &'a dyn Edits,
    /// How many letters have had digits given back.
    pub restored: &'a Cell<u64>,
}

impl KeepingDigits<'_> {
    fn restore(
        &self,
        mut correction: Correction,
        letter: &Event,
        queue: &Queue,
    ) -> Result<Correction, String> {
        let Some((Format::Json, given)) = &correction.payload else {
            return Ok(correction);
        };
        let old = String::from_utf8_lossy(&letter.payload);
        let new = keep_digits(&old, &String::from_utf8_lossy(given))?.into_bytes();
        if new != *given {
            correction.payload = if is_same_json(letter, &new) {
                None
            } else {
                Some(check_payload(Format::Json, &new, queue)?)
            };
            self.restored.set(self.restored.get() + 1);
        }
        Ok(correction)
    }
}

impl Edits for KeepingDigits<'_> {
    fn correction_for(
        &self,
        queue: &Queue,
        letter: &Event,
        warn: &mut dyn FnMut(&str),
    ) -> Result<Correction> {
        let correction = self.edits.correction_for(queue, letter, warn)?;
        let restored = self.restore(correction, letter, queue);
        Ok(or_unchanged(restored, letter, warn))
    }
}

/// `new`, which is valid JSON, with each rounding of a number in `old` replaced by that number.
/// It is an error if a rounding could stand for several.
fn keep_digits(old: &str, new: &str) -> Result<String, String> {
    let mut by_rounding: HashMap<Decimal, BTreeSet<&str>> = HashMap::new();
    let mut is_any_at_risk = false;
    for number in numbers(old) {
        let (value, rounding) = (Decimal::of(number), rounding_of(number));
        is_any_at_risk |= rounding != value || value.is_long();
        by_rounding.entry(rounding).or_default().insert(number);
    }
    if !is_any_at_risk {
        return Ok(new.to_owned());
    }
    let mut predecessors = Predecessors::new();
    find_predecessors(old, new, true, &mut predecessors);
    let survivors: HashSet<&str> = numbers(new).collect();
    replace_numbers(new, |number| {
        let value = Decimal::of(number);
        let Some(candidates) = by_rounding.get(&value) else {
            return Ok(number.to_owned());
        };
        let is_sole = candidates.len() == 1;
        let original = match predecessors.get(&number.as_ptr()) {
            Some(before) if candidates.contains(before.number) && (before.is_sure || is_sole) => {
                before.number
            }
            // A short number in a new place is more likely typed than moved there.
            _ if !value.is_long() => number,
            _ => {
                let mut lost = candidates.iter().filter(|it| !survivors.contains(*it));
                match lost.find(|it| is_spoilt(it, number)) {
                    None => number,
                    Some(original) if is_sole => original,
                    Some(_) => return Err(ambiguity(number)),
                }
            }
        };
        let kept = if is_spoilt(original, number) {
            original
        } else {
            number
        };
        Ok(kept.to_owned())
    })
}

fn ambiguity(number: &str) -> String {
    format!(
        "{} is the rounding of several of its numbers; --jq keeps their digits",
        clip(number, 80)
    )
}

/// Whether `rounding` has another value than `original`, or has made a long number look inexact.
/// Other changes of spelling, as from `3.0` to `3`, may be the point of the edit.
fn is_spoilt(original: &str, rounding: &str) -> bool {
    let has_exponent = |number: &str| number.contains(['e', 'E']);
    let value = Decimal::of(original);
    value != Decimal::of(rounding)
        || (value.is_long() && has_exponent(rounding) && !has_exponent(original))
}

/// What tools print for the nearest double: the fewest digits that identify it. Of two such
/// spellings that are equally near, serde_json chooses the even one, as jq and JavaScript do.
fn rounding_of(number: &str) -> Decimal {
    Decimal::of(&Value::from(nearest_double(number)).to_string())
}

fn nearest_double(number: &str) -> f64 {
    let double: f64 = number.parse().unwrap_or_default();
    double.clamp(f64::MIN, f64::MAX)
}

/// A number's exact value, whatever its spelling: `0.DIGITS` times ten to the `exponent`.
#[derive(Default, PartialEq, Eq, Hash)]
struct Decimal {
    is_negative: bool,
    digits: String,
    exponent: i64,
}

impl Decimal {
    fn of(number: &str) -> Self {
        let unsigned = number.trim_start_matches('-');
        let (mantissa, power) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all_digits = [whole, fraction].concat();
        let significant = all_digits.trim_start_matches('0');
        if significant.is_empty() {
            return Self::default();
        }
        let point = significant.len() as i64 - fraction.len() as i64;
        Self {
            is_negative: number.starts_with('-'),
            digits: significant.trim_end_matches('0').to_owned(),
            exponent: point.saturating_add(power.parse().unwrap_or(i64::MAX)),
        }
    }

    fn is_long(&self) -> bool {
        self.digits.len() > EXACT_DIGITS || self.exponent > EXACT_DIGITS as i64
    }
}

/// What the old payload has in the place of a value of the new one.
struct Predecessor<'a> {
    number: &'a str,
    /// False inside an array that has changed, whose items may have changed places.
    is_sure: bool,
}

/// By the address of the value in the new payload.
type Predecessors<'a> = HashMap<*const u8, Predecessor<'a>>;

fn find_predecessors<'a>(old: &'a str, new: &str, is_sure: bool, found: &mut Predecessors<'a>) {
    if let (Some(old_fields), Some(new_fields)) = (fields(old), fields(new)) {
        for (name, value) in new_fields {
            if let Some(before) = old_fields.get(&name) {
                find_predecessors(before.get(), value.get(), is_sure, found);
            }
        }
    } else if let (Some(old_items), Some(new_items)) = (items(old), items(new)) {
        let is_sure = is_sure && as_doubles(old).is_some_and(|old| Some(old) == as_doubles(new));
        for (before, item) in old_items.into_iter().zip(new_items) {
            find_predecessors(before.get(), item.get(), is_sure, found);
        }
    } else {
        found.insert(
            new.as_ptr(),
            Predecessor {
                number: old,
                is_sure,
            },
        );
    }
}

fn fields(json: &str) -> Option<BTreeMap<String, &RawValue>> {
    serde_json::from_str(json).ok()
}

fn items(json: &str) -> Option<Vec<&RawValue>> {
    serde_json::from_str(json).ok()
}

/// A value as a tool that rounds would see it.
fn as_doubles(json: &str) -> Option<Value> {
    let rounded = replace_numbers(json, |number| Ok(format!("{:e}", nearest_double(number))));
    serde_json::from_str(&rounded.ok()?).ok()
}

/// The text need not be valid JSON, since an edit may be what makes it so.
fn numbers(text: &str) -> impl Iterator<Item = &str> {
    json::bare_words(text).filter(|word| {
        word.starts_with(|first: char| first == '-' || first.is_ascii_digit())
            && serde_json::from_str::<IgnoredAny>(word).is_ok()
    })
}

fn replace_numbers(
    json: &str,
    replacement: impl Fn(&str) -> Result<String, String>,
) -> Result<String, String> {
    let mut replaced = String::with_capacity(json.len());
    let mut copied = 0;
    for number in numbers(json) {
        let start = number.as_ptr().addr() - json.as_ptr().addr();
        replaced += &json[copied..start];
        replaced += &replacement(number)?;
        copied = start + number.len();
    }
    Ok(replaced + &json[copied..])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `A` and `B` are two ids that both round to `R`.
    fn spelt(json: &str) -> String {
        json.replace('A', "1234567890123456789")
            .replace('B', "1234567890123456790")
            .replace('R', "1234567890123456800")
    }

    fn kept(old: &str, new: &str) -> Result<String, String> {
        keep_digits(&spelt(old), &spelt(new))
    }

    #[test]
    fn a_rounding_gets_its_digits_back() {
        for (old, new, expected) in [
            ("A", "R", "A"),
            (
                "1125899906842624.25",
                "1125899906842624.2",
                "1125899906842624.25",
            ),
            ("[-A]", "[-1.2345678901234568e+18]", "[-A]"),
            (r#"{"a":A}"#, r#"{"b": [R, "R"]}"#, r#"{"b": [A, "R"]}"#),
            (r#"{"a":A,"b":B}"#, r#"{"b":R,"a":R}"#, r#"{"b":B,"a":A}"#),
            ("[A, R, B]", "[R,R,R]", "[A,R,B]"),
            (r#"[{"a":A}]"#, r#"[0,{"a":R}]"#, r#"[0,{"a":A}]"#),
            ("{'a': A,}", r#"{"a":R}"#, r#"{"a":A}"#),
            (
                "[0.1000000000000000001]",
                "[0.1,0.1]",
                "[0.1000000000000000001,0.1]",
            ),
            ("10000000000000000000", "1e+19", "10000000000000000000"),
            (
                "[1e999,1e-999]",
                "[1.7976931348623157e+308,0]",
                "[1e999,1e-999]",
            ),
        ] {
            assert_eq!(kept(old, new), Ok(spelt(expected)), "{old} to {new}");
        }
    }

    #[test]
    fn any_other_change_is_kept() {
        for (old, new) in [
            ("A", "B"),
            ("R", "A"),
            ("A", "-R"),
            ("[A,R]", "[0,R,A]"),
            ("[A,3.0,19.90,1e3]", "[A,3,19.9,1000]"),
            ("0.30000000000000004", "0.3"),
            ("0.1", "0.10000000000000001"),
            (r#"["A"]"#, "[R]"),
        ] {
            assert_eq!(kept(old, new), Ok(spelt(new)), "{old} to {new}");
        }
    }

    #[test]
    fn a_rounding_that_could_be_either_of_two_numbers_is_refused() {
        for (old, new) in [
            ("[A,B]", "[R]"),
            ("[[A,1],[B,2]]", "[[R,2],[R,1]]"),
            (r#"{"a":A,"b":R}"#, r#"{"c":R}"#),
        ] {
            assert!(kept(old, new).unwrap_err().contains("several"), "{new}");
        }
    }
}
