//! HCL 1, in which Nomad's volume specifications are written.
//!
//! The available crates parse only HCL 2, whose blocks can't hold quoted keys or commas, nor nest on
//! one line.

use serde_json::Value;

use super::budget::{Budget, deeper};
use super::fault::{Fault, repeated};
use crate::model::{Attributes, Error, Result};

/// Whether a text starts with `KEY =` or `KEY {`, as no file of YAML declarations does.
pub fn is_hcl(text: &str) -> bool {
    let mut reader = Reader::new(text);
    let mut has_key = reader.skip().is_ok() && reader.key().is_ok();
    while has_key {
        reader.take_while(|c| c.is_whitespace() && c != '\n');
        if !reader.rest.starts_with('"') {
            break;
        }
        has_key = reader.text().is_ok();
    }
    has_key && reader.rest.starts_with(['=', '{'])
}

/// Its keys and values. Blocks of one name make a list.
pub fn parse(text: &str) -> std::result::Result<Value, Fault> {
    let mut reader = Reader::new(text);
    let document = reader.budget.spend().and_then(|()| reader.body(0));
    let document = document.and_then(|it| match reader.rest.is_empty() {
        true => Ok(it),
        false => Err(invalid("a } closes nothing")),
    });
    document.map_err(|error| {
        let read = text.strip_suffix(reader.rest).unwrap_or(text);
        Fault::at((read.matches('\n').count() + 1).min(text.lines().count()), error)
    })
}

fn invalid(problem: &str) -> Error {
    Error::invalid(format!("is not valid HCL: {problem}"))
}

/// After an error, `rest` starts on the line that has the fault.
struct Reader<'a> {
    rest: &'a str,
    budget: Budget,
}

impl<'a> Reader<'a> {
    fn new(text: &'a str) -> Self {
        Self { rest: text, budget: Budget::default() }
    }

    fn eat(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    fn take_while(&mut self, fits: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) =
            self.rest.split_at(self.rest.find(|c| !fits(c)).unwrap_or(self.rest.len()));
        taken
    }

    /// Passes over white space and comments.
    fn skip(&mut self) -> Result<()> {
        loop {
            self.rest = self.rest.trim_start();
            if self.eat("#") || self.eat("//") {
                self.take_while(|c| c != '\n');
            } else if self.eat("/*") {
                self.rest =
                    self.rest.split_once("*/").ok_or_else(|| invalid("a comment has no end"))?.1;
            } else {
                return Ok(());
            }
        }
    }

    /// The entries up to a `}` or the end, of a hash at that depth.
    fn body(&mut self, depth: usize) -> Result<Value> {
        let (depth, mut entries) = (deeper(depth)?, Attributes::new());
        self.skip()?;
        while !self.rest.is_empty() && !self.rest.starts_with('}') {
            let start = self.rest;
            let (key, value) = self.entry(depth)?;
            add(&mut entries, key, value).inspect_err(|_| self.rest = start)?;
            self.skip()?;
            self.eat(",");
            self.skip()?;
        }
        Ok(entries.into())
    }

    /// `KEY = VALUE`, or a block. Each label of a block makes a hash around it.
    fn entry(&mut self, depth: usize) -> Result<(String, Value)> {
        self.budget.spend()?;
        let key = self.key()?;
        self.skip()?;
        let value = if self.eat("=") { self.value(depth)? } else { self.block(depth)? };
        Ok((key, value))
    }

    fn block(&mut self, depth: usize) -> Result<Value> {
        if self.rest.starts_with('{') {
            return self.value(depth);
        }
        self.budget.spend().and_then(|()| self.budget.spend())?;
        let label = self.text().map_err(|_| invalid("a key needs = or { after it"))?;
        self.skip()?;
        Ok(Value::from_iter([(label, self.block(deeper(depth)?)?)]))
    }

    fn key(&mut self) -> Result<String> {
        match self.rest.chars().next() {
            Some('"') => self.text(),
            Some(first) if first.is_alphabetic() || first == '_' => Ok(self.word().into()),
            _ => Err(invalid("a key should be here")),
        }
    }

    fn word(&mut self) -> &'a str {
        self.take_while(|c| c.is_alphanumeric() || "_.+-".contains(c))
    }

    fn value(&mut self, depth: usize) -> Result<Value> {
        self.budget.spend()?;
        self.skip()?;
        if self.eat("{") {
            let body = self.body(depth)?;
            self.eat("}").then_some(body).ok_or_else(|| invalid("a } is missing"))
        } else if self.eat("[") {
            self.list(deeper(depth)?)
        } else if self.eat("<<") {
            let hint = "End it with its marker alone on a line. After <<-, indent that line";
            self.heredoc()
                .map(Value::from)
                .ok_or_else(|| invalid("a heredoc has no end").hint(hint))
        } else if self.rest.starts_with('"') {
            self.text().map(Value::from)
        } else {
            scalar(self.word()).ok_or_else(|| {
                invalid("a value should be here").hint("Put text in straight double quotes")
            })
        }
    }

    fn list(&mut self, depth: usize) -> Result<Value> {
        let mut items = Vec::new();
        self.skip()?;
        while !self.eat("]") {
            items.push(self.value(depth)?);
            self.skip()?;
            if !self.eat(",") && !self.rest.starts_with(']') {
                return Err(invalid("a comma or ] is missing"));
            }
            self.skip()?;
        }
        Ok(items.into())
    }

    /// Quoted text, with Go's escapes. Each `${...}` stays as it is, and a quote in it doesn't end the text.
    fn text(&mut self) -> Result<String> {
        let unclosed = || invalid("a quote is missing");
        let mut chars = self.rest.strip_prefix('"').ok_or_else(unclosed)?.chars();
        let (mut bytes, mut braces, mut previous) = (Vec::new(), 0_usize, ' ');
        let bad_escape = || invalid("text has an unknown escape").hint(r"Write a backslash as \\");
        loop {
            let next = chars.next().ok_or_else(unclosed)?;
            match (next, braces) {
                ('"', 0) => break,
                ('\n', 0) => return Err(unclosed()),
                ('\\', 0) => unescape(&mut chars, &mut bytes).ok_or_else(bad_escape)?,
                _ => push(&mut bytes, next),
            }
            match next {
                '{' if braces > 0 || previous == '$' => braces += 1,
                '}' => braces = braces.saturating_sub(1),
                _ => {}
            }
            previous = next;
        }
        self.rest = chars.as_str();
        String::from_utf8(bytes).map_err(|_| bad_escape())
    }

    /// What follows `<<`. The indentation of the closing marker is a part of the text. With `<<-`, there has to be
    /// some, and the lines lose it instead, if all have it.
    fn heredoc(&mut self) -> Option<String> {
        let is_indented = self.eat("-");
        let marker = self.take_while(|c| c.is_alphanumeric() || c == '_');
        let (header, rest) = self.rest.split_once('\n')?;
        if marker.is_empty() || !header.trim().is_empty() {
            return None;
        }
        let closes = |line: &str| {
            let indent = line.trim_end_matches(['\r', '\n']).strip_suffix(marker);
            indent.is_some_and(|it| it.trim_ascii().is_empty() && !(is_indented && it.is_empty()))
        };
        let body = rest.split_inclusive('\n').take_while(|line| !closes(line));
        let (body, last) = rest.split_at(body.map(str::len).sum());
        let (indent, rest) = last.split_once(marker)?;
        self.rest = rest;
        let (margin, end) = match is_indented {
            true if body.lines().all(|line| line.starts_with(indent)) => (indent, ""),
            true => ("", ""),
            false => ("", indent),
        };
        let lines = body.lines().flat_map(|it| [it.strip_prefix(margin).unwrap_or(it), "\n"]);
        Some(lines.chain([end]).collect())
    }
}

fn push(bytes: &mut Vec<u8>, letter: char) {
    bytes.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes());
}

/// Reads what follows a backslash.
fn unescape(chars: &mut std::str::Chars<'_>, bytes: &mut Vec<u8>) -> Option<()> {
    let kind = chars.next()?;
    let mut number = |start: u32, digits: usize, radix: u32| {
        (0..digits).try_fold(start, |sum, _| Some(sum * radix + chars.next()?.to_digit(radix)?))
    };
    match kind {
        '"' | '\\' | '/' => push(bytes, kind),
        'u' => push(bytes, char::from_u32(number(0, 4, 16)?)?),
        'U' => push(bytes, char::from_u32(number(0, 8, 16)?)?),
        'x' => bytes.push(number(0, 2, 16)?.try_into().ok()?),
        '0'..='7' => bytes.push(number(kind.to_digit(8)?, 2, 8)?.try_into().ok()?),
        _ => bytes.push(*b"\x07\x08\x0c\n\r\t\x0b".get("abfnrtv".find(kind)?)?),
    }
    Some(())
}

/// A boolean or a number, which may be octal or hexadecimal. A fraction becomes text, as no attribute takes one.
fn scalar(word: &str) -> Option<Value> {
    let integer = match word.to_lowercase().split_once("0x") {
        Some((sign @ ("" | "-"), digits)) => {
            i64::from_str_radix(&format!("{sign}{digits}"), 16).ok()
        }
        _ => super::parse_integer(word),
    };
    let fraction =
        || word.parse::<f64>().ok().filter(|it| it.is_finite() && word.contains(['.', 'e', 'E']));
    let number = integer.map(Value::from).or_else(|| fraction().map(|it| it.to_string().into()));
    number.or_else(|| word.parse::<bool>().ok().map(Value::from))
}

fn add(entries: &mut Attributes, key: String, value: Value) -> Result<()> {
    match (entries.get_mut(&key), value) {
        (None, value) => drop(entries.insert(key, value)),
        (Some(Value::Array(blocks)), block @ Value::Object(_)) => blocks.push(block),
        (Some(first @ Value::Object(_)), block @ Value::Object(_)) => {
            *first = vec![first.take(), block].into()
        }
        _ => return Err(Error::invalid(repeated(&key))),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::support::input::Source;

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
        check(
            r#"a "b" "c" { d = "\x41\101\xc3\xa9\v" }"#,
            json!({"a": {"b": {"c": {"d": "AAé\u{b}"}}}}),
        );
        check("a = [-010, 0X10, -0x10]", json!({"a": [-8, 16, -16]}));
        check("a\u{a0}=\u{a0}<<E \r\nx\r\nE\r\n", json!({"a": "x\n"}));
    }

    #[test]
    fn a_heredoc_ends_where_it_does_for_nomad() {
        for (heredoc, text) in [
            ("E\n x\n  E", Some(" x\n  ")),
            ("E\nE \n\u{a0}E\nxE\nE", Some("E \n\u{a0}E\nxE\n")),
            ("-E\nx\nE\n E", Some("x\nE\n")),
            ("-E\n x\n\n y\n E", Some(" x\n\n y\n")),
            ("E\nx\nE ", None),
            ("-E\nx\nE", None),
        ] {
            let read = parse(&format!("a = <<{heredoc}\n")).ok();
            assert_eq!(read, text.map(|it| json!({ "a": it })), "{heredoc}");
        }
    }

    #[test]
    fn an_error_has_its_line_and_no_value() {
        let unclosed = ["b = \"marker", "b { c = \"marker\"", "b = <<E\nmarker"];
        let stray = ["b = marker", "b = \"marker\" }", "b = \"marker\" \"x\""];
        for second_line in unclosed.into_iter().chain(stray) {
            let text = &format!("a = 1\n{second_line}");
            let message = parse(text).unwrap_err().message;
            assert!(message.starts_with("f:2: is not valid HCL: "), "{text}: {message}");
            assert!(!message.contains("marker"), "{message}");
        }
        assert_eq!(parse("a = 1\na = 2").unwrap_err().message, "f:2: repeats the key a");
    }

    #[test]
    fn yaml_is_no_hcl() {
        for text in ["a: {b: 1}", "# a = 1\nb: c = d", "{\"a\": 1}", "---\na = 1", "\"a\": {}"] {
            assert!(!Source::new("f", text.into()).is_hcl(), "{text}");
        }
    }
}
