//! Sizes, parsed as Nomad's CLI does and compared as bytes.

use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Changes, Error, Misuse, Result};

pub const ASK_FOR_SIZE: Misuse = Misuse::Setting("To ask for a size, declare capacity_min");

/// A size with a unit, or a number of bytes.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Size {
    Text(String),
    Bytes(u64),
}

impl Size {
    /// Spells bytes exactly, in the largest unit that divides them. Zero is Nomad's "unset".
    pub fn of(bytes: i64) -> Option<Self> {
        (bytes > 0).then(|| Self::Text(spell(bytes)))
    }
}

fn spell(bytes: i64) -> String {
    let units = ["K", "M", "G", "T", "P"].into_iter().zip(1..).flat_map(|(prefix, power)| {
        [(prefix, "B", 1000_i64.pow(power)), (prefix, "iB", 1024_i64.pow(power))]
    });
    match units.filter(|(.., factor)| bytes != 0 && bytes % factor == 0).last() {
        Some((prefix, unit, factor)) => format!("{}{prefix}{unit}", bytes / factor),
        None => format!("{bytes}B"),
    }
}

/// The bytes of a declared attribute.
pub fn bytes(attribute: &str, size: Option<&Size>) -> Result<Option<i64>> {
    let Some(size) = size else { return Ok(None) };
    let bytes = match size {
        Size::Bytes(bytes) => Some(*bytes),
        Size::Text(text) => text.trim().replace(',', "").parse().ok().map(|ByteSize(bytes)| bytes),
    };
    bytes.and_then(|bytes| bytes.try_into().ok()).map(Some).ok_or_else(|| {
        Error::at(attribute, format!("{} is not a size", serde_json::json!(size)))
            .hint("Write it as Nomad does: 10GiB, 500MB, or a number of bytes")
    })
}

/// Records a difference in bytes.
pub fn compare(changes: &mut Changes, attribute: &str, live: i64, declared: Option<i64>) {
    if declared != Some(live) {
        let declared = declared.map(spell).map(Size::Text);
        changes.compare(attribute, Size::of(live).as_ref(), declared.as_ref());
    }
}

/// The capacity that is asked of a plugin. Zero means no bound.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Range {
    pub min: i64,
    pub max: i64,
}

/// `capacity_min` and `capacity_max`, as far as they are declared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeclaredRange {
    pub min: Option<i64>,
    pub max: Option<i64>,
}

impl DeclaredRange {
    pub fn new(min: Option<&Size>, max: Option<&Size>) -> Result<Self> {
        let declared = Self { min: bytes("capacity_min", min)?, max: bytes("capacity_max", max)? };
        declared.over(Range::default()).map(|_| declared)
    }

    pub fn compare(self, changes: &mut Changes, live: Range) {
        compare(changes, "capacity_min", live.min, self.min);
        compare(changes, "capacity_max", live.max, self.max);
    }

    /// The declared bounds, and the live ones where they are omitted.
    pub fn over(self, live: Range) -> Result<Range> {
        let (min, max) = (self.min.unwrap_or(live.min), self.max.unwrap_or(live.max));
        if max != 0 && max < min {
            let problem = format!("{} is below capacity_min, {}", spell(max), spell(min));
            return Err(Error::at("capacity_max", problem).hint("Declare a higher capacity_max"));
        }
        Ok(Range { min, max })
    }

    /// Refuses bounds that ask for less than a volume has. `capacity` is its actual size.
    pub fn refuse_shrinking(self, live: Range, capacity: i64) -> Result<()> {
        let refusal = |attribute, from, to| {
            let (from, to) = (spell(from), spell(to));
            Err(Error::refused(format!("{attribute}: a volume can't shrink from {from} to {to}"))
                .hint(format!("Declare {from} or more")))
        };
        match (self.min, self.max) {
            (Some(min), _) if min < live.min => refusal("capacity_min", live.min, min),
            (_, Some(max)) if max != 0 && max < capacity => refusal("capacity_max", capacity, max),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Option<i64> {
        bytes("capacity", Some(&Size::Text(text.into()))).ok().flatten()
    }

    #[test]
    fn parses_as_nomads_cli_does() {
        for (spellings, expected) in [
            (&["10G", "10g", "10GB", "10 gb", "10000000000"][..], Some(10_000_000_000)),
            (&["10Gi", "10GiB", "10240 mib"], Some(10 << 30)),
            (&["1.5 GiB"], Some(3 << 29)),
            (&["1,000MB"], Some(1_000_000_000)),
            (&["", "GiB", "-1", "ten", "1.2.3G", "1e3", "9EiB", "99999999999999999999"], None),
        ] {
            for text in spellings {
                assert_eq!(parse(text), expected, "{text}");
            }
        }
    }

    #[test]
    fn spells_bytes_so_that_they_parse_back() {
        assert_eq!(spell(10 << 30), "10GiB");
        assert_eq!(spell(10_000_000_000), "10GB");
        for bytes in [0, 1, 1000, 1024, 1025, 3 << 29, 1_024_000, i64::MAX] {
            assert_eq!(parse(&spell(bytes)), Some(bytes));
        }
    }

    #[test]
    fn a_range_grows_and_never_shrinks() {
        let live = Range { min: 10, max: 30 };
        let declared = |min, max| DeclaredRange { min, max };
        assert_eq!(declared(Some(20), None).over(live).unwrap(), Range { min: 20, max: 30 });
        assert!(declared(Some(40), None).over(live).is_err());
        assert!(declared(Some(11), Some(0)).refuse_shrinking(live, 16).is_ok());
        assert!(declared(Some(9), None).refuse_shrinking(live, 16).is_err());
        assert!(declared(None, Some(15)).refuse_shrinking(live, 16).is_err());
    }
}
