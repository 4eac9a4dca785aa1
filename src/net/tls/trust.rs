//! Whether a server's certificate is trusted.
//!
//! rustls decides wherever it can. It refuses four things that curl and psql accept and that plain
//! `openssl` commands make, and those are decided here:
//!
//! - a certificate that is itself among the trusted ones;
//! - a version 1 certificate;
//! - a server's certificate that says CA:TRUE;
//! - a host that is named only in the common name.

use std::sync::{Arc, LazyLock};

use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, OtherError, RootCertStore};

use super::certificate::Certificate;
use super::explain::Fault;
use super::provider::{Chain, Verdict, algorithms};

/// How much of a server's certificate is checked. PostgreSQL's `sslmode` offers all three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scrutiny {
    None,
    Issuer,
    IssuerAndName,
}

/// The certificates that are trusted. `None` stands for the system's.
#[derive(Clone, Debug)]
pub struct Trust(Option<Arc<Roots>>);

#[derive(Debug)]
struct Roots {
    certificates: Chain,
    anchors: RootCertStore,
}

/// Reading these takes milliseconds, so it waits for the first handshake that needs them.
static SYSTEM_ROOTS: LazyLock<Roots> =
    LazyLock::new(|| Roots::new(rustls_native_certs::load_native_certs().certs));

impl Trust {
    pub fn system() -> Self {
        Self(None)
    }

    #[cfg(any(feature = "mysql", feature = "postgres"))]
    pub fn is_system(&self) -> bool {
        self.0.is_none()
    }

    pub fn only(certificates: Chain) -> Self {
        Self(Some(Arc::new(Roots::new(certificates))))
    }

    /// Checks the server's `own` certificate, given the `issuers` that it sent with it.
    pub fn verify(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        scrutiny: Scrutiny,
        now: UnixTime,
    ) -> Verdict<()> {
        if scrutiny == Scrutiny::None {
            return Ok(());
        }
        let roots = self.0.as_deref().unwrap_or_else(|| &SYSTEM_ROOTS);
        roots.check_issuer(own, issuers, now)?;
        if scrutiny == Scrutiny::Issuer {
            return Ok(());
        }
        roots.check_name(own, issuers, name)
    }
}

impl Roots {
    fn new(certificates: Chain) -> Self {
        let mut anchors = RootCertStore::empty();
        anchors.add_parsable_certificates(certificates.iter().cloned());
        Self {
            certificates,
            anchors,
        }
    }

    fn parsed(&self) -> impl Iterator<Item = Certificate<'_>> {
        self.certificates
            .iter()
            .filter_map(|der| Certificate::parse(der).ok())
    }

    fn check_issuer(
        &self,
        der: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Verdict<()> {
        let parsed = ParsedCertificate::try_from(der);
        let refusal = match &parsed {
            Ok(parsed) => {
                let (anchors, all) = (&self.anchors, algorithms().all);
                match verify_server_cert_signed_by_trust_anchor(parsed, anchors, issuers, now, all)
                {
                    Ok(()) => return Ok(()),
                    Err(refusal) => refusal,
                }
            }
            Err(refusal) => refusal.clone(),
        };
        let Ok(own) = Certificate::parse(der) else {
            return Err(refusal);
        };
        // rustls may have met a critical extension that it does not know.
        if parsed.is_err() && !own.is_version_1() {
            return Err(refusal);
        }
        let is_listed = self.certificates.contains(der);
        if !is_listed && !own.is_version_1() && !own.is_authority() {
            return Err(refusal);
        }
        own.check_dates(now)?;
        own.check_is_for_a_server()?;
        if is_listed {
            return Ok(());
        }
        self.check_direct_issuer(&own, issuers, now)
    }

    /// Only an issuer that is itself trusted counts. Following a longer chain is left to rustls.
    fn check_direct_issuer(
        &self,
        own: &Certificate<'_>,
        sent: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Verdict<()> {
        let is_chained = !sent.is_empty() && !own.names_as_issuer(own);
        let mut refusal = if is_chained {
            fault(Fault::IndirectIssuer)
        } else {
            CertificateError::UnknownIssuer.into()
        };
        for issuer in self.parsed().filter(|root| own.names_as_issuer(root)) {
            let may_issue = issuer.is_authority() || issuer.is_version_1();
            if !may_issue || issuer.has_name_constraints() {
                refusal = fault(Fault::RestrictedIssuer);
            } else if let Err(why) = own.check_issued_by(&issuer) {
                refusal = why;
            } else if issuer.check_dates(now).is_err() {
                refusal = fault(Fault::IssuerOutOfDate);
            } else {
                return Ok(());
            }
        }
        Err(refusal)
    }

    fn check_name(
        &self,
        der: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
    ) -> Verdict<()> {
        let listed = ParsedCertificate::try_from(der).and_then(|it| verify_server_name(&it, name));
        let Err(refusal) = listed else {
            return Ok(());
        };
        match Certificate::parse(der) {
            Ok(own) if !own.lists_hosts() && !self.constrains_names(&own, issuers) => {
                own.check_common_name(name)
            }
            _ => Err(refusal),
        }
    }

    /// rustls holds only alternative names to an issuer's constraints, so a common name could evade them.
    fn constrains_names(&self, own: &Certificate<'_>, issuers: &[CertificateDer<'_>]) -> bool {
        let sent: Verdict<Vec<_>> = issuers.iter().map(|der| Certificate::parse(der)).collect();
        let Ok(sent) = sent else {
            return true;
        };
        let is_in_chain = |root: &Certificate<'_>| {
            own.names_as_issuer(root) || sent.iter().any(|issuer| issuer.names_as_issuer(root))
        };
        sent.iter().any(Certificate::has_name_constraints)
            || self
                .parsed()
                .any(|root| root.has_name_constraints() && is_in_chain(&root))
    }
}

pub fn fault(fault: Fault) -> rustls::Error {
    CertificateError::Other(OtherError(Arc::new(fault))).into()
}
