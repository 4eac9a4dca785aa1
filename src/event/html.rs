//! The words of an HTML error page, for a message.

use std::sync::LazyLock;

use regex::Regex;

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

/// `body` as it is, unless it is an HTML page.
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
    let text = html_escape::decode_html_entities(&text);
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
