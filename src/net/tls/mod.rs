//! The client's side of TLS: the certificates that the settings name, and how a server's is checked.

mod certificate;
mod explain;
mod provider;
#[cfg(feature = "serve")]
mod server;
mod trust;

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};

use certificate::Certificate;
pub use explain::explain;
pub use provider::Chain;
use provider::{PROVIDER, Verdict, algorithms};
#[cfg(feature = "serve")]
pub use server::ServerFiles;
pub use trust::{Scrutiny, Trust};

use crate::config::{Key, Settings, setting};
use crate::error::Result;

/// Reads the PEM file that the setting `key` names.
pub fn certificates(settings: &Settings, key: Key, path: &Path) -> Result<Chain> {
    let pem = settings.read(key, path)?;
    match CertificateDer::pem_slice_iter(&pem).collect::<std::result::Result<Chain, _>>() {
        Ok(chain) if !chain.is_empty() => Ok(chain),
        _ => Err(settings.bad(key, "it holds no certificate in PEM form")),
    }
}

/// Whom a client trusts, and who it says that it is.
#[derive(Clone, Debug)]
pub struct Credentials {
    pub trust: Trust,
    pub identity: Option<Arc<CertifiedKey>>,
}

impl Credentials {
    /// Reads `ca_file`, `client_cert` and `client_key`.
    pub fn read(settings: &Settings) -> Result<Self> {
        let trust = match settings.get(&setting::CA_FILE) {
            Some(path) => Trust::only(certificates(settings, &setting::CA_FILE, path)?),
            None => Trust::system(),
        };
        Ok(Self {
            trust,
            identity: read_identity(settings)?,
        })
    }

    #[cfg(any(feature = "mysql", feature = "postgres"))]
    pub fn client_config(&self, scrutiny: Scrutiny) -> ClientConfig {
        self.config_with(Verifier {
            pins: Chain::new(),
            others: Some((self.trust.clone(), scrutiny)),
        })
    }

    /// Trusts a server that shows one of `pins` and holds its key, and no other.
    pub fn pinned_config(&self, pins: &Chain) -> ClientConfig {
        self.config_with(Verifier {
            pins: pins.clone(),
            others: None,
        })
    }

    /// Trusts `pins`, and any other certificate that passes every check.
    pub fn config_with_pins(&self, pins: &Chain) -> ClientConfig {
        self.config_with(Verifier {
            pins: pins.clone(),
            others: Some((self.trust.clone(), Scrutiny::IssuerAndName)),
        })
    }

    fn config_with(&self, verifier: Verifier) -> ClientConfig {
        let builder = ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()
            .expect("the default provider has the default versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        match &self.identity {
            Some(identity) => builder
                .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.clone()))),
            None => builder.with_no_client_auth(),
        }
    }
}

fn read_identity(settings: &Settings) -> Result<Option<Arc<CertifiedKey>>> {
    let (certificate, key_setting, key_path) = match (
        settings.get(&setting::CLIENT_CERT),
        settings.get(&setting::CLIENT_KEY),
    ) {
        (None, None) => return Ok(None),
        (None, Some(_)) => return Err(settings.lacks(&setting::CLIENT_KEY, "it needs client_cert")),
        (Some(certificate), None) => (certificate, &setting::CLIENT_CERT, certificate),
        (Some(certificate), Some(key)) => (certificate, &setting::CLIENT_KEY, key),
    };
    let chain = certificates(settings, &setting::CLIENT_CERT, certificate)?;
    let pem = settings.read(key_setting, key_path)?;
    let identity = identity(chain, &pem).map_err(|why| settings.bad(key_setting, why))?;
    Ok(Some(identity))
}

/// Pairs certificates, the holder's own first, with the private key in `key_pem`.
pub fn identity(chain: Chain, key_pem: &[u8]) -> std::result::Result<Arc<CertifiedKey>, String> {
    let key = PrivateKeyDer::from_pem_slice(key_pem)
        .map_err(|_| "it holds no unencrypted private key in PEM form")?;
    let key = PROVIDER
        .key_provider
        .load_private_key(key)
        .map_err(|_| "the key must be RSA of 2048 bits or more, ECDSA or Ed25519")?;
    let own = chain.first().ok_or("there is no certificate")?;
    // rustls would compare the keys itself, but it cannot read a version 1 certificate.
    let certified = match ParsedCertificate::try_from(own) {
        Ok(parsed) => Ok(parsed.subject_public_key_info()),
        Err(_) => Certificate::parse(own).and_then(|own| own.public_key()),
    };
    let certified = certified.map_err(|_| "the certificate is malformed")?;
    if key.public_key().is_some_and(|public| public != certified) {
        return Err("the key does not go with the certificate".to_owned());
    }
    Ok(Arc::new(CertifiedKey::new(chain, key)))
}

#[derive(Debug)]
struct Verifier {
    /// Certificates that are trusted as they are.
    pins: Chain,
    /// How any other is checked. `None` refuses it.
    others: Option<(Trust, Scrutiny)>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        match &self.others {
            _ if self.pins.contains(own) => {}
            Some((trust, scrutiny)) => trust.verify(own, issuers, name, *scrutiny, now)?,
            None => return Err(trust::fault(explain::Fault::NotPinned)),
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        if ParsedCertificate::try_from(own).is_ok() {
            return rustls::crypto::verify_tls12_signature(message, own, signed, algorithms());
        }
        let candidates = algorithms()
            .mapping
            .iter()
            .filter(|(scheme, _)| *scheme == signed.scheme)
            .flat_map(|(_, candidates)| candidates.iter().copied());
        Certificate::parse(own)?.check_signed(message, signed.signature(), candidates)?;
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        if ParsedCertificate::try_from(own).is_ok() {
            return rustls::crypto::verify_tls13_signature(message, own, signed, algorithms());
        }
        let key = Certificate::parse(own)?.public_key()?;
        rustls::crypto::verify_tls13_signature_with_raw_key(message, &key, signed, algorithms())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        algorithms().supported_schemes()
    }
}
