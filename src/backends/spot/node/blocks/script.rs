//! Scripts and provisioning data, which Spot takes as base64.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::model::Secret;

/// Where each kind of file has its signature: gzip, zip, bzip2, xz, zstd, 7z, tar, UTF-16 text in both
/// orders, and a script with a payload.
const SIGNATURES: [(usize, &[u8]); 10] = [
    (0, b"\x1f\x8b\x08"),
    (0, b"PK\x03\x04"),
    (0, b"BZh"),
    (0, b"\xfd7zXZ\0"),
    (0, b"\x28\xb5\x2f\xfd"),
    (0, b"7z\xbc\xaf\x27\x1c"),
    (257, b"ustar"),
    (0, b"\xff\xfe"),
    (0, b"\xfe\xff"),
    (0, b"#!/"),
];

/// Secret content that Spot takes as base64. Anything else is encoded first.
#[derive(Deserialize, JsonSchema)]
pub struct Script(Secret);

impl Serialize for Script {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        encoded(self.0.expose()).serialize(serializer)
    }
}

/// Many a path or word is valid base64 too, so text counts as encoded only if what it decodes to makes sense.
fn encoded(text: &str) -> String {
    // Encoders break their output into lines.
    let unbroken = text.replace(['\r', '\n'], "");
    match BASE64_STANDARD.decode(&unbroken) {
        Ok(bytes) if is_text(&bytes) || has_signature(&bytes) => unbroken,
        _ => BASE64_STANDARD.encode(text),
    }
}

fn is_text(bytes: &[u8]) -> bool {
    // PowerShell encodes commands as UTF-16 without a signature.
    let is_wide = bytes.len() >= 4 && bytes.chunks(2).all(|pair| matches!(pair, [_, 0]));
    let bytes = Vec::from_iter(bytes.iter().copied().step_by(if is_wide { 2 } else { 1 }));
    let is_control = |byte: &u8| byte.is_ascii_control() && !b"\t\n\x0c\r\x1b".contains(byte);
    let is_mostly_ascii = bytes.iter().filter(|byte| !byte.is_ascii()).count() * 10 <= bytes.len();
    // A few random bytes are often valid UTF-8 by chance.
    let is_unicode = bytes.len() > 9 && str::from_utf8(&bytes).is_ok();
    !bytes.iter().any(is_control) && (is_mostly_ascii || is_unicode)
}

fn has_signature(bytes: &[u8]) -> bool {
    SIGNATURES.iter().any(|(at, start)| bytes.get(*at..).is_some_and(|it| it.starts_with(start)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_only_looks_encoded_is_encoded() {
        let texts = [
            "/usr/bin/flushdb",
            "/sbin/reboot\n",
            "true",
            "halt",
            "sync",
            "poweroff",
            "shutdown",
            "12345678",
            "AAAA",
            "role=db",
            "a b",
        ];
        for text in texts {
            assert_eq!(encoded(text), BASE64_STANDARD.encode(text), "{text}");
        }
    }

    #[test]
    fn encoded_text_and_archives_are_sent_as_they_are() {
        let tar = [&[0; 257][..], b"ustar\0"].concat();
        let contents: [&[u8]; 9] = [
            b"",
            b"ls",
            b"#cloud-config\r\n\tx",
            "привет мир".as_bytes(),
            b"echo caf\xe9 au lait",
            b"d\0i\0r\0",
            b"\x1f\x8b\x08\0\0",
            b"PK\x03\x04\0",
            &tar,
        ];
        for text in contents.map(|bytes| BASE64_STANDARD.encode(bytes)) {
            assert_eq!(encoded(&format!("{text}\n")), text);
        }
    }
}
