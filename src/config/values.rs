//! The kinds of value that settings take. Each is checked as it is read, so that an error can name its line.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use encoding_rs::Encoding;
use toml::de::DeValue;

use super::reading::{FlagForm, Mistake, SettingValue, Toml, integer};
use crate::event::{Time, parse_duration};
use crate::expr::LazyRegex;

/// Short enough that adding it to any clock's reading cannot overflow.
const MAX_PERIOD: Duration = Duration::from_secs(100 * 365 * 86_400);
/// A larger size is read as this one. No disk holds it, and a few such sizes can be added safely.
const MAX_SIZE: u64 = 1 << 60;

macro_rules! read_as_text {
    ($($name:ty),+) => {$(
        impl SettingValue for $name {
            fn from_text(text: &str) -> Result<Self, String> {
                text.parse()
            }
        }
    )+};
}

read_as_text!(Period, Size, Code);

/// For the values of which any text could be one.
macro_rules! read_only_in_quotes {
    ($($name:ty),+) => {$(
        impl SettingValue for $name {
            fn from_toml(value: &Toml<'_>) -> Result<Self, Mistake> {
                let read = String::from_toml(value)?.parse();
                read.map_err(|problem: String| Mistake::at(value, problem))
            }
        }
    )+};
}

read_only_in_quotes!(QueueName, Pattern, Delimiter, TextEncoding);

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

impl SettingValue for Delays {
    fn from_text(text: &str) -> Result<Self, String> {
        let periods = text.split(',').map(|part| part.trim().parse());
        Ok(Self(periods.collect::<Result<_, _>>()?))
    }

    fn from_toml(value: &Toml<'_>) -> Result<Self, Mistake> {
        if let Some(text) = value.get_ref().as_str() {
            return Self::from_text(text).map_err(|problem| Mistake::at(value, problem));
        }
        let periods = Vec::from_toml(value)?;
        if periods.is_empty() {
            return Err(Mistake::at(value, "give at least one duration"));
        }
        Ok(Self(periods))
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
pub struct Pattern(pub LazyRegex);

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().map(Self)
    }
}

/// What separates the cells of a row.
#[derive(Clone, Copy)]
pub struct Delimiter(pub u8);

impl Delimiter {
    pub fn may_be(byte: u8) -> bool {
        byte.is_ascii() && !b"\"\r\n".contains(&byte)
    }
}

impl FromStr for Delimiter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.as_bytes() {
            b"tab" | b"\\t" => Ok(Self(b'\t')),
            [byte] if Self::may_be(*byte) => Ok(Self(*byte)),
            _ => Err("expected `tab`, or one ASCII character other than a quote".to_owned()),
        }
    }
}

#[derive(Clone, Copy)]
pub struct TextEncoding(pub &'static Encoding);

impl FromStr for TextEncoding {
    type Err = String;

    fn from_str(label: &str) -> Result<Self, String> {
        let encoding = Encoding::for_label_no_replacement(label.as_bytes());
        let expected = "expected a label such as windows-1252, iso-8859-2, shift_jis or utf-16le";
        encoding.map(Self).ok_or_else(|| expected.to_owned())
    }
}

impl SettingValue for Time {
    fn from_toml(value: &Toml<'_>) -> Result<Self, Mistake> {
        let text = match value.get_ref() {
            DeValue::Datetime(time) => time.to_string(),
            _ => String::from_toml(value)?,
        };
        Self::parse_instant(&text).map_err(|problem| Mistake::at(value, problem))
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

impl SettingValue for Scalar {
    fn from_toml(value: &Toml<'_>) -> Result<Self, Mistake> {
        let text = match value.get_ref() {
            DeValue::String(text) => Some(text.to_string()),
            DeValue::Boolean(switch) => Some(switch.to_string()),
            DeValue::Float(number) => Some(number.as_str().to_owned()),
            DeValue::Table(_) => {
                let problem = "put a name that has dots in quotes, like \"linger.ms\"";
                return Err(Mistake::at(value, problem));
            }
            other => integer(other).map(|number| number.to_string()),
        };
        let text = text.ok_or_else(|| Mistake::at(value, "write text, a number, true or false"))?;
        Ok(Self(text))
    }
}

/// Declares a value that is one of a few words, in either case.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal),+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name {
            $($variant,)+
        }

        impl SettingValue for $name {
            const FORM: FlagForm = FlagForm::Choice(&[$($word),+]);

            fn from_text(text: &str) -> Result<Self, String> {
                $(if text.eq_ignore_ascii_case($word) {
                    return Ok(Self::$variant);
                })+
                Err(format!("write one of {}", [$($word),+].join(", ")))
            }
        }
    };
}

choice! { BodyShape { Single = "single", Ndjson = "ndjson", Array = "array", Lines = "lines" } }
choice! { Method { Post = "POST", Put = "PUT", Patch = "PATCH", Delete = "DELETE" } }
choice! { Signing { StandardWebhooks = "standard-webhooks", HmacSha256 = "hmac-sha256" } }
choice! {
    /// Whose way of signing a webhook is checked.
    WebhookSender { Stripe = "stripe", Github = "github", StandardWebhooks = "standard-webhooks", Slack = "slack", Shopify = "shopify" }
}
choice! { Ordering { Continuous = "continuous", Sequential = "sequential" } }
choice! { OnReject { Dlq = "dlq", Discard = "discard" } }
choice! { InDoubt { Resend = "resend", Hold = "hold" } }
choice! { OnOutage { Retry = "retry", Pause = "pause" } }
choice! { Start { Beginning = "beginning", End = "end" } }
choice! { InputFormat { Json = "json", Lines = "lines", Csv = "csv", Raw = "raw" } }
choice! { WhenFull { Refuse = "refuse", DropOldest = "drop-oldest" } }
choice! {
    /// What a rule makes of an answer. Where several rules apply, the greatest wins.
    Then { Delivered = "delivered", Reject = "reject", Retry = "retry", Soft = "soft", Store = "store" }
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
