//! Opening each database from a queue's settings.
//!
//! Each also gives the output's name, since only it can tell where a password in `to` ends.

use super::engine::new_output;
use crate::config::{Settings, setting};
use crate::database;
use crate::error::Result;
use crate::output::NewOutput;
#[cfg(any(feature = "mysql", feature = "odbc", feature = "postgres"))]
use crate::{config::Secrets, database::login::Login, error::Error};

#[cfg(feature = "postgres")]
pub fn postgres(
    url: &str,
    settings: &Settings,
    secrets: &mut Secrets,
) -> Result<(NewOutput, String)> {
    let database = with_login(database::postgres::Postgres::open, url, settings, secrets)?;
    Ok((
        new_output(database, settings)?,
        database::postgres::without_secrets(written(settings)),
    ))
}

#[cfg(feature = "mysql")]
pub fn mysql(url: &str, settings: &Settings, secrets: &mut Secrets) -> Result<(NewOutput, String)> {
    let database = with_login(database::mysql::Mysql::open, url, settings, secrets)?;
    Ok((
        new_output(database, settings)?,
        database::mysql::without_secrets(written(settings)),
    ))
}

#[cfg(feature = "odbc")]
pub fn odbc(text: &str, settings: &Settings, secrets: &mut Secrets) -> Result<(NewOutput, String)> {
    if settings.is_on(&setting::CREATE_TABLE) {
        let problem = "each database has its own types, so create the table yourself";
        return Err(settings.bad(&setting::CREATE_TABLE, problem));
    }
    let certificates = [&setting::CA_FILE, &setting::CLIENT_CERT];
    if let Some(key) = certificates.into_iter().find(|key| settings.has(key)) {
        let problem = "the driver sees to TLS, so give it this in the connection string";
        return Err(settings.bad(key, problem));
    }
    let database = with_login(database::odbc::Odbc::open, text, settings, secrets)?;
    let attributes = written(settings).strip_prefix("odbc:").unwrap_or_default();
    let place = database::odbc::without_secrets(attributes);
    Ok((new_output(database, settings)?, format!("odbc:{place}")))
}

#[cfg(feature = "sqlite")]
pub fn sqlite(path: &str, settings: &Settings) -> Result<(NewOutput, String)> {
    let path = settings.relative_to_file(&setting::TO, path.as_ref());
    let database = database::sqlite::Sqlite::open(&path, settings.is_on(&setting::CREATE_TABLE));
    let database = database.map_err(|why| settings.bad(&setting::TO, why))?;
    crate::output::own_files::refuse(database.path(), settings)?;
    Ok((
        new_output(database, settings)?,
        written(settings).to_owned(),
    ))
}

/// `to` before its variables are filled in, so that their values are not shown.
fn written(settings: &Settings) -> &str {
    settings.text(&setting::TO).unwrap_or_default()
}

#[cfg(any(feature = "mysql", feature = "odbc", feature = "postgres"))]
fn with_login<D>(
    open: fn(&str, &Login, &mut Secrets) -> Result<D>,
    url: &str,
    settings: &Settings,
    secrets: &mut Secrets,
) -> Result<D> {
    let login = Login {
        password: settings.token(secrets),
        credentials: crate::net::tls::Credentials::read(settings)?,
        folder: settings.relative_to_file(&setting::TO, "".as_ref()),
        timeout: settings.timeout().min(database::login::MAX_TIMEOUT),
    };
    open(url, &login, secrets).map_err(|error| match error.blame {
        Some(_) => error,
        // An error that names no setting is about the URL.
        None => Error {
            path: error.path.clone(),
            source: error.source.clone(),
            ..settings.locate(&setting::TO, error)
        },
    })
}
