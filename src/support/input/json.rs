//! Rewrites the little JSON that isn't valid YAML, so that one parser applies the same rules to both.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::de::IgnoredAny;

/// YAML needs a `?` before a key of over 1024 characters. It does no harm before a shorter one.
const LONG_KEY: usize = 100;

static STRING: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"("(?:[^"\\]|\\.)*")(\s*:)?"#).ok());

/// The same documents as YAML, on the same lines. `None` unless `text` is a series of JSON objects
/// and arrays.
pub fn as_yaml(text: &str) -> Option<String> {
    let mut documents = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut yaml, mut start) = (String::new(), 0);
    while let Some(parsed) = documents.next() {
        parsed.ok()?;
        let spaced = text.get(start..documents.byte_offset())?;
        let document = Some(spaced.trim_start()).filter(|it| it.starts_with(['{', '[']))?;
        let breaks = spaced.strip_suffix(document)?.matches('\n').count();
        yaml += &"\n".repeat(breaks.max(usize::from(start > 0)));
        yaml += "--- ";
        yaml += &STRING.as_ref()?.replace_all(document, respell);
        start = documents.byte_offset();
    }
    Some(yaml)
}

fn respell(string: &Captures<'_>) -> String {
    let is_long_key = string.get(2).is_some() && string[0].len() > LONG_KEY;
    let mut spelled = String::from(if is_long_key { "? " } else { "" });
    for character in string[0].chars() {
        match character {
            '\u{7f}'..='\u{9f}' | '\u{fffe}' | '\u{ffff}' => {
                spelled += &format!("\\u{:04x}", u32::from(character));
            }
            _ => spelled.push(character),
        }
    }
    spelled
}
