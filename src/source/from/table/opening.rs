//! Opening the database that an input names.

use crate::config::{Secrets, Settings, setting};
use crate::database;
use crate::database::read::session::Readable;
use crate::error::Result;

/// Each scheme, with the build feature that it needs.
const SCHEMES: [(&str, &str); 6] = [
    ("postgres", "postgres"),
    ("postgresql", "postgres"),
    ("mysql", "mysql"),
    ("mariadb", "mysql"),
    ("sqlite", "sqlite"),
    ("odbc", "odbc"),
];

/// The scheme, its build feature, and what follows the colon.
pub fn split(url: &str) -> (&str, Option<&'static str>, &str) {
    let (scheme, address) = url.split_once(':').unwrap_or_default();
    let known = SCHEMES.iter().find(|(known, _)| *known == scheme);
    (scheme, known.map(|(_, feature)| *feature), address)
}

pub fn open(settings: &Settings, secrets: &mut Secrets) -> Result<Box<dyn Readable>> {
    let key = &setting::DATABASE;
    let url = settings.expand(key, settings.text(key).unwrap_or_default(), secrets)?;
    let (scheme, feature, address) = split(&url);
    let certificates = [&setting::CA_FILE, &setting::CLIENT_CERT];
    if let Some("odbc" | "sqlite") = feature
        && let Some(key) = certificates.into_iter().find(|key| settings.has(key))
    {
        return Err(settings.bad(key, format!("it has no effect with {scheme}")));
    }
    if feature.is_some() && address.is_empty() {
        return Err(settings.bad(key, "nothing follows the colon"));
    }
    match feature {
        #[cfg(feature = "postgres")]
        Some("postgres") => {
            let open = database::postgres::Postgres::open;
            Ok(Box::new(database::login::open_with(
                open, &url, key, settings, secrets,
            )?))
        }
        #[cfg(feature = "mysql")]
        Some("mysql") => {
            let open = database::mysql::Mysql::open;
            Ok(Box::new(database::login::open_with(
                open, &url, key, settings, secrets,
            )?))
        }
        #[cfg(feature = "odbc")]
        Some("odbc") => {
            let open = database::odbc::Odbc::open;
            Ok(Box::new(database::login::open_with(
                open, address, key, settings, secrets,
            )?))
        }
        #[cfg(feature = "sqlite")]
        Some("sqlite") => {
            if let Some(key) = settings
                .keys()
                .find(|key| key.group == crate::config::Group::Token)
            {
                return Err(settings.bad(key, "it has no effect with sqlite"));
            }
            let path = settings.relative_to_file(key, address.as_ref());
            let file = database::sqlite::Sqlite::open(&path, false);
            Ok(Box::new(file.map_err(|why| settings.bad(key, why))?))
        }
        Some(feature) => {
            let error = settings.bad(key, format!("this build lacks the feature {feature}"));
            Err(error.hint(format!("build it with --features {feature}")))
        }
        None => {
            let error = settings.bad(key, "this is not a kind of database");
            Err(error.hint("use postgres://…, mysql://…, sqlite:PATH or odbc:…"))
        }
    }
}

/// Where the database is, as it is written, with no login and no options.
pub fn place(settings: &Settings) -> String {
    let written = settings.text(&setting::DATABASE).unwrap_or_default();
    match split(written) {
        #[cfg(feature = "postgres")]
        (_, Some("postgres"), _) => database::postgres::without_secrets(written),
        #[cfg(feature = "mysql")]
        (_, Some("mysql"), _) => database::mysql::without_secrets(written),
        #[cfg(feature = "odbc")]
        (_, Some("odbc"), address) => format!("odbc:{}", database::odbc::without_secrets(address)),
        (_, None | Some("sqlite"), _) => written.to_owned(),
        // This build cannot open it.
        _ => String::new(),
    }
}
