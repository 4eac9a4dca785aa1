//! `kafka://BROKERS/TOPIC`. The kind is declared in every build, and `producer` only in one that has the feature.

#[cfg(feature = "kafka")]
mod producer;

use super::kind::{Feature, Kind};
use crate::config::Group;

pub static KAFKA: Kind = Kind {
    name: "kafka",
    schemes: &["kafka"],
    forms: &["kafka://…"],
    reads: &[Group::Kafka],
    fails_by_item: true,
    feature: Some(Feature {
        name: "kafka",
        needs: Some("make, a C++ compiler, and the headers of OpenSSL and zlib"),
    }),
    #[cfg(feature = "kafka")]
    open: Some(producer::open),
    ..Kind::USUAL
};
