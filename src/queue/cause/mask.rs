//! Masking the parts of a text that vary from one event to the next.

use super::bare_words::after_value;
use super::vocabulary::{Role, is_id_key, is_part_of_a_date, is_said_of_a_value};
use crate::event::html;

/// Quotations and JSON that are nested deeper than this are kept as they are.
const MAX_DEPTH: usize = 32;
const MAX_CODE_BYTES: usize = 8;
/// A word that no rule knows, to stand for whatever was last seen if that was not a word.
const NO_WORD: &str = "-";

/// Builds a pattern.
pub struct Masker {
    pub out: String,
    /// A new `*` is never merged with one before this offset.
    pub floor: usize,
    depth: usize,
}

impl Masker {
    pub fn pattern_of(text: &str) -> String {
        let text = &html::readable(text);
        let mut masker = Self {
            out: String::with_capacity(text.len()),
            floor: 0,
            depth: 0,
        };
        masker.text(text, Role::Start);
        masker.out.truncate(masker.out.trim_end().len());
        masker.out
    }

    /// Runs `work` on `text` one level down. Returns what it left of the text.
    pub fn nested<'t>(
        &mut self,
        text: &'t str,
        work: impl FnOnce(&mut Self) -> &'t str,
    ) -> &'t str {
        if self.depth == MAX_DEPTH {
            self.out.push_str(text);
            return "";
        }
        self.depth += 1;
        let rest = work(self);
        self.depth -= 1;
        rest
    }

    /// Adds a `*`. The pieces of one time or number, or a list of numbers, share a single one.
    pub fn mask(&mut self) {
        let is_separator = |c| matches!(c, ' ' | ',' | ':' | '.' | '-' | '+' | '/' | '_');
        let kept = self.out.trim_end_matches(is_separator);
        if kept.ends_with('*') && kept.len() > self.floor {
            self.out.truncate(kept.len());
        } else {
            self.out.push('*');
        }
    }

    fn space(&mut self) {
        if !self.out.is_empty() && !self.out.ends_with(' ') {
            self.out.push(' ');
        }
    }

    /// `first_role` is that of the first word or quotation.
    pub fn text(&mut self, text: &str, first_role: Role) {
        let mut words = ["", ""];
        let mut rest = text;
        while let Some(first) = rest.chars().next() {
            if let Some(after) = after_value(&text[..text.len() - rest.len()], words, rest) {
                self.mask();
                rest = after;
                words = ["", NO_WORD];
                continue;
            }
            // Most of a message is plain words, each with a space after it.
            let letters = rest.bytes().take_while(u8::is_ascii_lowercase).count();
            let (word, after) = rest.split_at(letters);
            if letters > 0 && after.starts_with(' ') && !self.out.ends_with('=') && !is_hex(word) {
                self.out.push_str(&rest[..=letters]);
                rest = &after[1..];
                words = [words[1], word];
                continue;
            }
            let role = move || match words {
                [_, ""] => first_role,
                _ => Role::after(words),
            };
            let previous = text.as_bytes()[..text.len() - rest.len()].last().copied();
            let after_first = &rest[first.len_utf8()..];
            let is_minus = first == '-' && after_first.starts_with(|c: char| c.is_ascii_digit());
            if first.is_ascii_alphanumeric() || first == '_' || is_minus {
                let word;
                (word, rest) = split_word(rest);
                if previous == Some(b'=') && is_id_key(words[1]) {
                    self.mask();
                } else {
                    self.word(word, rest, role);
                }
                words = [words[1], word];
                continue;
            }
            let is_in_word = previous.is_some_and(|byte| byte.is_ascii_alphanumeric());
            rest = match first {
                _ if first.is_whitespace() => {
                    self.space();
                    after_first
                }
                '{' | '[' if Self::begins_json(rest) => self.json(rest),
                '\'' | '"' | '`' | '[' | '{' if !is_in_word => {
                    let rest = self.quotation(rest, role());
                    // In `fields 'a', 'b'`, the word applies to both.
                    if !rest.starts_with([',', '.']) {
                        words = ["", NO_WORD];
                    }
                    rest
                }
                // PostgreSQL's `Key (email)=(…)` and `Failing row contains (…)`. Neither escapes
                // the parentheses of the values.
                '(' if self.out.ends_with(")=") || words == ["row", "contains"] => {
                    self.out.push_str("(*)");
                    rest.rfind(')').map_or("", |end| &rest[end + 1..])
                }
                _ => {
                    self.out.push(first);
                    after_first
                }
            };
        }
    }

    /// Adds the quotation or the brackets that `text` begins with. Returns the rest.
    fn quotation<'t>(&mut self, text: &'t str, role: Role) -> &'t str {
        let open = text.as_bytes()[0];
        let inside = &text[1..];
        let (quoted, close, rest) = match find_close(open, inside) {
            Some(end) => (&inside[..end], &inside[end..=end], &inside[end + 1..]),
            // A value that was cut short.
            None if role == Role::Value
                && let Some((quoted, rest)) = inside.split_once('…') =>
            {
                (quoted, closer(open), rest)
            }
            None => {
                self.out.push(char::from(open));
                return inside;
            }
        };
        let is_value = match role {
            Role::Value => open != b'`',
            _ if !matches!(open, b'\'' | b'"') => false,
            Role::Start => is_said_of_a_value(rest),
            Role::Unknown => !is_sentence(quoted),
            Role::Name | Role::Code | Role::Explanation => false,
        };
        self.out.push(char::from(open));
        if is_value {
            self.out.push('*');
        } else if role == Role::Name && !quoted.contains([' ', '\'', '"']) {
            self.name(quoted);
        } else {
            self.nested(quoted, |masker| {
                masker.text(quoted, role);
                ""
            });
        }
        self.out.push_str(close);
        rest
    }

    /// Keeps a name with its digits, like `line10`, and masks the positions in it, like the 3 of
    /// `items.3.price`.
    pub fn name(&mut self, name: &str) {
        let is_word_part = |c: char| c.is_alphanumeric() || c == '_';
        for piece in name.split_inclusive(|c| !is_word_part(c)) {
            if piece.starts_with(|c: char| c.is_ascii_digit()) {
                self.mask();
                self.out.push_str(piece.trim_start_matches(is_word_part));
            } else {
                self.out.push_str(piece);
            }
        }
    }

    /// `rest` is what follows the word.
    #[inline]
    fn word(&mut self, word: &str, rest: &str, role: impl Fn() -> Role) {
        let letters = Letters::of(word);
        if letters.at_signs > 0 {
            return self.mask();
        }
        if letters.digits == 0 {
            if letters.look_random(word) || is_part_of_a_date(word) {
                return self.mask();
            }
            return self.out.push_str(word);
        }
        // `error 1062` has a code, and `error: 3 items are missing` has a count.
        let is_count = rest
            .strip_prefix(' ')
            .is_some_and(|next| next.starts_with(|c: char| c.is_ascii_lowercase()));
        match role() {
            Role::Name if word.starts_with(|c: char| c.is_ascii_alphabetic()) => self.name(word),
            Role::Code if word.len() <= MAX_CODE_BYTES && !is_count => self.out.push_str(word),
            _ if word.starts_with("ORA-") => self.out.push_str(word),
            role => {
                let may_be_name = !matches!(role, Role::Value | Role::Unknown);
                for (index, part) in word.split('.').enumerate() {
                    if index > 0 {
                        self.out.push('.');
                    }
                    if may_be_name && is_numbered_name(part) {
                        self.out.push_str(part);
                    } else {
                        self.part_of_word(part);
                    }
                }
            }
        }
    }

    /// Keeps the words of `order_17_missing`, and nothing of `ORD-17` or `cus_9sK2`.
    fn part_of_word(&mut self, part: &str) {
        let letters = Letters::of(part);
        if letters.digits == 0 {
            return self.out.push_str(part);
        }
        if letters.upper > 0 && (letters.lower > 0 || part.contains('-')) {
            return self.mask();
        }
        for piece in part.split_inclusive(['-', '_']) {
            let segment = piece.trim_end_matches(['-', '_']);
            if is_hex(segment) || segment.bytes().any(|byte| byte.is_ascii_digit()) {
                self.mask();
                self.out.push_str(&piece[segment.len()..]);
            } else {
                self.out.push_str(piece);
            }
        }
    }
}

/// How many of each kind of character a word has.
#[derive(Default)]
struct Letters {
    digits: usize,
    upper: usize,
    lower: usize,
    at_signs: usize,
}

impl Letters {
    #[inline]
    fn of(word: &str) -> Self {
        let mut letters = Self::default();
        for byte in word.bytes() {
            letters.digits += usize::from(byte.is_ascii_digit());
            letters.upper += usize::from(byte.is_ascii_uppercase());
            letters.lower += usize::from(byte.is_ascii_lowercase());
            letters.at_signs += usize::from(byte == b'@');
        }
        letters
    }

    /// Whether a word without digits is an id that happens to have none.
    #[inline]
    fn look_random(&self, word: &str) -> bool {
        let is_hump = |pair: &&[u8]| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase();
        // `OrderError.BAD_CURRENCY` has as many capitals, but they are not scattered.
        let is_mixed = self.upper >= 5
            && 2 * self.upper >= self.lower
            && word.as_bytes().windows(2).filter(is_hump).count() >= 2
            && !word.contains('.');
        is_mixed || (word.len() >= 6 && is_hex(word))
    }
}

fn is_hex(word: &str) -> bool {
    word.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Like `addr1` or `addressLine2`.
fn is_numbered_name(word: &str) -> bool {
    let letters = Letters::of(word);
    let [first, _, .., letter, digit] = word.as_bytes() else {
        return false;
    };
    first.is_ascii_lowercase()
        && letter.is_ascii_lowercase()
        && digit.is_ascii_digit()
        && letters.digits == 1
        && letters.upper <= 2
        && !is_hex(word)
}

fn is_sentence(text: &str) -> bool {
    let is_plain = |word: &&str| word.starts_with(char::is_lowercase);
    text.split(' ').count() >= 3 && text.split(' ').filter(is_plain).count() >= 2
}

/// Dots and `@` are part of a word, except at its end. Letters outside ASCII are not, because
/// some scripts put no space between a word and a number.
#[inline]
fn split_word(text: &str) -> (&str, &str) {
    let is_inside =
        |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.' | b'@');
    let bytes = text.as_bytes();
    let mut end = bytes.iter().take_while(|byte| is_inside(byte)).count();
    while end > 1 && matches!(bytes[end - 1], b'.' | b'@') {
        end -= 1;
    }
    text.split_at(end)
}

fn closer(open: u8) -> &'static str {
    match open {
        b'[' => "]",
        b'{' => "}",
        b'`' => "`",
        b'"' => "\"",
        _ => "'",
    }
}

/// Where the quotation ends. Servers do not escape the quotes inside a value, so a quote counts
/// only at the edge of a word: `'o'neil'` and `"a "few" more"` are each one quotation.
fn find_close(open: u8, inside: &str) -> Option<usize> {
    let close = closer(open).as_bytes()[0];
    let bytes = inside.as_bytes();
    let mut depth = 0;
    for index in memchr::memchr2_iter(open, close, bytes) {
        let previous = bytes[..index].last();
        let precedes_word = bytes.get(index + 1).is_some_and(u8::is_ascii_alphanumeric);
        let is_quote = open == close;
        if is_quote && previous == Some(&b'\\') {
            continue;
        }
        if is_quote && precedes_word {
            depth += usize::from(previous == Some(&b' '));
        } else if bytes[index] != close {
            depth += 1;
        } else if depth == 0 {
            return Some(index);
        } else {
            depth -= 1;
        }
    }
    None
}
