//! `amqp://USER@HOST/VHOST`. The kind is declared in every build, and the rest only in one that has the feature.
//!
//! `publisher` makes a `message` of each event, and sends it over a `link` to the `broker`.

#[cfg(feature = "amqp")]
mod broker;
#[cfg(feature = "amqp")]
mod link;
#[cfg(feature = "amqp")]
mod message;
#[cfg(feature = "amqp")]
mod publisher;
#[cfg(feature = "amqp")]
mod runtime;

use super::kind::{Feature, Kind};
use crate::config::Group;

pub static AMQP: Kind = Kind {
    name: "amqp",
    schemes: &["amqp", "amqps"],
    forms: &["amqps://…"],
    reads: &[Group::Token, Group::Tls, Group::Amqp],
    fails_by_item: true,
    feature: Feature::named("amqp"),
    #[cfg(feature = "amqp")]
    open: Some(publisher::open),
    ..Kind::USUAL
};
