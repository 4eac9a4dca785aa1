//! Opening each database from a queue's settings.
//!
//! Each also gives the output's name, since only it can tell where a password in `to` ends.

use super::engine::new_output;
use crate::config::{Settings, setting};
use crate::database;
use crate::error::Result;
use crate::output::kind::Opening;
use crate::output::sending::NewOutput;

#[cfg(feature = "postgres")]
pub fn postgres(opening: &mut Opening<'_>) -> Result<NewOutput> {
    let database = with_login(database::postgres::Postgres::open, opening.to, opening)?;
    opening.name = database::postgres::without_secrets(written(opening.settings));
    new_output(database, opening.settings)
}

#[cfg(feature = "mysql")]
pub fn mysql(opening: &mut Opening<'_>) -> Result<NewOutput> {
    let database = with_login(database::mysql::Mysql::open, opening.to, opening)?;
    opening.name = database::mysql::without_secrets(written(opening.settings));
    new_output(database, opening.settings)
}

#[cfg(feature = "odbc")]
pub fn odbc(opening: &mut Opening<'_>) -> Result<NewOutput> {
    let settings = opening.settings;
    if settings.is_on(&setting::CREATE_TABLE) {
        let problem = "each database has its own types, so create the table yourself";
        return Err(settings.bad(&setting::CREATE_TABLE, problem));
    }
    let certificates = [&setting::CA_FILE, &setting::CLIENT_CERT];
    if let Some(key) = certificates.into_iter().find(|key| settings.has(key)) {
        let problem = "the driver sees to TLS, so give it this in the connection string";
        return Err(settings.bad(key, problem));
    }
    let database = with_login(database::odbc::Odbc::open, opening.address, opening)?;
    let attributes = written(settings).strip_prefix("odbc:").unwrap_or_default();
    opening.name = format!("odbc:{}", database::odbc::without_secrets(attributes));
    new_output(database, settings)
}

#[cfg(feature = "sqlite")]
pub fn sqlite(opening: &mut Opening<'_>) -> Result<NewOutput> {
    let settings = opening.settings;
    let path = settings.relative_to_file(&setting::TO, opening.address.as_ref());
    let database = database::sqlite::Sqlite::open(&path, settings.is_on(&setting::CREATE_TABLE));
    let database = database.map_err(|why| settings.bad(&setting::TO, why))?;
    crate::output::own_files::refuse(database.path(), settings)?;
    opening.name = written(settings).to_owned();
    new_output(database, settings)
}

/// `to` before its variables are filled in, so that their values are not shown.
fn written(settings: &Settings) -> &str {
    settings.text(&setting::TO).unwrap_or_default()
}

#[cfg(any(feature = "mysql", feature = "odbc", feature = "postgres"))]
fn with_login<D>(
    open: fn(&str, &database::login::Login, &mut crate::config::Secrets) -> Result<D>,
    url: &str,
    opening: &mut Opening<'_>,
) -> Result<D> {
    database::login::open_with(
        open,
        url,
        &setting::TO,
        opening.settings,
        &mut opening.secrets,
    )
}
