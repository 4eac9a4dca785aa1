//! jq's filters for regular expressions. Offsets count characters.

use std::cell::RefCell;
use std::ops::Range;

use jaq_core::Error;
use jaq_core::box_iter::box_once;
use jaq_json::Val;
use jaq_std::ValT as _;
use regex_automata::meta::Regex;
use regex_automata::util::syntax;
use regex_automata::{Input, PatternID};

use super::access::count_characters;
use super::functions::text_in;
use super::limits::Guard;
use super::pattern;
use super::run::{Call, Outcome, Outputs, fail, halt};
use super::value::Value;

const MAX_CACHED: usize = 16;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Flags {
    is_global: bool,
    ignores_case: bool,
    ignores_space: bool,
    skips_empty: bool,
    dot_matches_newline: bool,
}

impl Flags {
    fn parse(flags: &Val) -> Result<Self, Error<Value>> {
        let mut parsed = Self::default();
        if *flags == Val::Null {
            return Ok(parsed);
        }
        for flag in text_in(flags).map_err(Error::str)?.chars() {
            match flag {
                'g' => parsed.is_global = true,
                'i' => parsed.ignores_case = true,
                'x' => parsed.ignores_space = true,
                'n' => parsed.skips_empty = true,
                'm' | 'p' => parsed.dot_matches_newline = true,
                // It makes `^` and `$` match only at the ends of the text, as they do without it.
                's' => {}
                _ => {
                    return Err(Error::str(format!(
                        "the regex flag {flag} is not supported"
                    )));
                }
            }
        }
        Ok(parsed)
    }
}

struct Compiled {
    pattern: String,
    flags: Flags,
    regex: Regex,
}

impl Compiled {
    fn new(pattern: &str, flags: Flags) -> Result<Self, Error<Value>> {
        let syntax = syntax::Config::new()
            .case_insensitive(flags.ignores_case)
            .ignore_whitespace(flags.ignores_space)
            .dot_matches_new_line(flags.dot_matches_newline);
        let regex = pattern::compile(pattern, syntax)
            .map_err(|why| Error::str(format!("invalid regex: {why}")))?;
        Ok(Self {
            pattern: pattern.to_owned(),
            flags,
            regex,
        })
    }

    /// `text`, and then `text` without its last newline, since in jq `$` also matches before that.
    fn texts_to_try<'t>(&self, text: &'t [u8]) -> impl Iterator<Item = &'t [u8]> {
        let shortened = text
            .strip_suffix(b"\n")
            .filter(|_| self.pattern.contains('$'));
        [text].into_iter().chain(shortened)
    }

    fn find<'a>(&self, text: &Val, guard: &Guard) -> Outcome<'a, Matches> {
        let names = self.regex.group_info().pattern_names(PatternID::ZERO);
        let mut matches = Matches {
            text: text.clone(),
            names: names.map(|name| name.map_or(Val::Null, string)).collect(),
            groups: Vec::new(),
        };
        for bytes in self.texts_to_try(text_in(text).map_err(fail)?.as_bytes()) {
            if matches.groups.is_empty() {
                matches.groups = self.find_groups(bytes, guard)?;
            }
        }
        Ok(matches)
    }

    fn find_groups<'a>(&self, text: &[u8], guard: &Guard) -> Outcome<'a, Vec<Group>> {
        let mut groups = Vec::new();
        let mut captures = self.regex.create_captures();
        let mut start = 0;
        while start <= text.len() {
            guard.step().map_err(halt)?;
            self.regex
                .search_captures(&Input::new(text).range(start..), &mut captures);
            let Some(found) = captures.get_match() else {
                break;
            };
            start = found.end().max(found.start() + 1);
            if found.is_empty() && self.flags.skips_empty {
                continue;
            }
            // In jq, every group of an empty match is empty, even one that took no part.
            let absent = found.is_empty().then(|| found.range());
            groups.extend(
                captures
                    .iter()
                    .map(|span| span.map(|span| span.range()).or(absent.clone())),
            );
            if !self.flags.is_global {
                break;
            }
        }
        Ok(groups)
    }
}

thread_local! {
    /// The patterns that were used last. Compiling one takes much longer than matching a record with it.
    static CACHE: RefCell<Vec<Compiled>> = const { RefCell::new(Vec::new()) };
}

/// Calls `search` with the pattern and the flags that are the arguments of `call`, and with its input.
fn with_regex<'a, T>(
    call: Call<'a>,
    search: impl FnOnce(&Compiled, &Val, &Guard) -> Outcome<'a, T>,
) -> Outcome<'a, T> {
    let (mut context, Value(input)) = call;
    let flags = Flags::parse(&context.pop_var().0)?;
    let pattern = context.pop_var();
    let pattern = text_in(&pattern.0).map_err(fail)?;
    let run = context.data();
    CACHE.with_borrow_mut(|cache| {
        let is_wanted = |known: &&Compiled| known.pattern == pattern && known.flags == flags;
        if let Some(compiled) = cache.iter().find(is_wanted) {
            return search(compiled, &input, &run.guard);
        }
        let compiled = Compiled::new(pattern, flags)?;
        let result = search(&compiled, &input, &run.guard);
        // Replacing only the newest keeps the rest useful when an expression has more patterns than fit.
        cache.truncate(MAX_CACHED - 1);
        cache.push(compiled);
        result
    })
}

/// The bytes that a group matched, if it took part.
type Group = Option<Range<usize>>;

struct Matches {
    text: Val,
    /// Each group's name, or null. The first group is the whole match.
    names: Vec<Val>,
    /// The groups of each match in turn.
    groups: Vec<Group>,
}

impl Matches {
    fn count(&self) -> usize {
        self.groups.len() / self.names.len()
    }

    fn groups_of(&self, index: usize) -> &[Group] {
        &self.groups[index * self.names.len()..][..self.names.len()]
    }

    fn range_of(&self, index: usize) -> Range<usize> {
        self.groups_of(index)[0].clone().unwrap_or_default()
    }

    fn bytes(&self) -> &[u8] {
        self.text.as_bytes().unwrap_or_default()
    }

    fn part(&self, range: Range<usize>) -> Val {
        self.text.as_sub_str(&self.bytes()[range])
    }

    fn count_characters(&self, range: Range<usize>) -> usize {
        count_characters(&self.bytes()[range])
    }

    /// The object that `match` gives. `offset` is how many characters come before the match.
    fn describe(&self, index: usize, offset: usize) -> Val {
        let start = self.range_of(index).start;
        let fields = |group: &Group| match group.clone() {
            Some(range) => [
                (
                    "offset",
                    Val::from(offset + self.count_characters(start..range.start)),
                ),
                ("length", Val::from(self.count_characters(range.clone()))),
                ("string", self.part(range)),
            ],
            None => [
                ("offset", Val::from(-1_isize)),
                ("string", Val::Null),
                ("length", Val::from(0_usize)),
            ],
        };
        let groups = self.groups_of(index);
        let mut captures = Vec::new();
        for (group, name) in groups.iter().zip(&self.names).skip(1) {
            captures.push(object(fields(group), ("name", name.clone())));
        }
        object(fields(&groups[0]), ("captures", Val::from_iter(captures)))
    }

    /// The object that `capture` gives.
    fn named_groups(&self, index: usize) -> Val {
        let mut named = jaq_json::Map::default();
        for (group, name) in self.groups_of(index).iter().zip(&self.names) {
            if *name != Val::Null {
                let text = group.clone().map_or(Val::Null, |range| self.part(range));
                named.insert(name.clone(), text);
            }
        }
        Val::obj(named)
    }
}

pub fn test(call: Call<'_>) -> Outputs<'_> {
    box_once(with_regex(call, |compiled, text, guard| {
        if compiled.flags.skips_empty {
            return Ok(Value::from(compiled.find(text, guard)?.count() > 0));
        }
        let mut texts = compiled.texts_to_try(text_in(text).map_err(fail)?.as_bytes());
        Ok(Value::from(texts.any(|text| compiled.regex.is_match(text))))
    }))
}

pub fn matches(call: Call<'_>) -> Outputs<'_> {
    let mut counted_bytes = 0;
    let mut offset = 0;
    for_each_match(call, move |matches, index| {
        let start = matches.range_of(index).start;
        offset += matches.count_characters(counted_bytes..start);
        counted_bytes = start;
        matches.describe(index, offset)
    })
}

pub fn named_groups(call: Call<'_>) -> Outputs<'_> {
    for_each_match(call, Matches::named_groups)
}

fn for_each_match<'a>(
    call: Call<'a>,
    mut output: impl FnMut(&Matches, usize) -> Val + 'a,
) -> Outputs<'a> {
    let run = *call.0.data();
    match with_regex(call, Compiled::find) {
        Ok(matches) => Box::new((0..matches.count()).map(move |index| {
            run.guard.step().map_err(halt)?;
            Ok(Value(output(&matches, index)))
        })),
        Err(exception) => box_once(Err(exception)),
    }
}

/// An array of the text before, between and after the matches.
pub fn gaps(call: Call<'_>) -> Outputs<'_> {
    box_once(with_regex(call, |compiled, text, guard| {
        let matches = compiled.find(text, guard)?;
        let mut gaps = Vec::new();
        let mut start = 0;
        for index in 0..matches.count() {
            guard.step().map_err(halt)?;
            let found = matches.range_of(index);
            gaps.push(matches.part(start..found.start));
            start = found.end;
        }
        gaps.push(matches.part(start..matches.bytes().len()));
        Ok(Value(Val::from_iter(gaps)))
    }))
}

fn string(text: &str) -> Val {
    Val::from(text.to_owned())
}

fn object(fields: [(&str, Val); 3], last: (&str, Val)) -> Val {
    let entries = fields.into_iter().chain([last]);
    Val::obj(entries.map(|(key, value)| (string(key), value)).collect())
}
