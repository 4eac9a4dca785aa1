//! The outputs that insert rows, and the mapping of events to columns that they share.

mod columns;
mod postgres;
mod sqlite;

use super::{NewOutput, rebuilt_each_time};
use crate::config::{Secrets, Settings};
use crate::error::Result;

pub fn open_postgres(to: &str, settings: &Settings, secrets: &mut Secrets) -> Result<NewOutput> {
    let to = to.to_owned();
    rebuilt_each_time(settings, secrets, move |settings, secrets| {
        postgres::Postgres::new(&to, settings, secrets)
    })
}

pub fn open_sqlite(path: &str, settings: &Settings, secrets: &mut Secrets) -> Result<NewOutput> {
    let path = settings.path("to", path.as_ref());
    rebuilt_each_time(settings, secrets, move |settings, _| {
        sqlite::Sqlite::new(&path, settings)
    })
}
