//! Kubernetes' rules for names, checked before the server sees them, and where it doesn't check.

use crate::model::{Error, Result, is_label_word};

fn is_label(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.starts_with(plain) && text.ends_with(plain) && text.chars().all(|c| plain(c) || c == '-')
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_label)
}

/// Checks the name of a namespace, container or pod volume.
pub fn check_label(path: &str, text: &str) -> Result<()> {
    if text.len() <= 63 && is_label(text) {
        return Ok(());
    }
    Err(Error::at(path, format!("'{text}' is not a valid name"))
        .hint("Use up to 63 lowercase letters, digits and inner '-'"))
}

/// Checks the name of most kinds of object.
pub fn check_subdomain(path: &str, text: &str) -> Result<()> {
    if is_subdomain(text) {
        return Ok(());
    }
    Err(Error::at(path, format!("'{text}' is not a valid name"))
        .hint("Use up to 253 lowercase letters, digits and inner '-' or '.'"))
}

/// Checks one entry of `metadata.labels`.
pub fn check_label_entry(path: &str, key: &str, value: &str) -> Result<()> {
    let is_word = |text: &str| text.len() <= 63 && is_label_word(text);
    let is_prefixed = |(prefix, name)| is_subdomain(prefix) && is_word(name);
    let valid_key = key.split_once('/').map_or(is_word(key), is_prefixed);
    if valid_key && (value.is_empty() || is_word(value)) {
        return Ok(());
    }
    Err(Error::at(path, format!("'{key}' => '{value}' is not a valid label"))
        .hint("Use up to 63 letters, digits and inner '-', '_' or '.'"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_the_dns_rules() {
        let is_valid = |name: &str| check_subdomain("name", name).is_ok();
        assert!(["db", "db-1.example", "0"].into_iter().all(is_valid));
        assert!(!["", "..", "Db", "a_b", "-a", "a/b", "a?b", "a."].into_iter().any(is_valid));
        assert!(check_label("namespace", "a.b").is_err());
        assert!(check_label_entry("labels", "example.com/Tier", "").is_ok());
        assert!(check_label_entry("labels", "tier", "a b").is_err());
    }
}
