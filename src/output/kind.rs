//! What a kind of output declares about itself. The list of them is `KINDS`.

use super::sending::{NewOutput, Stdout};
use crate::config::{Group, Secrets, Settings};
use crate::error::Result;

pub struct Kind {
    /// What messages call it.
    pub name: &'static str,
    /// What may come before the first colon of `to`.
    pub schemes: &'static [&'static str],
    /// How the help and hints show `to`.
    pub forms: &'static [&'static str],
    /// Whether `to` goes on after its scheme.
    pub has_address: bool,
    /// The groups of settings that it reads, besides those that every output does.
    pub reads: &'static [Group],
    /// Whether a request can hold several events, under these settings.
    pub batches: fn(&Settings) -> bool,
    pub default_batch: usize,
    /// Whether the events of one request succeed or fail one by one.
    pub fails_by_item: bool,
    /// Whether newlines are all that divides one event from the next, under these settings.
    pub divides_by_lines: fn(&Settings) -> bool,
    /// Whether a `raw` event travels alone.
    pub isolates_raw: bool,
    /// Whether `to` may have a `{{ template }}`.
    pub takes_templates: bool,
    /// Whether `to` is passed on as it was written, with any `${VAR}` and any braces.
    pub is_verbatim: bool,
    /// How many descriptors one request in flight may need.
    pub descriptors: usize,
    pub prints: Prints,
    pub feature: Option<Feature>,
    /// `None` in a build without its feature.
    pub open: Option<Open>,
}

impl Kind {
    /// What a kind has unless it says otherwise.
    pub const USUAL: Self = Self {
        name: "",
        schemes: &[],
        forms: &[],
        has_address: true,
        reads: &[],
        batches: |_| true,
        default_batch: 1000,
        fails_by_item: false,
        divides_by_lines: |_| false,
        isolates_raw: false,
        takes_templates: false,
        is_verbatim: false,
        // A command's pipes, or a client library's own sockets and files.
        descriptors: 6,
        prints: Prints::Nothing,
        feature: None,
        open: None,
    };
}

/// What an output writes to the stdout of `forward`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Prints {
    Nothing,
    /// Whatever another program prints.
    Anything,
    /// The events, which go nowhere else.
    Events,
}

/// The build feature that a kind needs.
pub struct Feature {
    pub name: &'static str,
    /// What it takes to build, beyond Rust and a C compiler.
    pub needs: Option<&'static str>,
}

impl Feature {
    pub const fn named(name: &'static str) -> Option<Self> {
        Some(Self { name, needs: None })
    }
}

/// Checks the settings, once. It connects to nothing.
pub type Open = fn(&mut Opening<'_>) -> Result<NewOutput>;

/// What a kind's `open` is given.
pub struct Opening<'a> {
    /// The whole of `to`, with its variables filled in.
    pub to: &'a str,
    /// What follows the scheme's colon.
    pub address: &'a str,
    pub settings: &'a Settings,
    pub stdout: &'a Stdout,
    /// `open` adds whatever must never be shown.
    pub secrets: Secrets,
    /// What records and messages call the output. It begins as `to` less the parts of a URL where
    /// secrets go. A kind that has secrets elsewhere in `to` replaces it.
    pub name: String,
}
