//! The IDs by which ceph-csi lets a volume be known.

/// CSI's limit on any string, in bytes.
const LONGEST: usize = 128;

/// Why ceph-csi would reject a handle, which it also uses as a folder's name.
pub fn flaw(handle: &str) -> Option<String> {
    let part = ["..", "/", "\\"].into_iter().find(|part| handle.contains(part));
    let flaw = part.map(|part| format!("has '{part}' in it"));
    flaw.or_else(|| (handle.len() > LONGEST).then(|| format!("is longer than {LONGEST} bytes")))
}
