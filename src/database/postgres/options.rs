//! libpq's connection options, from the URL, a service file and the environment.
//!
//! The client library's own parser is not used, because a URL that works for psql must lead to the
//! same server here. It reads no `PG*` variable, service file or `~/.pgpass`, and lacks the modes of
//! `sslmode` that verify.

use std::collections::BTreeMap;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use crate::database::url::split_login;
use crate::error::Error;

/// Each keyword, and the variable that gives it a default.
const KEYWORDS: [(&str, &str); 39] = [
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("client_encoding", ""),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("fallback_application_name", ""),
    ("gssdelegation", ""),
    ("gssencmode", "PGGSSENCMODE"),
    ("gsslib", ""),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("keepalives", ""),
    ("keepalives_count", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("krbsrvname", ""),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("options", "PGOPTIONS"),
    ("passfile", "PGPASSFILE"),
    ("password", "PGPASSWORD"),
    ("port", "PGPORT"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("service", "PGSERVICE"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("sslcert", "PGSSLCERT"),
    ("sslcompression", ""),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslpassword", ""),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslsni", "PGSSLSNI"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("tcp_user_timeout", ""),
    ("user", "PGUSER"),
];

/// Where Debian, Red Hat and a build from source keep the system's service file.
const SYSTEM_FOLDERS: [&str; 3] = [
    "/etc/postgresql-common",
    "/etc/sysconfig/pgsql",
    "/usr/local/pgsql/etc",
];

/// An error says what is wrong. It never quotes the URL, any part of which may be a password.
type Parsed<T> = Result<T, String>;

/// The values are bytes, because a password need not be UTF-8.
#[derive(Default)]
pub struct Options(BTreeMap<&'static str, Vec<u8>>);

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// A file under the user's home folder.
pub fn in_home(name: &str) -> Option<PathBuf> {
    std::env::home_dir().map(|home| home.join(name))
}

fn known_keyword(name: &str) -> Option<&'static str> {
    let name = if name == "keepalives_retries" {
        "keepalives_count"
    } else {
        name
    };
    KEYWORDS
        .iter()
        .map(|(keyword, _)| *keyword)
        .find(|keyword| *keyword == name)
}

fn keyword(name: &str) -> Parsed<&'static str> {
    if let Some(keyword) = known_keyword(name) {
        return Ok(keyword);
    }
    let similar = KEYWORDS
        .iter()
        .find(|(keyword, _)| strsim::damerau_levenshtein(keyword, name) <= 2);
    Err(match similar {
        Some((keyword, _)) => format!("one of its options is not known; did you mean {keyword}?"),
        None => "one of its options is not known".to_owned(),
    })
}

impl Options {
    /// Reads `postgres://[USER[:PASSWORD]@][HOST][:PORT][,…][/DATABASE][?KEYWORD=VALUE&…]`.
    pub fn from_url(url: &str) -> Parsed<Self> {
        let (_, rest) = url.split_once("://").ok_or("it is not a PostgreSQL URL")?;
        let (login, rest) = split_login(rest, is_option);
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (addresses, database) = rest.split_once('/').unwrap_or((rest, ""));
        let (hosts, ports) = split_addresses(addresses)?;

        let mut options = Self::default();
        let parts = [
            ("user", user),
            ("password", password),
            ("host", &hosts),
            ("port", &ports),
            ("dbname", database),
        ];
        for (keyword, value) in parts {
            if !value.is_empty() {
                options.set_encoded(keyword, value)?;
            }
        }
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair
                .split_once('=')
                .ok_or("one of its options has no value")?
            {
                ("ssl", "true") | ("requiressl", "1") => {
                    options.set_encoded("sslmode", "require")?
                }
                (name, value) => options.set_encoded(keyword(name)?, value)?,
            }
        }
        Ok(options)
    }

    fn set_encoded(&mut self, keyword: &'static str, encoded: &str) -> Parsed<()> {
        let value: Vec<u8> = percent_decode_str(encoded).collect();
        if value.contains(&0) || (keyword != "password" && str::from_utf8(&value).is_err()) {
            return Err(format!("its {keyword} is not text"));
        }
        self.0.insert(keyword, value);
        Ok(())
    }

    pub fn set(&mut self, keyword: &'static str, value: &str) {
        self.0.insert(keyword, value.into());
    }

    /// Gives a keyword this value, unless it has one.
    pub fn set_default(&mut self, keyword: &'static str, value: &str) {
        self.0.entry(keyword).or_insert_with(|| value.into());
    }

    /// Fills in what is not given: first from the service, if one is named, then from `PG*`.
    pub fn add_defaults(&mut self) -> Parsed<()> {
        let service = self
            .get("service")
            .map(str::to_owned)
            .or_else(|| variable("PGSERVICE"));
        if let Some(service) = service {
            self.add_service(&service)?;
        }
        for (keyword, name) in KEYWORDS {
            if !name.is_empty()
                && let Some(value) = variable(name)
            {
                self.set_default(keyword, &value);
            }
        }
        if variable("PGREQUIRESSL").is_some_and(|value| value.starts_with('1')) {
            self.set_default("sslmode", "require");
        }
        Ok(())
    }

    fn add_service(&mut self, service: &str) -> Parsed<()> {
        let own = variable("PGSERVICEFILE")
            .map(PathBuf::from)
            .or_else(|| in_home(".pg_service.conf"));
        let folders = match variable("PGSYSCONFDIR") {
            Some(folder) => vec![PathBuf::from(folder)],
            None => SYSTEM_FOLDERS.map(PathBuf::from).into(),
        };
        let system = folders.iter().map(|folder| folder.join("pg_service.conf"));
        let heading = format!("[{service}]");
        for path in own.into_iter().chain(system).filter(|path| path.exists()) {
            let shown = path.display();
            let text = std::fs::read_to_string(&path)
                .map_err(|cause| format!("cannot read {shown}: {cause}"))?;
            let mut lines = text.lines().map(str::trim).zip(1..);
            if !lines.any(|(line, _)| line.starts_with(&heading)) {
                continue;
            }
            for (line, number) in lines.take_while(|(line, _)| !line.starts_with('[')) {
                if line.is_empty() || line.starts_with('#') {
                    continue;
                }
                let (name, value) = line.split_once('=').unwrap_or_default();
                let keyword =
                    keyword(name).map_err(|why| format!("{shown} line {number}: {why}"))?;
                self.set_default(keyword, value);
            }
            return Ok(());
        }
        Err("no service file defines the service that it or PGSERVICE names".to_owned())
    }

    /// An empty value stands for the built-in default.
    pub fn get(&self, keyword: &str) -> Option<&str> {
        str::from_utf8(self.get_bytes(keyword)?).ok()
    }

    pub fn get_bytes(&self, keyword: &str) -> Option<&[u8]> {
        self.0
            .get(keyword)
            .map(Vec::as_slice)
            .filter(|value| !value.is_empty())
    }

    /// The items of a value with commas.
    pub fn list(&self, keyword: &str) -> Vec<&str> {
        self.get(keyword)
            .map_or(Vec::new(), |list| list.split(',').collect())
    }
}

/// An error about a connection option.
pub fn bad_option(keyword: &str, problem: impl std::fmt::Display) -> Error {
    Error::usage(format!("{}: {problem}", label(keyword)))
}

/// What an option's value stands for. The first choice is the default.
pub fn choose<T: Copy>(
    options: &Options,
    keyword: &str,
    choices: &[(&str, T)],
) -> crate::error::Result<T> {
    let given = options.get(keyword).unwrap_or(choices[0].0);
    if let Some((_, meaning)) = choices.iter().find(|(name, _)| *name == given) {
        return Ok(*meaning);
    }
    let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
    Err(bad_option(
        keyword,
        format!("it must be one of {}", names.join(", ")),
    ))
}

/// A keyword as a message names it, with the variable that it may have come from.
fn label(keyword: &str) -> String {
    match KEYWORDS
        .iter()
        .find(|(known, name)| *known == keyword && !name.is_empty())
    {
        Some((_, name)) => format!("{keyword} (or {name})"),
        None => keyword.to_owned(),
    }
}

pub fn is_option(name: &str) -> bool {
    known_keyword(name).is_some()
}

/// Turns `a:1,[::1]:2` into the lists `a,::1` and `1,2`.
fn split_addresses(addresses: &str) -> Parsed<(String, String)> {
    let mut hosts = Vec::new();
    let mut ports = Vec::new();
    for address in addresses.split(',') {
        let (host, port) = match address.strip_prefix('[') {
            Some(rest) => {
                let (host, rest) = rest
                    .split_once(']')
                    .ok_or("its IPv6 address has no closing ]")?;
                (host, rest.strip_prefix(':').unwrap_or(rest))
            }
            None => address.split_once(':').unwrap_or((address, "")),
        };
        hosts.push(host);
        ports.push(port);
    }
    Ok((hosts.join(","), ports.join(",")))
}

#[cfg(test)]
mod tests {
    use super::Options;

    #[test]
    fn a_url_is_split_into_keywords() {
        for (url, expected) in [
            ("postgres://", ""),
            (
                "postgres://me@/shop?host=/run/pg",
                "dbname=shop host=/run/pg user=me",
            ),
            ("postgres://%2Frun%2Fpg:6", "host=/run/pg port=6"),
            ("postgres://a:1,[::1]:2,c", "host=a,::1,c port=1,2,"),
            ("postgres://a:1/x?host=b&dbname=y", "dbname=y host=b port=1"),
            (
                "postgres://me:p/w?x@h/db",
                "dbname=db host=h password=p/w?x user=me",
            ),
            ("postgres://me:p@w%40@h", "host=h password=p@w@ user=me"),
            (
                "postgres://h:1/db?user=a@b",
                "dbname=db host=h port=1 user=a@b",
            ),
            (
                "postgres://h/a@b?ssl=true",
                "dbname=a@b host=h sslmode=require",
            ),
        ] {
            let options = Options::from_url(url).unwrap();
            let pair = |keyword: &&str| format!("{keyword}={}", options.get(keyword).unwrap());
            let pairs: Vec<String> = options.0.keys().map(pair).collect();
            assert_eq!(pairs.join(" "), expected, "{url}");
        }
    }

    #[test]
    fn an_error_quotes_no_part_of_the_url() {
        for url in [
            "postgres://h?password=a&hush=b",
            "postgres://h?password=a&hush",
            "postgres://[hush",
            "postgres://h/hush%00",
        ] {
            let error = Options::from_url(url).err().unwrap();
            assert!(!error.contains("hush"), "{error}");
        }
    }
}
