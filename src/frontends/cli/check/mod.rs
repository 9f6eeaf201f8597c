//! `tautline check`.

mod prometheus;
mod table;

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Instant;

use super::args::Check;
use super::output::{self, Format};
use super::progress;
use crate::documents;
use crate::documents::request::{Defaults, Request};
use crate::engine::Session;
use crate::model::{Error, Health, Result};

/// Beyond the statuses of a monitoring plugin, so that a timer can tell bad news from no news.
const UNWRITTEN: u8 = 4;

pub async fn check(session: &Session, format: Format, arguments: Check) -> Result<u8> {
    if format == Format::Puppet {
        let hint = "Use json, yaml, table or prometheus";
        return Err(Error::invalid("`check` has no --output puppet").hint(hint));
    }
    let Check { files, target, namespace, textfile } = arguments;
    let defaults = Defaults { target, namespace, ..Defaults::default() };
    let (began, spinner) = (Instant::now(), progress::spinner("checking", session.waits.clone()));
    let inspection =
        documents::check::run(session, Request { files, defaults, ..Request::default() }).await;
    spinner.finish_and_clear();

    let metrics = || prometheus::metrics(&inspection, jiff::Timestamp::now(), began.elapsed());
    let mut status = Health::of(&inspection.findings).exit_status();
    if let Some(path) = textfile
        && let Err(error) = replace(&path, &metrics())
    {
        output::error(format_args!("{} can't be written: {error}", path.display()));
        status = UNWRITTEN;
    }
    match format {
        Format::Prometheus => output::plain(&metrics())?,
        _ => format.print(&inspection.findings, || table::table(&inspection, output::width()))?,
    }
    Ok(status)
}

/// Replaces a file so that any reader gets the old text or the new, whole. node_exporter reads only `*.prom`, and
/// so never the draft.
fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    let draft = path.with_added_extension(format!("{:08x}.tmp", fastrand::u32(..)));
    // A new file, as the folder may be another user's, who could lay a link.
    let mut file = File::create_new(&draft)?;
    let written = file
        .set_permissions(Permissions::from_mode(0o644))
        .and_then(|()| file.write_all(text.as_bytes()))
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&draft, path));
    written.inspect_err(|_| _ = fs::remove_file(&draft))
}
