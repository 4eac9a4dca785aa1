//! Builds that leave out a database or a broker.

use crate::support::Rig;
use crate::support::endpoint::closed_port;

#[test]
fn an_output_is_opened_or_its_missing_feature_is_named() {
    let (_held, port) = closed_port();
    for (feature, is_built, to) in [
        ("amqp", cfg!(feature = "amqp"), "amqp://127.0.0.1:PORT"),
        (
            "kafka",
            cfg!(feature = "kafka"),
            "kafka://127.0.0.1:PORT/topic",
        ),
        (
            "postgres",
            cfg!(feature = "postgres"),
            "postgres://127.0.0.1:PORT/shop",
        ),
        (
            "mysql",
            cfg!(feature = "mysql"),
            "mysql://me@127.0.0.1:PORT/shop",
        ),
        ("odbc", cfg!(feature = "odbc"), "odbc:DSN=shop"),
        ("sqlite", cfg!(feature = "sqlite"), "sqlite:db"),
    ] {
        let to = to.replace("PORT", &port.to_string());
        // With no events, nothing is connected to.
        let ran = Rig::holding(0, "").run(&format!("forward --to {to}"));
        if is_built {
            ran.exits(0);
        } else {
            ran.exits(2).says(&format!("--features {feature}"));
        }
    }
}
