//! Telling whether an edit has put a null in a payload, which is what jq makes of a mistyped field.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use crate::source::stream::json;

/// How many nulls there are at each path. A path has no indexes, since an edit may move an array's elements.
type Nulls<'a> = BTreeMap<Vec<&'a str>, usize>;

pub fn has_new_null(new: &[u8], old: &[u8]) -> bool {
    let text = String::from_utf8_lossy(new);
    let nulls = json::bare_words(&text).filter(|word| *word == "null");
    let count = nulls.count();
    if count == 0 {
        return false;
    }
    // In `old`, the word counts inside strings too, since `fromjson` can bring it out of one.
    if count > memchr::memmem::find_iter(old, "null").count() {
        return true;
    }
    match (serde_json::from_slice(new), serde_json::from_slice(old)) {
        (Ok(new), Ok(old)) => has_null_at_new_path(&new, old),
        _ => false,
    }
}

fn has_null_at_new_path(new: &Value, mut old: Value) -> bool {
    parse_strings(&mut old);
    let mut old_containers = HashSet::new();
    add_containers(&old, &mut old_containers);
    let nothing = HashSet::new();
    let (before, after) = (nulls_in(&old, &nothing), nulls_in(new, &nothing));
    // An object or array that was only moved takes its nulls with it.
    let in_changed_parts = nulls_in(new, &old_containers);
    let mut paths = in_changed_parts.keys();
    paths.any(|path| after.get(path) > before.get(path))
}

/// Replaces each string that holds JSON with a null in it, as `fromjson` would.
fn parse_strings(value: &mut Value) {
    match value {
        Value::String(text) if text.contains("null") => {
            if let Ok(parsed) = serde_json::from_str(text) {
                *value = parsed;
            }
        }
        Value::Array(elements) => elements.iter_mut().for_each(parse_strings),
        Value::Object(fields) => fields.values_mut().for_each(parse_strings),
        _ => {}
    }
}

fn add_containers<'a>(value: &'a Value, containers: &mut HashSet<&'a Value>) {
    let inner: Vec<&Value> = match value {
        Value::Array(elements) => elements.iter().collect(),
        Value::Object(fields) => fields.values().collect(),
        _ => return,
    };
    containers.insert(value);
    for value in inner {
        add_containers(value, containers);
    }
}

fn nulls_in<'a>(root: &'a Value, skipped: &HashSet<&Value>) -> Nulls<'a> {
    let mut nulls = Nulls::new();
    let mut to_visit = vec![(Vec::new(), root)];
    while let Some((path, value)) = to_visit.pop() {
        match value {
            _ if skipped.contains(value) => {}
            Value::Null => *nulls.entry(path).or_default() += 1,
            Value::Array(elements) => to_visit.extend(elements.iter().map(|it| (path.clone(), it))),
            Value::Object(fields) => {
                for (key, inner) in fields {
                    to_visit.push(([&path[..], &[key.as_str()]].concat(), inner));
                }
            }
            _ => {}
        }
    }
    nulls
}
