//! Tests that hold `docs/settings.md` and `template.toml` to the declarations.
//!
//! With `INSTA_UPDATE=always`, the manual's tables are rewritten.

use std::path::Path;

use super::declaration::{Fallback, Key};
use super::reading::FlagForm;
use super::tables::Config;
use super::{TEMPLATE, setting};

const TABLE_HEAD: &str = "| Setting | Default | Meaning |\n|---|---|---|\n";

fn row(key: Key) -> String {
    let default = match (key.fallback, key.form) {
        (Fallback::Value(text), _) => format!("`{text}`"),
        (Fallback::Words(words), _) => words.to_owned(),
        (Fallback::None, FlagForm::Switch) => "`false`".to_owned(),
        (Fallback::None, _) => String::new(),
    };
    let mut meaning = key.help().replace('|', "\\|");
    if let FlagForm::Choice(words) = key.form {
        meaning += &format!(": `{}`", words.join("`, `"));
    }
    format!("| `{}` | {default} | {meaning} |\n", key.name)
}

/// `page` with the table in the section of this heading written afresh.
fn with_table(page: &str, heading: &str) -> String {
    let title = format!("\n## {heading}\n");
    let (before, rest) = page
        .split_once(&title)
        .unwrap_or_else(|| panic!("docs/settings.md needs a section \"## {heading}\""));
    let (section, after) = rest.split_at(rest.find("\n## ").unwrap_or(rest.len()));
    let (lead, old_rows) = section.split_once(TABLE_HEAD).unwrap_or(("\n", section));
    let lines = old_rows.split_inclusive('\n');
    let text: String = lines.skip_while(|line| line.starts_with('|')).collect();
    let keys = setting::ALL.iter().copied();
    let rows: String = keys
        .filter(|key| key.group.heading() == heading)
        .map(row)
        .collect();
    format!("{before}{title}{lead}{TABLE_HEAD}{rows}{text}{after}")
}

#[test]
fn the_manual_has_every_setting_as_it_is_declared() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/settings.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let headings = setting::ALL.iter().map(|key| key.group.heading());
    let wanted = headings.fold(page.clone(), |page, heading| with_table(&page, heading));
    if std::env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
        std::fs::write(&path, &wanted).unwrap();
    } else {
        assert!(
            page == wanted,
            "docs/settings.md is out of date; run this test with INSTA_UPDATE=always"
        );
    }
}

#[test]
fn the_template_has_only_declared_settings_and_good_values() {
    let is_toml = |line: &&str| line.starts_with('[') || line.contains(" = ");
    let examples = TEMPLATE.lines().filter_map(|line| line.strip_prefix("# "));
    let lines: Vec<&str> = examples.filter(is_toml).collect();
    assert!(lines.len() > 20);
    let config = Config::parse(&format!("[defaults]\n{}", lines.join("\n"))).unwrap();
    let queue_of = |line: &&'static str| line.strip_prefix("[queues.")?.strip_suffix(']');
    for name in lines.iter().filter_map(queue_of).chain(["default"]) {
        let faults = config.settings(&name.parse().unwrap()).faults();
        assert!(faults.is_empty(), "{name}: {faults:?}");
    }
}
