//! Masking JSON inside a message. It may have been cut off anywhere, so no parser would take it.
//!
//! The quotes are left out of the pattern, which is for reading.

use std::borrow::Cow;

use super::mask::Masker;
use super::vocabulary::{Member, Role};
use crate::event::skim::{after_string, unquote};

impl Masker {
    /// Whether `text` begins with an object that has a member, or with a list of those.
    pub(super) fn begins_json(text: &str) -> bool {
        let object = text.strip_prefix('[').unwrap_or(text).trim_start();
        let Some(members) = object.strip_prefix('{') else {
            return false;
        };
        let members = members.trim_start();
        // Ruby prints a hash as `{"a"=>1}`.
        members.starts_with('"') && !split_string(members).1.starts_with("=>")
    }

    /// Adds the value that `text` begins with, and returns the rest.
    pub(super) fn json<'t>(&mut self, text: &'t str) -> &'t str {
        value(self, text, Member::Other)
    }
}

fn value<'t>(masker: &mut Masker, text: &'t str, member: Member) -> &'t str {
    masker.floor = masker.out.len();
    if member == Member::Echo {
        let start = masker.out.len();
        let rest = value(masker, text, Member::Other);
        masker.out.truncate(start);
        masker.out.push('*');
        return rest;
    }
    if text.starts_with(['{', '[']) {
        return masker.nested(text, |masker| container(masker, text, member));
    }
    let (scalar, rest) = if text.starts_with('"') {
        split_string(text)
    } else {
        let end = text.find([',', ']', '}']).unwrap_or(text.len());
        (text[..end].trim_end().into(), &text[end..])
    };
    match member {
        Member::Id if !scalar.contains(' ') && scalar.is_ascii() => masker.mask(),
        Member::Code if !scalar.contains(' ') && scalar.is_ascii() => masker.out += &scalar,
        Member::Name if !scalar.contains(' ') => masker.name(&scalar),
        _ => words(masker, &scalar),
    }
    rest
}

fn words(masker: &mut Masker, text: &str) {
    masker.nested(text, |masker| {
        masker.text(text, Role::Start);
        ""
    });
}

/// An object or a list. Neighbours with the same pattern are shown once, so that one bad line of an
/// order and three are the same fault.
fn container<'t>(masker: &mut Masker, text: &'t str, member: Member) -> &'t str {
    let is_object = text.starts_with('{');
    masker.out.push_str(&text[..1]);
    let mut rest = &text[1..];
    let mut last_item = None;
    loop {
        rest = rest.trim_start_matches(|c: char| c == ',' || c.is_whitespace());
        if rest.is_empty() {
            return rest;
        }
        if rest.starts_with(['}', ']']) {
            masker.out.push_str(&rest[..1]);
            return &rest[1..];
        }
        let end_of_last = masker.out.len();
        if last_item.is_some() {
            masker.out.push_str(", ");
        }
        let start = masker.out.len();
        rest = if is_object && rest.starts_with('"') {
            key_and_value(masker, rest)
        } else {
            value(masker, rest, member)
        };
        match last_item {
            Some(last) if masker.out[last..end_of_last] == masker.out[start..] => {
                masker.out.truncate(end_of_last);
            }
            _ => last_item = Some(start),
        }
    }
}

fn key_and_value<'t>(masker: &mut Masker, text: &'t str) -> &'t str {
    let (key, rest) = split_string(text);
    masker.floor = masker.out.len();
    words(masker, &key);
    masker.out.push_str(": ");
    let rest = rest.trim_start_matches(|c: char| c == ':' || c.is_whitespace());
    value(masker, rest, Member::of(&key))
}

/// The content of the string that `text` begins with, and what follows it.
fn split_string(text: &str) -> (Cow<'_, str>, &str) {
    let Some(rest) = after_string(&text.as_bytes()[1..]) else {
        return (text[1..].into(), "");
    };
    let (string, rest) = text.split_at(text.len() - rest.len());
    let as_written = &string[1..string.len() - 1];
    (unquote(string).unwrap_or(as_written.into()), rest)
}
