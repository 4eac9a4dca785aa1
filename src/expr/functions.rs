//! The filters that are plain functions of their input and at most one argument.

use jaq_core::ops::Cmp;
use jaq_json::{Num, Val};
use jaq_std::ValT as _;
use serde::de::IgnoredAny;

use super::access::{self, count_characters, occurrences};
use super::arithmetic::{mismatch, negate};
use super::json::{describe, type_of};
use super::run::Comparing;
use super::{limits, number};

/// `<`, `<=`, `>` and `>=`. jq orders values of different types by their types, which is seldom what was meant.
pub fn order(left: &Val, operator: Cmp, right: &Val, comparing: Comparing) -> Result<bool, String> {
    let holds = operator.run(left, right);
    let cure = match (type_of(left), type_of(right)) {
        ("string", "number") | ("number", "string") => "convert the string with tonumber",
        (one, other) if one == other || !holds || comparing == Comparing::AsJq => return Ok(holds),
        ("null", _) | (_, "null") => "give a missing field a default, as in (.payload.total // 0)",
        _ => "their types differ",
    };
    let problem = format!("cannot be compared with {}: {cure}", operator.as_str());
    Err(mismatch(left, right, &problem))
}

pub fn length(value: Val) -> Result<Val, String> {
    match &value {
        Val::Null => Ok(Val::from(0_usize)),
        Val::Bool(_) => Err(format!("{} has no length", describe(&value))),
        Val::Num(number) if *number < Num::Int(0) => negate(value),
        Val::Num(Num::Dec(digits)) => Ok(number::computed(Num::from_dec_str(digits))),
        Val::Num(_) => Ok(value),
        Val::TStr(text) | Val::BStr(text) => Ok(Val::from(count_characters(text))),
        Val::Arr(items) => Ok(Val::from(items.len())),
        Val::Obj(fields) => Ok(Val::from(fields.len())),
    }
}

pub fn utf8_byte_length(value: Val) -> Result<Val, String> {
    match value.as_bytes() {
        Some(bytes) => Ok(Val::from(bytes.len())),
        None => Err(format!(
            "{} only strings have UTF-8 byte length",
            describe(&value)
        )),
    }
}

pub fn has(value: Val, key: Val) -> Result<Val, String> {
    let has_key = match (&value, &key) {
        (Val::Null, _) => false,
        (Val::Obj(fields), Val::TStr(_)) => fields.contains_key(&key),
        (Val::Arr(items), Val::Num(index)) => {
            (0.0..items.len() as f64).contains(&number::to_float(index))
        }
        _ => {
            let (container, key) = (type_of(&value), type_of(&key));
            return Err(format!("Cannot check whether {container} has a {key} key"));
        }
    };
    Ok(Val::from(has_key))
}

pub fn contains(whole: Val, part: Val) -> Result<Val, String> {
    if type_of(&whole) != type_of(&part) {
        return Err(mismatch(
            &whole,
            &part,
            "cannot have their containment checked",
        ));
    }
    Ok(Val::from(is_within(&part, &whole)))
}

fn is_within(part: &Val, whole: &Val) -> bool {
    match (part, whole) {
        (Val::TStr(part), Val::TStr(text)) => memchr::memmem::find(text, part).is_some(),
        (Val::Arr(parts), Val::Arr(items)) => parts
            .iter()
            .all(|part| items.iter().any(|item| is_within(part, item))),
        (Val::Obj(parts), Val::Obj(fields)) => parts
            .iter()
            .all(|(key, part)| fields.get(key).is_some_and(|field| is_within(part, field))),
        _ => part == whole,
    }
}

/// In a string, they count characters, as slices do.
pub fn indices(whole: Val, part: Val) -> Result<Val, String> {
    match (&whole, &part) {
        (Val::TStr(text), Val::TStr(part)) => {
            let mut found = Vec::new();
            let (mut counted_bytes, mut characters) = (0, 0);
            for start in occurrences(text, part) {
                characters += count_characters(&text[counted_bytes..start]);
                counted_bytes = start;
                found.push(Val::from(characters));
            }
            Ok(Val::from_iter(found))
        }
        (Val::Arr(_), Val::Arr(_)) => access::index(&whole, &part),
        (Val::Arr(_), _) => access::index(&whole, &Val::from_iter([part])),
        (Val::Null, _) => Ok(Val::Null),
        _ => Err(access::cannot_index(&whole, &part)),
    }
}

pub fn binary_search(array: Val, wanted: Val) -> Result<Val, String> {
    let Val::Arr(items) = &array else {
        return Err(format!("{} cannot be searched from", describe(&array)));
    };
    Ok(Val::from(match items.binary_search(&wanted) {
        Ok(position) => position as isize,
        Err(insertion_point) => -1 - insertion_point as isize,
    }))
}

/// A number that is no character becomes U+FFFD.
pub fn implode(array: Val) -> Result<Val, String> {
    let Val::Arr(codes) = array else {
        return Err("implode input must be an array".to_owned());
    };
    let mut text = String::new();
    for code in codes.iter() {
        let Some(number) = code.as_f64().filter(|number| !number.is_nan()) else {
            let why = "can't be imploded, unicode codepoint needs to be numeric";
            return Err(format!("{} {why}", describe(code)));
        };
        let character = u32::try_from(number as i64).ok().and_then(char::from_u32);
        text.push(character.unwrap_or(char::REPLACEMENT_CHARACTER));
    }
    Ok(Val::from(text))
}

pub fn to_number(value: Val) -> Result<Val, String> {
    let number = match &value {
        Val::Num(_) => return Ok(value),
        Val::TStr(text) => {
            limits::check_json_text(text)?;
            str::from_utf8(text.trim_ascii())
                .ok()
                .and_then(number::parse)
        }
        _ => None,
    };
    number.ok_or_else(|| format!("{} cannot be parsed as a number", describe(&value)))
}

pub fn from_json(value: Val) -> Result<Val, String> {
    let Some(text) = value.as_bytes() else {
        return Err(format!("{} only strings can be parsed", describe(&value)));
    };
    limits::check_json_text(text)?;
    let invalid = |why: String| format!("{} is not JSON: {why}", describe(&value));
    // jaq reads more than JSON.
    serde_json::from_slice::<IgnoredAny>(text).map_err(|why| invalid(why.to_string()))?;
    jaq_json::read::parse_single(text).map_err(|why| invalid(why.to_string()))
}

pub fn text_in(value: &Val) -> Result<&str, String> {
    let text = value
        .as_bytes()
        .and_then(|bytes| str::from_utf8(bytes).ok());
    text.ok_or_else(|| format!("{} is not a string", describe(value)))
}
