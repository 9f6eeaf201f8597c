//! Whether a server's chain is trusted. webpki builds and verifies the path, and Go's further rules can only
//! refuse it. Two chains that clusters have, and that webpki has no path for, are accepted as Go does.

use std::cell::Cell;
use std::iter::once;

use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use webpki::{
    EndEntityCert, ExtendedKeyUsageValidator, KeyPurposeIdIter, RawPublicKeyEntity, VerifiedPath,
};

use super::certificate::{Certificate, Check};

const UNREADABLE: &str = "the server sent a certificate that can't be read";

/// What a chain is judged by.
pub(super) struct Trust<'a> {
    pub trusted: &'a [CertificateDer<'a>],
    pub algorithms: &'a [&'a dyn SignatureVerificationAlgorithm],
    pub now: UnixTime,
}

/// The certificates that a server sent.
struct Sent<'a> {
    leaf: Certificate<'a>,
    others: Vec<Certificate<'a>>,
}

impl<'a> Sent<'a> {
    fn all(&self) -> impl Iterator<Item = &Certificate<'a>> {
        once(&self.leaf).chain(&self.others)
    }
}

impl Trust<'_> {
    pub fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        name: &ServerName<'_>,
    ) -> Check {
        let parsed = others.iter().map(|der| Certificate::parse(der)).collect::<Option<_>>();
        let (own, parsed) = Certificate::parse(leaf).zip(parsed).ok_or(UNREADABLE)?;
        let sent = Sent { leaf: own, others: parsed };
        sent.all().try_for_each(Certificate::check_form)?;
        sent.leaf.check_key()?;
        sent.leaf.check_use(self.now)?;
        let entity = EndEntityCert::try_from(leaf).map_err(|it| self.explain(it, &sent, None))?;

        // The first of the two: the server's own certificate is trusted.
        if !self.trusted.iter().any(|it| **it == **leaf) {
            self.find_root(&entity, others, &sent)?;
        }
        entity.verify_is_valid_for_subject_name(name).map_err(|_| {
            let hosts = match sent.leaf.hosts().join(", ") {
                none if none.is_empty() => "it has no subjectAltName of a host".into(),
                hosts
                    if hosts
                        .split(", ")
                        .any(|it| it.strip_prefix("*.").is_some_and(|it| !it.contains('.'))) =>
                {
                    format!(
                        "it is for {hosts}, and a wildcard over a single label is not supported"
                    )
                }
                hosts => format!("it is for {hosts}"),
            };
            format!("{} is not valid for the name {}: {hosts}", sent.leaf, name.to_str())
        })
    }

    /// Tries each root that the chain names. A renewed CA may be there twice.
    fn find_root(
        &self,
        entity: &EndEntityCert<'_>,
        others: &[CertificateDer<'_>],
        sent: &Sent<'_>,
    ) -> Check {
        let roots = self.trusted.iter().filter_map(|der| Certificate::parse(der));
        let mut refusal = None;
        for root in roots.filter(|root| sent.all().any(|it| it.names_as_issuer(root))) {
            let outcome = match sent.leaf.fields.is_ca() {
                true => self.verify_marked_as_ca(sent, &root),
                false => self.verify_path(entity, others, sent, &root),
            };
            let Err(reason) = outcome else { return Ok(()) };
            refusal.get_or_insert(reason);
        }
        Err(refusal.unwrap_or_else(|| self.explain(webpki::Error::UnknownIssuer, sent, None)))
    }

    fn verify_path(
        &self,
        entity: &EndEntityCert<'_>,
        others: &[CertificateDer<'_>],
        sent: &Sent<'_>,
        root: &Certificate<'_>,
    ) -> Check {
        let der = CertificateDer::from(root.der);
        let anchors = [webpki::anchor_from_trusted_cert(&der).map_err(|_| {
            format!(
                "{root} is trusted, but is malformed or of X.509 version 2, which is not supported"
            )
        })?];
        // webpki's errors have no room for a reason of ours.
        let refusal = Cell::new(None);
        let check = |path: &VerifiedPath<'_>| {
            // From the leaf upwards, as a path length counts them.
            let used = path.intermediate_certificates().map(|used| {
                sent.others.iter().find(|it| it.der == &*used.der()).ok_or(webpki::Error::BadDer)
            });
            let used = used.collect::<Result<Vec<_>, _>>()?;
            self.check_as_go_does(&sent.leaf, &used, root).map_err(|reason| {
                refusal.set(refusal.take().or(Some(reason)));
                webpki::Error::UnknownIssuer
            })
        };
        entity
            .verify_for_usage(
                self.algorithms,
                &anchors,
                others,
                self.now,
                AnyUsage,
                None,
                Some(&check),
            )
            .map(drop)
            .map_err(|error| {
                refusal.take().unwrap_or_else(|| self.explain(error, sent, Some(root)))
            })
    }

    /// The second of the two: a server's certificate that is marked as a CA, as `openssl req -x509 -CA`
    /// marks it. Only a root without name constraints may have signed it, so there is no path to verify.
    fn verify_marked_as_ca(&self, sent: &Sent<'_>, root: &Certificate<'_>) -> Check {
        let leaf = &sent.leaf;
        if !leaf.names_as_issuer(root) || root.has_name_constraints() {
            return Err(format!(
                "{leaf} is the server's, but is marked as a CA, which is not supported under an \
                 intermediate or name constraints"
            ));
        }
        let key = SubjectPublicKeyInfoDer::from(root.fields.public_key().raw);
        let (signed, signature) =
            (leaf.fields.tbs_certificate.as_ref(), &leaf.fields.signature_value);
        let is_signed = RawPublicKeyEntity::try_from(&key).is_ok_and(|key| {
            self.algorithms
                .iter()
                .any(|it| key.verify_signature(*it, signed, &signature.data).is_ok())
        });
        if !is_signed {
            return Err(self.explain(
                webpki::Error::InvalidSignatureForPublicKey,
                sent,
                Some(root),
            ));
        }
        leaf.check_signature_type()?;
        self.check_as_go_does(leaf, &[], root)
    }

    /// What Go demands of a path whose signatures hold.
    fn check_as_go_does(
        &self,
        leaf: &Certificate<'_>,
        intermediates: &[&Certificate<'_>],
        root: &Certificate<'_>,
    ) -> Check {
        root.check_form()?;
        for (below, authority) in intermediates.iter().copied().chain([root]).enumerate() {
            authority.check_use(self.now)?;
            authority.check_authority(below)?;
            if authority.has_name_constraints() {
                let mut under_it = intermediates.iter().copied().take(below).chain([leaf]);
                under_it.try_for_each(|it| it.check_names(true))?;
            }
        }
        intermediates.iter().copied().chain([leaf]).try_for_each(|it| match it.is_twin_of(root) {
            true => Err(format!("{it} has the key of a trusted one, but is not that certificate")),
            false => it.check_policies(),
        })
    }

    /// webpki's error in words. It doesn't say which certificate it means, so that is looked up.
    fn explain(
        &self,
        error: webpki::Error,
        sent: &Sent<'_>,
        root: Option<&Certificate<'_>>,
    ) -> String {
        use webpki::Error::*;
        let (culprit, otherwise) = match error {
            UnknownIssuer => {
                let issuer = sent.leaf.fields.issuer().to_string();
                return format!("{} leads to no trusted CA: its issuer is {issuer:?}", sent.leaf);
            }
            CertExpired { .. } | CertNotValidYet { .. } | InvalidCertValidity => {
                (sent.all().try_for_each(|it| it.check_dates(self.now)), "is not within its dates")
            }
            UnsupportedCriticalExtension => (
                sent.all().try_for_each(Certificate::check_extensions),
                "has a critical extension that is not supported",
            ),
            InvalidSignatureForPublicKey
            | UnsupportedSignatureAlgorithmContext(_)
            | UnsupportedSignatureAlgorithmForPublicKeyContext(_) => {
                let keys = sent.all().chain(root).try_for_each(Certificate::check_key);
                // Nobody verifies a root's own signature.
                let mut signed = sent.all().filter(|it| !it.names_as_issuer(it));
                (
                    keys.and_then(|()| signed.try_for_each(Certificate::check_signature_type)),
                    "has a signature that doesn't fit its CA's key. The CA may have been replaced",
                )
            }
            EndEntityUsedAsCa => (Ok(()), "signed another, but is not marked as a CA"),
            PathLenConstraintViolated => {
                (Ok(()), "has more CAs below it than its path length allows")
            }
            NameConstraintViolation => {
                (Ok(()), "is outside its CA's name constraints, or their kind is not supported")
            }
            UnsupportedCertVersion => (Ok(()), "is not of X.509 version 3"),
            EmptyEkuExtension => {
                (Ok(()), "has an empty extended key usage, which is not supported")
            }
            CertDistrusted => (Ok(()), "has a key that is publicly distrusted"),
            MaximumPathDepthExceeded => {
                return "a chain of more than six intermediate certificates is not supported"
                    .into();
            }
            MaximumNameConstraintComparisonsExceeded
            | MaximumPathBuildCallsExceeded
            | MaximumSignatureChecksExceeded => {
                return "the server's certificates take too much work to verify".into();
            }
            _ => (Ok(()), "is malformed"),
        };
        culprit.err().unwrap_or_else(|| format!("a certificate of the server {otherwise}"))
    }
}

/// Leaves the extended key usage to [`Certificate::check_use`], as webpki doesn't know `anyExtendedKeyUsage`.
struct AnyUsage;

impl ExtendedKeyUsageValidator for AnyUsage {
    fn validate(&self, _: KeyPurposeIdIter<'_, '_>) -> Result<(), webpki::Error> {
        Ok(())
    }
}
