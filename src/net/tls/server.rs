//! The server's side of TLS.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::SingleCertAndKey;

use super::identity;
use super::provider::{Chain, PROVIDER};
use crate::config::shown_file;
use crate::error::{Error, Result};
use crate::sys::user_files;

const MAX_PEM_BYTES: u64 = 16 << 20;

/// The files of `--tls-cert` and `--tls-key`.
#[derive(Clone)]
pub struct ServerFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl ServerFiles {
    pub fn read(&self) -> Result<Arc<ServerConfig>> {
        let pem = read_pem("--tls-cert", &self.certificate)?;
        let chain: Result<Chain, _> = CertificateDer::pem_slice_iter(&pem).collect();
        let Some(chain) = chain.ok().filter(|chain| !chain.is_empty()) else {
            return Err(Error::usage(
                "--tls-cert: it holds no certificate in PEM form",
            ));
        };
        let identity = identity(chain, &read_pem("--tls-key", &self.key)?)
            .map_err(|why| Error::usage(format!("--tls-key: {why}")))?;
        let config = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()
            .expect("the default provider has the default versions")
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        Ok(Arc::new(config))
    }
}

fn read_pem(option: &str, path: &Path) -> Result<Vec<u8>> {
    user_files::read_named(path, MAX_PEM_BYTES).map_err(|cause| {
        let shown = shown_file(path);
        Error::usage(format!("{option}: cannot read {shown}: {cause}")).caused_by(cause)
    })
}
