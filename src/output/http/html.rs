//! The words of an HTML error page, for a message.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

static PAGE: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?is)^\x{feff}?\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)*<(!doctype html|html|head|title|body|h1)\b",
    )
});
static TITLE: LazyLock<Regex> = LazyLock::new(|| regex(r"(?is)<title\b[^>]*>(.*?)</title>"));
/// A long page is cut off, so each of these may lack its end.
static MARKUP: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"(?is)<!--.*?(-->|$)|<script\b.*?(</script>|$)|<style\b.*?(</style>|$)|<[a-z/!?][^>]*>?")
});
static ENTITY: LazyLock<Regex> = LazyLock::new(|| regex(r"&(#?\w{1,8});"));

/// An answer's body as it is, unless it is an HTML page.
pub fn readable(body: &str) -> String {
    if !body.contains('<') || !PAGE.is_match(body) {
        return body.to_owned();
    }
    let title = TITLE.captures(body).map(|title| words(&title[1]));
    let text = words(&TITLE.replace(body, " "));
    match title {
        // Most pages repeat their title as a heading.
        Some(title) if !text.contains(&title) => format!("{title} {text}"),
        _ => text,
    }
}

fn words(html: &str) -> String {
    let text = MARKUP.replace_all(html, " ");
    let text = ENTITY.replace_all(&text, |entity: &Captures<'_>| {
        character_of(&entity[1]).map_or_else(|| entity[0].to_owned(), String::from)
    });
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn character_of(entity: &str) -> Option<char> {
    match entity {
        "amp" => Some('&'),
        "apos" => Some('\''),
        "gt" => Some('>'),
        "lt" => Some('<'),
        "nbsp" => Some(' '),
        "quot" => Some('"'),
        _ => {
            let number = entity.strip_prefix('#')?;
            let code = match number.strip_prefix(['x', 'X']) {
                Some(hex) => u32::from_str_radix(hex, 16),
                None => number.parse(),
            };
            char::from_u32(code.ok()?)
        }
    }
}
