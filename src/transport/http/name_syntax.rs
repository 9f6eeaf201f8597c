//! The spelling of the names in a certificate. Go refuses one that it can't parse, where webpki passes over it. These
//! patterns take the usual spellings, and nothing that Go doesn't.

use std::sync::LazyLock;

use regex::Regex;
use x509_parser::asn1_rs::Tag;
use x509_parser::extensions::{GeneralName, NameConstraints};
use x509_parser::x509::X509Name;

const DOMAIN: &str = r"[\w*-]+(\.[\w*-]+)*";
const PATH: &str = r"([!-$&-~]|%[[:xdigit:]]{2})*";

type Pattern = LazyLock<Option<Regex>>;

static DNS: Pattern = LazyLock::new(|| whole(DOMAIN));
static MAILBOX: Pattern = LazyLock::new(|| whole(&format!(r"[\w+-]+(\.[\w+-]+)*@{DOMAIN}")));
static URI: Pattern = LazyLock::new(|| {
    whole(&format!(r"[a-zA-Z][a-zA-Z\d+.-]*:(//({DOMAIN}(:\d+)?)?([/?#]{PATH})?|/?\w{PATH})"))
});

fn whole(pattern: &str) -> Option<Regex> {
    Regex::new(&format!("^(?-u:{pattern})$")).ok()
}

fn fits(pattern: &Pattern, text: &str) -> bool {
    pattern.as_ref().is_some_and(|it| it.is_match(text))
}

/// The text of a name that is misspelt. Go looks at URIs always, and at the others only under name constraints.
pub fn misspelt<'a>(name: &GeneralName<'a>, is_constrained: bool) -> Option<&'a str> {
    let (pattern, text) = match *name {
        GeneralName::URI(text) => (&URI, text),
        GeneralName::DNSName(text) if is_constrained => (&DNS, text),
        GeneralName::RFC822Name(text) if is_constrained => (&MAILBOX, text),
        _ => return None,
    };
    (!fits(pattern, text)).then_some(text)
}

pub fn are_sound(constraints: &NameConstraints<'_>) -> bool {
    let is_domain = |it: &str| it.is_empty() || fits(&DNS, it.strip_prefix('.').unwrap_or(it));
    let is_sound = |name: &GeneralName<'_>| match *name {
        GeneralName::DNSName(text) => is_domain(text),
        GeneralName::RFC822Name(text) => is_domain(text) || fits(&MAILBOX, text),
        GeneralName::URI(text) => is_domain(text) && text.parse::<std::net::IpAddr>().is_err(),
        GeneralName::IPAddress(bytes) => {
            let mask = bytes.iter().skip(bytes.len() / 2);
            let bits = mask.flat_map(|byte| (0..8).rev().map(move |bit| byte >> bit & 1 == 0));
            matches!(bytes.len(), 8 | 32) && bits.is_sorted()
        }
        GeneralName::Invalid(..) => false,
        _ => true,
    };
    let subtrees = [&constraints.permitted_subtrees, &constraints.excluded_subtrees];
    let mut names = subtrees.into_iter().flatten().flatten().map(|it| &it.base).peekable();
    names.peek().is_some() && names.all(is_sound)
}

/// Whether each part of a subject or an issuer has only the characters that its type of string allows.
pub fn is_well_typed(name: &X509Name<'_>) -> bool {
    name.iter_attributes().map(|it| it.attr_value()).all(|value| {
        let all = |is_allowed: fn(&u8) -> bool| value.data.iter().all(is_allowed);
        match value.tag() {
            Tag::PrintableString => {
                all(|it| it.is_ascii_alphanumeric() || b" '()+,-./:=?*&".contains(it))
            }
            Tag::NumericString => all(|it| it.is_ascii_digit() || *it == b' '),
            Tag::Ia5String => value.data.is_ascii(),
            Tag::Utf8String => str::from_utf8(value.data).is_ok(),
            Tag::BmpString => value.data.len().is_multiple_of(2),
            tag => tag == Tag::TeletexString,
        }
    })
}

#[cfg(test)]
mod tests {
    use x509_parser::extensions::GeneralName::{DNSName, RFC822Name, URI};

    use super::misspelt;

    #[test]
    fn only_what_go_could_not_parse_is_misspelt() {
        for (name, always, under_constraints) in [
            (URI("spiffe://cluster.local/ns/a/sa/b%20c"), false, false),
            (URI("https://a:8443?b"), false, false),
            (URI("urn:uuid:1-2"), false, false),
            (URI("file:///a"), false, false),
            (URI("spiffe://a..b/x"), true, true),
            (URI("https://a/%zz"), true, true),
            (URI("https://a:b/"), true, true),
            (DNSName("*.a_b.test"), false, false),
            (DNSName("kubernetes.default."), false, true),
            (RFC822Name("a.b+c@d.test"), false, false),
            (RFC822Name("nobody"), false, true),
        ] {
            let verdicts = [false, true].map(|it| misspelt(&name, it).is_some());
            assert_eq!(verdicts, [always, under_constraints], "{name}");
        }
    }
}
