//! The syntax of constraint values, as Nomad's Go libraries read it.

use regex::{Regex, RegexBuilder};

/// One piece of a regular expression. Those that Go and Rust read differently are named.
const TOKEN: &str = r"(?sx)
      (?<quoted> \\Q .*? (?: \\E | $ ) )
    | \\ [pPx] \{ [^}]* \} | \\ .
    | \[ \^? \]? (?: \[: \^? [a-z]+ :\] | \\ . | [^\]] )* \]
    | \( \? (?<flags> [a-zA-Z-]* ) [:)] | \( \?
    | (?<repeat> [*+?] | \{ [0-9]+ (?: , [0-9]* )? \} ) \??
    | .";
const MAX_REPEAT: u16 = 1000;

/// Whether Go would compile a pattern, judged by its Rust equivalent.
pub fn is_regexp(pattern: &str) -> bool {
    let Ok(tokens) = Regex::new(TOKEN) else { return false };
    let (mut equivalent, mut after_repeat) = (String::new(), false);
    for token in tokens.captures_iter(pattern) {
        let part = |name| token.name(name).map(|found| found.as_str());
        let is_excessive = |count: &str| {
            !count.is_empty() && !count.parse::<u16>().is_ok_and(|count| count <= MAX_REPEAT)
        };
        let is_bad_repeat = |repeat: &str| {
            after_repeat || repeat.split(|c: char| !c.is_ascii_digit()).any(is_excessive)
        };
        if part("repeat").is_some_and(is_bad_repeat)
            || part("flags").is_some_and(|flags| flags.chars().any(|c| !"imsU-".contains(c)))
        {
            return false;
        }
        after_repeat = part("repeat").is_some();
        equivalent += match token.get_match().as_str() {
            r"\u" | r"\U" => return false,
            "{" => r"\{",
            _ if part("quoted").is_some() => "(?:)",
            text => text,
        };
    }
    !matches!(RegexBuilder::new(&equivalent).octal(true).build(), Err(regex::Error::Syntax(_)))
}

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
