//! Which table some settings name, however they spell it.

use super::opening::split;
use crate::config::{Key, Secrets, Settings, setting};
use crate::output::own_files::resolve;

/// Two that are equal are one table. Two that differ may still be, as with two names of a host.
#[derive(Clone, PartialEq, Eq)]
pub struct Address {
    pub database: String,
    /// With its schema.
    pub table: String,
}

impl Address {
    pub fn read_by(input: &Settings) -> Option<Self> {
        let url = input.text(&setting::DATABASE)?;
        Self::of(input, &setting::DATABASE, url, input.text(&setting::TABLE)?)
    }

    /// Of a queue's output, and those of `failover`.
    pub fn written_by(queue: &Settings) -> Vec<Self> {
        let table = queue.value(&setting::DB_TABLE);
        let first = queue.text(&setting::TO);
        let first = first.and_then(|url| Self::of(queue, &setting::TO, url, &table));
        let others = queue.list(&setting::FAILOVER).iter();
        let others = others.filter_map(|url| Self::of(queue, &setting::FAILOVER, url, &table));
        first.into_iter().chain(others).collect()
    }

    fn of(settings: &Settings, key: Key, url: &str, table: &str) -> Option<Self> {
        let url = settings.expand(key, url, &mut Secrets::default()).ok()?;
        let (_, feature, address) = split(&url);
        let (place, table) = match feature? {
            #[cfg(feature = "postgres")]
            "postgres" => {
                let [host, port, database] = crate::database::postgres::locate(&url)?;
                let place = format!("{}/{database}", server(&host, &port));
                (place, in_schema("public", table))
            }
            #[cfg(feature = "mysql")]
            "mysql" => {
                let [host, port, database] = crate::database::mysql::locate(&url)?;
                (server(&host, &port), in_schema(&database, table))
            }
            #[cfg(feature = "odbc")]
            "odbc" => {
                let place = crate::database::odbc::without_secrets(address);
                (place.to_lowercase(), table.to_owned())
            }
            "sqlite" => {
                let path = resolve(&settings.relative_to_file(key, address.as_ref()));
                let table = in_schema("main", table).to_ascii_lowercase();
                (path.display().to_string(), table)
            }
            _ => return None,
        };
        let database = format!("{}:{place}", feature?);
        Some(Self { database, table })
    }
}

#[cfg(any(feature = "mysql", feature = "postgres"))]
fn server(host: &str, port: &str) -> String {
    match host {
        "" | "127.0.0.1" | "::1" => format!("localhost:{port}"),
        _ => format!("{}:{port}", host.to_ascii_lowercase()),
    }
}

fn in_schema(usual: &str, table: &str) -> String {
    if table.contains('.') {
        return table.to_owned();
    }
    format!("{usual}.{table}")
}
