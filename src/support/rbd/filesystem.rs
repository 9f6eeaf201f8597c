//! The filesystems that a node can find on an image.

use crate::model::{Error, Result, did_you_mean};

/// Those that Linux mounts from a block device.
const KNOWN: &str = "ext4 xfs btrfs ext3 ext2 bcachefs cramfs erofs exfat f2fs gfs2 hfs hfsplus iso9660 jfs minix \
                     msdos nilfs2 ntfs ntfs3 ntfs-3g ocfs2 reiserfs romfs squashfs udf ufs vfat";

/// Refuses a type that no node could mount. Servers accept any text.
pub fn check(attribute: &str, name: &str) -> Result<()> {
    if name.is_empty() || KNOWN.split_whitespace().any(|known| known == name) {
        return Ok(());
    }
    let hint = did_you_mean(name, KNOWN.split_whitespace().take(3));
    Err(Error::at(attribute, format!("{name:?} is no filesystem that a node could mount"))
        .hint(hint.unwrap_or("Use ext4 or xfs".into())))
}

/// Whether it has a journal that the mount option `norecovery` leaves alone.
pub fn takes_norecovery(name: &str) -> bool {
    ["", "ext3", "ext4", "xfs"].contains(&name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refuses_what_no_kernel_knows_and_suggests_the_usual() {
        for name in ["ext4", "xfs", "btrfs", "vfat", "ocfs2"] {
            assert!(check("fs_type", name).is_ok(), "{name}");
        }
        for (name, hint) in
            [("xsf", "'xfs'"), ("EXT4", "'ext4'"), ("ext4 ", "'ext4'"), ("ceph", "Use")]
        {
            assert!(check("fs_type", name).unwrap_err().to_string().contains(hint), "{name}");
        }
    }
}
