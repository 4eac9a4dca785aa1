//! The key by which a queue keeps order: `order_key`, or else that of the row or document which an event replaces.

use super::declaration::Key;
use super::layer::Layer;
use super::setting::{COLUMNS, DOCUMENT_ID, ORDER_KEY, UPSERT, UPSERT_VERSION};

/// Databases take `7`, `"07"` and `7.0` for one value, and some ignore case and spaces. Keys that are wrongly taken for
/// one are merely kept in order together.
const LOOSELY: &str =
    r#"(tonumber? + 0) // . | tostring | ascii_downcase | ltrimstr(" ") | rtrimstr(" ")"#;

/// The jq of the key, and the setting that it comes from.
pub fn order_key(layer: &Layer) -> Option<(Key, String)> {
    match layer.get(&ORDER_KEY) {
        Some(code) => Some((&ORDER_KEY, code.clone())),
        None => replacing_key(layer),
    }
}

/// An event that has no such key replaces nothing, and so is given a key of its own.
fn replacing_key(layer: &Layer) -> Option<(Key, String)> {
    if let Some(code) = layer.get(&DOCUMENT_ID) {
        let code = format!("(try first({code}\n) catch null) // .id");
        return Some((&DOCUMENT_ID, code));
    }
    if layer.has(&UPSERT_VERSION) {
        return None;
    }
    let columns = layer.get(&COLUMNS)?;
    let mut parts = Vec::new();
    for name in layer.get(&UPSERT)? {
        let mut mappings = columns.iter();
        let (_, mapping) = mappings.find(|(column, _)| column.eq_ignore_ascii_case(name))?;
        parts.push(format!("first({}\n)", as_jq(mapping.trim())));
    }
    let parts = parts.join(", ");
    let key = format!(r#"[{parts}] | select(all(. != null)) | map({LOOSELY}) | join(", ")"#);
    Some((&COLUMNS, format!("(try ({key}) catch null) // .id")))
}

/// A column's mapping, which is jq or a JSON Pointer.
fn as_jq(mapping: &str) -> String {
    let Some(steps) = mapping.strip_prefix('/') else {
        return mapping.to_owned();
    };
    let step = |step: &str| {
        let name = serde_json::Value::from(step.replace("~1", "/").replace("~0", "~"));
        match step.parse::<u32>() {
            Ok(index) => format!("if type == \"array\" then .[{index}] else .[{name}] end"),
            Err(_) => format!(".[{name}]"),
        }
    };
    steps.split('/').map(step).collect::<Vec<_>>().join(" | ")
}
