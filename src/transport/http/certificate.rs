//! One certificate: what Go demands of it and webpki doesn't, and words for what isn't supported.

use std::fmt;

use itertools::Itertools;
use rustls::pki_types::UnixTime;
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::{GeneralName, ParsedExtension, X509Extension};
use x509_parser::objects::{oid_registry, oid2sn};
use x509_parser::oid_registry::{OID_X509_EXT_EXTENDED_KEY_USAGE, Oid};
use x509_parser::public_key::PublicKey;
use x509_parser::x509::X509Version;

use super::name_syntax;

const ANY_POLICY: &str = "2.5.29.32.0";

/// The error says why a server is not trusted.
pub(super) type Check = Result<(), String>;

/// A parsed certificate. It is shown by its subject.
pub(super) struct Certificate<'a> {
    pub der: &'a [u8],
    pub fields: X509Certificate<'a>,
}

impl fmt::Display for Certificate<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the certificate {:?}", self.fields.subject().to_string())
    }
}

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> Option<Self> {
        x509_parser::parse_x509_certificate(der).ok().map(|(_, fields)| Self { der, fields })
    }

    pub fn names_as_issuer(&self, other: &Self) -> bool {
        self.fields.issuer().as_raw() == other.fields.subject().as_raw()
    }

    /// Whether both have one subject, key and list of names. Go takes a chain with both for a loop.
    pub fn is_twin_of(&self, other: &Self) -> bool {
        let (one, other) = (&self.fields, &other.fields);
        let names = |it: &X509Certificate<'_>| {
            it.subject_alternative_name().ok().flatten().map(|names| format!("{:?}", names.value))
        };
        one.subject().as_raw() == other.subject().as_raw()
            && one.public_key().raw == other.public_key().raw
            && names(one) == names(other)
    }

    /// What Go's parser refuses, even in a certificate that the chain doesn't need.
    pub fn check_form(&self) -> Check {
        let is_negative = self.fields.raw_serial().first().is_some_and(|byte| *byte >= 0x80);
        self.unless(is_negative, "has a negative serial number")?;
        let extensions = self.fields.extensions();
        if let Some(oid) = extensions.iter().map(|it| &it.oid).duplicates().next() {
            return Err(format!("{self} has the extension {} twice", name_of(oid)));
        }
        if let Some(extension) = extensions.iter().find(|it| is_malformed(it)) {
            return Err(format!("{self} has a malformed extension, {}", name_of(&extension.oid)));
        }
        let names = [self.fields.subject(), self.fields.issuer()];
        let is_well_typed = names.into_iter().all(name_syntax::is_well_typed);
        self.unless(
            !is_well_typed,
            "has a character in its subject or issuer that its encoding forbids",
        )?;
        self.check_names(false)?;
        match self.curve().as_deref() {
            None | Some("P-224" | "P-256" | "P-384" | "P-521") => Ok(()),
            Some(_) => self.check_key(),
        }
    }

    pub fn check_names(&self, is_constrained: bool) -> Check {
        let names = self.fields.subject_alternative_name().ok().flatten();
        let mut all = names.iter().flat_map(|it| &it.value.general_names);
        match all.find_map(|it| name_syntax::misspelt(it, is_constrained)) {
            Some(name) => {
                Err(format!("{self} has a name that is malformed or not supported: {name:?}"))
            }
            None => Ok(()),
        }
    }

    pub fn has_name_constraints(&self) -> bool {
        !matches!(self.fields.name_constraints(), Ok(None))
    }

    /// What holds for each member of a chain. Unlike webpki, Go asks it of the root too.
    pub fn check_use(&self, now: UnixTime) -> Check {
        self.check_dates(now)?;
        self.check_critical(is_known_to_go)?;
        let mut extensions = self.fields.extensions().iter();
        let is_empty =
            extensions.any(|it| it.oid == OID_X509_EXT_EXTENDED_KEY_USAGE && it.value == [0x30, 0]);
        self.unless(is_empty, "has an empty extended key usage, which is not supported")?;
        let is_for_servers = self.fields.extended_key_usage().is_ok_and(|usage| {
            usage.is_none_or(|usage| usage.value.any || usage.value.server_auth)
        });
        self.unless(!is_for_servers, "is not for servers: its extended key usage lacks serverAuth")
    }

    pub fn check_dates(&self, now: UnixTime) -> Check {
        let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
        let (from, to) = (self.fields.validity().not_before, self.fields.validity().not_after);
        self.unless(now < from.timestamp(), format_args!("is not valid before {from}"))?;
        self.unless(now > to.timestamp(), format_args!("expired on {to}"))
    }

    /// Whether it may be a CA with that many others between it and the server's certificate.
    pub fn check_authority(&self, intermediates: usize) -> Check {
        // Version 1 has no such mark.
        let is_ca = self.fields.is_ca() || self.fields.version() == X509Version::V1;
        self.unless(!is_ca, "signed another, but is not marked as a CA")?;
        let usage = self.fields.key_usage();
        let signs = usage.is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()));
        self.unless(!signs, "may not sign certificates: its key usage lacks keyCertSign")?;
        let constraints = self.fields.basic_constraints().ok().flatten();
        match constraints.and_then(|it| it.value.path_len_constraint) {
            Some(limit) if intermediates > limit as usize => {
                Err(format!("{self} has more CAs below it than its path length of {limit} allows"))
            }
            _ => Ok(()),
        }
    }

    /// webpki ignores policies. These are the two ways in which they can make Go refuse a chain.
    pub fn check_policies(&self) -> Check {
        self.fields.extensions().iter().try_for_each(|it| match it.parsed_extension() {
            ParsedExtension::PolicyConstraints(it) => self.unless(
                it.require_explicit_policy.is_some(),
                "requires an explicit policy, which is not supported",
            ),
            ParsedExtension::PolicyMappings(it) => {
                let pairs = it.mappings.iter();
                let mut all =
                    pairs.flat_map(|it| [&it.issuer_domain_policy, &it.subject_domain_policy]);
                self.unless(all.any(|oid| oid.to_id_string() == ANY_POLICY), "maps anyPolicy")
            }
            _ => Ok(()),
        })
    }

    /// Names a critical extension that webpki doesn't know.
    pub fn check_extensions(&self) -> Check {
        self.check_critical(is_known_to_webpki)
    }

    /// Names a key that ring can't verify with.
    pub fn check_key(&self) -> Check {
        let kind = self.key_type();
        let is_supported = match self.rsa_bits() {
            Some(bits) => (2048..=8192).contains(&bits),
            None => ["ECDSA with P-256", "ECDSA with P-384", "Ed25519"].contains(&kind.as_str()),
        };
        self.unless(!is_supported, format_args!("has a key that is not supported: {kind}"))
    }

    /// Names a kind of signature that ring can't verify.
    pub fn check_signature_type(&self) -> Check {
        let kind = name_of(&self.fields.signature_algorithm.algorithm);
        let is_supported = matches!(
            kind.as_str(),
            "ECDSA with SHA-256" | "ECDSA with SHA-384" | "Ed25519" | "RSA with SHA-2" | "RSA-PSS"
        );
        self.unless(!is_supported, format_args!("has a signature that is not supported: {kind}"))
    }

    pub fn key_type(&self) -> String {
        match (self.rsa_bits(), self.curve()) {
            (Some(bits), _) => format!("RSA of {bits} bits"),
            (_, Some(curve)) => format!("ECDSA with {curve}"),
            _ => name_of(&self.fields.public_key().algorithm.algorithm),
        }
    }

    /// The DNS names and IP addresses that it is for.
    pub fn hosts(&self) -> Vec<String> {
        let names = self.fields.subject_alternative_name().ok().flatten();
        let host = |name: &GeneralName<'_>| match *name {
            GeneralName::DNSName(name) => Some(name.escape_debug().to_string()),
            GeneralName::IPAddress(bytes) => ip_address(bytes).map(|ip| ip.to_string()),
            _ => None,
        };
        names.iter().flat_map(|it| &it.value.general_names).filter_map(host).collect()
    }

    fn rsa_bits(&self) -> Option<usize> {
        let Ok(PublicKey::RSA(key)) = self.fields.public_key().parsed() else { return None };
        let digits = key.modulus.iter().skip_while(|byte| **byte == 0);
        let unused = digits.clone().next()?.leading_zeros() as usize;
        Some(digits.count() * 8 - unused)
    }

    fn curve(&self) -> Option<String> {
        let key = self.fields.public_key();
        let Ok(PublicKey::EC(_)) = key.parsed() else { return None };
        let oid = key.algorithm.parameters.as_ref().and_then(|it| it.as_oid().ok());
        Some(oid.map_or_else(|| "a curve without a name".into(), |oid| name_of(&oid)))
    }

    fn check_critical(&self, is_known: fn(&ParsedExtension<'_>) -> bool) -> Check {
        let mut extensions = self.fields.extensions().iter();
        match extensions.find(|it| it.critical && !is_known(it.parsed_extension())) {
            Some(it) => Err(format!(
                "{self} has a critical extension that is not supported: {}",
                name_of(&it.oid)
            )),
            None => Ok(()),
        }
    }

    fn unless(&self, is_faulty: bool, fault: impl fmt::Display) -> Check {
        if is_faulty { Err(format!("{self} {fault}")) } else { Ok(()) }
    }
}

fn ip_address(bytes: &[u8]) -> Option<std::net::IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(Into::into);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(Into::into)).ok()
}

fn is_malformed(extension: &X509Extension<'_>) -> bool {
    use ParsedExtension::*;
    match extension.parsed_extension() {
        // Go reads these, and passes over the rest.
        ParseError { .. } => matches!(
            extension.oid.as_bytes(),
            [0x55, 0x1d, 14 | 15 | 17 | 19 | 30..=33 | 35..=37 | 54] | [0x2b, 6, 1, 5, 5, 7, 1, 1]
        ),
        AuthorityKeyIdentifier(_) | SubjectKeyIdentifier(_) | AuthorityInfoAccess(_) => {
            extension.critical
        }
        NameConstraints(it) => !name_syntax::are_sound(it),
        SubjectAlternativeName(it) => it.general_names.iter().any(|name| match *name {
            GeneralName::IPAddress(bytes) => ip_address(bytes).is_none(),
            GeneralName::DNSName(text) | GeneralName::RFC822Name(text) | GeneralName::URI(text) => {
                !text.is_ascii()
            }
            // The tags of those four.
            GeneralName::Invalid(tag, _) => matches!(tag.0, 1 | 2 | 6 | 7),
            _ => false,
        }),
        _ => false,
    }
}

fn is_known_to_webpki(extension: &ParsedExtension<'_>) -> bool {
    use ParsedExtension::*;
    matches!(
        extension,
        BasicConstraints(_)
            | CRLDistributionPoints(_)
            | ExtendedKeyUsage(_)
            | KeyUsage(_)
            | NameConstraints(_)
            | SubjectAlternativeName(_)
    )
}

fn is_known_to_go(extension: &ParsedExtension<'_>) -> bool {
    use GeneralName::{DNSName, IPAddress, RFC822Name, URI};
    use ParsedExtension::*;
    let is_known =
        |name: &GeneralName<'_>| matches!(name, DNSName(_) | IPAddress(_) | RFC822Name(_) | URI(_));
    match extension {
        SubjectAlternativeName(it) => it.general_names.iter().any(is_known),
        NameConstraints(it) => {
            let subtrees = [&it.permitted_subtrees, &it.excluded_subtrees];
            subtrees.into_iter().flatten().flatten().all(|subtree| is_known(&subtree.base))
        }
        CertificatePolicies(_) | InhibitAnyPolicy(_) | PolicyConstraints(_) | PolicyMappings(_) => {
            true
        }
        other => is_known_to_webpki(other),
    }
}

/// The usual name of an algorithm, curve or extension, or else its number.
fn name_of(oid: &Oid<'_>) -> String {
    let number = oid.to_id_string();
    let name = match number.as_str() {
        "1.3.132.0.33" => "P-224",
        "1.2.840.10045.3.1.7" => "P-256",
        "1.3.132.0.34" => "P-384",
        "1.3.132.0.35" => "P-521",
        "1.3.101.112" => "Ed25519",
        "1.2.840.10045.4.1" => "ECDSA with SHA-1",
        "1.2.840.10045.4.3.2" => "ECDSA with SHA-256",
        "1.2.840.10045.4.3.3" => "ECDSA with SHA-384",
        "1.2.840.10045.4.3.4" => "ECDSA with SHA-512",
        "1.2.840.113549.1.1.5" => "RSA with SHA-1",
        "1.2.840.113549.1.1.10" => "RSA-PSS",
        "1.2.840.113549.1.1.11" | "1.2.840.113549.1.1.12" | "1.2.840.113549.1.1.13" => {
            "RSA with SHA-2"
        }
        _ => oid2sn(oid, oid_registry()).unwrap_or(&number),
    };
    name.into()
}
