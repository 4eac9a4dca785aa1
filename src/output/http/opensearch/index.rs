//! The index that the last part of `to` names, and the URL of `_bulk` that goes with it.

use percent_encoding::percent_decode_str;
use url::Url;

use crate::config::{Settings, setting};
use crate::error::Result;
use crate::event::{Event, clip};
use crate::expr::Template;
use crate::output::{Failure, SettingTemplate};

/// Leaves out of the answer what is not needed.
const FILTER: &str = "errors,error,items.*._id,items.*.status,items.*.error,items.*.failure_store";
const FORBIDDEN: [char; 12] = [' ', '"', '*', '\\', '<', '|', ',', '>', '/', '?', '#', ':'];
const MAX_NAME_BYTES: usize = 255;
const MAX_QUOTED_BYTES: usize = 80;

/// An index whose name comes from the event. It goes in the action line and never in the URL, where
/// a value such as `_snapshot` would name another API.
pub struct IndexTemplate {
    url: SettingTemplate,
    /// Names that begin with a dot are the cluster's own, so an event's value may not supply one.
    begins_with_dot: bool,
}

impl IndexTemplate {
    pub fn name_for(&self, event: &Event) -> Result<String, Failure> {
        let name = last_segment(&self.url.render(event)?);
        let problem = match problem_with(&name) {
            Some(problem) => problem,
            None if name.starts_with('.') && !self.begins_with_dot => "it begins with a dot",
            None => return Ok(name),
        };
        let name = clip(&name, MAX_QUOTED_BYTES);
        let why = format!("\"{name}\" cannot name an index: {problem}");
        Err(Failure::of_event("to", &why))
    }
}

/// `url` and `template` are what the endpoint made of `to`. Returns where to post.
pub fn parse(
    to: &str,
    url: &Url,
    template: Option<SettingTemplate>,
    settings: &Settings,
) -> Result<(Url, Option<IndexTemplate>)> {
    let name = last_segment(url.path());
    if let Some(problem) = problem_with(&name) {
        return Err(settings
            .bad(
                &setting::TO,
                format!("it must end in an index's name: {problem}"),
            )
            .hint("write it like opensearch+https://HOST:9200/logs, without /_bulk"));
    }
    if url.query_pairs().any(|(name, _)| name == "filter_path") {
        return Err(settings.bad(&setting::TO, "spool sets filter_path itself"));
    }
    let mut bulk = url.clone();
    bulk.set_path(url.path().trim_end_matches('/'));
    if template.is_some() {
        let sample = |value| Some(without_index(&Template::parse(to).ok()?.filled_with(value)));
        if sample("1") != sample("2") {
            return Err(settings.bad(&setting::TO, "only the index's name may have a template"));
        }
        bulk.path_segments_mut().expect("it has a host").pop();
    }
    bulk.path_segments_mut()
        .expect("it has a host")
        .push("_bulk");
    let query = url.query().map(|own| format!("{own}&")).unwrap_or_default();
    bulk.set_query(Some(&format!("{query}filter_path={FILTER}")));
    let template = template.map(|url| IndexTemplate {
        url,
        begins_with_dot: name.starts_with('.'),
    });
    Ok((bulk, template))
}

/// Splits a URL into what comes before its last segment, that segment, and its query.
fn split(url: &str) -> (&str, &str, &str) {
    let (path, query) = url.split_at(url.find(['?', '#']).unwrap_or(url.len()));
    let (before, last) = path
        .trim_end_matches('/')
        .rsplit_once('/')
        .unwrap_or_default();
    (before, last, query)
}

fn last_segment(url: &str) -> String {
    let (_, last, _) = split(url);
    percent_decode_str(last).decode_utf8_lossy().into_owned()
}

fn without_index(url: &str) -> String {
    let (before, _, query) = split(url);
    format!("{before}{query}")
}

/// The cluster's own rules. It would take a name in `<…>` as a formula, and fail the whole request for a bad one.
fn problem_with(name: &str) -> Option<&'static str> {
    if name.is_empty() {
        Some("it is empty")
    } else if name.len() > MAX_NAME_BYTES {
        Some("it is longer than 255 bytes")
    } else if name.starts_with(['_', '-', '+']) {
        Some("it begins with _, - or +")
    } else if name.contains(FORBIDDEN) || name.contains(char::is_control) {
        Some(r#"it has a space, a control character or one of "*\<|,>/?#:"#)
    } else if name.contains(char::is_uppercase) {
        Some("it is not in lower case")
    } else {
        None
    }
}
