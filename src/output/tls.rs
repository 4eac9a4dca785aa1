//! The certificates that the settings name.

use std::path::Path;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::config::Settings;
use crate::error::Result;

pub type Chain = Vec<CertificateDer<'static>>;

pub fn certificates(settings: &Settings, key: &str, path: &Path) -> Result<Chain> {
    let found: Option<Chain> = CertificateDer::pem_slice_iter(&settings.read(key, path)?).map(|der| der.ok()).collect();
    found.filter(|chain| !chain.is_empty()).ok_or_else(|| settings.bad(key, "it holds no certificate in PEM form"))
}

/// `None` means the system's.
pub fn roots(settings: &Settings) -> Result<Option<Chain>> {
    settings.ca_file.as_ref().map(|path| certificates(settings, "ca_file", path)).transpose()
}

/// The client's certificate, its key, and the PEM text that the key is in.
pub fn identity(settings: &Settings) -> Result<Option<(Chain, PrivateKeyDer<'static>, Vec<u8>)>> {
    let Some(certificate) = &settings.client_cert else {
        return settings
            .client_key
            .as_ref()
            .map_or(Ok(None), |_| Err(settings.bad("client_key", "it needs client_cert")));
    };
    let (key, path) = settings.client_key.as_ref().map_or(("client_cert", certificate), |path| ("client_key", path));
    let (chain, pem): (Chain, Vec<u8>) =
        (certificates(settings, "client_cert", certificate)?, settings.read(key, path)?);
    let private: PrivateKeyDer<'static> = PrivateKeyDer::from_pem_slice(&pem)
        .map_err(|_| settings.bad(key, "it holds no unencrypted private key in PEM form"))?;
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    rustls::sign::CertifiedKey::from_der(chain.clone(), private.clone_key(), &provider)
        .map_err(|why| settings.bad(key, format!("the key does not go with the certificate: {why}")))?;
    Ok(Some((chain, private, pem)))
}
