//! What the exit of Ceph's programs means. `rbd` and `ceph` mostly exit with an `errno`, and `rados` prints one.

use std::process::Output;

use jiff::Timestamp;

use crate::model::{Error, ErrorKind};
use crate::support::rbd::key::KeyType;

const EPERM: i32 = 1;
const ENOENT: i32 = 2;
const EACCES: i32 = 13;
const EEXIST: i32 = 17;
const ETIMEDOUT: i32 = 110;
/// EBUSY, EXDEV, EINVAL, ENOSPC, EROFS, EMLINK, EDOM, ERANGE, ENOSYS, ENOTEMPTY, EOPNOTSUPP and EDQUOT.
const TURNED_DOWN: [i32; 12] = [16, 18, 22, 28, 30, 31, 33, 34, 38, 39, 95, 122];

/// What the programs print when they end before they have a session with the cluster.
const NOT_CONNECTED: [&str; 6] = [
    "couldn't connect to cluster",
    "failed to fetch mon config",
    "couldn't connect to the cluster",
    "error connecting to the cluster",
    "unable to open config file",
    "Error initializing cluster client",
];

/// Only lines of stderr that start like this are shown. Others can quote a key or a keyring.
const QUOTABLE: [&str; 9] = [
    "rbd: ",
    "couldn't connect",
    "rados_nobjects_list",
    "error ",
    "Error E",
    "[errno ",
    "global_init: ",
    "server name not found",
    "Error initializing",
];

/// The number in a line of `rados` such as `error calling watch: (2) No such file or directory`.
fn printed_errno(stdout: &[u8], stderr: &str) -> Option<i32> {
    let number = |line: &str| {
        let rest = line.strip_prefix("error ").or(line.strip_prefix("couldn't connect"))?;
        rest.rsplit_once(": (")?.1.split_once(')')?.0.parse().ok()
    };
    if stdout.starts_with(b"No such key") { Some(ENOENT) } else { stderr.lines().find_map(number) }
}

/// Whether a text starts as an entry of the log does: with its time, thread and level.
fn is_log_entry(text: &str) -> bool {
    let mut words = text.split_whitespace();
    text.starts_with(|c: char| c.is_ascii_digit())
        && words.next().is_some_and(|time| time.parse::<Timestamp>().is_ok())
        && words.next().is_some_and(|thread| u64::from_str_radix(thread, 16).is_ok())
        && words.next().is_some_and(|level| level.parse::<i8>().is_ok())
}

/// Another thread writes the log, so an entry can land within a line of the program's own. This puts the entries first.
fn untangled(stderr: &str) -> String {
    let parted = stderr.split_inclusive('\n').map(|line| {
        let mut splits = (0..line.len()).filter_map(|at| line.split_at_checked(at));
        splits.find(|(_, rest)| is_log_entry(rest)).unwrap_or((line, ""))
    });
    let (own, log): (String, String) = parted.unzip();
    log + &own
}

/// The latest of `rbd`'s messages of the form `Image flatten: 12% complete...`.
pub fn percent_done(stderr: &[u8]) -> u8 {
    let percent = |line: &[u8]| {
        let line = String::from_utf8_lossy(line);
        line.split_once("% complete")?.0.rsplit_once(' ')?.1.parse().ok()
    };
    stderr.rsplit(|byte| *byte == b'\r').find_map(percent).unwrap_or(0)
}

/// A program that has failed.
pub struct Exit {
    status: Option<i32>,
    stderr: String,
}

impl Exit {
    /// `None` for a success.
    pub fn of(output: &Output) -> Option<Self> {
        let stderr = untangled(&String::from_utf8_lossy(&output.stderr));
        let status = output
            .status
            .code()
            .map(|it| printed_errno(&output.stdout, &stderr).filter(|_| it == 1).unwrap_or(it));
        (!output.status.success()).then_some(Self { status, stderr })
    }

    fn says(&self, text: &str) -> bool {
        self.stderr.contains(text)
    }

    pub fn has_connected(&self) -> bool {
        !NOT_CONNECTED.iter().any(|text| self.says(text))
    }

    /// Whether the cluster lacks something that the call names: an image or an object, but for `rbd` also a pool.
    pub fn is_missing(&self) -> bool {
        self.status == Some(ENOENT) && self.has_connected() && self.missing_pool().is_none()
    }

    pub fn missing_pool(&self) -> Option<&str> {
        let pool = self.stderr.lines().find_map(|line| line.strip_prefix("error opening pool "))?;
        Some(pool.rsplit_once(": (2) ")?.0)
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
        if let Some(pool) = self.missing_pool() {
            return missing_pool(pool);
        }
        let kind = match self.status {
            // The monitors' own safeguards on pools, which no caps would lift.
            Some(EPERM) if self.says("Error EPERM: ") && self.says(" is disabled") => {
                ErrorKind::Rejected
            }
            Some(EPERM) if self.says(": Operation not permitted") => ErrorKind::Denied,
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
        // Ceph 20 goes on after a keyring that it can't parse, and then says that it has found none.
        let is_malformed = self.says("error parsing file");
        if !is_malformed && (self.says("unable to find a keyring") || self.says("no keyring found"))
        {
            failed(ErrorKind::Denied, "has no key in the settings")
                .hint("Give it a keyring, or the target a key")
        } else if self.quotes_newer_key() {
            failed(
                ErrorKind::Settings,
                "has a key of the type aes256k, which this machine's ceph-common is too old for",
            )
            .hint("Install that of Ceph 20.2.4 or later, or sign in with an aes key")
        } else if is_malformed || self.says("failed to decode key") || self.says("failed to load") {
            failed(ErrorKind::Settings, "has a key or keyring that can't be read")
                .hint("Check the file; it isn't quoted here, as it is secret")
        } else if self.says("handle_auth_bad_method") || self.status == Some(EACCES) {
            failed(ErrorKind::Denied, "can't sign in")
                .hint("Check the user's name and key, and that it has caps for mon")
        } else if self.has_timed_out() {
            // On an unusual port Ceph tries both protocols. With a wrong key, it keeps waiting for an
            // answer in the protocol that the monitor doesn't speak there.
            Error::new(ErrorKind::Unreachable, "no monitor answered").hint(
                "Check their addresses, and the key. A wrong one can look the same on Ceph 20, or on a port \
                 other than 6789 or 3300 unless the address starts with v1: or v2:",
            )
        } else {
            Error::settings(format!("can't connect: {cause}")).hint("Check Ceph's settings")
        }
    }

    /// Whether the key that the program couldn't decode is a sound one of the newer type.
    fn quotes_newer_key(&self) -> bool {
        let words = self.stderr.split([' ', '\'', ':', '\n']);
        words
            .map(|word| word.trim_start_matches("val="))
            .any(|word| KeyType::of(word) == Some(KeyType::Aes256k))
    }

    /// The program's own error lines, and the first reason that librbd logged.
    fn cause(&self) -> String {
        let is_own = |line: &&str| QUOTABLE.iter().any(|start| line.starts_with(start));
        // A progress message leaves its line open.
        let lines = self.stderr.split(['\n', '\r']);
        let own = lines.clone().filter(is_own).map(|line| line.trim_start_matches("rbd: "));
        let logged = lines.filter_map(|line| line.split_once(" -1 librbd")?.1.split_once(": "));
        let mut words = Vec::from_iter(own.take(3));
        let reason = logged.map(|it| it.1).next().map(|reason| match reason.rsplit_once(": (") {
            Some((step, errno)) if words.iter().any(|it| it.ends_with(errno)) => step,
            _ => reason,
        });
        words.extend(reason);
        words.dedup();
        match (words.is_empty(), self.status) {
            (false, _) => words.join("; "),
            (true, Some(status)) => format!("it exited with status {status}"),
            (true, None) => "it was ended by a signal".into(),
        }
    }
}

pub fn missing_pool(pool: &str) -> Error {
    Error::refused(format!("the pool '{pool}' doesn't exist"))
        .hint("Check its name, or declare it as a ceph_rbd_pool")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exit(status: i32, stderr: &str) -> Exit {
        use std::os::unix::process::ExitStatusExt;
        let status = std::process::ExitStatus::from_raw(status << 8);
        Exit::of(&Output { status, stdout: Vec::new(), stderr: stderr.into() }).unwrap()
    }

    #[test]
    fn progress_is_the_latest_whole_message() {
        let told = "\rImage migration: 3% complete...\rImage migration: 12% complete...";
        for (stderr, percent) in [("", 0), (told, 12), (&format!("{told}\rImage migration: 1"), 12)]
        {
            assert_eq!(percent_done(stderr.as_bytes()), percent, "{stderr}");
        }
    }

    #[test]
    fn rados_misses_an_object_or_a_key_and_never_a_pool() {
        for (stderr, is_missing) in [
            ("error getting omap value p/a: (1) b/c: (2) No such file or directory\n", true),
            ("error getting omap value p/a: (2) b/c: (1) Operation not permitted\n", false),
            ("error opening pool p: (2) No such file or directory\n", false),
            ("couldn't connect to cluster: (2) No such file or directory\n", false),
        ] {
            assert_eq!(exit(1, stderr).is_missing(), is_missing, "{stderr}");
        }
    }

    #[test]
    fn a_log_entry_of_any_level_hides_no_errno_wherever_it_lands() {
        let object = "p/2026-01-02T03:04:05.6 a";
        let own = format!("error getting omap key set {object}: (2) No such file or directory\n");
        for level in ["-1", " 0", " 1", "20"] {
            let log = format!("2026-01-02T03:04:05.929+0000 7f0602a816c0 {level} a: (1) key\n");
            for (before, after) in (0..=own.len()).map(|at| own.split_at(at)) {
                let exit = exit(1, &[before, &log, after].concat());
                assert!(exit.is_missing(), "{}", exit.stderr);
                assert_eq!(exit.cause(), own.trim_end());
            }
        }
    }

    #[test]
    fn rados_tells_a_wrong_key_from_silent_monitors() {
        for (cause, kind) in [
            ("(13) Permission denied", ErrorKind::Denied),
            ("(110) Connection timed out", ErrorKind::Unreachable),
        ] {
            let exit = exit(1, &format!("couldn't connect to cluster: {cause}\n"));
            assert_eq!(exit.error("client.a", false).kind, kind);
            assert_eq!(exit.has_timed_out(), kind == ErrorKind::Unreachable);
        }
    }

    #[test]
    fn an_older_client_is_blamed_for_a_newer_key_and_only_for_that() {
        let newer = KeyType::Aes256k.generate().unwrap();
        for (key, is_blamed) in [(newer.expose(), true), ("AgBgbTZr", false)] {
            for line in [
                format!("auth: failed to decode key '{key}\n'"),
                format!(
                    "for [client.a] type=key val={key}: Malformed input\nauth: failed to load /k"
                ),
            ] {
                let stderr = format!("{line}\nrbd: couldn't connect to the cluster!\n");
                let error = exit(22, &stderr).error("client.a", false).to_string();
                assert_eq!(error.contains("too old"), is_blamed, "{error}");
                assert!(!error.contains(key));
            }
        }
    }

    #[test]
    fn a_cause_has_its_errno_once_and_no_timestamp_wherever_the_log_lands() {
        let own = "rbd: listing images failed: (1) Operation not permitted\n";
        let log = "2026-01-02T03:04:05.929+0000 7f22f4bb4640 -1 librbd::api::Image: no list: (1) Operation not permitted\n";
        for at in [0, 5, 28, own.len() - 1, own.len()] {
            let (before, after) = own.split_at(at);
            let cause = exit(1, &[before, log, after].concat()).cause();
            assert_eq!(
                cause, "listing images failed: (1) Operation not permitted; no list",
                "{at}"
            );
        }
    }
}
