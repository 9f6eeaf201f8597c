//! Removes secret text from messages, where a server or a parser may have echoed it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::escapes::Unescaped;
use super::{Error, REDACTED};

/// Shorter secrets are removed only as whole words, or they would shred every message.
const DISTINCTIVE_LENGTH: usize = 6;

/// The secrets of one declaration, in each spelling that an echo may have.
#[derive(Default)]
pub struct Secrets(Vec<String>);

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
            self.0.extend(words.filter(|it| it.len() >= 2 * DISTINCTIVE_LENGTH).map(String::from));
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
        if !self.0.is_empty() && message.contains(['\\', '%', '&']) {
            *message = self.without_escaped(message);
        }
    }

    fn without_escaped(&self, message: &str) -> String {
        let plain = Unescaped::new(message);
        let secrets = self.0.iter().map(|secret| Unescaped::new(secret));
        let secrets = secrets.filter(|secret| secret.len() >= DISTINCTIVE_LENGTH);
        let mut found: Vec<_> = secrets.flat_map(|secret| plain.find(&secret)).collect();
        found.sort_by_key(|range| range.start);
        let (mut result, mut end) = (String::new(), 0);
        for range in found {
            // A match that overlaps the previous one gives `None` here, so the two share one marker.
            result.extend(message.get(end..range.start).into_iter().flat_map(|it| [it, REDACTED]));
            end = end.max(range.end);
        }
        result + message.get(end..).unwrap_or_default()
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

    #[test]
    fn removes_a_secret_however_it_is_escaped() {
        let secrets = Secrets::new(vec!["pä<s>&\\w😀\nd".into()]);
        for echo in [
            r"p\u00e4\u003cs\u003e\u0026\\w\ud83d\ude00\nd",
            r"p\\u00E4<s>&\\\\w\\uD83D\\uDE00\\nd",
            r"p\xc3\xa4<s>&\\w\U0001f600\nd",
            "p%C3%A4%3Cs%3E%26%5Cw%F0%9F%98%80%0Ad",
            "p&#228;&lt;s&gt;&amp;\\w&#x1F600;\nd",
        ] {
            let mut message = format!(r"100%: \u00e4 '{echo}' and {echo}");
            secrets.scrub(&mut message);
            assert_eq!(message, r"100%: \u00e4 '[redacted]' and [redacted]");
        }
    }
}
