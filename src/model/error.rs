//! Errors that say what happened and what to do next.

use std::fmt;

use itertools::Itertools;
use serde::Serialize;

/// A result with Tautline's error.
pub type Result<T> = std::result::Result<T, Error>;

/// What a caller can do about an error. The names are public: they appear in JSON output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ErrorKind {
    /// The input is wrong.
    Invalid,
    /// The settings or credentials can't be used.
    Settings,
    /// Tautline won't do it, or not without `force` or `replace`.
    Refused,
    /// The server doesn't accept the credentials, or they lack a right.
    Denied,
    /// No usable answer came, and nothing was written.
    Unreachable,
    /// The server turned the request down.
    Rejected,
    /// The resource changed since it was read. The engine reads and plans again.
    Conflict,
    /// A write may or may not have happened. The engine looks it up.
    Uncertain,
    /// The resource didn't reach the awaited state in time.
    Timeout,
    /// The server accepted a write, but its state doesn't show it.
    Unverified,
    /// A resource that this one depends on has failed.
    Skipped,
}

/// A failure, with its cause and the next step.
#[derive(Clone, Debug, Serialize)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    /// The next step, as a sentence without its full stop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// The keys that lead to the offending value in a declaration.
    #[serde(skip)]
    pub path: Vec<String>,
    /// The attribute that contradicts another part of the declaration, such as a `namespace` that
    /// differs from the one in the title. If its value is only a default, the engine drops it.
    #[serde(skip)]
    pub contradicts: Option<&'static str>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), hint: None, path: Vec::new(), contradicts: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn settings(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Settings, message)
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    /// An invalid value at a dotted path, such as `secret_ref.name`.
    pub fn at(path: &str, problem: impl fmt::Display) -> Self {
        let keys = path.split('.').map(str::to_owned).collect();
        Self { path: keys, ..Self::invalid(format!("{path}: {problem}")) }
    }

    /// An attribute that may be omitted only once the resource exists.
    pub fn needed_to_create(attribute: &str) -> Self {
        Self::at(attribute, "is needed to create this resource")
            .hint("Declare it, or check the name if the resource should exist already")
    }

    /// Joins the errors of several checks into one, which has the kind and path of the first.
    pub fn all(checks: impl IntoIterator<Item = Result<()>>) -> Result<()> {
        let joined = checks.into_iter().filter_map(Result::err).reduce(|first, next| {
            let said =
                if first.hint == next.hint { first.message.clone() } else { first.to_string() };
            let message = format!("{}. Also, {}", said.trim_end_matches('.'), next.message);
            Self { message: message.replace("?. Also", "? Also"), hint: next.hint, ..first }
        });
        joined.map_or(Ok(()), Err)
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Adds a further step after its hint.
    pub fn then(self, step: impl Into<String>) -> Self {
        let hint = self.hint.iter().cloned().chain([step.into()]).join(". ").replace("?. ", "? ");
        self.hint(hint)
    }

    pub fn contradicting(self, attribute: &'static str) -> Self {
        Self { contradicts: Some(attribute), ..self }
    }

    /// Puts the step or place that failed in front of the message.
    pub fn during(self, step: impl fmt::Display) -> Self {
        Self { message: format!("{step}: {}", self.message), ..self }
    }

    /// Whether reading again and then repeating the write may succeed.
    pub fn may_retry(&self) -> bool {
        matches!(self.kind, ErrorKind::Conflict | ErrorKind::Uncertain)
    }

    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }
}

/// Turns an error of that kind into `None`.
pub fn unless<T>(kind: ErrorKind, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind == kind => Ok(None),
        result => result.map(Some),
    }
}

pub fn unless_denied<T>(result: Result<T>) -> Result<Option<T>> {
    unless(ErrorKind::Denied, result)
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hint {
            None => formatter.write_str(&self.message),
            Some(hint) => {
                let stop = if hint.ends_with('?') { "" } else { "." };
                write!(formatter, "{}. {hint}{stop}", self.message.trim_end_matches('.'))
            }
        }
    }
}

impl std::error::Error for Error {}

/// "it holds the bound claims a/x, a/y, a/z and 2 more", or `None` if there are no names.
pub fn enumerate<'a>(clause: &str, names: impl IntoIterator<Item = &'a str>) -> Option<String> {
    const NAMED: usize = 3;
    let names: Vec<_> = names.into_iter().collect();
    let first = names.iter().take(NAMED).join(", ");
    match names.len() {
        0 => None,
        1 => Some(format!("{clause} {first}")),
        2..=NAMED => Some(format!("{clause}s {first}")),
        count => Some(format!("{clause}s {first} and {} more", count - NAMED)),
    }
}

/// A hint naming the candidate nearest to a mistyped word, if any is near.
pub fn did_you_mean<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    let plain = |text: &str| text.chars().take(100).filter(char::is_ascii_alphanumeric).join("");
    let word = plain(word).to_lowercase();
    let likeness = |it| strsim::normalized_damerau_levenshtein(&word, &plain(it).to_lowercase());
    let near = candidates.into_iter().map(|it| (likeness(it), it)).filter(|it| it.0 >= 0.5);
    near.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, nearest)| format!("Did you mean '{nearest}'?"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_only_near_names() {
        let names = ["monitors", "fs_type", "pool"];
        assert_eq!(did_you_mean("monitor", names).unwrap(), "Did you mean 'monitors'?");
        assert_eq!(did_you_mean("fsType", names).unwrap(), "Did you mean 'fs_type'?");
        assert_eq!(did_you_mean("colour", names), None);
    }
}
