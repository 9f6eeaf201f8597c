//! HCL 1, in which Nomad's volume specifications are written.
//!
//! The available crates parse only HCL 2, whose blocks can't hold quoted keys or commas, nor nest on
//! one line. Its object expressions can, so the text is first rewritten as one of those, keeping the
//! line numbers.

use std::sync::LazyLock;

use hcl_edit::expr::{Expression, ObjectKey};
use regex::{Captures, Regex};
use serde_json::Value;

use super::Source;
use crate::model::{Attributes, Error, Result};

const MAX_DEPTH: usize = 16;
const SKIPPED: &str = r"(?:\s|#.*|//.*|/\*(?s:.*?)\*/)";
const WORD: &str = r"[\p{L}_][\w.-]*";
/// Inside `${...}`, a quote doesn't end the text.
const TEXT: &str = r#""(?:\$\{[^}\n]*\}|\\.|[^"\\\n])*""#;

static START: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let comments = r"(?:\s|(?:#|//).*\n|/\*(?s:.*?)\*/)*";
    Regex::new(&format!(r"^{comments}(?:{WORD}|{TEXT})(?:[ \t]+{TEXT})*[ \t]*[={{]")).ok()
});

static TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let token = format!(
        r"^(?:(?<skip>{SKIPPED})|(?<key>{WORD}|{TEXT})[ \t]*(?:=|(?<block>\s*\{{))|(?<text>{TEXT})|<<-?(?<heredoc>\w+)\r?\n|(?<number>-?[0-9][\w.+-]*)|true|false|[\[\]{{}},])"
    );
    Regex::new(&token).ok()
});

static SPECIAL: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"\$\{[^}\n]*\}|\\.|[$%]").ok());

impl Source {
    /// Whether it starts with `KEY =` or `KEY {`, as no file of YAML declarations does.
    pub fn is_hcl(&self) -> bool {
        START.as_ref().is_some_and(|start| start.is_match(self.text()))
    }

    /// Its keys and values. Blocks of one name make a list. No error quotes a value.
    pub fn hcl(&self) -> Result<Value> {
        let name = self.name();
        let invalid = |line| Error::invalid("is not valid HCL").during(format!("{name}:{line}"));
        let respelled = respell(self.text()).map_err(invalid)?;
        let last_line = self.text().lines().count();
        let expression = hcl_edit::parser::parse_expr(&respelled)
            .map_err(|error| invalid(error.location().line().min(last_line)))?;
        value(&expression).map_err(|error| error.during(self.name()))
    }
}

/// Rewrites HCL 1 as an HCL 2 object expression. The error is the number of the first invalid line.
fn respell(source: &str) -> std::result::Result<String, usize> {
    let (mut rest, mut output) = (source, String::from("{"));
    let (mut depth, mut follows_value) = (0_usize, false);
    while !rest.is_empty() {
        let line = || output.matches('\n').count() + 1;
        let found = TOKEN.as_ref().and_then(|token| token.captures(rest)).ok_or_else(line)?;
        let mut token = &found[0];
        let part = |name| found.name(name).map(|it| it.as_str());
        let mut spelled = if part("skip").is_some() {
            String::new()
        } else if let Some(key) = part("key") {
            // The crate would keep only the last of several equal keys, so each gets a unique prefix.
            let key = escaped(key).ok_or_else(line)?;
            let comma = if follows_value { "," } else { "" };
            let brace = part("block").map_or("", |_| "{");
            format!("{comma}\"{}:{key}\"={brace}", rest.len())
        } else if let Some(text) = part("text") {
            format!("\"{}\"", escaped(text).ok_or_else(line)?)
        } else if let Some(marker) = part("heredoc") {
            let (length, text) = heredoc(rest, marker).ok_or_else(line)?;
            token = rest.get(..length).ok_or_else(line)?;
            Value::from(text).to_string().replace('$', "\\u0024").replace('%', "\\u0025")
        } else if let Some(text) = part("number") {
            number(text).ok_or_else(line)?
        } else {
            token.into()
        };
        depth = match spelled.chars().next_back() {
            Some('{' | '[') if depth < MAX_DEPTH => Some(depth + 1),
            Some('{' | '[') => None,
            Some('}' | ']') => depth.checked_sub(1),
            _ => Some(depth),
        }
        .ok_or_else(line)?;
        if let Some(last) = spelled.chars().next_back() {
            follows_value = !"={[,".contains(last);
        }
        // Line breaks keep the line numbers right. They go inside comments, or HCL 2 would end the item
        // there.
        spelled += &"/*\n*/".repeat(token.matches('\n').count());
        output += &spelled;
        rest = rest.get(token.len()..).unwrap_or_default();
    }
    Ok(output + "}")
}

/// Escapes a word or the inside of a string, so that HCL 2 takes neither `$` nor `%` for a template.
fn escaped(text: &str) -> Option<String> {
    let text = text.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(text);
    let escaped = SPECIAL.as_ref()?.replace_all(text, |found: &Captures<'_>| match &found[0] {
        escape if escape.starts_with('\\') => escape.to_owned(),
        literal => literal.chars().map(|c| format!("\\U{:08x}", u32::from(c))).collect(),
    });
    Some(escaped.into())
}

/// The length of the heredoc that `source` starts with, and its text.
fn heredoc(source: &str, marker: &str) -> Option<(usize, String)> {
    let lines: Vec<_> = source.split_inclusive('\n').collect();
    let end = lines.iter().skip(1).position(|line| line.trim() == marker)? + 1;
    let (body, last) = (lines.get(1..end)?, lines.get(end)?);
    let indent = last.split(marker).next().filter(|_| source.starts_with("<<-"));
    let indent = indent.filter(|it| body.iter().all(|line| line.starts_with(it))).unwrap_or("");
    let text: String = body.iter().filter_map(|line| line.strip_prefix(indent)).collect();
    let length =
        lines.iter().take(end).map(|line| line.len()).sum::<usize>() + last.trim_end().len();
    Some((length, text.replace("\r\n", "\n")))
}

/// HCL 1 has octal and hexadecimal numbers.
fn number(text: &str) -> Option<String> {
    let integer = match text.strip_prefix("0x") {
        Some(digits) => i64::from_str_radix(digits, 16).ok(),
        None => super::parse_integer(text),
    };
    let fraction =
        || text.parse::<f64>().ok().filter(|it| it.is_finite() && text.contains(['.', 'e', 'E']));
    integer.map(|it| it.to_string()).or_else(|| fraction().map(|it| format!("\"{it}\"")))
}

fn value(expression: &Expression) -> Result<Value> {
    Ok(match expression {
        Expression::Bool(truth) => (*truth.value()).into(),
        Expression::Number(number) => number.value().as_i64().into(),
        Expression::String(text) => text.as_str().into(),
        Expression::Array(items) => items.iter().map(value).collect::<Result<_>>()?,
        Expression::Object(items) => {
            let mut entries = Attributes::new();
            for (key, item) in items {
                let ObjectKey::Expression(Expression::String(key)) = key else { continue };
                let key = key.split_once(':').map_or("", |(_, key)| key);
                add(&mut entries, key, value(item.expr())?)?;
            }
            entries.into()
        }
        _ => return Err(Error::invalid("is not valid HCL")),
    })
}

fn add(entries: &mut Attributes, key: &str, value: Value) -> Result<()> {
    match (entries.get_mut(key), value) {
        (None, value) => drop(entries.insert(key.into(), value)),
        (Some(Value::Array(blocks)), block @ Value::Object(_)) => blocks.push(block),
        (Some(first @ Value::Object(_)), block @ Value::Object(_)) => {
            *first = vec![first.take(), block].into()
        }
        _ => return Err(Error::invalid(format!("{key} is given twice"))),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::proptest;
    use serde_json::json;

    use super::*;

    fn parse(text: &str) -> Result<Value> {
        Source::new("f", text.into()).hcl()
    }

    #[test]
    fn reads_what_only_hcl_1_allows() {
        let check = |text: &str, expected: Value| {
            assert!(Source::new("f", text.into()).is_hcl() || text.starts_with("a\n"), "{text}");
            assert_eq!(parse(text).unwrap(), expected, "{text}");
        };
        check("a { b { c = \"1\", d = 2 } }", json!({"a": {"b": {"c": "1", "d": 2}}}));
        check("a { \"x.io/y\" = true z.w = -1 }", json!({"a": {"x.io/y": true, "z.w": -1}}));
        check("a\n{\n}\na = {b=1,}\r\na {}", json!({"a": [{}, {"b": 1}, {}]}));
        let numbers = "a = 0700 // mode\nb = 0x10 /* c = 1\n*/ d = 1.50";
        check(numbers, json!({"a": 448, "b": 16, "d": "1.5"}));
        let templates = r#"a = "${meta["x"]} $${y} %{z} \"\u00e9\\ # no""#;
        check(templates, json!({"a": "${meta[\"x\"]} $${y} %{z} \"é\\ # no"}));
        check("a = [\n\"x\", # one\n\"y\",\n]\nb =\n\"z\"", json!({"a": ["x", "y"], "b": "z"}));
        let heredocs = "a = <<EOF\n ${x}\nEOF\nb = <<-END\n  y\n   z\n  END";
        check(heredocs, json!({"a": " ${x}\n", "b": "y\n z\n"}));
    }

    #[test]
    fn an_error_has_its_line_and_no_value() {
        let unclosed = ["b = \"marker", "b { c = \"marker\"", "b = <<E\nmarker"];
        let stray = ["b = marker", "b = \"marker\" }", "b = \"marker\" \"x\""];
        for second_line in unclosed.into_iter().chain(stray) {
            let text = &format!("a = 1\n{second_line}");
            assert_eq!(parse(text).unwrap_err().message, "f:2: is not valid HCL", "{text}");
        }
        assert_eq!(parse("a = 1\na = 2").unwrap_err().message, "f: a is given twice");
        assert!(parse(&"a {".repeat(100_000)).is_err());
    }

    #[test]
    fn yaml_is_no_hcl() {
        for text in ["a: {b: 1}", "# a = 1\nb: c = d", "{\"a\": 1}", "---\na = 1", "\"a\": {}"] {
            assert!(!Source::new("f", text.into()).is_hcl(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn nothing_panics(text in r#"([a"$\\={}\[\],#\n é0-]|<<E\n|\nE|/\*|\*/){0,24}"#) {
            _ = parse(&text);
        }
    }
}
