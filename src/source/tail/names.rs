//! What names say about rotation: which log a file belongs to, and in which order its generations were written.
//!
//! A rotator makes a name by adding to the log's: anything at its end, or a number or date ahead of its extension.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

const SEPARATORS: [char; 3] = ['.', '-', '_'];
/// A number of this size begins a date. A smaller one counts generations.
const SMALLEST_YEAR: u128 = 1970;

pub fn name_of(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// With its last slash.
pub fn folder_of(path: &str) -> &str {
    &path[..path.len() - name_of(path).len()]
}

fn begins_with_digit(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_digit())
}

/// The names that `name` may have been made from: `app.log` is one for `app.log.1.gz` and for `app.1.log.gz`.
fn earlier_names(name: &str) -> Vec<String> {
    let mut names = Vec::new();
    for (index, _) in name.match_indices(SEPARATORS) {
        let (start, rest) = (&name[..index], &name[index + 1..]);
        names.push(start.to_owned());
        if begins_with_digit(rest) {
            for word in rest.split('.').skip(1) {
                let extension = word.trim_end_matches(|it: char| it.is_ascii_digit());
                names.push(format!("{start}.{extension}"));
            }
        }
    }
    names
}

pub fn is_named_after(path: &str, original: &str) -> bool {
    let names = earlier_names(name_of(path));
    names.iter().any(|name| name == name_of(original))
}

/// Whether the name is the log's with something added at its end.
pub fn extends(path: &str, log: &str) -> bool {
    addition(path, log).is_some()
}

/// Whether what is added at the end is a number or a date.
pub fn is_numbered_after(path: &str, log: &str) -> bool {
    addition(path, log).is_some_and(begins_with_digit)
}

/// Whether the name has a number or date that the log's has not, as those of a rotator's generations do.
pub fn has_number(path: &str, log: &str) -> bool {
    !added_numbers(path, log).is_empty()
}

fn addition<'a>(path: &'a str, log: &str) -> Option<&'a str> {
    let rest = name_of(path).strip_prefix(name_of(log))?;
    rest.strip_prefix(SEPARATORS)
}

/// The paths that files have or had.
#[derive(Default)]
pub struct Logs<'a> {
    paths: HashSet<&'a str>,
    by_name: HashMap<&'a str, Vec<&'a str>>,
}

impl<'a> Logs<'a> {
    pub fn add(&mut self, path: &'a str) {
        if self.paths.insert(path) {
            self.by_name.entry(name_of(path)).or_default().push(path);
        }
    }

    /// The path of the log that a file is a generation of, which is its own if it is named after no other.
    pub fn log_of<'b>(&self, path: &'b str) -> &'b str
    where
        'a: 'b,
    {
        let mut names = earlier_names(name_of(path));
        names.sort_by_key(String::len);
        let folder = folder_of(path);
        let beside = |name: &String| self.paths.get(format!("{folder}{name}").as_str()).copied();
        // logrotate's `olddir` moves generations to another folder.
        let elsewhere = |name: &String| match self.by_name.get(name.as_str())?.as_slice() {
            [only] => Some(*only),
            _ => None,
        };
        let log = names.iter().find_map(beside);
        log.or_else(|| names.iter().find_map(elsewhere))
            .unwrap_or(path)
    }
}

/// A rotated file, and the caller's index for it.
pub struct Generation<'a> {
    pub index: usize,
    pub path: &'a str,
    pub modified_at: u64,
    pub is_compressed: bool,
}

/// Names come before times, because an archive may bear the time at which it was made.
pub fn sort_oldest_first(generations: &mut [Generation<'_>], log: &str) {
    let numbers = |it: &Generation<'_>| added_numbers(it.path, log);
    generations.sort_by_key(|it| (it.modified_at, Reverse(it.path)));
    // A name with no number is one that a rotation uses on its way, so it has the newest generation.
    generations.sort_by_cached_key(|it| numbers(it).is_empty());
    let count = generations.partition_point(|it| !numbers(it).is_empty());
    let numbered = &mut generations[..count];
    let are_dated = numbered.iter().all(|it| numbers(it)[0] >= SMALLEST_YEAR);
    if are_dated {
        numbered.sort_by_cached_key(numbers);
    } else if numbered.iter().all(|it| numbers(it).len() == 1) {
        numbered.sort_by_cached_key(numbers);
        if !counts_up(numbered) {
            numbered.reverse();
        }
    }
}

/// Whether higher numbers are newer, as with log4j. With most rotators they are older.
fn counts_up(by_number: &[Generation<'_>]) -> bool {
    let is_surely_newer = |file: &Generation<'_>, other: &Generation<'_>| {
        file.modified_at > other.modified_at && (!file.is_compressed || other.is_compressed)
    };
    let pairs = || by_number.windows(2);
    let rising = pairs().filter(|pair| is_surely_newer(&pair[1], &pair[0]));
    let falling = pairs().filter(|pair| is_surely_newer(&pair[0], &pair[1]));
    rising.count() > falling.count()
}

fn added_numbers(path: &str, log: &str) -> Vec<u128> {
    let (name, log) = (name_of(path), name_of(log));
    let stem = log.rsplit_once('.').map_or(log, |(stem, _)| stem);
    let added = name.strip_prefix(log).or(name.strip_prefix(stem));
    let runs = added.unwrap_or(name).split(|it: char| !it.is_ascii_digit());
    runs.filter_map(|digits| digits.parse().ok()).collect()
}
