//! A YAML or JSON file, read as people really save it.

use std::io::Read;
use std::path::Path;
use std::sync::OnceLock;

use itertools::Itertools;
use serde::de::DeserializeSeed;
use serde_json::Value;
use serde_saphyr::Error::{AliasError, AliasReplayLimitExceeded, Budget, DuplicateMappingKey};
use serde_saphyr::UserMessageFormatter;
use serde_saphyr::budget::BudgetBreach;

use super::lines::Lines;
use super::{is_joined, json, shown_key};
use crate::model::{Error, Result};

const MAX_BYTES: u64 = 64 << 20;
const MAX_DEPTH: usize = 100;
/// Also bounds what aliases expand to.
const MAX_NODES: usize = if cfg!(test) { 20_000 } else { 2_000_000 };
pub const STANDARD_INPUT: &str = "standard input";
const TOO_LARGE: &str = "has too many values, counting what any aliases expand to";

/// Reads a file, or standard input for `-`. A byte order mark selects UTF-8 or UTF-16.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = match path == Path::new("-") {
        true => std::io::stdin().take(MAX_BYTES + 1).read_to_end(&mut bytes),
        false => std::fs::File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)),
    };
    let failed = |problem: String| Error::invalid(problem).during(display_name(path));
    if read.map_err(|error| failed(format!("can't be read: {error}")))? as u64 > MAX_BYTES {
        return Err(failed(format!("is larger than {} MiB", MAX_BYTES >> 20)).hint("Split it"));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(failed("is not UTF-8 text, nor UTF-16 with a byte order mark".into())
            .hint("Save it as UTF-8")),
    }
}

fn display_name(path: &Path) -> String {
    if path == Path::new("-") { STANDARD_INPUT.into() } else { path.display().to_string() }
}

/// Text that holds YAML or JSON documents.
#[derive(Debug)]
pub struct Source {
    name: String,
    text: String,
    /// Worked out only when an error needs a line number.
    lines: OnceLock<Vec<(usize, Lines)>>,
}

impl std::hash::Hash for Source {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        (&self.name, &self.text).hash(hasher);
    }
}

impl Source {
    pub fn new(name: impl Into<String>, text: String) -> Self {
        Self { name: name.into(), text, lines: OnceLock::new() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self::new(display_name(path), read_text(path)?))
    }

    /// The documents that aren't empty, each with its index for [`place`](Self::place).
    pub fn documents(&self) -> Result<Vec<(usize, Value)>> {
        let documents: Vec<Value> = match json::split(&self.text) {
            Some(all) => all.iter().map(|(lines, it)| self.parse_json(*lines, it)).try_collect()?,
            None => serde_saphyr::from_multiple_with_options(&self.text, yaml_options())
                .map_err(|error| self.explain(&error))?,
        };
        Ok(documents.into_iter().enumerate().filter(|(_, document)| !document.is_null()).collect())
    }

    /// One of the [`documents`](Self::documents) as Hiera reads it: unquoted `no` and `on` are booleans.
    pub fn as_hiera_reads(&self, index: usize, mut document: Value) -> Value {
        let mut options = yaml_options();
        options.strict_booleans = false;
        let lax: Vec<Value> =
            serde_saphyr::from_multiple_with_options(&self.text, options).unwrap_or_default();
        lax.get(index).into_iter().for_each(|lax| adopt_booleans(&mut document, lax));
        document
    }

    fn parse_json(&self, lines_before: usize, text: &str) -> Result<Value> {
        let explain = |error: serde_json::Error| {
            let message = error.to_string();
            let problem = message.rsplit_once(" at line ").map_or(&*message, |(start, _)| start);
            Error::invalid(problem).during(format!("{}:{}", self.name, lines_before + error.line()))
        };
        let count = json::Count.deserialize(&mut serde_json::Deserializer::from_str(text));
        if count.map_err(explain)? > MAX_NODES {
            return Err(Error::invalid(TOO_LARGE).during(&self.name));
        }
        serde_json::from_str(text).map_err(explain)
    }

    fn explain(&self, error: &serde_saphyr::Error) -> Error {
        let mut cause = error;
        while let AliasError { error, .. } = cause {
            cause = error;
        }
        let message = cause.render_with_formatter(&UserMessageFormatter);
        let problem = match (cause, message.split_once('`')) {
            (Budget { breach: BudgetBreach::Depth { .. }, .. }, _) => {
                format!("is nested more than {MAX_DEPTH} deep")
            }
            (Budget { .. } | AliasReplayLimitExceeded { .. }, _) => TOO_LARGE.into(),
            (DuplicateMappingKey { key: Some(key), .. }, _) if is_joined(key) => {
                message.replace(key, &shown_key(key))
            }
            (DuplicateMappingKey { .. }, _) | (_, None) => message,
            // What the parser quotes may be a password that starts with `!` or `*`.
            (_, Some((start, _))) => {
                format!("{}; if it is text, put it in quotes", start.trim_end_matches([' ', ':']))
            }
        };
        Error::invalid(problem).during(self.at(error.location().map(|it| it.line())))
    }

    /// The name, with the line if that is known.
    fn at(&self, line: Option<u64>) -> String {
        line.map_or_else(|| self.name.clone(), |line| format!("{}:{line}", self.name))
    }

    /// Adds the file and line to an error whose path starts at the top of a document.
    pub fn locate(&self, document: usize, error: Error) -> Error {
        error.clone().during(self.place(document, &error.path))
    }

    /// The file and line of the value that `path` leads to, or of its nearest parent.
    pub fn place(&self, document: usize, path: &[String]) -> String {
        if self.is_hcl() {
            return self.name.clone();
        }
        // Only the YAML parser tells lines, and nearly every JSON document is YAML too.
        let parts = || json::split(&self.text).unwrap_or_else(|| vec![(0, &self.text)]).into_iter();
        let parse = |(before, text)| {
            let all = serde_saphyr::from_multiple_with_options(text, yaml_options());
            std::iter::repeat(before).zip(all.unwrap_or_else(|_| vec![Lines::default()]))
        };
        let lines = self.lines.get_or_init(|| parts().flat_map(parse).collect()).get(document);
        self.at(lines.and_then(|(before, lines)| Some(*before as u64 + lines.find(path)?)))
    }
}

fn adopt_booleans(value: &mut Value, lax: &Value) {
    match value {
        // To Ruby, `y` and `n` stay text.
        Value::String(text) if text.len() > 1 && lax.is_boolean() => *value = lax.clone(),
        Value::Array(items) => {
            items.iter_mut().enumerate().for_each(|(index, item)| adopt_booleans(item, &lax[index]))
        }
        Value::Object(all) => all.iter_mut().for_each(|(key, it)| adopt_booleans(it, &lax[key])),
        _ => {}
    }
}

fn yaml_options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        // `0644` is 420, as it is to Kubernetes and Hiera.
        legacy_octal_numbers: true,
        // `no` and `on` stay text, and become booleans only where the schema wants one.
        strict_booleans: true,
        // Snippets would quote lines that may hold secrets.
        with_snippet: false,
        reject_unsupported_tags: true,
        emit_comments: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_events: 2 * MAX_NODES,
            max_documents: MAX_NODES,
            max_aliases: MAX_NODES,
            max_merge_keys: MAX_NODES,
            enforce_alias_anchor_ratio: false,
        },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(text: &str) -> Result<Vec<Value>> {
        Ok(Source::new("f", text.into()).documents()?.into_iter().map(|(_, value)| value).collect())
    }

    #[test]
    fn reads_yaml_as_people_write_it() {
        let text = "---\r\n---\r\na: &x {mode: 0644, word: no}\r\nb:\r\n  <<: *x\r\n  1: one\r\n---\r\n# nothing\r\n";
        let expected =
            json!({"a": {"mode": 420, "word": "no"}, "b": {"mode": 420, "word": "no", "1": "one"}});
        assert_eq!(parse(text).unwrap(), [expected]);
    }

    #[test]
    fn reads_json_escapes_and_tabs() {
        assert_eq!(parse("{\n\t\"a\": \"\\ud83d\\ude00\\/\"}").unwrap(), [json!({"a": "😀/"})]);
    }

    #[test]
    fn reads_json_that_is_not_yaml() {
        let long = "k".repeat(2000);
        let documents =
            [json!({ "a": "\u{7f}\u{90}\u{ffff}\": ", long: [] }), json!([1]), json!({})];
        let [first, second, third] = &documents;
        assert_eq!(parse(&format!(" {first:#}\r\n{second}{third}\n")).unwrap(), documents);
    }

    #[test]
    fn refuses_repeated_keys_with_their_line() {
        for text in ["db: 1\ndb: 2", "{\"db\": 1,\n\"db\": 2}", "{}\n{\"db\": 1, \"db\": 2}"] {
            let message = parse(text).unwrap_err().message;
            assert!(message.starts_with("f:2: ") && message.contains("db"), "{message}");
        }
    }

    #[test]
    fn quotes_no_value_in_an_error() {
        let tagged = ["!marker", "!!int marker", "!!binary marker!"];
        let others = ["*marker", "@marker", "\"marker\\q\"", "marker: x: y", "&a &marker x"];
        for value in tagged.into_iter().chain(others).chain(["{a:marker, a:marker}"]) {
            let message = parse(&format!("key: {value}")).unwrap_err().message;
            assert!(!message.contains("marker"), "{message}");
        }
    }

    #[test]
    fn refuses_deep_nesting_and_too_many_values() {
        assert!(parse(&"[".repeat(100_000)).is_err());
        let many = format!("[{}1]", "1,".repeat(MAX_NODES));
        assert!(parse(&many).unwrap_err().message.contains(TOO_LARGE));
    }

    #[test]
    fn finds_the_line_of_a_path() {
        let text = "---\n---\na: 1\n---\nb:\n  c:\n    - x\n    - y: 1\n      z: 2\n";
        let source = Source::new("f", text.into());
        let (index, _) = source.documents().unwrap().pop().unwrap();
        let place =
            |path: &str| source.place(index, &path.split('.').map(String::from).collect_vec());
        assert_eq!([place("b.c"), place("b.c.1.z"), place("b.missing")], ["f:6", "f:9", "f:5"]);
    }
}
