//! Filter expressions that only shorten a list.
//!
//! Nomad's filter language can't quote every text, so anything unusual goes unfiltered, and callers
//! check each item themselves.

use crate::http::Request;

/// Asks for the items whose `field` is `text`.
pub fn equal(request: Request, field: &str, text: &str) -> Request {
    narrow(request, text, || format!("{field} == \"{text}\""))
}

/// Asks for the items whose map `field` has `key`.
pub fn having(request: Request, field: &str, key: &str) -> Request {
    narrow(request, key, || format!("\"{key}\" in {field}"))
}

/// Asks for the items whose `field` matches a regular expression, which is sent wholly escaped.
pub fn matching(request: Request, field: &str, pattern: &str) -> Request {
    let escaped: String = pattern.chars().map(|c| format!("\\U{:08x}", u32::from(c))).collect();
    request.query("filter", format!("{field} matches \"{escaped}\""))
}

fn narrow(request: Request, text: &str, expression: impl Fn() -> String) -> Request {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.[] ".contains(c));
    if is_plain { request.query("filter", expression()) } else { request }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_never_becomes_syntax() {
        let url = |text| equal(Request::get("/"), "Name", text).path_and_query();
        assert_eq!(url("db"), "/?filter=Name+%3D%3D+%22db%22");
        assert_eq!(url("a\" or Name != \"b"), "/");
        assert_eq!(url("/pointer"), "/");
    }
}
