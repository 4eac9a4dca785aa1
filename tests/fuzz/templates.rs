//! Templates, and the values that are put into them. No value changes the shape of a URL, a path or a header.

use std::sync::LazyLock;

use super::fuzz;
use crate::event::{Format, Labels, Lane, Meta, Record};
use crate::expr::{Escape, Template};

type Predicate = fn(char) -> bool;

static META: LazyLock<Meta> = LazyLock::new(|| Meta::new(Format::Json, Labels::new()));

fn count(text: &str, is_counted: Predicate) -> usize {
    text.matches(is_counted).count()
}

/// The first line is the template, and the rest is the value of `.payload.a`.
fn check(input: &[u8]) {
    let input = String::from_utf8_lossy(input);
    let (text, value) = input.split_once('\n').unwrap_or((&input, ""));
    let Ok(template) = Template::parse(text) else {
        return;
    };
    let payload = serde_json::json!({"a": value, "b": [1, {"c": 2.50}]}).to_string();
    let record = Record {
        queue: "default",
        lane: Lane::Pending,
        meta: &META,
        payload: payload.as_bytes(),
    };
    let shape = template.filled_with("x");
    assert!(!template.is_literal() || shape == text);
    let structures: [(Escape, Predicate); 3] = [
        (Escape::Url, |c| "/?#&=:@ ".contains(c)),
        (Escape::FilePath, |c| c == '/' || c.is_control()),
        (Escape::Header, char::is_control),
    ];
    for (escape, is_structure) in structures {
        let mut rendered = String::new();
        if template.render_into(record, escape, &mut rendered).is_err() {
            continue;
        }
        assert_eq!(count(&rendered, is_structure), count(&shape, is_structure));
        if escape == Escape::FilePath {
            let climbs = |path: &str| path.split('/').filter(|part| *part == "..").count();
            assert_eq!(climbs(&rendered), climbs(&shape));
        }
    }
}

#[test]
fn run() {
    let seeds = [
        "/a/{{ .payload.a }}/b?c={{.id}}\n../x y",
        "{{{ .payload.b[1].c }}}.{{ .payload[\"a\"] }}\n.",
        "{{ .labels.x // \"}}\\(.queue)\" }}{{ literal }}\nv",
        "{{ .payload | {a} | .a }}\né\r",
    ];
    fuzz(check, seeds.map(Vec::from));
}
