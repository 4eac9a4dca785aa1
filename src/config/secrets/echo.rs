//! Finding where a text repeats a secret, or enough of one to matter.
//!
//! No list of spellings could be whole, since each library escapes other characters. So the text is
//! unescaped, a layer at a time, and each reading of it is compared with the secret.

use std::collections::HashMap;
use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use super::reading::{plus_as_space, readings};

/// A shorter secret also occurs in ordinary words. Hiding it there would show what it is.
const MIN_SECRET_BYTES: usize = 4;
/// This much of a secret's start is an echo that was cut short.
const MIN_START_BYTES: usize = 8;
/// This much of any part of a secret is no coincidence.
const MIN_PART_BYTES: usize = 12;
/// What endpoints put in place of the part of a token that they leave out.
const CUT_MARKS: [&str; 3] = ["…", "...", "**"];

/// The offsets in a text of each sequence of [`MIN_SECRET_BYTES`] bytes.
type Index<'a> = HashMap<&'a [u8], Vec<usize>>;

#[derive(Clone, PartialEq, Eq)]
pub struct Secret {
    /// Its own readings, since it may have what looks like an escape in it, and its base64.
    forms: Vec<Vec<u8>>,
    are_parts_secret: bool,
}

impl Secret {
    pub fn new(secret: &str) -> Self {
        let mut forms = Vec::new();
        if secret.len() >= MIN_SECRET_BYTES {
            forms.extend(readings(secret).map(|reading| reading.bytes));
            forms.extend((0..3).map(|offset| base64_at(offset, secret)));
            forms.retain(|form| form.len() >= MIN_SECRET_BYTES);
        }
        Self {
            forms,
            are_parts_secret: true,
        }
    }

    pub fn only_whole(secret: &str) -> Self {
        Self {
            are_parts_secret: false,
            ..Self::new(secret)
        }
    }

    fn echoes(&self, text: &[u8], index: &Index<'_>) -> Vec<Range<usize>> {
        let mut echoes = Vec::new();
        for form in &self.forms {
            for in_form in probes(form) {
                let places = index.get(&form[in_form..in_form + MIN_SECRET_BYTES]);
                for &in_text in places.into_iter().flatten() {
                    let shared = Shared::around(form, in_form, text, in_text);
                    if shared.is_whole() || (self.are_parts_secret && shared.is_echo(text)) {
                        echoes.push(shared.in_text);
                    }
                }
            }
        }
        echoes
    }
}

/// The characters that `secret` alone decides in the base64 of a text that has `offset` bytes before it.
fn base64_at(offset: usize, secret: &str) -> Vec<u8> {
    let text = " ".repeat(offset) + secret;
    let encoded = STANDARD_NO_PAD.encode(&text);
    let own = &encoded[(offset * 8).div_ceil(6)..text.len() * 8 / 6];
    own.bytes().map(plus_as_space).collect()
}

/// The offsets in `form` to look up: its start, its end, and one within any part of [`MIN_PART_BYTES`].
fn probes(form: &[u8]) -> impl Iterator<Item = usize> {
    let last = form.len() - MIN_SECRET_BYTES;
    let step = MIN_PART_BYTES - MIN_SECRET_BYTES;
    (0..last).step_by(step).chain([last])
}

/// A run of bytes that a text and a secret both have.
struct Shared {
    in_text: Range<usize>,
    begins_secret: bool,
    ends_secret: bool,
}

impl Shared {
    /// The longest run in which these two offsets are the same place.
    fn around(form: &[u8], in_form: usize, text: &[u8], in_text: usize) -> Self {
        let backwards = form[..in_form]
            .iter()
            .rev()
            .zip(text[..in_text].iter().rev());
        let before = backwards.take_while(|(a, b)| a == b).count();
        let forwards = form[in_form..].iter().zip(&text[in_text..]);
        let after = forwards.take_while(|(a, b)| a == b).count();
        Self {
            in_text: in_text - before..in_text + after,
            begins_secret: before == in_form,
            ends_secret: in_form + after == form.len(),
        }
    }

    fn is_whole(&self) -> bool {
        self.begins_secret && self.ends_secret
    }

    fn is_echo(&self, text: &[u8]) -> bool {
        let before = &text[..self.in_text.start];
        let part = &text[self.in_text.clone()];
        let after = &text[self.in_text.end..];
        let mut marks = CUT_MARKS.iter().map(|mark| mark.as_bytes());
        if part.len() >= MIN_PART_BYTES {
            return true;
        }
        if self.begins_secret {
            let seems_cut = part.len() >= MIN_START_BYTES || after.is_empty();
            return (seems_cut && !is_word(part)) || marks.any(|mark| after.starts_with(mark));
        }
        self.ends_secret && marks.any(|mark| before.ends_with(mark))
    }
}

/// Hiding "password" in every message would show how `password123` begins.
fn is_word(part: &[u8]) -> bool {
    let is_plain = |byte: &u8| byte.is_ascii_lowercase() || *byte == b' ';
    part[0].is_ascii_alphabetic() && part[1..].iter().all(is_plain)
}

/// The parts of `text` that repeat any of `secrets`. They are in order, and none touches another.
pub fn find(secrets: &[&Secret], text: &str) -> Vec<Range<usize>> {
    if secrets.iter().all(|secret| secret.forms.is_empty()) {
        return Vec::new();
    }
    let mut echoes = Vec::new();
    for reading in readings(text) {
        let mut index = Index::new();
        for (offset, bytes) in reading.bytes.windows(MIN_SECRET_BYTES).enumerate() {
            index.entry(bytes).or_default().push(offset);
        }
        for secret in secrets {
            for echo in secret.echoes(&reading.bytes, &index) {
                let Range { start, end } = reading.origin(echo);
                echoes.push(text.floor_char_boundary(start)..text.ceil_char_boundary(end));
            }
        }
    }
    merged(echoes)
}

fn merged(mut ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
    ranges.sort_by_key(|range| range.start);
    let mut merged: Vec<Range<usize>> = Vec::new();
    for range in ranges {
        match merged.last_mut() {
            Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
            _ => merged.push(range),
        }
    }
    merged
}
