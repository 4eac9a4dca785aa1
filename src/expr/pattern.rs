//! Compiling a regular expression, so that it means the same in a flag, a rule and a jq filter.
//!
//! Classes and case folding cover all of Unicode. Matching takes linear time, so there is no look-around and there are
//! no back-references.

use std::error::Error;
use std::str::FromStr;
use std::sync::OnceLock;

use regex_automata::meta::Regex;
use regex_automata::util::syntax;

/// In jq these cover all of Unicode. In the library they would be ASCII.
const POSIX_CLASSES: [(&str, &str); 8] = [
    ("[:alnum:]", r"\p{L}\p{M}\d"),
    ("[:alpha:]", r"\p{L}\p{M}"),
    ("[:digit:]", r"\d"),
    ("[:lower:]", r"\p{Ll}"),
    ("[:punct:]", r"[:punct:]\p{P}"),
    ("[:space:]", r"\s"),
    ("[:upper:]", r"\p{Lu}"),
    ("[:word:]", r"\w"),
];

fn translate(pattern: &str) -> String {
    let mut translated = pattern.to_owned();
    for (class, unicode) in POSIX_CLASSES {
        translated = translated.replace(class, unicode);
    }
    translated
}

pub fn compile(pattern: &str, syntax: syntax::Config) -> Result<Regex, String> {
    let built = Regex::builder().syntax(syntax).build(&translate(pattern));
    built.map_err(|error| describe(&error))
}

fn describe(error: &(dyn Error + 'static)) -> String {
    let cause = crate::error::causes(error)
        .pop()
        .unwrap_or_else(|| error.to_string());
    // The lines before the last draw the pattern.
    let why = cause.lines().last().unwrap_or_default();
    why.trim_start_matches("error: ").to_owned()
}

/// A regular expression that is compiled when it is first used. Every command reads the rules, and few apply them.
#[derive(Clone, Debug)]
pub struct LazyRegex {
    translated: String,
    compiled: OnceLock<Regex>,
}

impl FromStr for LazyRegex {
    type Err = String;

    fn from_str(pattern: &str) -> Result<Self, String> {
        let invalid = |why: String| format!("not a regular expression: {why}");
        let translated = translate(pattern);
        syntax::parse(&translated).map_err(|error| invalid(describe(&error)))?;
        let mut compiled = OnceLock::new();
        // Only a count, as in `a{9999}`, can make a short pattern too large, and only compiling finds that out.
        if pattern.contains('{') {
            compiled = compile(pattern, syntax::Config::new())
                .map_err(invalid)?
                .into();
        }
        Ok(Self {
            translated,
            compiled,
        })
    }
}

impl LazyRegex {
    pub fn is_match(&self, text: impl AsRef<[u8]>) -> bool {
        let regex = self.compiled.get_or_init(|| {
            let unlimited = Regex::config().nfa_size_limit(None);
            let built = Regex::builder()
                .configure(unlimited)
                .build(&self.translated);
            built.expect("the syntax was checked")
        });
        regex.is_match(text.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_and_case_cover_unicode() {
        for pattern in [r"^\w$", r"^\w{1}$", "^[[:alpha:]]$", "(?i)É", r"\bé\b"] {
            let regex: LazyRegex = pattern.parse().unwrap();
            assert!(regex.is_match("é") && !regex.is_match("-"), "{pattern}");
        }
    }

    #[test]
    fn a_bad_pattern_is_refused_before_it_is_used() {
        for pattern in ["(", "(?=a)", r"\p{Nothing}", "(a{9999}){9999}"] {
            let why = pattern.parse::<LazyRegex>().unwrap_err();
            assert!(why.starts_with("not a regular expression: "), "{why}");
            assert_eq!(why.lines().count(), 1, "{why}");
        }
    }
}
