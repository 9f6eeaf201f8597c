//! One call of `rbd`, `rados` or `ceph`, as a value. Users' text goes only into an option's value, after its
//! `=`, or into an operand, after `--`.

use std::fmt::Display;
use std::time::Duration;

use super::names::Place;
use crate::model::Secret;

#[derive(Default, derive_more::Display)]
#[display("{program} {command}{}", subject.as_ref().map_or(String::new(), |it| format!(" {it}")))]
pub struct Call {
    pub program: &'static str,
    /// The words of the subcommand: `snap ls`.
    command: &'static str,
    options: Vec<String>,
    operands: Vec<String>,
    /// What the call is about, for messages.
    subject: Option<String>,
    /// For the program's stdin. It may be a keyring.
    pub input: Option<Vec<u8>>,
    pub writes: bool,
    /// How many deadlines it gets beyond the usual one, as its work grows with a pool or an image.
    pub extensions: u32,
    pub long: Option<Long>,
    pub is_shielded: bool,
}

/// What sets apart a write that goes through all of an image's data.
pub struct Long {
    /// For the heartbeat: "copying its data".
    pub activity: &'static str,
    pub limit: Option<Duration>,
}

impl Call {
    pub fn rbd(command: &'static str) -> Self {
        Self { program: "rbd", command, ..Self::default() }
    }

    /// A call of `rbd` on the image with that ID, which may be in the trash.
    pub fn by_id(command: &'static str, place: &Place, id: &str) -> Self {
        Self::rbd(command).within(place).option("image-id", id)
    }

    pub fn ceph(command: &'static str) -> Self {
        Self { program: "ceph", ..Self::rbd(command) }
    }

    /// A call of `ceph` on a pool. Its name may start with `-`, so it and all that follows go into options.
    pub fn on_pool(command: &'static str, pool: &str) -> Self {
        Self { subject: Some(pool.into()), ..Self::ceph(command).option("pool", pool) }
    }

    /// A call of `rados` on a whole pool or namespace.
    pub fn rados_in(command: &'static str, place: &Place) -> Self {
        Self { program: "rados", ..Self::rbd(command) }.within(place)
    }

    /// A call on an object in a pool or namespace.
    pub fn rados(command: &'static str, place: &Place, object: &str) -> Self {
        let call = Self::rados_in(command, place).operand(object);
        Self { subject: Some(format!("{place}/{object}")), ..call }
    }

    /// Gives it another deadline for each `unit` of its work.
    pub fn extended(self, work: u64, unit: u64) -> Self {
        Self { extensions: u32::try_from(work / unit).unwrap_or(u32::MAX), ..self }
    }

    /// Gives it a heartbeat in place of a deadline. Only work that a later run can go on with should have a `limit`.
    pub fn long(self, activity: &'static str, limit: Option<Duration>) -> Self {
        Self { long: Some(Long { activity, limit }), ..self }
    }

    pub fn flag(mut self, name: &'static str) -> Self {
        self.options.push(format!("--{name}"));
        self
    }

    pub fn option(self, name: &'static str, value: impl Display) -> Self {
        self.options(name, [value])
    }

    /// The option once for each value, and so not at all for `None`.
    pub fn options(mut self, name: &str, values: impl IntoIterator<Item: Display>) -> Self {
        self.options.extend(values.into_iter().map(|value| format!("--{name}={value}")));
        self
    }

    /// A size. A bare number would be taken for MiB.
    pub fn bytes(self, name: &'static str, bytes: Option<u64>) -> Self {
        self.options(name, bytes.map(|bytes| format!("{bytes}B")))
    }

    pub fn within(self, place: &Place) -> Self {
        let namespace = Some(&place.namespace).filter(|it| !it.is_empty());
        let call = self.option("pool", &place.pool).options("namespace", namespace);
        Self { subject: Some(place.to_string()), ..call }
    }

    pub fn operand(mut self, operand: impl Display) -> Self {
        self.subject.get_or_insert_with(|| operand.to_string());
        self.operands.push(operand.to_string());
        self
    }

    pub fn keyring(self, keyring: Secret) -> Self {
        Self { input: Some(keyring.expose().into()), ..self.option("in-file", "-") }
    }

    pub fn fed(self, input: Vec<u8>) -> Self {
        Self { input: Some(input), ..self }
    }

    /// For a step that Ceph can't take up again: an interrupt then ends only this process.
    pub fn shielded(self) -> Self {
        Self { is_shielded: true, ..self }
    }

    pub fn arguments(&self) -> Vec<&str> {
        let words = self.command.split(' ');
        let options = self.options.iter().map(String::as_str);
        let operands = self.operands.iter().map(String::as_str);
        match self.program {
            "rbd" | "rados" => words.chain(options).chain(["--"]).chain(operands).collect(),
            // `ceph` appends CEPH_ARGS to its arguments, so `--` would turn those into operands. Its
            // operands here are entities, daemons and caps, none of which can start with `-`.
            _ => words.chain(options).chain(operands).collect(),
        }
    }
}
