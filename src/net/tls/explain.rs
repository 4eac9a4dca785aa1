//! What went wrong with TLS, in words.

use std::error::Error;
use std::time::{Duration, UNIX_EPOCH};
use std::{fmt, io};

use rustls::pki_types::UnixTime;
use rustls::{AlertDescription, CertificateError};

/// Why a certificate was refused, where rustls has no error that says it.
#[derive(Debug)]
pub enum Fault {
    IndirectIssuer,
    RestrictedIssuer,
    IssuerOutOfDate,
    NotPinned,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::IndirectIssuer => {
                "is of version 1 or says CA:TRUE, and so its direct issuer must itself be trusted"
            }
            Self::NotPinned => "is not the one in pin_cert",
            Self::RestrictedIssuer => "comes from an issuer that may not issue such certificates",
            Self::IssuerOutOfDate => "comes from an issuer whose own certificate is out of date",
        })
    }
}

impl Error for Fault {}

/// Explains the TLS error that `error` is or was caused by. `None` if there is none.
///
/// `ca_setting` is the setting that names the trusted certificates.
pub fn explain(error: &(dyn Error + 'static), ca_setting: &str) -> Option<String> {
    Some(match find(error)? {
        rustls::Error::InvalidCertificate(fault) => {
            format!("the server's certificate {}", describe(fault, ca_setting))
        }
        rustls::Error::AlertReceived(alert) => describe_alert(*alert),
        rustls::Error::InvalidMessage(_) => {
            "what the server sent is not TLS; is that the right port?".to_owned()
        }
        rustls::Error::PeerIncompatible(_) => NO_COMMON_GROUND.to_owned(),
        other => other.to_string(),
    })
}

const NO_COMMON_GROUND: &str =
    "the server offers neither TLS 1.3 nor TLS 1.2 with ECDHE and an AEAD cipher";

fn find<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a rustls::Error> {
    if let Some(found) = error.downcast_ref() {
        return Some(found);
    }
    // The `source` of an `io::Error` skips the error that it wraps.
    match error.downcast_ref().and_then(io::Error::get_ref) {
        Some(wrapped) => find(wrapped),
        None => find(error.source()?),
    }
}

fn date(time: &UnixTime) -> humantime::Rfc3339Timestamp {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(time.as_secs()))
}

/// Completes "the server's certificate …".
fn describe(fault: &CertificateError, ca_setting: &str) -> String {
    use CertificateError as E;
    match fault {
        E::UnknownIssuer => format!(
            "is signed by nobody that is trusted here; name its issuer's certificate in {ca_setting}, \
             or its own if it is self-signed"
        ),
        E::BadSignature => format!(
            "does not bear a signature that can be verified; {ca_setting} may hold another certificate \
             of the same name, or it uses SHA-1 or an RSA key under 2048 bits"
        ),
        E::ExpiredContext { time, not_after } => format!(
            "expired at {}, and this machine's clock says {}",
            date(not_after),
            date(time)
        ),
        E::NotValidYetContext { time, not_before } => format!(
            "is not valid before {}, and this machine's clock says {}",
            date(not_before),
            date(time)
        ),
        E::Expired | E::NotValidYet => "is not valid at this date".to_owned(),
        E::NotValidForNameContext {
            expected,
            presented,
        } => {
            let names: Vec<&str> = presented.iter().map(|name| bare_name(name)).collect();
            match names[..] {
                [] => format!("names no host, so not {}", expected.to_str()),
                _ => format!("is for {}, not {}", names.join(", "), expected.to_str()),
            }
        }
        E::NotValidForName => "is for another host".to_owned(),
        E::InvalidPurpose | E::InvalidPurposeContext { .. } => {
            "is not meant for a server: its extended key usage lacks serverAuth".to_owned()
        }
        E::UnsupportedSignatureAlgorithmContext { .. }
        | E::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "is signed in a way that is too weak or not supported, such as with SHA-1".to_owned()
        }
        E::BadEncoding => "is malformed".to_owned(),
        E::Revoked => "has been revoked".to_owned(),
        E::Other(other) => match other.0.downcast_ref::<Fault>() {
            Some(fault @ Fault::IndirectIssuer) => format!("{fault}; add that to {ca_setting}"),
            Some(fault) => fault.to_string(),
            None => format!("or an issuer's breaks a rule: {}", in_words(&other.0)),
        },
        other => format!("was refused: {}", in_words(other)),
    }
}

/// rustls writes a name as `DnsName("example.com")` or `IpAddress(127.0.0.1)`.
fn bare_name(name: &str) -> &str {
    match name.split_once('(') {
        Some((_, inside)) => inside.trim_end_matches(')').trim_matches('"'),
        None => name,
    }
}

fn describe_alert(alert: AlertDescription) -> String {
    use AlertDescription as A;
    match alert {
        A::CertificateRequired => "the server wants a client certificate".to_owned(),
        A::BadCertificate
        | A::CertificateExpired
        | A::CertificateRevoked
        | A::CertificateUnknown
        | A::UnknownCA
        | A::UnsupportedCertificate => format!(
            "the server does not accept the client certificate: {}",
            in_words(&alert)
        ),
        A::ProtocolVersion | A::InsufficientSecurity => NO_COMMON_GROUND.to_owned(),
        A::HandshakeFailure => {
            "the server refused the handshake; it may want a client certificate, or have no modern cipher"
                .to_owned()
        }
        _ => format!("the server broke off: {}", in_words(&alert)),
    }
}

/// The name of a rare error, such as `NameConstraintViolation`, as "name constraint violation".
fn in_words(error: &impl fmt::Debug) -> String {
    let name = format!("{error:?}");
    let mut words = String::new();
    let mut is_in_word = false;
    for letter in name.chars().take_while(char::is_ascii_alphanumeric) {
        if letter.is_ascii_uppercase() && is_in_word {
            words.push(' ');
        }
        is_in_word = letter.is_ascii_lowercase();
        words.push(letter.to_ascii_lowercase());
    }
    words
}
