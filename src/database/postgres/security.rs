//! `sslmode`, and the certificates that go with it.

use std::path::{Path, PathBuf};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::options::{Options, bad_option, choose, in_home};
use crate::error::Result;
use crate::net::tls::{self, Chain, Credentials, Scrutiny, Trust};

/// Checks that libpq can make and this client cannot. Ignoring one would let in a server that
/// the user wants kept out.
const UNSUPPORTED: [(&str, &str); 4] = [
    ("sslcrl", "revocation lists are not checked"),
    ("sslcrldir", "revocation lists are not checked"),
    ("requirepeer", "the owner of a socket is not checked"),
    (
        "require_auth",
        "the server's choice of login method is not checked",
    ),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub struct Security {
    pub mode: SslMode,
    pub connector: MakeRustlsConnect,
}

impl Security {
    pub fn resolve(
        options: &Options,
        is_networked: bool,
        mut credentials: Credentials,
    ) -> Result<Self> {
        let mode = mode_of(options)?;
        let uses_tls = is_networked && mode != SslMode::Disable;
        refuse_unsupported(options)?;

        // The spool's own settings come before libpq's.
        let mut has_roots = !credentials.trust.is_system();
        if uses_tls
            && !has_roots
            && let Some(roots) = read_roots(options, mode)?
        {
            credentials.trust = Trust::only(roots);
            has_roots = true;
        }
        if uses_tls && credentials.identity.is_none() {
            add_identity(&mut credentials, options)?;
        }
        let scrutiny = match mode {
            SslMode::VerifyFull => Scrutiny::IssuerAndName,
            SslMode::VerifyCa => Scrutiny::Issuer,
            _ if has_roots => Scrutiny::Issuer,
            _ => Scrutiny::None,
        };
        let mut config = credentials.client_config(scrutiny);
        config.enable_sni = options.get("sslsni") != Some("0");
        if options.get("sslnegotiation") == Some("direct") {
            config.alpn_protocols = vec![b"postgresql".to_vec()];
        }
        Ok(Self {
            mode,
            connector: MakeRustlsConnect::new(config),
        })
    }
}

fn mode_of(options: &Options) -> Result<SslMode> {
    if options.get("sslrootcert") == Some("system") {
        if options
            .get("sslmode")
            .is_some_and(|mode| mode != "verify-full")
        {
            let problem = "with sslrootcert=system it must be verify-full";
            return Err(bad_option("sslmode", problem));
        }
        return Ok(SslMode::VerifyFull);
    }
    let modes = [
        ("prefer", SslMode::Prefer),
        ("disable", SslMode::Disable),
        ("allow", SslMode::Allow),
        ("require", SslMode::Require),
        ("verify-ca", SslMode::VerifyCa),
        ("verify-full", SslMode::VerifyFull),
    ];
    choose(options, "sslmode", &modes)
}

fn refuse_unsupported(options: &Options) -> Result<()> {
    let refuse = |keyword: &str, why: &str| {
        let error = bad_option(keyword, format!("it cannot be obeyed, because {why}"));
        Err(error.hint(format!(
            "to connect without it, add {keyword}= to the URL, with no value"
        )))
    };
    for (keyword, why) in UNSUPPORTED {
        if options.get(keyword).is_some() {
            return refuse(keyword, why);
        }
    }
    if options.get("gssencmode") == Some("require") {
        return refuse("gssencmode", "GSSAPI is not supported");
    }
    // Both TLS 1.2 and 1.3 are always offered, and nothing older.
    let is_version = |keyword: &str, version: &str| {
        options
            .get(keyword)
            .is_some_and(|given| given.eq_ignore_ascii_case(version))
    };
    let (min, max) = ("ssl_min_protocol_version", "ssl_max_protocol_version");
    if is_version(min, "TLSv1.3") {
        return refuse(min, "TLS 1.2 is always offered too");
    }
    if options.get(max).is_some() && !is_version(max, "TLSv1.3") {
        return refuse(max, "TLS 1.3 is always offered");
    }
    Ok(())
}

/// The file that an option names, or else libpq's default for it.
fn path_of(options: &Options, keyword: &str, default_name: &str) -> Option<PathBuf> {
    match options.get(keyword) {
        Some(path) => Some(path.into()),
        None => in_home(".postgresql").map(|folder| folder.join(default_name)),
    }
}

fn read(keyword: &str, path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|cause| {
        let problem = format!("cannot read {}: {cause}", path.display());
        bad_option(keyword, problem).in_file(path).caused_by(cause)
    })
}

fn read_certificates(keyword: &str, path: &Path) -> Result<Chain> {
    let pem = read(keyword, path)?;
    match CertificateDer::pem_slice_iter(&pem).collect::<std::result::Result<Chain, _>>() {
        Ok(chain) if !chain.is_empty() => Ok(chain),
        _ => {
            let problem = format!("{} holds no certificate in PEM form", path.display());
            Err(bad_option(keyword, problem).in_file(path))
        }
    }
}

/// `None` means that there are none, so that the modes that verify use the system's.
fn read_roots(options: &Options, mode: SslMode) -> Result<Option<Chain>> {
    let given = options.get("sslrootcert");
    let is_needed = given.is_some() && matches!(mode, SslMode::VerifyCa | SslMode::VerifyFull);
    match path_of(options, "sslrootcert", "root.crt") {
        Some(path) if given != Some("system") && (is_needed || path.exists()) => {
            read_certificates("sslrootcert", &path).map(Some)
        }
        _ => Ok(None),
    }
}

/// As in libpq, a certificate that does not exist is no error: the server may not ask for one.
fn add_identity(credentials: &mut Credentials, options: &Options) -> Result<()> {
    let Some(certificate) =
        path_of(options, "sslcert", "postgresql.crt").filter(|path| path.exists())
    else {
        return Ok(());
    };
    let chain = read_certificates("sslcert", &certificate)?;
    let key = path_of(options, "sslkey", "postgresql.key").unwrap_or(certificate);
    let identity = tls::identity(chain, &read("sslkey", &key)?)
        .map_err(|why| bad_option("sslkey", format!("{}: {why}", key.display())).in_file(&key))?;
    credentials.identity = Some(identity);
    Ok(())
}
