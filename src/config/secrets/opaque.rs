//! Telling a secret in a URL's path, as a chat webhook has, from the names around it.

use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::Regex;

use super::HIDDEN;

const MIN_OPAQUE_BYTES: usize = 16;
/// The braces and the space set a template or a `${VAR}` apart from the text beside it.
const SEPARATORS: [char; 4] = ['/', '{', '}', ' '];

/// What a name has between its punctuation.
static WORD: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x) ^(
          .{0,3}                                          # k8s
        | [0-9]{1,8}                                      # 20310304
        | [A-Z]{1,15} [0-9]{0,4}                          # ORDERS2
        | [A-Z]?[a-z]{1,15} ([A-Z][a-z]{2,15})* [0-9]{0,4}# orders, IncomingWebhook2
    )$";
    Regex::new(pattern).expect("the pattern is valid")
});

/// Whether it is long, and not made of words and short numbers.
fn is_opaque(part: &str) -> bool {
    let part = percent_decode_str(part).decode_utf8_lossy();
    let mut pieces = part.split(|c: char| !c.is_ascii_alphanumeric());
    part.len() >= MIN_OPAQUE_BYTES && !pieces.all(|piece| WORD.is_match(piece))
}

pub fn parts(path: &str) -> impl Iterator<Item = &str> {
    path.split(SEPARATORS).filter(|part| is_opaque(part))
}

/// A URL's path, with [`HIDDEN`] in place of each part that may be a secret.
pub fn hide_opaque_parts(path: &str) -> String {
    let mut shown = String::new();
    for with_separator in path.split_inclusive(SEPARATORS) {
        let part = with_separator.trim_end_matches(SEPARATORS);
        shown.push_str(if is_opaque(part) { HIDDEN } else { part });
        shown.push_str(&with_separator[part.len()..]);
    }
    shown
}
