//! No files of `src/` import each other in a circle. A `pub use` only passes a name on, and leads to the file that has it.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::PROJECT;

type Path = Vec<String>;

/// What one file imports, each with whether it is only passed on.
type Imports = Vec<(Path, bool)>;

/// The paths of a tree such as `a::{b, c::{d, e}}`.
fn paths_of(tree: &str) -> Vec<Path> {
    let mut paths = Vec::new();
    let mut prefixes = vec![String::new()];
    for part in tree.split_inclusive(['{', '}', ',']).chain([","]) {
        let name = part.trim_end_matches(['{', '}', ',']).trim();
        let path = format!("{}{name}", prefixes.last().unwrap());
        if part.ends_with('{') {
            prefixes.push(path);
        } else if !name.is_empty() {
            let path = path.split(" as ").next().unwrap().split("::");
            paths.push(path.filter(|it| *it != "self").map(String::from).collect());
        }
        if part.ends_with('}') {
            prefixes.pop();
        }
    }
    paths
}

fn imports_of(module: &Path, text: &str) -> Imports {
    let mut imports = Vec::new();
    for (at, _) in text.match_indices("use ") {
        let before = text[..at].rsplit('\n').next().unwrap();
        let is_passed_on = before.starts_with("pub");
        if !before.is_empty() && !is_passed_on {
            continue;
        }
        for path in paths_of(text[at + 4..].split(';').next().unwrap()) {
            let mut whole = module.clone();
            for step in path {
                match step.as_str() {
                    "crate" => whole.clear(),
                    "super" => drop(whole.pop()),
                    _ => whole.push(step),
                }
            }
            imports.push((whole, is_passed_on));
        }
    }
    imports
}

fn file_of(path: &[String], files: &BTreeMap<Path, Imports>) -> Path {
    if files.contains_key(path) {
        return path.to_vec();
    }
    let (name, parent) = path.split_last().unwrap();
    let mut imports = files.get(parent).into_iter().flatten();
    match imports.find(|(it, _)| it.last() == Some(name) && !it.starts_with(path)) {
        Some((original, _)) => file_of(original, files),
        None => file_of(parent, files),
    }
}

fn on_circles(files: &BTreeMap<Path, Imports>) -> Vec<String> {
    let mut uses = BTreeMap::new();
    for (module, imports) in files {
        let own = imports.iter().filter(|(_, is_passed_on)| !is_passed_on);
        let used = own.map(|(path, _)| file_of(path, files));
        uses.insert(module, BTreeSet::from_iter(used.filter(|it| it != module)));
    }
    // What is left is on a circle, or leads to one.
    while let Some((&leaf, _)) = uses
        .iter()
        .find(|(_, used)| !used.iter().any(|it| uses.contains_key(it)))
    {
        uses.remove(leaf);
    }
    uses.keys().map(|module| module.join("::")).collect()
}

#[test]
fn no_files_import_each_other() {
    let source = std::path::Path::new(PROJECT).join("src");
    let mut files = BTreeMap::new();
    for entry in walkdir::WalkDir::new(&source).into_iter().flatten() {
        let path = entry
            .path()
            .strip_prefix(&source)
            .unwrap()
            .to_str()
            .unwrap();
        if let Some(path) = path.strip_suffix(".rs")
            && !["proofs", "tests", "sim", "main"]
                .iter()
                .any(|it| path.split('/').any(|step| step == *it))
        {
            let steps = path
                .split('/')
                .filter(|step| !["mod", "lib"].contains(step));
            let module: Path = steps.map(String::from).collect();
            let imports = imports_of(&module, &std::fs::read_to_string(entry.path()).unwrap());
            files.insert(module, imports);
        }
    }
    assert_eq!(on_circles(&files), [""; 0]);
}

#[test]
fn a_circle_is_found_through_a_name_that_is_passed_on() {
    let file = |name: &str, text| {
        let module: Path = name.split_whitespace().map(String::from).collect();
        let imports = imports_of(&module, text);
        (module, imports)
    };
    let root = file("", "pub use a::{A, Other};");
    let files = [
        root,
        file("a", "use crate::b::{self, B};"),
        file("b", "use super::A;"),
    ];
    assert_eq!(on_circles(&files.into()), ["a", "b"]);
}
