//! TLS for every back end: whom to trust, and who we are.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::ring::kx_group::{SECP256R1, SECP384R1, X25519};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::SingleCertAndKey;
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, OtherError,
    SignatureScheme,
};

use super::chain::Trust;
use super::pem::{Identity, KEY_TYPES};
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
        let mut provider = rustls::crypto::ring::default_provider();
        // The first is the one that is used. P-384, the default, costs each connection several milliseconds.
        provider.kx_groups = vec![X25519, SECP256R1, SECP384R1];
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier { trusted, algorithms, skips: self.skip_verify };

        let builder = ClientConfig::builder_with_provider(Arc::new(provider))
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

/// The error for a handshake in which one side refused the other. `None` for any other failure.
pub(super) fn refusal(error: &rustls::Error) -> Option<Error> {
    use AlertDescription::*;
    use rustls::Error::{AlertReceived, InvalidCertificate, NoCertificatesPresented};

    let failed = |reason: &str| Error::settings(format!("TLS failed: {reason}"));
    let check_server = "Check the CA certificate, and the certificates that the server sends";
    let check_client = "Check the client certificate, its dates, and that the server trusts its CA";
    Some(match error {
        InvalidCertificate(CertificateError::Other(reason)) => {
            failed(&reason.to_string()).hint(check_server)
        }
        InvalidCertificate(_) => {
            failed("the handshake's signature doesn't fit the server's certificate")
                .hint(check_server)
        }
        NoCertificatesPresented => failed("the server sent no certificate").hint(check_server),
        AlertReceived(HandshakeFailure | InsufficientSecurity) => failed(
            "the server wants a client certificate, or has only ciphers or keys that are not \
             supported, such as P-521",
        )
        .hint(format!("Check any client certificate, and that the server's key is {KEY_TYPES}")),
        AlertReceived(ProtocolVersion) => {
            failed("the server speaks neither TLS 1.2 nor 1.3").hint("Turn one of them on")
        }
        AlertReceived(CertificateRequired) => {
            failed("the server wants a client certificate").hint("Set one, with its key")
        }
        AlertReceived(BadCertificate | CertificateExpired | CertificateUnknown | UnknownCA) => {
            failed("the server refused the client certificate, or wants one").hint(check_client)
        }
        AlertReceived(alert) => failed(&format!("the server ended it with the alert {alert:?}"))
            .hint("Check the server's name and any client certificate. Its log may say more"),
        _ => return None,
    })
}

/// Lets [`Trust`] judge the server's chain, and rustls the handshake.
#[derive(Debug)]
struct Verifier {
    trusted: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
    skips: bool,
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
        if !self.skips {
            let trust = Trust { trusted: &self.trusted, algorithms: self.algorithms.all, now };
            trust.verify(certificate, chain, name).map_err(|reason| {
                let reason = Box::<dyn std::error::Error + Send + Sync>::from(reason);
                CertificateError::Other(OtherError(reason.into()))
            })?;
        }
        Ok(ServerCertVerified::assertion())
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
