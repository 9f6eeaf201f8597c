//! The mark that `rbd migration` puts into the headers of an original and of its copy. It is read with `rados`, since
//! `rbd` shows only part of it, and hangs on a copy that is half prepared.

use bytes::Buf;
use derive_more::Display;

use super::call::Call;
use super::client::Client;
use super::names::{self, Place};
use crate::model::{Error, ErrorKind, Result};

/// The mark's key in a header's omap, and its bit among the features there.
const KEY: &str = "migration";
const FEATURE: u64 = 1 << 9;

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
#[display(rename_all = "lowercase")]
pub enum State {
    Error,
    Preparing,
    Prepared,
    Executing,
    Executed,
    Aborting,
}

impl State {
    /// Whether the copy shows all the data, and the migration can go on.
    pub fn is_sound(self) -> bool {
        matches!(self, Self::Prepared | Self::Executing | Self::Executed)
    }
}

/// Ceph's `MigrationSpec`.
#[derive(Debug, PartialEq, Eq)]
pub struct Mark {
    /// The ID of the other image.
    pub peer: String,
    /// In a copy, the IDs of the snapshots that it got from the original.
    pub snapshots: Vec<u64>,
    pub state: State,
}

impl Mark {
    /// `None` if the image with that ID has none, or is gone.
    pub async fn read(client: &Client, place: &Place, id: &str) -> Result<Option<Self>> {
        let bytes = client.bytes(call("getomapval", place, id, KEY).operand("-")).await?;
        bytes.map(|it| Self::decode(&it).ok_or_else(|| unreadable(KEY, id))).transpose()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        use State::*;
        // Two versions, the length, the side and the pool.
        let mut rest = bytes.get(2 + 4 + 1 + 8..)?;
        let mut text = || {
            let length = usize::try_from(rest.try_get_u32_le().ok()?).ok()?;
            rest.split_off(..length)
        };
        let (_namespace, _name, peer) = (text()?, text()?, text()?);
        let count = rest.try_get_u32_le().ok()?;
        let second_of_pair = |_| rest.try_get_u64_le().and_then(|_| rest.try_get_u64_le()).ok();
        let snapshots = (0..count).map(second_of_pair).collect::<Option<_>>()?;
        // The overlap and two flags.
        let state = usize::from(*rest.get(8 + 2)?);
        let state = *[Error, Preparing, Prepared, Executing, Executed, Aborting].get(state)?;
        Some(Self { peer: String::from_utf8_lossy(peer).into(), snapshots, state })
    }
}

/// Clears the feature for which Ceph refuses other commands on an image. False if the header is gone.
pub async fn clear_feature(client: &Client, place: &Place, id: &str) -> Result<bool> {
    let features = |command| call(command, place, id, "features");
    let Some(bytes) = client.bytes(features("getomapval").operand("-")).await? else {
        return Ok(false);
    };
    let bits = bytes.try_into().map(u64::from_le_bytes).map_err(|_| unreadable("features", id))?;
    client.write(features("setomapval").fed((bits & !FEATURE).to_le_bytes().into())).await?;
    Ok(true)
}

/// The key goes last, so that the next run finds it if this one is killed.
pub async fn remove(client: &Client, place: &Place, id: &str) -> Result<()> {
    clear_feature(client, place, id).await?;
    client.write(call("rmomapkey", place, id, KEY)).await
}

fn call(command: &'static str, place: &Place, id: &str, key: &str) -> Call {
    Call::rados(command, place, &names::header(id)).operand(key)
}

fn unreadable(key: &str, id: &str) -> Error {
    Error::new(
        ErrorKind::Rejected,
        format!("the key '{key}' in {} can't be read", names::header(id)),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_of_ceph_18_is_read_whole_or_not_at_all() {
        let pairs = [4u64, 6, 5, 7].map(u64::to_le_bytes).concat();
        let bytes = [
            &b"\x03\x01\x5a\0\0\0\x02\x01\0\0\0\0\0\0\0"[..],
            b"\0\0\0\0\x01\0\0\0s\x0c\0\0\x00110f889dcaae\x02\0\0\0",
            &pairs,
            b"\0\0\x80\0\0\0\0\0\0\0\x02",
        ]
        .concat();
        let mark =
            Mark { peer: "110f889dcaae".into(), snapshots: vec![6, 7], state: State::Prepared };
        assert_eq!(Mark::decode(&bytes), Some(mark));
        assert!((0..bytes.len()).all(|end| Mark::decode(&bytes[..end]).is_none()));
    }
}
