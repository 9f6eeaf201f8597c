//! The syntax of version constraints, as Nomad's Go libraries read it.

use regex::Regex;

/// Whether it is a list such as `>= 1.2, < 2`. `semver` has no `~>`, and needs the `-` in `1.0-beta`.
pub fn is_version_range(text: &str, semver: bool) -> bool {
    let (pessimistic, bare) = if semver { ("", "") } else { ("|~>", "|[A-Za-z~]") };
    let (number, word) = ("[0-9]{1,18}", "[0-9A-Za-z~-]");
    let version = format!(
        r"v?{number}(\.{number})*((-{word}{bare}){word}*(\.{word}+)*)?(\+{word}+(\.{word}+)*)?"
    );
    Regex::new(&format!(r"^[ \t\r\n]*(!?=|[<>]=?{pessimistic})?[ \t\r\n]*{version}[ \t\r\n]*$"))
        .is_ok_and(|bound| text.split(',').all(|each| bound.is_match(each)))
}
