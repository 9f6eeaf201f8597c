//! What `tautline check` reports. The codes and the JSON form are public: see `docs/monitoring.md`.

use derive_more::Display;
use serde::{Serialize, Serializer};

use super::Error;

/// Most urgent first.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[display(rename_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// A volume won't mount, or its data is at risk.
    Critical,
    Warning,
    Info,
}

macro_rules! codes {
    ($($severity:ident: $($code:ident),+;)+) => {
        /// A kind of finding. Most urgent first.
        #[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[display(rename_all = "kebab-case")]
        pub enum Code {
            $($($code,)+)+
        }

        impl Code {
            pub const ALL: &[Self] = &[$($(Self::$code,)+)+];

            pub fn severity(self) -> Severity {
                match self {
                    $($(Self::$code)|+ => Severity::$severity,)+
                }
            }
        }
    };
}

codes! {
    Critical: TwoWriters, SharedHandle, ReaderBesideWriter, ImageMissing, ImageHalfWritten, ImageUnmappable,
        CredentialsRejected, AccessDenied, SecretMissing, DriverMissing, ClusterUnknown, VolumeUnmountable, ClaimLost,
        ClaimPending, PoolFull;
    Warning: Unseen, CephUnconfigured, ImageTooSmall, ImageAmbiguous, ReadOnlyWritable, VolumeMisconfigured,
        VolumeReleased, VolumeUnreserved, VolumeTerminating, PoolNearlyFull, SnapshotOverdue, Interrupted, Drift;
    Info: DriverDeprecated, OrphanImage, Unchecked;
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// One back end in one target.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Server {
    pub target: String,
    #[serde(skip)]
    pub backend: &'static str,
}

/// Something that an operator should know. It holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub code: Code,
    severity: Severity,
    /// Where the subject is.
    #[serde(flatten)]
    pub server: Server,
    /// A kind and a name: `volume db`. It stays the same for as long as the trouble lasts.
    pub subject: String,
    /// A clause about the subject.
    pub message: String,
    /// The next step, as a sentence without its full stop.
    pub hint: String,
}

impl Finding {
    pub fn new(
        code: Code,
        subject: impl ToString,
        message: impl Into<String>,
        hint: impl Into<String>,
    ) -> Self {
        let (subject, message, hint) = (subject.to_string(), message.into(), hint.into());
        Self { code, severity: code.severity(), server: Server::default(), subject, message, hint }
    }

    /// An error as a finding, with the error's own hint if it has one.
    pub fn of_error(code: Code, subject: impl ToString, error: Error, hint: &str) -> Self {
        Self::new(code, subject, error.message, error.hint.unwrap_or_else(|| hint.into()))
    }

    /// What an error has kept from being checked.
    pub fn unseen(subject: impl ToString, error: Error) -> Self {
        let hint = "Check that the server answers, and that the credentials have the rights on the manual's page on monitoring";
        Self::of_error(Code::Unseen, subject, error, hint)
    }

    pub fn on(self, server: &Server) -> Self {
        Self { server: server.clone(), ..self }
    }
}

/// The verdict on all findings, in the words of monitoring plugins. Best first.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[display(rename_all = "UPPERCASE")]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Ok,
    Warning,
    /// Something couldn't be seen, which may be worse than a warning. It mustn't hide what is known to be critical.
    Unknown,
    Critical,
}

impl Code {
    pub fn health(self) -> Health {
        match (self, self.severity()) {
            (Self::Unseen | Self::CephUnconfigured, _) => Health::Unknown,
            (_, Severity::Critical) => Health::Critical,
            (_, Severity::Warning) => Health::Warning,
            (_, Severity::Info) => Health::Ok,
        }
    }
}

impl Health {
    pub fn of(findings: &[Finding]) -> Self {
        findings.iter().map(|it| it.code.health()).max().unwrap_or(Self::Ok)
    }

    pub fn exit_status(self) -> u8 {
        match self {
            Self::Ok => 0,
            Self::Warning => 1,
            Self::Critical => 2,
            Self::Unknown => 3,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Code::*;
    use super::*;

    #[test]
    fn a_blind_spot_outranks_a_warning_and_never_hides_a_critical_finding() {
        for (codes, status) in [
            (&[][..], 0),
            (&[OrphanImage, Unchecked], 0),
            (&[OrphanImage, Drift], 1),
            (&[Drift, Unseen], 3),
            (&[CephUnconfigured], 3),
            (&[Unseen, ImageMissing, Drift], 2),
        ] {
            let findings = Vec::from_iter(codes.iter().map(|it| Finding::new(*it, "", "", "")));
            assert_eq!(Health::of(&findings).exit_status(), status, "{codes:?}");
        }
    }

    #[test]
    fn the_manual_has_every_code_with_its_severity() {
        let manual = std::fs::read_to_string("docs/monitoring.md").unwrap();
        for code in Code::ALL {
            assert!(manual.contains(&format!("| `{code}` | {} |", code.severity())), "{code}");
        }
    }
}
