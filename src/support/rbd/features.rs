//! A volume's `imageFeatures`, which ceph-csi checks only when it mounts the volume.

use crate::model::{Error, Result};

/// The features that ceph-csi knows, and the one that each needs.
const FEATURES: [(&str, Option<&str>); 6] = [
    ("layering", None),
    ("exclusive-lock", None),
    ("object-map", Some("exclusive-lock")),
    ("fast-diff", Some("object-map")),
    ("deep-flatten", None),
    ("journaling", Some("exclusive-lock")),
];

fn split(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// Refuses a list, with commas, that ceph-csi would reject under any mounter.
pub fn check(attribute: &str, list: &str) -> Result<()> {
    split(list).try_for_each(|feature| match FEATURES.iter().find(|(name, _)| *name == feature) {
        None => Err(Error::at(attribute, format!("ceph-csi doesn't know '{feature}'"))
            .hint(format!("Use {}", FEATURES.map(|(name, _)| name).join(", ")))),
        Some((_, Some(needed))) if !split(list).any(|other| other == *needed) => {
            Err(Error::at(attribute, format!("{feature} needs {needed} beside it")))
        }
        Some(_) => Ok(()),
    })
}

/// Refuses a list that needs another mounter.
pub fn check_mounter(attribute: &str, list: &str, mounter: Option<&str>) -> Result<()> {
    if split(list).any(|it| it == "journaling") && mounter != Some("rbd-nbd") {
        let problem = "the kernel can't map an image with journaling";
        return Err(Error::at(attribute, problem).hint("Set mounter => 'rbd-nbd'"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_feature_must_be_known_and_have_what_it_needs() {
        for (list, mounter, is_sound) in [
            ("", None, true),
            ("layering,exclusive-lock,object-map", None, true),
            ("fast-diff", None, false),
            ("layering,striping", None, false),
            ("exclusive-lock,journaling", None, false),
            ("exclusive-lock,journaling", Some("rbd-nbd"), true),
        ] {
            assert_eq!(
                check("", list).and(check_mounter("", list, mounter)).is_ok(),
                is_sound,
                "{list}"
            );
        }
    }
}
