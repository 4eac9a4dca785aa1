//! What records and messages call an output.

use crate::config::hide_opaque_parts;

/// The output as it was written, less the parts where secrets go: a login, the opaque parts of a
/// path, and a query.
pub fn name_of(written: &str) -> String {
    match written.split_once("://") {
        Some((scheme, rest)) => format!("{scheme}://{}", name_of_place(rest)),
        // The variable has the scheme in it.
        None if written.starts_with("${") => name_of_place(written),
        None => written.to_owned(),
    }
}

/// `place` is what follows a URL's scheme.
fn name_of_place(mut place: &str) -> String {
    if let Some((before, after)) = place.rsplit_once('@')
        && has_password(before)
    {
        place = after;
    }
    let (authority, path) = place.split_at(place.find(['/', '?', '#']).unwrap_or(place.len()));
    let host = authority.rsplit('@').next().unwrap_or_default();
    let path = path.split(['?', '#']).next().unwrap_or_default();
    format!("{host}{}", hide_opaque_parts(path))
}

/// Whether what comes before a URL's last `@` is `USER:PASSWORD` rather than `HOST:PORT/PATH`.
/// A database's password is often pasted in as it is, with any `/` or `?` that it has.
fn has_password(text: &str) -> bool {
    let Some((before_colon, after_colon)) = text.split_once(':') else {
        return false;
    };
    if before_colon.contains('/') {
        return false;
    }
    let port = after_colon.split(['/', '?', '#']).next();
    port.unwrap_or_default().parse::<u16>().is_err()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_has_no_secret_in_it() {
        for (written, name) in [
            ("https://me:pw@host:8/in?key=k#f", "https://host:8/in"),
            ("https://host:8/to/a@b", "https://host:8/to/a@b"),
            (
                "postgres://me:p/w?x@host/db?sslmode=require",
                "postgres://host/db",
            ),
            (
                "https://host/in/Hn4Rt8Yp2Ws6Kd0Fg3Jm",
                "https://host/in/[hidden]",
            ),
            ("${BASE}/Hn4Rt8Yp2Ws6Kd0Fg3Jm?key=k", "${BASE}/[hidden]"),
            (
                "https://host/bot1:Hn4Rt8Yp2Ws6Kd0F@g3/in",
                "https://host/[hidden]/in",
            ),
            ("sqlite:events.db", "sqlite:events.db"),
        ] {
            assert_eq!(super::name_of(written), name);
        }
    }
}
