//! Removes secret text from messages, where a server or a parser may have echoed it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{Error, REDACTED};

/// Shorter secrets are removed only as whole words, or they would shred every message.
const DISTINCTIVE_LENGTH: usize = 6;

/// The secrets of one declaration, in each spelling that an echo may have.
#[derive(Default)]
pub struct Secrets(Vec<String>);

impl std::fmt::Debug for Secrets {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(REDACTED)
    }
}

impl Secrets {
    pub fn new(texts: Vec<String>) -> Self {
        let mut secrets = Self::default();
        secrets.extend(texts);
        secrets
    }

    pub fn extend(&mut self, texts: Vec<String>) {
        for text in texts.into_iter().filter(|text| !text.trim().is_empty() && text != REDACTED) {
            let quoted = serde_json::Value::from(text.as_str()).to_string();
            let escaped = quoted.get(1..quoted.len() - 1).unwrap_or_default().to_owned();
            // An echo may be escaped or wrapped in other ways, which leave the long words whole.
            let words = text.split(|c: char| c.is_whitespace() || "\"'\\<>&".contains(c));
            self.0.extend(
                words.filter(|word| word.len() >= 2 * DISTINCTIVE_LENGTH).map(String::from),
            );
            self.0.extend([escaped, BASE64_STANDARD.encode(&text), text.trim().to_owned()]);
        }
        self.0.sort_by(|a, b| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));
        self.0.dedup();
    }

    pub fn scrub(&self, message: &mut String) {
        for secret in &self.0 {
            if message.contains(secret) {
                *message = without(message, secret);
            }
        }
    }

    pub fn appear_in(&self, text: &str) -> bool {
        self.0.iter().any(|secret| without(text, secret) != text)
    }

    pub fn scrubbed(&self, mut error: Error) -> Error {
        std::iter::once(&mut error.message)
            .chain(&mut error.hint)
            .for_each(|text| self.scrub(text));
        error
    }
}

fn without(message: &str, secret: &str) -> String {
    let mut pieces = message.split(secret);
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let inside_word =
            result.ends_with(char::is_alphanumeric) || piece.starts_with(char::is_alphanumeric);
        result += if inside_word && secret.len() < DISTINCTIVE_LENGTH { secret } else { REDACTED };
        result += piece;
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removes_every_spelling_and_spares_other_words() {
        let secrets = Secrets::new(vec!["pass\"word\n".into(), "a".into()]);
        let mut message =
            r#"bad value "pass\"word\n", cGFzcyJ3b3JkCg==, pass"word or "a""#.to_owned();
        secrets.scrub(&mut message);
        assert_eq!(message, r#"bad value "[redacted]", [redacted], [redacted] or "[redacted]""#);
    }
}
