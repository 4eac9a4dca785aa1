//! The kinds of value that settings take. Each is checked as it is read, so that an error can name its line.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

use crate::event::{Labels, parse_duration};

/// Short enough that adding it to any clock's reading cannot overflow.
const MAX_PERIOD: Duration = Duration::from_secs(100 * 365 * 86_400);
/// A larger size is read as this one. No disk holds it, and a few such sizes can be added safely.
const MAX_SIZE: u64 = 1 << 60;

/// Reads a setting from its text, whether the file has it as a string or as a bare number.
fn parse<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(
    deserializer: D,
) -> Result<T, D::Error> {
    let text = match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text,
        toml::Value::Integer(number) => number.to_string(),
        other => {
            let problem = format!("expected text in quotes, found a {}", other.type_str());
            return Err(de::Error::custom(problem));
        }
    };
    text.parse().map_err(de::Error::custom)
}

macro_rules! deserialize_from_text {
    ($($name:ty),+) => {$(
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                parse(deserializer)
            }
        }
    )+};
}

deserialize_from_text!(Period, Size, QueueName, Pattern, Code);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period(pub Duration);

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match parse_duration(text) {
            Ok(duration) if duration <= MAX_PERIOD => Ok(Self(duration)),
            Ok(_) => Err("it is longer than a hundred years".to_owned()),
            Err(why) => Err(format!("{why}; write a duration like 90s, 15m or 7d")),
        }
    }
}

/// The waits between tries. There is at least one, and the last repeats.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delays(Vec<Period>);

impl Delays {
    /// The wait after a try that had this many before it.
    pub fn after(&self, earlier_tries: u32) -> Duration {
        self.0[(earlier_tries as usize).min(self.0.len() - 1)].0
    }
}

impl FromStr for Delays {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let periods = text.split(',').map(|part| part.trim().parse());
        Ok(Self(periods.collect::<Result<_, _>>()?))
    }
}

impl<'de> Deserialize<'de> for Delays {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let delays = match toml::Value::deserialize(deserializer)? {
            toml::Value::Array(items) if items.is_empty() => {
                return Err(de::Error::custom("give at least one duration"));
            }
            list @ toml::Value::Array(_) => list.try_into().map(Self),
            one => parse(one),
        };
        delays.map_err(|why| de::Error::custom(why.message()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<bytesize::ByteSize>() {
            Ok(size) if size.as_u64() > 0 => Ok(Self(size.as_u64().min(MAX_SIZE))),
            _ => Err("write a size above zero, like 500kB or 64MiB".to_owned()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueName(String);

impl QueueName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for QueueName {
    fn default() -> Self {
        Self("default".to_owned())
    }
}

impl FromStr for QueueName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_valid = text.len() <= 64
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        if !is_valid {
            let rule =
                "a queue's name is up to 64 of A-Z a-z 0-9 . _ - and starts with a letter or digit";
            return Err(rule.to_owned());
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for QueueName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Clone, Debug)]
pub struct Pattern(pub regex_lite::Regex);

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        regex_lite::Regex::new(text)
            .map(Self)
            .map_err(|why| format!("not a regular expression: {why}"))
    }
}

/// A failure's code, as a rule or a selection names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Code(pub String);

impl FromStr for Code {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':') {
            Some((kind, value)) if !kind.is_empty() && !value.is_empty() => {
                Ok(Self(text.to_owned()))
            }
            _ => Err("write a code like http:400, sql:23505 or exit:65".to_owned()),
        }
    }
}

/// Text, a number or a boolean, as the text that another program's setting takes.
#[derive(Clone)]
pub struct Scalar(pub String);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => Ok(Self(text)),
            toml::Value::Table(_) => Err(de::Error::custom(
                "put a name that has dots in quotes, like \"linger.ms\"",
            )),
            toml::Value::Array(_) => {
                Err(de::Error::custom("expected text, a number, true or false"))
            }
            other => Ok(Self(other.to_string())),
        }
    }
}

/// Reads a list of strings, or one string as a list of one.
pub fn one_or_many<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Vec<String>>, D::Error> {
    let items = match toml::Value::deserialize(deserializer)? {
        toml::Value::Array(items) => items,
        one => vec![one],
    };
    let mut texts = Vec::new();
    for item in items {
        let toml::Value::String(text) = item else {
            return Err(de::Error::custom(
                "expected text in quotes, or a list of such",
            ));
        };
        texts.push(text);
    }
    Ok(Some(texts))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BodyShape {
    #[default]
    Single,
    Ndjson,
    Array,
    Lines,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Method {
    #[serde(alias = "post")]
    Post,
    #[serde(alias = "put")]
    Put,
    #[serde(alias = "patch")]
    Patch,
    #[serde(alias = "delete")]
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Signing {
    StandardWebhooks,
    HmacSha256,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ordering {
    Continuous,
    Sequential,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnReject {
    Dlq,
    Discard,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum InDoubt {
    Resend,
    Hold,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnOutage {
    Retry,
    Pause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WhenFull {
    Refuse,
    DropOldest,
}

/// What a rule makes of an answer. Where several rules apply, the greatest wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Then {
    Delivered,
    Reject,
    Retry,
    Soft,
    Store,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    #[serde(default)]
    pub labels: Labels,
    #[serde(default)]
    pub codes: Vec<Code>,
    pub message: Option<Pattern>,
    pub then: Then,
    /// These two go only with `Then::Retry`, in place of the queue's.
    pub max_tries: Option<u32>,
    pub retry_delay: Option<Delays>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_is_at_most_a_hundred_years() {
        assert_eq!("36500d".parse(), Ok(Period(MAX_PERIOD)));
        for text in ["36500d 1ns", "18446744073709551615s 1000000000ns"] {
            assert!(text.parse::<Period>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_huge_size_leaves_room_for_arithmetic() {
        for text in ["18446744073709551615", "99999999999999999999999EiB"] {
            assert_eq!(text.parse(), Ok(Size(MAX_SIZE)));
        }
    }
}
