//! Finding the login in a database's URL.

/// Whether a name is that of an option which may follow the `?`.
pub type IsOption = fn(&str) -> bool;

/// The URL without its login and its options, which is where a password goes.
pub fn without_secrets(url: &str, is_option: IsOption) -> String {
    let Some((scheme, rest)) = url.split_once("://") else {
        return url.to_owned();
    };
    let (_, rest) = split_login(rest, is_option);
    let place = rest.split(['?', '#']).next().unwrap_or_default();
    format!("{scheme}://{place}")
}

/// Splits at the `@` after the login. Passwords are often pasted in with `/`, `?` or `@` unescaped.
pub fn split_login(url: &str, is_option: IsOption) -> (&str, &str) {
    let Some(first) = url.find('@') else {
        return ("", url);
    };
    let before = &url[..first];
    let user = before.split(':').next().unwrap_or_default();
    let starts_option = |rest: &str| {
        rest.split_once('=')
            .is_some_and(|(name, _)| is_option(name))
    };
    if user.contains(['/', '?']) || before.split('?').skip(1).any(starts_option) {
        return ("", url);
    }
    let end = url[first..]
        .find(['/', '?'])
        .map_or(url.len(), |length| first + length);
    let last = url[..end].rfind('@').unwrap_or(first);
    (&url[..last], &url[last + 1..])
}
