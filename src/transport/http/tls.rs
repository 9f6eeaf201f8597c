//! TLS for every back end: whom to trust, and who we are.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::SingleCertAndKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use x509_parser::certificate::X509Certificate;
use x509_parser::x509::X509Version;

use super::pem::{Identity, fields};
use crate::model::{Error, Result};

type Verdict<T> = std::result::Result<T, rustls::Error>;

/// The TLS settings for one server.
#[derive(Clone, Default)]
pub struct Tls {
    /// Authorities, or the server's own certificate. They replace the system's.
    pub trusted: Option<Vec<CertificateDer<'static>>>,
    pub identity: Option<Identity>,
    /// The name to ask for and to find in the certificate, instead of the address's host.
    pub server_name: Option<String>,
    pub skip_verify: bool,
}

impl Tls {
    /// Builds rustls's configuration. Loading the system's root certificates takes longer than most
    /// runs, so it is skipped unless `in_use` says that the connection uses TLS.
    pub(super) fn config(&self, in_use: bool) -> Result<ClientConfig> {
        let trusted = match &self.trusted {
            Some(trusted) => trusted.clone(),
            None if in_use && !self.skip_verify => rustls_native_certs::load_native_certs().certs,
            None => Vec::new(),
        };
        #[expect(deprecated, reason = "ring lacks post-quantum ciphers, but builds without CMake")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let mut authorities = RootCertStore::empty();
        let issuers = trusted.iter().filter(|it| fields(it).is_some_and(|it| may_issue(&it)));
        authorities.add_parsable_certificates(issuers.cloned());
        let verifier = Verifier { trusted, authorities, algorithms, skips: self.skip_verify };

        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::settings(format!("TLS can't be set up: {error}")))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        Ok(match self.identity.clone() {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        })
    }
}

/// Verifies as browsers do, and accepts two more cases as Go's clients do: a server certificate that is
/// itself in the trusted list, and one that is marked as a CA, as `openssl req -x509` marks it.
#[derive(Debug)]
struct Verifier {
    trusted: Vec<CertificateDer<'static>>,
    authorities: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
    skips: bool,
}

impl Verifier {
    /// Whether a trusted CA signed `leaf` directly. A CA with name constraints doesn't count, as
    /// nothing here would enforce them.
    fn issued(&self, leaf: &X509Certificate<'_>) -> bool {
        let signed_by = |issuer: &X509Certificate<'_>| {
            let key = &issuer.public_key().subject_public_key.data;
            let (signed, signature) = (leaf.tbs_certificate.as_ref(), &leaf.signature_value.data);
            self.algorithms.all.iter().any(|it| it.verify_signature(key, signed, signature).is_ok())
        };
        self.trusted.iter().filter_map(fields).any(|issuer| {
            issuer.subject() == leaf.issuer()
                && may_issue(&issuer)
                && matches!(issuer.name_constraints(), Ok(None))
                && signed_by(&issuer)
        })
    }
}

/// Whether a trusted certificate may act as a CA. It must be marked as one, unless it is of version 1,
/// which has no such mark. As in Go, and unlike in browsers, its own dates and purposes count too.
fn may_issue(certificate: &X509Certificate<'_>) -> bool {
    let signs =
        certificate.key_usage().is_ok_and(|it| it.is_none_or(|it| it.value.key_cert_sign()));
    (certificate.is_ca() || certificate.version() == X509Version::V1)
        && signs
        && check_dates_and_purpose(certificate, UnixTime::now()).is_ok()
}

fn check_dates_and_purpose(certificate: &X509Certificate<'_>, now: UnixTime) -> Verdict<()> {
    let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
    let is_for_servers = certificate
        .extended_key_usage()
        .is_ok_and(|usage| usage.is_none_or(|usage| usage.value.any || usage.value.server_auth));
    if now < certificate.validity().not_before.timestamp() {
        Err(CertificateError::NotValidYet.into())
    } else if now > certificate.validity().not_after.timestamp() {
        Err(CertificateError::Expired.into())
    } else if !is_for_servers {
        Err(CertificateError::InvalidPurpose.into())
    } else {
        Ok(())
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        if self.skips {
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(certificate)?;
        let leaf = fields(certificate).ok_or(CertificateError::BadEncoding)?;
        if self.trusted.contains(certificate) || (leaf.is_ca() && self.issued(&leaf)) {
            check_dates_and_purpose(&leaf, now)?;
        } else if leaf.is_ca() {
            return Err(CertificateError::UnknownIssuer.into());
        } else {
            let (roots, algorithms) = (&self.authorities, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, algorithms)?;
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        match self.skips {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => verify_tls12_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        match self.skips {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => verify_tls13_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
