//! How the library's enums are spelled on the command line.

use clap::ValueEnum;
use clap::builder::PossibleValue;

use crate::config::InputFormat;
use crate::event::{Lane, Mode, Reason};
use crate::source::tail::Origin;

/// Gives each variant its spelling and, after a colon, its line of help.
macro_rules! value_enum {
    ($name:ident { $($variant:ident = $text:literal $(: $help:literal)?,)+ }) => {
        impl ValueEnum for $name {
            fn value_variants<'a>() -> &'a [Self] {
                &[$(Self::$variant),+]
            }

            fn to_possible_value(&self) -> Option<PossibleValue> {
                match self {
                    $(Self::$variant => Some(PossibleValue::new($text)$(.help($help))?),)+
                }
            }
        }
    };
}

value_enum!(InputFormat {
    Json = "json": "Each top-level JSON value is an event",
    Lines = "lines": "Each line is a text event",
    Csv = "csv": "Each row is a JSON object of strings, keyed by the header",
    Raw = "raw": "Each file, or all of stdin, is one event of any bytes",
});

value_enum!(Origin {
    Start = "start": "Store what the files already hold",
    End = "end": "Store only what they gain from now on",
});

value_enum!(Mode {
    Open = "open": "Queue them for delivery",
    Defer = "defer": "Keep them in the deferred lane until `spool defer replay`",
    Discard = "discard": "Count and drop them",
    Reject = "reject": "Refuse them",
});

impl ValueEnum for Lane {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()))
    }
}

impl ValueEnum for Reason {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()))
    }
}
