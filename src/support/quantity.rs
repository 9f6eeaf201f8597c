//! Kubernetes quantities, such as `1.5Gi`, `100m` and `1e9`, by value.

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Error, Result};

const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// A Kubernetes quantity, or a number of bytes.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema, Display)]
#[serde(untagged)]
pub enum Size {
    Text(String),
    #[display("{_0} bytes")]
    Bytes(u64),
}

impl Size {
    /// In thousandths of a byte, to which the server rounds a capacity up.
    pub fn value(&self) -> Option<u128> {
        let billionths = match self {
            Self::Text(text) => parse(text),
            Self::Bytes(bytes) => parse(&bytes.to_string()),
        };
        Some(u128::try_from(billionths?).ok()?.div_ceil(1_000_000))
    }

    /// In whole bytes, rounded up.
    pub fn bytes(&self) -> Option<u64> {
        self.value()?.div_ceil(1000).try_into().ok()
    }

    /// With the largest binary suffix that leaves a whole number.
    pub fn of(bytes: u64) -> Self {
        let power = if bytes == 0 { 0 } else { bytes.trailing_zeros() / 10 };
        match BINARY_SUFFIXES.get(power as usize).filter(|_| power > 0) {
            Some(suffix) => Self::Text(format!("{}{suffix}", bytes >> (10 * power))),
            None => Self::Bytes(bytes),
        }
    }

    /// The bytes that an attribute declares, which must be above zero.
    pub fn check(&self, attribute: &str) -> Result<u64> {
        self.bytes().filter(|bytes| *bytes > 0).ok_or_else(|| {
            Error::at(attribute, format!("{} is not a size above zero", serde_json::json!(self)))
                .hint("Write it as Kubernetes does: 10Gi, 500M")
        })
    }
}

impl PartialEq for Size {
    fn eq(&self, other: &Self) -> bool {
        self.value() == other.value()
    }
}

/// The value in billionths, the server's precision, rounded up as it does. `None` if the text is no
/// quantity, or too large for one.
pub fn parse(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let suffix = unsigned.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = unsigned.strip_suffix(suffix)?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;

    let position = |all: &[&str]| u8::try_from(all.iter().position(|it| *it == suffix)?).ok();
    let (binary, decimal): (u8, i32) = match position(&BINARY_SUFFIXES) {
        Some(power) => (power, 0),
        None => match position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
            Some(power) => (0, 3 * i32::from(power) - 9),
            None => (0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?),
        },
    };
    let scaled = digits.checked_mul(1024u128.pow(binary.into()))?;
    let exponent = decimal.checked_add(9)?.checked_sub(fraction.len().try_into().ok()?)?;
    let factor = 10u128.checked_pow(exponent.unsigned_abs())?;
    let value = if exponent < 0 { scaled.div_ceil(factor) } else { scaled.checked_mul(factor)? };
    let value = i128::try_from(value).ok()?;
    // The server caps what has a binary suffix.
    let value = if binary > 0 { value.min(i128::from(i64::MAX) * 1_000_000_000) } else { value };
    Some(if text.starts_with('-') { -value } else { value })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn compares_by_value() {
        let binary = [("1Gi", "1024Mi"), ("1.5Gi", "1610612736"), ("9Ei", "9223372036854775807")];
        let decimal = [("1e3", "1k"), (".5", "500m"), ("1E", "1000P"), ("0.1n", "1n")];
        for (a, b) in binary.into_iter().chain(decimal) {
            assert_eq!(parse(a).unwrap(), parse(b).unwrap(), "{a} and {b}");
        }
        assert_ne!(parse("1G"), parse("1Gi"));
    }

    #[test]
    fn rejects_what_the_server_does() {
        for text in ["", "Gi", "1GB", "1 Gi", "1K", "1.2.3", "1e", "--1", "1e999"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn units_scale_consistently(amount in 0..1_000_000u64) {
            prop_assert_eq!(parse(&format!("{amount}Gi")), parse(&format!("{}Mi", amount * 1024)));
            prop_assert_eq!(parse(&format!("{amount}k")), parse(&format!("{amount}e3")));
            prop_assert_eq!(parse(&format!("{amount}n")), Some(amount.into()));
        }

        #[test]
        fn a_size_is_spelled_exactly(amount in 0..1_000_000u64, shift in 0..43u32) {
            prop_assert_eq!(Size::of(amount << shift).bytes(), Some(amount << shift));
        }

        #[test]
        fn no_text_panics(text in "[-+]?[0-9.]{0,45}([a-zA-Zé]{0,2}|e-?[0-9]{1,11})") {
            prop_assert!(parse(&text).is_none_or(|value| value >= 0 || text.starts_with('-')));
        }
    }
}
