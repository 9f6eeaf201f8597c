//! Leaves the unwind tables out of a release, where they would be an eighth of the executable.
//!
//! A release aborts on a panic, so only backtraces read them. `-C force-unwind-tables=no` doesn't remove them.

use std::path::Path;
use std::{env, fs, io};

const LINKER_SCRIPT: &str = "SECTIONS { /DISCARD/ : { *(.eh_frame) } } INSERT AFTER .text;\n";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let variable = |name| env::var(name).unwrap_or_default();
    // Other linkers, such as mold, don't read such scripts.
    let has_usual_linker = !variable("CARGO_ENCODED_RUSTFLAGS").contains("-fuse-ld");
    let is_linux = variable("CARGO_CFG_TARGET_OS") == "linux";
    if variable("PROFILE") == "release" && is_linux && has_usual_linker {
        let script = Path::new(&variable("OUT_DIR")).join("no-unwind-tables.ld");
        fs::write(&script, LINKER_SCRIPT)?;
        println!("cargo::rustc-link-arg-bins=-Wl,-T,{}", script.display());
    }
    Ok(())
}
