//! Removes secret text from messages, where a server or a parser may have echoed it.

use std::collections::HashSet;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::escapes::Unescaped;
use super::{Error, REDACTED};

/// Shorter secrets are removed only as whole words, or they would shred every message.
const DISTINCTIVE_LENGTH: usize = 6;

/// The secrets of one declaration, in each spelling that an echo may have.
#[derive(Default)]
pub struct Secrets {
    spellings: Vec<String>,
    /// The resource's type and name, which are no secret.
    pub subject: String,
}

/// How much it takes for a secret's text in a message to count as an echo of it. Blanking out a word that merely
/// equals a secret would garble the message, and the gap would give the secret away.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Evidence {
    Anywhere,
    WholeWord,
    /// In quotes, or after `=`.
    AsValue,
    /// As in `user=db` or `user: "db"`. Messages quote names, so quotes alone say nothing.
    Assigned,
}

impl Secrets {
    pub fn new(texts: Vec<String>) -> Self {
        let mut secrets = Self::default();
        secrets.extend(texts);
        secrets
    }

    pub fn extend(&mut self, texts: Vec<String>) {
        for text in texts.into_iter().filter(|text| !text.trim().is_empty() && text != REDACTED) {
            let quoted = Value::from(text.as_str()).to_string();
            let escaped = quoted.get(1..quoted.len() - 1).unwrap_or_default().to_owned();
            // An echo may be escaped or wrapped in other ways, which leave the long words whole.
            let words = text.split(|c: char| c.is_whitespace() || "\"'\\<>&".contains(c));
            let is_key = |word: &str| word.strip_suffix(':').is_some_and(is_letters);
            let words = words.filter(|it| it.len() >= 2 * DISTINCTIVE_LENGTH && !is_key(it));
            self.spellings.extend(words.map(String::from));
            self.spellings.extend([escaped, BASE64_STANDARD.encode(&text), text.trim().to_owned()]);
        }
        self.spellings.sort_by(|a, b| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));
        self.spellings.dedup();
    }

    pub fn scrub(&self, message: &mut String) {
        for secret in &self.spellings {
            if message.contains(secret) {
                *message = without(message, secret, self.evidence(secret));
            }
        }
        if !self.spellings.is_empty() && message.contains(['\\', '%', '&']) {
            *message = self.without_escaped(message);
        }
    }

    /// Scrubs each text in a value.
    pub fn scrub_within(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.scrub(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.scrub_within(item)),
            Value::Object(entries) => entries.values_mut().for_each(|it| self.scrub_within(it)),
            _ => {}
        }
    }

    fn evidence(&self, secret: &str) -> Evidence {
        if without(&self.subject, secret, Evidence::WholeWord) != self.subject {
            Evidence::Assigned
        } else if is_ordinary(secret) {
            Evidence::AsValue
        } else {
            Evidence::by_length(secret)
        }
    }

    fn without_escaped(&self, message: &str) -> String {
        let plain = Unescaped::new(message);
        let secrets = self.spellings.iter().filter(|it| self.evidence(it) == Evidence::Anywhere);
        let secrets = secrets.map(|secret| Unescaped::new(secret));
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
        self.spellings.iter().any(|it| without(text, it, Evidence::by_length(it)) != text)
    }

    pub fn scrubbed(&self, mut error: Error) -> Error {
        std::iter::once(&mut error.message)
            .chain(&mut error.hint)
            .for_each(|text| self.scrub(text));
        error
    }
}

impl Evidence {
    fn by_length(secret: &str) -> Self {
        if secret.len() < DISTINCTIVE_LENGTH { Self::WholeWord } else { Self::Anywhere }
    }

    fn is_between(self, before: &str, after: &str) -> bool {
        const QUOTES: [char; 3] = ['"', '\'', '`'];
        let is_word =
            !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric);
        let is_quoted =
            before.ends_with(QUOTES) && after.trim_start_matches('\\').starts_with(QUOTES);
        let lead = before.trim_end_matches(QUOTES).trim_end_matches(['\\', ' ']);
        let is_assigned = before.ends_with('=') || (is_quoted && lead.ends_with([':', '=']));
        match self {
            Self::Anywhere => true,
            Self::WholeWord => is_word,
            Self::AsValue => is_word && (is_quoted || is_assigned),
            Self::Assigned => is_word && is_assigned,
        }
    }
}

fn is_letters(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphabetic())
}

/// Whether messages have this text anyway: a single character, a small number, or a common word.
fn is_ordinary(text: &str) -> bool {
    static WORDS: LazyLock<HashSet<&str>> =
        LazyLock::new(|| include_str!("ordinary_words.txt").split_whitespace().collect());
    let word = text.to_ascii_lowercase();
    text.len() == 1
        || (text.len() <= 3 && text.parse::<u16>().is_ok())
        || [Some(&*word), word.strip_suffix('s')].into_iter().flatten().any(|it| WORDS.contains(it))
}

fn without(message: &str, secret: &str, evidence: Evidence) -> String {
    let (mut result, mut end) = (String::new(), 0);
    for (start, _) in message.match_indices(secret) {
        let (before, after) = (message.get(..start), message.get(start + secret.len()..));
        if evidence.is_between(before.unwrap_or_default(), after.unwrap_or_default()) {
            result.extend([message.get(end..start).unwrap_or_default(), REDACTED]);
            end = start + secret.len();
        }
    }
    result + message.get(end..).unwrap_or_default()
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
    fn removes_an_ordinary_word_only_where_it_is_a_value() {
        let yaml = "containerPort: 1\nmode: authentication";
        let texts = ["volume", "Secret", "403", "is", "shop", "swordfish", "4711", yaml];
        let mut secrets = Secrets::new(texts.map(String::from).into());
        secrets.subject = "Secret shop/db".into();
        for (message, expected) in [
            (r#"403: Secret shop/db is in use by volumes in "shop", and a volume"#, None),
            ("containerPort: needs authentication, 100%", None),
            (
                r#"'volume' is weak: a=shop, {\"b\":\"shop\"}"#,
                Some(r#"'_' is weak: a=_, {\"b\":\"_\"}"#),
            ),
            ("swordfish and 4711 are weak", Some("_ and _ are weak")),
        ] {
            let mut scrubbed = message.to_owned();
            secrets.scrub(&mut scrubbed);
            assert_eq!(scrubbed.replace(REDACTED, "_"), expected.unwrap_or(message));
        }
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
