//! Telling a secret in a URL's path, as a chat webhook has, from the names around it.

use std::path::Path;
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

/// The opaque words of a shell command, apart from those in its URLs.
pub fn words(script: &str) -> impl Iterator<Item = &str> {
    let ends_word = |c: char| !c.is_ascii_alphanumeric() && !"-_.+~%/".contains(c);
    let outside_urls = script.split_whitespace().filter(|it| !it.contains("://"));
    let words = outside_urls.flat_map(move |text| text.split(ends_word));
    // A file's path has names in it. Any other `/` may be one of base64.
    let words = words.flat_map(|word| word.split(|c| c == '/' && word.starts_with(['/', '.'])));
    words.filter(|word| is_opaque(word))
}

/// The name of a variable, unless it seems to be the secret that the variable should hold.
pub fn shown_variable(name: &str) -> &str {
    if is_opaque(name) { HIDDEN } else { name }
}

/// The path of a file, less the part that does not exist if that seems to be the secret that the file should hold.
pub fn shown_file(path: &Path) -> String {
    let existing = path.ancestors().find(|it| it.exists());
    let existing = existing.unwrap_or(Path::new(""));
    match path.strip_prefix(existing) {
        Ok(rest) if is_opaque(&rest.to_string_lossy()) => {
            existing.join(HIDDEN).display().to_string()
        }
        _ => path.display().to_string(),
    }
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
