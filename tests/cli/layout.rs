//! The layering of `src/`, as `docs/architecture.md` describes it.

use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

use crate::support::PROJECT;

/// A module may use only those that come after it.
const LAYERS: [&str; 14] = [
    "cli", "source", "delivery", "alert", "output", "database", "queue", "store", "net", "config",
    "expr", "sys", "event", "error",
];

/// Where in the source something is.
#[derive(Clone)]
struct Place {
    file: PathBuf,
    /// The module's path below the crate.
    module: Vec<String>,
    is_test: bool,
}

impl Place {
    fn is_in(&self, module: &[&str]) -> bool {
        self.module.len() >= module.len() && self.module[..module.len()] == *module
    }
}

/// A path such as `std::fs::File`, or a field such as `.store`, outside comments and strings.
struct Mention {
    place: Place,
    segments: Vec<String>,
}

impl Mention {
    /// Whether these segments, joined by `::`, come in it one after another.
    fn has(&self, part: &str) -> bool {
        let part: Vec<&str> = part.split("::").collect();
        self.segments.windows(part.len()).any(|found| found == part)
    }

    /// The top-level module of this crate that it leads to.
    fn layer(&self) -> Option<&str> {
        let supers = self.segments.iter().take_while(|it| *it == "super").count();
        let index = match self.segments[0].as_str() {
            "crate" => 1,
            "super" if supers == self.place.module.len() => supers,
            _ => return None,
        };
        self.segments.get(index).map(String::as_str)
    }
}

fn read_file(place: &Place, found: &mut Vec<Mention>) {
    let text = std::fs::read_to_string(&place.file).unwrap();
    read_tokens(text.parse().unwrap(), place, &[], found);
}

/// Reads the file that `mod NAME;` stands for.
fn read_module(mut place: Place, found: &mut Vec<Mention>) {
    let path = Path::new(PROJECT).join("src").join(place.module.join("/"));
    place.file = path.with_extension("rs");
    if !place.file.exists() {
        place.file = path.join("mod.rs");
    }
    read_file(&place, found);
}

/// `prefix` is what came before the braces, if the tokens are those of `use PREFIX::{…}`.
fn read_tokens(stream: TokenStream, outer: &Place, prefix: &[String], found: &mut Vec<Mention>) {
    let tokens: Vec<TokenTree> = stream.into_iter().collect();
    let word = |back_from: usize, steps: usize| match back_from.checked_sub(steps) {
        Some(index) if !matches!(tokens[index], TokenTree::Group(_)) => tokens[index].to_string(),
        _ => String::new(),
    };
    let mut place = outer.clone();
    let mut path = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        let continues_path = word(index, 1) == ":" && word(index, 2) == ":";
        let mut inner = place.clone();
        if word(index, 2) == "mod" {
            inner.module.push(word(index, 1));
        }
        match token {
            TokenTree::Ident(name) => {
                if !continues_path {
                    path = prefix.to_vec();
                }
                let is_member = word(index, 1) == "." && word(index, 2) != ".";
                if is_member && is_call(tokens.get(index + 1)) {
                    continue;
                }
                path.push(format!("{}{name}", if is_member { "." } else { "" }));
                found.push(Mention {
                    place: place.clone(),
                    segments: path.clone(),
                });
            }
            TokenTree::Group(group) => {
                let prefix = if continues_path { &path[..] } else { &[] };
                read_tokens(group.stream(), &inner, prefix, found);
                if group.delimiter() == Delimiter::Brace {
                    place.is_test = outer.is_test;
                } else if group.to_string().replace(' ', "") == "[cfg(test)]" {
                    // It applies to the next item, which ends with braces or a semicolon.
                    place.is_test = true;
                }
            }
            TokenTree::Punct(mark) if mark.as_char() == ';' => {
                // The fuzz targets are kept in tests/.
                if word(index, 2) == "mod" && word(index, 1) != "fuzz_targets" {
                    read_module(inner, found);
                }
                place.is_test = outer.is_test;
            }
            _ => {}
        }
    }
}

fn is_call(next: Option<&TokenTree>) -> bool {
    matches!(next, Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Parenthesis)
}

/// Everything that the library mentions. `main.rs` is not part of it.
fn library() -> Vec<Mention> {
    let root = Place {
        file: Path::new(PROJECT).join("src/lib.rs"),
        module: Vec::new(),
        is_test: false,
    };
    let mut found = Vec::new();
    read_file(&root, &mut found);
    found
}

/// Fails unless every mention that `is_restricted` picks is in a place that `is_allowed`.
#[track_caller]
fn assert_confined(
    is_restricted: impl Fn(&Mention) -> bool,
    is_allowed: impl Fn(&Mention) -> bool,
) {
    let mut restricted = library();
    restricted.retain(is_restricted);
    assert!(!restricted.is_empty(), "the rule matches nothing");
    let mut violations = Vec::new();
    for mention in restricted.iter().filter(|mention| !is_allowed(mention)) {
        let file = mention.place.file.strip_prefix(PROJECT).unwrap();
        violations.push(format!(
            "{}: {}",
            file.display(),
            mention.segments.join("::")
        ));
    }
    violations.sort();
    violations.dedup();
    assert!(violations.is_empty(), "\n{}", violations.join("\n"));
}

#[test]
fn dependencies_point_down() {
    let depth = |name: &str| LAYERS.iter().position(|layer| *layer == name);
    assert_confined(
        |it| !it.place.is_test && !it.place.module.is_empty() && it.layer().is_some(),
        |it| match (depth(&it.place.module[0]), it.layer().and_then(depth)) {
            (Some(user), Some(used)) => user <= used,
            _ => false,
        },
    );
}

#[test]
fn only_the_queue_uses_the_store() {
    assert_confined(
        |it| it.layer() == Some("store") || it.has(".store"),
        |it| {
            ["queue", "store", "proofs"]
                .iter()
                .any(|name| it.place.is_in(&[name]))
        },
    );
}

#[test]
fn only_the_command_line_uses_clap() {
    assert_confined(
        |it| it.segments[0].starts_with("clap"),
        |it| it.place.is_in(&["cli"]),
    );
}

#[test]
fn only_sys_makes_calls_that_are_not_portable() {
    assert_confined(
        |it| {
            ["os::unix", "os::linux", "libc", "rustix"]
                .iter()
                .any(|name| it.has(name))
        },
        |it| it.place.is_in(&["sys"]) || it.place.is_test,
    );
}

#[test]
fn the_scheduler_has_no_clock_thread_io_or_randomness() {
    // `Fault::new` reads the clock.
    let impure = [
        "Time::now",
        "Instant",
        "thread",
        "fs",
        "io",
        "fastrand",
        "Fault::new",
        "Queue",
    ];
    assert_confined(
        |it| it.place.is_in(&["delivery", "scheduler"]) && !it.place.is_test,
        |it| !impure.iter().any(|name| it.has(name)),
    );
}

#[test]
fn paths_are_found_in_code_and_only_there() {
    let source = r#"
        use crate::{cli, store::{Root}}; // libc
        #[cfg(test)]
        mod tests { use rustix; }
        fn f() { "clap"; a.store(1); b.store.c(); }
    "#;
    let place = Place {
        file: PathBuf::new(),
        module: vec!["sys".to_owned()],
        is_test: false,
    };
    let mut found = Vec::new();
    read_tokens(source.parse().unwrap(), &place, &[], &mut found);
    let in_tests = |name: &str| -> Vec<bool> {
        let mentions = found.iter().filter(|it| it.has(name));
        mentions.map(|it| it.place.is_test).collect()
    };
    for name in ["crate::cli", "crate::store::Root", ".store"] {
        assert_eq!(in_tests(name), [false], "{name}");
    }
    assert_eq!(in_tests("rustix"), [true]);
    assert!(in_tests("libc").is_empty() && in_tests("clap").is_empty());
}
