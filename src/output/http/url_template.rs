//! A URL whose path and query may have templates.

use ureq_proto::http::Uri;
use url::{Position, Url};

use crate::config::{Settings, setting};
use crate::error::Result;
use crate::event::Event;
use crate::expr::{Escape, Template};
use crate::output::{Failure, SettingTemplate};

/// The URL with a stand-in for each value, and the template if it has any values.
pub fn parse(to: &str, settings: &Settings) -> Result<(Url, Option<SettingTemplate>)> {
    let template = Template::parse(to).map_err(|error| settings.locate(&setting::TO, error))?;
    let filled_with = |value: &str| {
        Url::parse(&template.filled_with(value))
            .map_err(|why| settings.bad(&setting::TO, format!("it is not a URL: {why}")))
    };
    let url = filled_with("1")?;
    if template.is_literal() {
        return Ok((url, None));
    }
    if url[..Position::BeforePath] != filled_with("2")?[..Position::BeforePath] {
        return Err(settings
            .bad(
                &setting::TO,
                "a template may be in the path or the query, but not in the host, port or login",
            )
            .hint("write it like https://example.com/orders/{{ .payload.order }}"));
    }
    let template = SettingTemplate::new(&setting::TO, template, Escape::Url, settings);
    Ok((url, Some(template)))
}

/// Removes what is never sent as part of a URL: the login and the fragment.
pub fn strip_login(url: &mut Url) {
    // These fail only for a URL that has no host.
    let _ = url.set_username("");
    let _ = url.set_password(None);
    url.set_fragment(None);
}

pub fn render(template: &SettingTemplate, event: &Event) -> Result<Url, Failure> {
    let mut url = Url::parse(&template.render(event)?).map_err(not_a_url)?;
    strip_login(&mut url);
    Ok(url)
}

/// For a URL that was made from an event, and so may be too long.
pub fn event_uri(url: &Url) -> Result<Uri, Failure> {
    url.as_str().parse().map_err(not_a_url)
}

fn not_a_url(why: impl std::fmt::Display) -> Failure {
    Failure::of_event("to", &format!("the event's values make no URL: {why}"))
}
