//! What is declared about a setting. The declarations themselves are in `setting.rs`.

use std::any::Any;
use std::ffi::OsStr;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use super::reading::{FlagForm, Mistake, SettingValue, Toml};
use crate::expr::Purpose;

/// Stands for one setting, whatever the type of its value.
pub type Key = &'static Declaration;
/// A value of the type that its setting was declared with.
pub type AnyValue = Arc<dyn Any + Send + Sync>;

/// What a setting belongs to. Each kind of output says which groups it reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    /// Every queue, whether it sends or copies.
    Queue,
    /// Every output.
    Output,
    /// The outputs that log in with a token or a password.
    Token,
    /// The outputs that speak TLS.
    Tls,
    /// The outputs that speak HTTP.
    Http,
    /// `http://` and `https://` alone.
    Request,
    /// The outputs that can sign a request.
    Signature,
    /// The outputs that write payloads one after another.
    Body,
    Database,
    Search,
    Splunk,
    Kafka,
    Amqp,
    /// What is done when delivery fails.
    Policy,
    Alerts,
    /// What is done with new events.
    Intake,
    Storage,
    /// Every entry of `from`.
    Input,
    /// The inputs that read files.
    Reading,
    Tail,
    Folder,
    Table,
}

impl Group {
    /// What the help and the manual call it.
    pub fn heading(self) -> &'static str {
        match self {
            Self::Queue => "Any queue",
            Self::Output => "Any output",
            Self::Token | Self::Tls => "Passwords and certificates",
            Self::Http => "HTTP, OpenSearch and Splunk",
            Self::Request | Self::Signature | Self::Body => "HTTP",
            Self::Database => "Databases",
            Self::Search => "OpenSearch and Elasticsearch",
            Self::Splunk => "Splunk",
            Self::Kafka => "Kafka",
            Self::Amqp => "AMQP",
            Self::Policy => "When delivery fails",
            Self::Alerts => "Alerts",
            Self::Intake => "New events",
            Self::Storage => "Storage",
            Self::Input => "Any input",
            Self::Reading | Self::Tail | Self::Folder => "Inputs from files",
            Self::Table => "Inputs from tables",
        }
    }

    /// Whether its settings are given only in an entry of `from`.
    pub fn is_of_inputs(self) -> bool {
        matches!(
            self,
            Self::Input | Self::Reading | Self::Tail | Self::Folder | Self::Table
        )
    }

    /// Whether its settings mean something only to a queue that has a `to`.
    pub fn needs_output(self) -> bool {
        let is_for_any_queue = matches!(
            self,
            Self::Queue | Self::Alerts | Self::Intake | Self::Storage
        );
        !is_for_any_queue && !self.is_of_inputs()
    }
}

/// What a setting's text stands for, where that can be checked without using it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Plain,
    /// The path of a file that is read. A follower takes up a change to it.
    File,
    /// The name of an environment variable.
    Variable,
    Expression(Purpose),
}

/// What applies when a setting is not given.
#[derive(Clone, Copy)]
pub enum Fallback {
    None,
    /// Written as a flag would be.
    Value(&'static str),
    /// What the code does then, in words.
    Words(&'static str),
}

#[derive(Clone, Copy)]
pub struct Flag {
    pub value_name: &'static str,
    pub short: Option<char>,
}

pub struct Declaration {
    pub name: &'static str,
    help: &'static str,
    pub group: Group,
    pub fallback: Fallback,
    /// Whether `forward` takes it as an option too.
    pub flag: Option<Flag>,
    pub content: Content,
    /// It can do nothing outside the spool, and so is obeyed whoever wrote the file.
    pub is_harmless: bool,
    /// It holds a secret, or says how to use one. It goes only to the hosts that it was given for.
    pub is_login: bool,
    pub form: FlagForm,
    pub(super) from_toml: fn(&Toml<'_>) -> Result<AnyValue, Mistake>,
    pub from_flag: fn(&[&OsStr]) -> Result<AnyValue, String>,
}

impl Declaration {
    pub fn help(&self) -> &'static str {
        self.help.trim()
    }

    /// As an option, without its dashes.
    pub fn flag_name(&self) -> String {
        self.name.replace('_', "-")
    }

    /// The default, as the help and the manual show it.
    pub fn default_text(&self) -> Option<&'static str> {
        match self.fallback {
            Fallback::None => None,
            Fallback::Value(text) | Fallback::Words(text) => Some(text),
        }
    }
}

impl PartialEq for Declaration {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// A setting whose value is a `T`.
pub struct Setting<T> {
    pub(super) declaration: Declaration,
    value: PhantomData<fn() -> T>,
}

impl<T> Deref for Setting<T> {
    type Target = Declaration;

    fn deref(&self) -> &Declaration {
        &self.declaration
    }
}

impl<T: SettingValue> Setting<T> {
    pub(super) const fn new(name: &'static str, group: Group, help: &'static str) -> Self {
        Self {
            declaration: Declaration {
                name,
                help,
                group,
                fallback: Fallback::None,
                flag: None,
                content: Content::Plain,
                is_harmless: false,
                is_login: false,
                form: T::FORM,
                from_toml: |toml| Ok(Arc::new(T::from_toml(toml)?)),
                from_flag: |texts| Ok(Arc::new(T::from_flags(texts)?)),
            },
            value: PhantomData,
        }
    }

    pub(super) const fn default(mut self, text: &'static str) -> Self {
        self.declaration.fallback = Fallback::Value(text);
        self
    }

    pub(super) const fn otherwise(mut self, words: &'static str) -> Self {
        self.declaration.fallback = Fallback::Words(words);
        self
    }

    pub(super) const fn flag(mut self, value_name: &'static str) -> Self {
        self.declaration.flag = Some(Flag {
            value_name,
            short: None,
        });
        self
    }

    pub(super) const fn short_flag(mut self, short: char, value_name: &'static str) -> Self {
        self.declaration.flag = Some(Flag {
            value_name,
            short: Some(short),
        });
        self
    }

    pub(super) const fn holds(mut self, content: Content) -> Self {
        self.declaration.content = content;
        self
    }

    pub(super) const fn harmless(mut self) -> Self {
        self.declaration.is_harmless = true;
        self
    }

    pub(super) const fn login(mut self) -> Self {
        self.declaration.is_login = true;
        self
    }

    /// The value that it was declared with by `default`.
    pub(super) fn default_value(&self) -> T {
        let Fallback::Value(text) = self.fallback else {
            panic!("{} is declared with no default", self.name);
        };
        T::from_text(text).expect("a test reads every default")
    }
}
