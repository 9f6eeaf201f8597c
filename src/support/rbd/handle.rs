//! The IDs by which ceph-csi lets a volume be known.

use crate::model::{Error, Result};

/// CSI's limit on any string, in bytes.
const LONGEST: usize = 128;

/// Why ceph-csi would reject a handle, which it also uses as a folder's name.
pub fn flaw(handle: &str) -> Option<String> {
    let part = ["..", "/", "\\"].into_iter().find(|part| handle.contains(part));
    let flaw = part.map(|part| format!("has '{part}' in it"));
    flaw.or_else(|| (handle.len() > LONGEST).then(|| format!("is longer than {LONGEST} bytes")))
}

/// The UUID in a handle that ceph-csi made: `VERSION-LENGTH-CLUSTER-POOL-UUID`, with numbers in hexadecimal.
pub fn uuid(handle: &str) -> Option<&str> {
    let number = |text| u64::from_str_radix(text, 16).ok();
    let (length, rest) = handle.strip_prefix("0001-")?.split_at_checked(4)?;
    let rest = rest.strip_prefix('-')?.get(usize::try_from(number(length)?).ok()?..)?;
    let (pool, uuid) = rest.strip_prefix('-')?.split_once('-')?;
    number(pool).and(Some(uuid)).filter(|_| pool.len() == 16 && uuid.len() == 36)
}

/// Refuses a volume whose image ceph-csi couldn't find. It finds a static one by its cluster and pool, and any
/// other by decoding its handle.
pub fn check_findable(
    handle: &str,
    is_static: bool,
    cluster: Option<&str>,
    pool: Option<&str>,
) -> Result<()> {
    let lacking = [("clusterID", cluster), ("pool", pool)]
        .into_iter()
        .find(|(_, it)| it.is_none_or(str::is_empty));
    match lacking {
        Some((name, _)) if is_static => {
            Err(Error::refused(format!("it is static, and has no {name}"))
                .hint(format!("Make the volume anew, with its {name}")))
        }
        _ if !is_static && uuid(handle).is_none() => Err(Error::refused(format!(
            "it isn't static, and ceph-csi can't decode its handle '{handle}'"
        ))
        .hint("Make the volume anew, with staticVolume set to \"true\"")),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_found_by_its_pool_or_by_a_handle_that_the_driver_made() {
        let made = "0001-0009-rook-ceph-0000000000000002-b0285c97-a0ce-11eb-8c66-0242ac110002";
        for (handle, is_static, cluster, pool, is_found) in [
            ("db", true, Some("main"), Some("kube"), true),
            ("db", true, Some("main"), None, false),
            ("db", true, Some(""), Some("kube"), false),
            ("db", false, Some("main"), Some("kube"), false),
            (made, false, None, None, true),
            (&made.replace("0009", "0004"), false, None, None, false),
            (made.trim_end_matches('2'), false, None, None, false),
            ("0001-000é", false, None, None, false),
        ] {
            assert_eq!(
                check_findable(handle, is_static, cluster, pool).is_ok(),
                is_found,
                "{handle}"
            );
        }
    }
}
