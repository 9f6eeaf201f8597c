//! No-break spaces, which come with text that is copied from a web page. To YAML they are letters.

use std::sync::LazyLock;

use regex::Regex;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use super::budget::MAX_VALUES;
use super::fault::Fault;
use crate::model::Error;

/// A line up to such a space in its indentation, or on either side of its key's colon.
static SUSPECT: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let (space, key) = (r"[\p{Zs}--\x20]", r#"(?:[A-Za-z0-9_./:@-]+|"[^"\n]*"|'[^'\n]*')"#);
    Regex::new(&format!(r"(?m)^[ \t-]*(?:(?:{key}:)?{space}|{key}{space}+:)")).ok()
});

/// Refuses a no-break space where YAML or JSON needs a plain one. In text, it stays.
pub fn check(text: &str) -> Result<(), Fault> {
    if text.is_ascii() {
        return Ok(());
    }
    let mut suspects = SUSPECT.iter().flat_map(|it| it.find_iter(text)).peekable();
    let mut events = Parser::new_from_str(text).take(2 * MAX_VALUES);
    let line = |offset| text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
    while let Some(suspect) = suspects.peek().map(regex::Match::range) {
        match events.next() {
            Some(Ok((Event::Scalar(_, style, ..), span))) => {
                let scalar = span.byte_range().unwrap_or_default();
                if scalar.end < suspect.end {
                    continue;
                }
                // An item of a list may well be a sentence, unless a colon or another such space shows it to be a hash.
                let is_sentence = !text.get(scalar.end..).is_some_and(|it| it.starts_with(':'))
                    && text.get(scalar.clone()).and_then(|it| it.split_once('\n')).is_none_or(
                        |(_, rest)| !SUSPECT.as_ref().is_some_and(|it| it.is_match(rest)),
                    );
                let is_text = |it: &regex::Match<'_>| {
                    let is_item = is_sentence
                        && text.get(it.start()..scalar.start).is_some_and(|it| it.ends_with("- "));
                    let is_bare = style == ScalarStyle::Plain && !is_item;
                    let start = if is_bare { it.start() } else { it.end() };
                    scalar.start < start && it.end() <= scalar.end
                };
                if std::iter::from_fn(|| suspects.next_if(is_text)).count() > 0 {
                    continue;
                }
            }
            Some(Ok(_)) => continue,
            // An earlier fault hides whether it is in text. That one gets reported.
            Some(Err(error)) if error.marker().line() < line(suspect.start) => break,
            Some(Err(_)) => {}
            None => break,
        }
        let error = Error::invalid("has a no-break space where a plain one belongs")
            .hint("Type that space again. Text from a web page often has more of them");
        return Err(Fault::at(line(suspect.start), error));
    }
    Ok(())
}
