//! Nomad's filter expressions, in which a user's text is always a string literal.

use crate::transport::http::Request;

/// Asks for the items whose `field` is `text`.
pub fn equal(request: Request, field: &str, text: &str) -> Request {
    request.query("filter", format!("{field} == {}", literal(text)))
}

/// Asks for the items whose map `field` has `key`.
pub fn having(request: Request, field: &str, key: &str) -> Request {
    request.query("filter", format!("{} in {field}", literal(key)))
}

/// Asks for the items whose `field` matches a regular expression.
pub fn matching(request: Request, field: &str, pattern: &str) -> Request {
    request.query("filter", format!("{field} matches {}", literal(pattern)))
}

/// Escapes by code point, since Nomad ends a string at `\"` and reads `"/a"` as a path to a field.
fn literal(text: &str) -> String {
    let escape = |c: char| match c.is_ascii_alphanumeric() || "-_.[] ".contains(c) {
        true => c.to_string(),
        false => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_never_becomes_syntax() {
        assert_eq!(literal("db[0]"), r#""db[0]""#);
        assert_eq!(literal(r#"a" or "b"#), r#""a\U00000022 or \U00000022b""#);
        assert_eq!(literal("/é"), r#""\U0000002f\U000000e9""#);
    }
}
