//! Checks on one certificate, for the kinds that OpenSSL accepts and rustls does not.

use rustls::CertificateError;
use rustls::pki_types::{
    ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use x509_cert::der::asn1::AnyRef;
use x509_cert::der::oid::db::{rfc4519, rfc5280};
use x509_cert::der::{self, Decode, Encode, EncodeValue, Reader, SliceReader};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, NameConstraints, SubjectAltName};
use x509_cert::{TbsCertificate, Version};

use super::provider::{Verdict, algorithms};

pub struct Certificate<'a> {
    der: &'a [u8],
    fields: TbsCertificate,
    signature: Vec<u8>,
}

fn malformed(_: der::Error) -> rustls::Error {
    CertificateError::BadEncoding.into()
}

/// A value's encoding without its tag and length, which is how rustls names an algorithm.
fn contents(value: &impl EncodeValue) -> Verdict<Vec<u8>> {
    let mut bytes = Vec::new();
    value.encode_value(&mut bytes).map_err(malformed)?;
    Ok(bytes)
}

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> Verdict<Self> {
        let parsed = x509_cert::Certificate::from_der(der).map_err(malformed)?;
        Ok(Self {
            der,
            fields: parsed.tbs_certificate,
            signature: parsed.signature.raw_bytes().to_vec(),
        })
    }

    /// `openssl x509 -req` makes these unless it is given extensions.
    pub fn is_version_1(&self) -> bool {
        self.fields.version == Version::V1 && self.fields.extensions.is_none()
    }

    /// Whether it says CA:TRUE, as `openssl req -x509` does by default.
    pub fn is_authority(&self) -> bool {
        matches!(self.fields.get::<BasicConstraints>(), Ok(Some((_, basic))) if basic.ca)
    }

    pub fn has_name_constraints(&self) -> bool {
        !matches!(self.fields.get::<NameConstraints>(), Ok(None))
    }

    pub fn names_as_issuer(&self, other: &Certificate<'_>) -> bool {
        self.fields.issuer == other.fields.subject
    }

    pub fn public_key(&self) -> Verdict<SubjectPublicKeyInfoDer<'static>> {
        let key = self.fields.subject_public_key_info.to_der();
        Ok(key.map_err(malformed)?.into())
    }

    pub fn check_dates(&self, time: UnixTime) -> Verdict<()> {
        let validity = self.fields.validity;
        let not_before = UnixTime::since_unix_epoch(validity.not_before.to_unix_duration());
        let not_after = UnixTime::since_unix_epoch(validity.not_after.to_unix_duration());
        if time < not_before {
            return Err(CertificateError::NotValidYetContext { time, not_before }.into());
        }
        if time > not_after {
            return Err(CertificateError::ExpiredContext { time, not_after }.into());
        }
        Ok(())
    }

    pub fn check_is_for_a_server(&self) -> Verdict<()> {
        match self.fields.get::<ExtendedKeyUsage>().map_err(malformed)? {
            Some((_, usage)) if !usage.0.contains(&rfc5280::ID_KP_SERVER_AUTH) => {
                Err(CertificateError::InvalidPurpose.into())
            }
            _ => Ok(()),
        }
    }

    /// Checks that this certificate's key made `signature`, with one of `candidates`.
    pub fn check_signed(
        &self,
        message: &[u8],
        signature: &[u8],
        candidates: impl Iterator<Item = &'static dyn SignatureVerificationAlgorithm>,
    ) -> Verdict<()> {
        let key = &self.fields.subject_public_key_info;
        let kind_of_key = contents(&key.algorithm)?;
        let key = key.subject_public_key.raw_bytes();
        for algorithm in candidates {
            if *algorithm.public_key_alg_id() == *kind_of_key
                && algorithm.verify_signature(key, message, signature).is_ok()
            {
                return Ok(());
            }
        }
        Err(CertificateError::BadSignature.into())
    }

    pub fn check_issued_by(&self, issuer: &Certificate<'_>) -> Verdict<()> {
        let whole = AnyRef::from_der(self.der).map_err(malformed)?;
        let mut parts = SliceReader::new(whole.value()).map_err(malformed)?;
        let signed_part = parts.tlv_bytes().map_err(malformed)?;
        let kind_of_signature = contents(&self.fields.signature)?;
        let candidates = algorithms()
            .all
            .iter()
            .copied()
            .filter(|algorithm| *algorithm.signature_alg_id() == *kind_of_signature);
        issuer.check_signed(signed_part, &self.signature, candidates)
    }

    /// Whether it lists hosts as alternative names. If it does, its common name does not count.
    pub fn lists_hosts(&self) -> bool {
        let is_host = |name: &GeneralName| {
            matches!(name, GeneralName::DnsName(_) | GeneralName::IpAddress(_))
        };
        match self.fields.get::<SubjectAltName>() {
            Ok(Some((_, names))) => names.0.iter().any(is_host),
            Ok(None) => false,
            Err(_) => true,
        }
    }

    pub fn check_common_name(&self, expected: &ServerName<'_>) -> Verdict<()> {
        let attributes = self.fields.subject.0.iter().flat_map(|part| part.0.iter());
        let common_name = attributes
            .filter(|attribute| attribute.oid == rfc4519::COMMON_NAME)
            .map(|attribute| String::from_utf8_lossy(attribute.value.value()).into_owned())
            .next_back();
        match common_name {
            Some(pattern) if name_matches(&pattern, expected) => Ok(()),
            _ => Err(CertificateError::NotValidForNameContext {
                expected: expected.to_owned(),
                presented: Vec::from_iter(common_name),
            }
            .into()),
        }
    }
}

/// A `*` stands for the whole first label of a host's name, and needs two labels after it.
fn name_matches(pattern: &str, name: &ServerName<'_>) -> bool {
    let host = name.to_str();
    let host = host.trim_end_matches('.');
    match (pattern.strip_prefix("*."), name) {
        (Some(domain), ServerName::DnsName(_)) if domain.contains('.') => host
            .split_once('.')
            .is_some_and(|(_, parent)| parent.eq_ignore_ascii_case(domain)),
        _ => pattern.eq_ignore_ascii_case(host),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stands_for_one_label_of_a_name() {
        for (pattern, host, is_match) in [
            ("DB.example.com", "db.example.com.", true),
            ("*.example.com", "db.example.com", true),
            ("*.example.com", "a.db.example.com", false),
            ("*.example.com", "example.com", false),
            ("*.com", "example.com", false),
            ("127.0.0.1", "127.0.0.1", true),
            ("*.0.0.1", "127.0.0.1", false),
        ] {
            let name = ServerName::try_from(host).unwrap();
            assert_eq!(name_matches(pattern, &name), is_match, "{pattern} {host}");
        }
    }
}
