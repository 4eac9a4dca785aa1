//! Opening the outputs of `failover`. The forwarder decides which one is used.

use super::{Route, Stdout, Trace, is_search_cluster, sql};
use crate::config::{Secrets, Settings, setting};
use crate::error::Result;

pub fn open(settings: &Settings, stdout: &Stdout, trace: Option<&Trace>) -> Result<Vec<Route>> {
    let mut routes = Vec::new();
    for to in settings.list(&setting::FAILOVER) {
        let own = settings.for_failover(to);
        let kind = kind_of(settings)?;
        if kind_of(&own)? != kind {
            let problem = format!("each must be the same kind of output as to, which is {kind}");
            return Err(settings.bad(&setting::FAILOVER, problem));
        }
        routes.push(Route::open_traced(&own, stdout, trace.cloned())?);
    }
    Ok(routes)
}

/// Outputs of one kind take the same settings.
fn kind_of(settings: &Settings) -> Result<String> {
    let written = settings.text(&setting::TO).unwrap_or_default();
    if written.starts_with("exec:") {
        return Ok("exec".to_owned());
    }
    let to = settings.expand(&setting::TO, written, &mut Secrets::default())?;
    let kind = match to.split([':', '+']).next().unwrap_or_default() {
        _ if is_search_cluster(&to) => "opensearch",
        "https" => "http",
        scheme => sql::feature_for(&to).unwrap_or(scheme),
    };
    Ok(kind.to_owned())
}
