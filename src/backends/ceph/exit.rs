//! What the exit of `rbd` or `ceph` means. Both mostly exit with an `errno`.

use std::process::Output;

use crate::model::{Error, ErrorKind};

const EPERM: i32 = 1;
const ENOENT: i32 = 2;
const EACCES: i32 = 13;
const EEXIST: i32 = 17;
const ETIMEDOUT: i32 = 110;
/// EBUSY, EXDEV, EINVAL, ENOSPC, EROFS, EDOM, ENOSYS, ENOTEMPTY, EOPNOTSUPP and EDQUOT.
const TURNED_DOWN: [i32; 10] = [16, 18, 22, 28, 30, 33, 38, 39, 95, 122];

/// What the programs print when they end before they have a session with the cluster.
const NOT_CONNECTED: [&str; 4] = [
    "couldn't connect to the cluster",
    "error connecting to the cluster",
    "unable to open config file",
    "Error initializing cluster client",
];

/// Only lines of stderr that start like this are shown. Others can quote a key or a keyring.
const QUOTABLE: [&str; 6] =
    ["rbd: ", "Error E", "[errno ", "global_init: ", "server name not found", "Error initializing"];

/// A program that has failed.
pub struct Exit {
    status: Option<i32>,
    stderr: String,
}

impl Exit {
    /// `None` for a success.
    pub fn of(output: &Output) -> Option<Self> {
        let stderr = String::from_utf8_lossy(&output.stderr).into();
        (!output.status.success()).then_some(Self { status: output.status.code(), stderr })
    }

    fn says(&self, text: &str) -> bool {
        self.stderr.contains(text)
    }

    fn has_connected(&self) -> bool {
        !NOT_CONNECTED.iter().any(|text| self.says(text))
    }

    /// Whether the cluster lacks something that the call names: an image, but also a pool.
    pub fn is_missing(&self) -> bool {
        self.status == Some(ENOENT) && self.has_connected()
    }

    pub fn has_timed_out(&self) -> bool {
        self.status == Some(ETIMEDOUT) || self.says("[errno 110]")
    }

    /// The error for a call that signed in as `entity`. Its kind is `Uncertain` if a write may have landed.
    pub fn error(&self, entity: &str, writes: bool) -> Error {
        let cause = self.cause();
        if !self.has_connected() {
            return self.connection_error(entity, &cause);
        }
        let kind = match self.status {
            Some(EPERM) if self.says("(1) ") || self.says("EPERM") => ErrorKind::Denied,
            Some(EACCES) => ErrorKind::Denied,
            Some(ENOENT | EEXIST) if writes => ErrorKind::Conflict,
            Some(ENOENT | EEXIST) => ErrorKind::Rejected,
            Some(status) if TURNED_DOWN.contains(&status) => ErrorKind::Rejected,
            _ if writes => ErrorKind::Uncertain,
            _ => ErrorKind::Unreachable,
        };
        let hint = match kind {
            ErrorKind::Denied => Some(format!("Check the caps of {entity}")),
            _ if self.has_timed_out() => Some("Check `ceph status`".into()),
            _ => None,
        };
        Error { hint, ..Error::new(kind, cause) }
    }

    fn connection_error(&self, entity: &str, cause: &str) -> Error {
        let failed = |kind, problem: &str| Error::new(kind, format!("{entity} {problem}"));
        if self.says("unable to find a keyring") || self.says("no keyring found") {
            failed(ErrorKind::Denied, "has no key in the settings")
                .hint("Give it a keyring, or the target a key")
        } else if self.says("failed to decode key") || self.says("failed to load") {
            failed(ErrorKind::Settings, "has a key or keyring that can't be read")
                .hint("Check the file; it isn't quoted here, as it is secret")
        } else if self.says("handle_auth_bad_method") || self.status == Some(EACCES) {
            failed(ErrorKind::Denied, "can't sign in")
                .hint("Check the user's name and key, and that it has caps for mon")
        } else if self.has_timed_out() {
            // On an unusual port Ceph tries both protocols. With a wrong key, it keeps waiting for an
            // answer in the protocol that the monitor doesn't speak there.
            Error::new(ErrorKind::Unreachable, "no monitor answered").hint(
                "Check their addresses. On a port other than 6789 or 3300, a wrong key looks the \
                 same unless the address starts with v1: or v2:",
            )
        } else {
            Error::settings(format!("can't connect: {cause}")).hint("Check Ceph's settings")
        }
    }

    /// The program's own error lines, and the first reason that librbd logged.
    fn cause(&self) -> String {
        let is_own = |line: &&str| QUOTABLE.iter().any(|start| line.starts_with(start));
        // A progress message leaves its line open.
        let lines = self.stderr.split(['\n', '\r']);
        let own = lines.clone().filter(is_own).map(|line| line.trim_start_matches("rbd: "));
        let logged = lines.filter_map(|line| line.split_once(" -1 librbd")?.1.split_once(": "));
        let mut words: Vec<&str> = own.take(3).chain(logged.map(|it| it.1).take(1)).collect();
        words.dedup();
        match (words.is_empty(), self.status) {
            (false, _) => words.join("; "),
            (true, Some(status)) => format!("it exited with status {status}"),
            (true, None) => "it was ended by a signal".into(),
        }
    }
}
