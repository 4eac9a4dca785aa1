//! The outputs that speak HTTP, and the client that they share.

mod client;
mod plain;
mod splunk;

use url::Url;

use super::{NewOutput, rebuilt_each_time};
use crate::config::{Secrets, Settings};
use crate::error::Result;

/// `http://` and `https://`. Also returns how many events a request may hold, given `batch`.
pub fn open(
    to: &str,
    batch: usize,
    settings: &Settings,
    secrets: &mut Secrets,
) -> Result<(NewOutput, usize)> {
    let url = parse_url(to, settings)?;
    let batch = plain::Http::new(url.clone(), settings, secrets)?.most_events(batch, settings)?;
    let new_output = rebuilt_each_time(settings, secrets, move |settings, secrets| {
        plain::Http::new(url.clone(), settings, secrets)
    })?;
    Ok((new_output, batch))
}

/// `splunk+http://` and `splunk+https://`, without the `splunk+`.
pub fn open_splunk(to: &str, settings: &Settings, secrets: &mut Secrets) -> Result<NewOutput> {
    let url = parse_url(to, settings)?;
    rebuilt_each_time(settings, secrets, move |settings, secrets| {
        splunk::Splunk::new(url.clone(), settings, secrets)
    })
}

fn parse_url(text: &str, settings: &Settings) -> Result<Url> {
    Url::parse(text).map_err(|why| settings.bad("to", format!("it is not a URL: {why}")))
}
