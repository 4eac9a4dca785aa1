//! Reading a setting's value, from the file or from an option.
//!
//! A message says what to write. It never quotes what was written, which may be a secret.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::num::NonZeroU32;
use std::path::PathBuf;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub type Toml<'a> = Spanned<DeValue<'a>>;

/// What is wrong with a value in the file, and at which byte.
pub struct Mistake {
    pub offset: usize,
    pub problem: String,
}

impl Mistake {
    pub fn at<T>(value: &Spanned<T>, problem: impl Into<String>) -> Self {
        Self {
            offset: value.span().start,
            problem: problem.into(),
        }
    }
}

/// How an option takes its value.
#[derive(Clone, Copy)]
pub enum FlagForm {
    Once,
    Repeated,
    /// With no value, it is true.
    Switch,
    Choice(&'static [&'static str]),
}

pub trait SettingValue: Clone + Send + Sync + Sized + 'static {
    const FORM: FlagForm = FlagForm::Once;

    /// Reads an option's value, or a default.
    fn from_text(_text: &str) -> Result<Self, String> {
        Err("it can be given only in spool.toml".to_owned())
    }

    /// Reads what was given each time that the option was.
    fn from_flags(texts: &[&OsStr]) -> Result<Self, String> {
        let text = texts.last().and_then(|text| text.to_str());
        Self::from_text(text.ok_or("it is not UTF-8")?)
    }

    /// Most values are written as text, and a size may be a bare number.
    fn from_toml(value: &Toml<'_>) -> Result<Self, Mistake> {
        let text = match value.get_ref() {
            DeValue::String(text) => Some(text.to_string()),
            other => integer(other).map(|number| number.to_string()),
        };
        // The type's own message says best what to write.
        let read = Self::from_text(&text.unwrap_or_else(|| "?".to_owned()));
        read.map_err(|problem| Mistake::at(value, problem))
    }
}

pub fn integer(value: &DeValue<'_>) -> Option<i64> {
    let number = value.as_integer()?;
    i64::from_str_radix(number.as_str(), number.radix()).ok()
}

pub fn table<'a, 'i>(value: &'a Toml<'i>, example: &str) -> Result<&'a DeTable<'i>, Mistake> {
    let table = value.get_ref().as_table();
    table.ok_or_else(|| Mistake::at(value, format!("write a table, like {example}")))
}

/// Reads a number or a boolean, which TOML writes with no quotes. `what` completes "write …".
fn unquoted<T>(value: &Toml<'_>, read: Option<T>, what: &str) -> Result<T, Mistake> {
    let quotes = match value.get_ref() {
        DeValue::String(_) => ", with no quotes",
        _ => "",
    };
    read.ok_or_else(|| Mistake::at(value, format!("write {what}{quotes}")))
}

impl SettingValue for String {
    fn from_text(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }

    fn from_toml(value: &Toml<'_>) -> Result<Self, Mistake> {
        let text = value.get_ref().as_str().map(str::to_owned);
        text.ok_or_else(|| Mistake::at(value, "write text in quotes"))
    }
}

impl SettingValue for PathBuf {
    fn from_flags(texts: &[&OsStr]) -> Result<Self, String> {
        let path = texts.last().filter(|path| !path.is_empty());
        Ok(path.ok_or("it is empty")?.into())
    }

    fn from_toml(value: &Toml<'_>) -> Result<Self, Mistake> {
        String::from_toml(value).map(Self::from)
    }
}

impl SettingValue for bool {
    const FORM: FlagForm = FlagForm::Switch;

    fn from_text(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| "write true or false".to_owned())
    }

    fn from_toml(value: &Toml<'_>) -> Result<Self, Mistake> {
        unquoted(value, value.get_ref().as_bool(), "true or false")
    }
}

const COUNT: &str = "a whole number from 0 to 4294967295";
const POSITIVE_COUNT: &str = "a whole number from 1 to 4294967295";

impl SettingValue for u32 {
    fn from_text(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| format!("write {COUNT}"))
    }

    fn from_toml(value: &Toml<'_>) -> Result<Self, Mistake> {
        let count = integer(value.get_ref()).and_then(|number| number.try_into().ok());
        unquoted(value, count, COUNT)
    }
}

impl SettingValue for NonZeroU32 {
    fn from_text(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| format!("write {POSITIVE_COUNT}"))
    }

    fn from_toml(value: &Toml<'_>) -> Result<Self, Mistake> {
        let count = u32::from_toml(value).ok().and_then(Self::new);
        unquoted(value, count, POSITIVE_COUNT)
    }
}

impl SettingValue for f64 {
    fn from_text(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| "write a number".to_owned())
    }

    fn from_toml(value: &Toml<'_>) -> Result<Self, Mistake> {
        let number = match value.get_ref() {
            DeValue::Float(number) => number.as_str().parse().ok(),
            other => integer(other).map(|number| number as f64),
        };
        unquoted(value, number, "a number")
    }
}

/// A list of one may be written without its brackets.
impl<T: SettingValue> SettingValue for Vec<T> {
    const FORM: FlagForm = FlagForm::Repeated;

    fn from_flags(texts: &[&OsStr]) -> Result<Self, String> {
        texts.iter().map(|text| T::from_flags(&[text])).collect()
    }

    fn from_toml(value: &Toml<'_>) -> Result<Self, Mistake> {
        match value.get_ref() {
            DeValue::Array(items) => items.iter().map(T::from_toml).collect(),
            _ => Ok(vec![T::from_toml(value)?]),
        }
    }
}

impl<T: SettingValue> SettingValue for BTreeMap<String, T> {
    fn from_toml(value: &Toml<'_>) -> Result<Self, Mistake> {
        let mut map = Self::new();
        for (name, item) in table(value, "{ name = \"value\" }")? {
            map.insert(name.get_ref().to_string(), T::from_toml(item)?);
        }
        Ok(map)
    }
}
