//! Certificates and keys, read as Go's clients read them.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::certificate::Certificate;
use crate::model::{Error, Result, Secret};
use crate::settings::read_non_empty;

/// The keys that TLS works with here.
pub const KEY_TYPES: &str = "RSA of 2048 to 4096 bits, ECDSA with P-256 or P-384, or Ed25519";

/// A client certificate with its key.
pub type Identity = Arc<CertifiedKey>;

/// PEM text, and what to call it in errors.
#[derive(Clone)]
pub struct Pem {
    name: String,
    text: Secret,
}

impl Pem {
    pub fn new(name: impl Into<String>, text: String) -> Self {
        Self { name: name.into(), text: text.into() }
    }

    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self::new(path.display().to_string(), read_non_empty(path)?))
    }

    pub fn text(&self) -> &str {
        self.text.expose()
    }

    /// Every certificate that can be read. There is at least one.
    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        let all = CertificateDer::pem_slice_iter(self.text().as_bytes()).flatten();
        let found: Vec<_> =
            all.filter(|certificate| Certificate::parse(certificate).is_some()).collect();
        if found.is_empty() {
            return Err(Error::settings(format!("{} holds no PEM certificate", self.name)));
        }
        Ok(found)
    }

    /// A client's certificate and key, if it has them.
    pub fn identity(certificate: Option<Self>, key: Option<Self>) -> Result<Option<Identity>> {
        match (certificate, key) {
            (Some(certificate), Some(key)) => certificate.with_key(&key).map(Some),
            (None, None) => Ok(None),
            _ => Err(Error::settings("a client certificate and its key go together")
                .hint("Set both, or neither")),
        }
    }

    /// Pairs the certificate with its key by hand, because rustls would refuse a version 1 certificate,
    /// which servers accept.
    fn with_key(&self, key: &Self) -> Result<Identity> {
        let chain = self.certificates()?;
        let leaf = chain.first().and_then(|leaf| Certificate::parse(leaf));
        let signer = any_supported_type(&key.private_key()?).map_err(|_| {
            let kind = leaf.as_ref().map_or_else(|| "of its type".into(), Certificate::key_type);
            Error::settings(format!("{} holds a key that is not supported: {kind}", key.name))
                .hint(format!("Use {KEY_TYPES}"))
        })?;
        if signer.public_key().as_deref() != leaf.as_ref().map(|leaf| leaf.fields.public_key().raw)
        {
            let problem =
                format!("{} and {} are not a certificate and its key", self.name, key.name);
            return Err(Error::settings(problem));
        }
        Ok(Arc::new(CertifiedKey::new(chain, signer)))
    }

    fn private_key(&self) -> Result<PrivateKeyDer<'static>> {
        let text = self.text();
        let found = PrivateKeyDer::pem_slice_iter(text.as_bytes()).flatten().next();
        found.ok_or_else(|| match text.contains("ENCRYPTED") {
            true => Error::settings(format!("{} holds an encrypted key", self.name))
                .hint("Decrypt it with `openssl pkey`"),
            false => Error::settings(format!("{} holds no PEM private key", self.name)),
        })
    }
}
