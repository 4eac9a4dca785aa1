//! The certificates that the settings name, and how a server's is checked.

use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use crate::config::Settings;
use crate::error::Result;

pub type Chain = Vec<CertificateDer<'static>>;

pub fn certificates(settings: &Settings, key: &str, path: &Path) -> Result<Chain> {
    let found: Option<Chain> = CertificateDer::pem_slice_iter(&settings.read(key, path)?)
        .map(|der| der.ok())
        .collect();
    found
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| settings.bad(key, "it holds no certificate in PEM form"))
}

/// `None` means the system's.
pub fn roots(settings: &Settings) -> Result<Option<Chain>> {
    settings
        .ca_file
        .as_ref()
        .map(|path| certificates(settings, "ca_file", path))
        .transpose()
}

/// The client's certificate, its key, and the PEM text that the key is in.
pub fn identity(settings: &Settings) -> Result<Option<(Chain, PrivateKeyDer<'static>, Vec<u8>)>> {
    let Some(certificate) = &settings.client_cert else {
        return settings.client_key.as_ref().map_or(Ok(None), |_| {
            Err(settings.bad("client_key", "it needs client_cert"))
        });
    };
    let (key, path) = settings
        .client_key
        .as_ref()
        .map_or(("client_cert", certificate), |path| ("client_key", path));
    let chain = certificates(settings, "client_cert", certificate)?;
    let pem = settings.read(key, path)?;
    let private = PrivateKeyDer::from_pem_slice(&pem)
        .map_err(|_| settings.bad(key, "it holds no unencrypted private key in PEM form"))?;
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    rustls::sign::CertifiedKey::from_der(chain.clone(), private.clone_key(), &provider).map_err(
        |why| {
            settings.bad(
                key,
                format!("the key does not go with the certificate: {why}"),
            )
        },
    )?;
    Ok(Some((chain, private, pem)))
}

/// How much of a server's certificate is checked. PostgreSQL's `sslmode` offers all three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scrutiny {
    None,
    Issuer,
    IssuerAndName,
}

pub fn client_config(settings: &Settings, scrutiny: Scrutiny) -> Result<ClientConfig> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let bad = |why: &dyn std::fmt::Display| settings.bad("ca_file", why);
    let strict: Option<Arc<dyn ServerCertVerifier>> = match roots(settings)? {
        _ if scrutiny == Scrutiny::None => None,
        Some(chain) => {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(chain);
            Some(
                WebPkiServerVerifier::builder_with_provider(store.into(), provider.clone())
                    .build()
                    .map_err(|why| bad(&why))?,
            )
        }
        None => Some(Arc::new(
            rustls_platform_verifier::Verifier::new(provider.clone()).map_err(|why| bad(&why))?,
        )),
    };
    let verifier = Verifier {
        strict,
        scrutiny,
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|why| bad(&why))?;
    let builder = builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    match identity(settings)? {
        Some((chain, key, _)) => builder
            .with_client_auth_cert(chain, key)
            .map_err(|why| settings.bad("client_cert", why)),
        None => Ok(builder.with_no_client_auth()),
    }
}

#[derive(Debug)]
struct Verifier {
    strict: Option<Arc<dyn ServerCertVerifier>>,
    scrutiny: Scrutiny,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verdict<T> = std::result::Result<T, rustls::Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        match self
            .strict
            .as_ref()
            .map(|strict| strict.verify_server_cert(own, issuers, name, ocsp, now))
        {
            // The name is checked last, so the issuer has passed.
            Some(Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            ))) if self.scrutiny == Scrutiny::Issuer => Ok(ServerCertVerified::assertion()),
            Some(verdict) => verdict,
            None => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        rustls::crypto::verify_tls12_signature(message, own, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        rustls::crypto::verify_tls13_signature(message, own, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
