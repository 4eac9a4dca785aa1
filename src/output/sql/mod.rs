//! The outputs that insert rows, and the mapping of events to columns that they share.

#[cfg(feature = "postgres")]
mod postgres;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod shared;
#[cfg(feature = "sqlite")]
mod sqlite;

#[cfg(feature = "postgres")]
pub use postgres::open as open_postgres;
#[cfg(feature = "sqlite")]
pub use sqlite::open as open_sqlite;

#[cfg(not(feature = "postgres"))]
pub use missing::open_postgres;
#[cfg(not(feature = "sqlite"))]
pub use missing::open_sqlite;

/// Stands in for the databases that this build leaves out.
#[cfg(not(all(feature = "postgres", feature = "sqlite")))]
mod missing {
    use crate::config::{Secrets, Settings};
    use crate::error::{Error, Result};
    use crate::output::NewOutput;

    #[cfg(not(feature = "postgres"))]
    pub fn open_postgres(
        _url: &str,
        settings: &Settings,
        _: &mut Secrets,
    ) -> Result<(NewOutput, String)> {
        Err(built_without("postgres", settings))
    }

    #[cfg(not(feature = "sqlite"))]
    pub fn open_sqlite(_path: &str, settings: &Settings, _: &mut Secrets) -> Result<NewOutput> {
        Err(built_without("sqlite", settings))
    }

    fn built_without(feature: &str, settings: &Settings) -> Error {
        let problem = format!("this spool was built without the feature `{feature}`");
        let hint = format!("build it with `cargo install --locked --path . --features {feature}`");
        settings.bad("to", problem).hint(hint)
    }
}
