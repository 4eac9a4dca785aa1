//! Values that a message gives as plain words, with no quotes or digits to mark them.
//!
//! Only the words around it show that `bob` is a value in `user bob not found`. A doubtful word is kept, because two
//! faults that share a row may be purged as one.

use super::vocabulary::{Role, lower_case};

/// What is said of a value that was looked up.
const FINDINGS: [&str; 22] = [
    "not found",
    "is not found",
    "was not found",
    "could not be found",
    "does not exist",
    "doesn't exist",
    "already exists",
    "is unknown",
    "is not known",
    "not supported",
    "is not supported",
    "is unsupported",
    "is not served",
    "is not available",
    "is out of stock",
    "is not active",
    "is inactive",
    "is closed",
    "is blocked",
    "is disabled",
    "is suspended",
    "has no ",
];

/// What follows the value that `text` begins with, if it does. `words` are the last two of `before`.
#[inline]
pub fn after_value<'t>(before: &str, [earlier, noun]: [&str; 2], text: &'t str) -> Option<&'t str> {
    let before = before.strip_suffix(' ')?;
    let is_of_a_kind = names_a_kind(noun);
    let is_proper_name = text.starts_with(char::is_uppercase);
    if !is_of_a_kind && !is_proper_name {
        return None;
    }
    let (word, mut rest) = split_letters(text);
    let follows_noun = before.strip_suffix(':').unwrap_or(before).ends_with(noun);
    if word.is_empty() || noun.is_empty() || !follows_noun || is_part_of_the_wording(word) {
        return None;
    }
    while is_proper_name
        && let Some(next) = rest.strip_prefix(' ')
        && next.starts_with(char::is_uppercase)
        && let (word, after) = split_letters(next)
        && !is_part_of_the_wording(word)
    {
        rest = after;
    }
    let predicate = rest.strip_prefix(' ').unwrap_or_default();
    let is_value = if FINDINGS.iter().any(|words| predicate.starts_with(words)) {
        // `carrier DHL is not supported` needs no known noun, and `table Orders does not exist` names the fault.
        let is_common_noun = noun.bytes().all(|byte| byte.is_ascii_lowercase())
            && before.ends_with(noun)
            && Role::after([earlier, noun]) == Role::Unknown;
        is_of_a_kind || is_common_noun
    } else {
        is_of_a_kind && is_complaint(earlier) && ends_clause(rest)
    };
    is_value.then_some(rest)
}

fn split_letters(text: &str) -> (&str, &str) {
    if !text.starts_with(char::is_alphabetic) {
        return ("", text);
    }
    let end = text.find(|c: char| !c.is_alphabetic() && c != '-');
    text.split_at(end.unwrap_or(text.len()))
}

fn ends_clause(rest: &str) -> bool {
    let endings = [",", ";", ")", ". ", "\n", " in ", " for "];
    matches!(rest.trim_end(), "" | "." | "!") || endings.iter().any(|end| rest.starts_with(end))
}

/// Whether events refer to things of this kind by name.
#[inline]
#[rustfmt::skip]
fn names_a_kind(noun: &str) -> bool {
    matches!(
        lower_case(noun, &mut [0; 24]),
        "account" | "carrier" | "category" | "channel" | "city" | "client" | "company" | "country" | "coupon"
            | "currency" | "customer" | "device" | "employee" | "item" | "language" | "locale" | "member"
            | "merchant" | "plan" | "product" | "project" | "recipient" | "region" | "site" | "sku" | "store"
            | "supplier" | "tag" | "team" | "tenant" | "unit" | "user" | "username" | "vendor" | "warehouse"
    )
}

/// Like the first word of `unknown currency eur`.
#[rustfmt::skip]
fn is_complaint(word: &str) -> bool {
    matches!(
        lower_case(word, &mut [0; 24]),
        "unknown" | "unsupported" | "unrecognized" | "unrecognised" | "invalid" | "bad" | "such" | "duplicate"
            | "inactive" | "find"
    )
}

/// Whether the word goes on with the sentence, or names a part of the thing, as in `customer address not found`.
#[rustfmt::skip]
fn is_part_of_the_wording(word: &str) -> bool {
    names_a_kind(word)
        || matches!(
            lower_case(word, &mut [0; 24]),
            "is" | "was" | "not" | "has" | "does" | "could" | "already" | "exists" | "found" | "given" | "provided"
                | "specified" | "supplied" | "or" | "and" | "address" | "amount" | "code" | "credentials" | "data"
                | "date" | "email" | "format" | "group" | "id" | "key" | "name" | "number" | "password" | "phone"
                | "price" | "profile" | "quantity" | "record" | "reference" | "role" | "secret" | "state"
                | "status" | "token" | "type" | "value" | "version"
        )
}
