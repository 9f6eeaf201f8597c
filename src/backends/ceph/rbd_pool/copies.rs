//! Whether a pool has room for the copies that a run makes. A quota or full OSDs stop every write to it.

use std::collections::HashMap;
use std::sync::Mutex;

use super::quota::Room;
use crate::backends::ceph::client::Context;
use crate::model::{ErrorKind, Loss, Result, lock};
use crate::support::cache::{Age, CachedBy};

/// Measuring takes a while, so a copy that would fit this many times counts with its whole size.
const AMPLE: u64 = 16;

#[derive(Default)]
struct Known {
    rooms: CachedBy<String, Option<Room>>,
    budgets: Mutex<HashMap<String, Budget>>,
}

/// Copies run side by side, and a pool's statistics lag behind them. So the run keeps its own count.
struct Budget {
    /// The room before the first of them.
    initial: u64,
    bytes_by_copy: HashMap<String, u64>,
}

impl Budget {
    fn left_for(&self, copy: &str) -> u64 {
        let others = self.bytes_by_copy.iter().filter(|(other, _)| *other != copy);
        others.fold(self.initial, |left, (_, bytes)| left.saturating_sub(*bytes))
    }
}

/// What a pool's volumes lose if it has no room for a copy, beside the run's others. `copy` tells it from those, and
/// `copied` measures its bytes, which are at most `size`.
pub async fn overflow(
    context: &Context<'_>,
    pool: &str,
    (copy, size): (&str, u64),
    copied: impl Future<Output = Result<u64>>,
) -> Result<Option<Loss>> {
    let known = context.memo.get::<Known>();
    // A copy is planned again under its lock, a moment later.
    let room = match known.rooms.of(pool).get(Age::Recent, Room::read(context.client, pool)).await {
        Ok(Some(room)) => room,
        Ok(None) => return Ok(None),
        Err(error) if error.kind == ErrorKind::Denied => {
            let doubt = format!("the pool '{pool}' may have no room for the copy");
            return Ok(Some(Loss::unseen(format!("{doubt}: {}", error.message))));
        }
        Err(error) => return Err(error),
    };
    let reserve = |bytes: u64, needed: u64| {
        let mut budgets = lock(&known.budgets);
        let unused = || Budget { initial: room.bytes, bytes_by_copy: HashMap::new() };
        let budget = budgets.entry(pool.into()).or_insert_with(unused);
        let left = budget.left_for(copy).min(room.bytes);
        if bytes > 0 && needed >= left {
            return Err(left);
        }
        budget.bytes_by_copy.insert(copy.into(), bytes);
        Ok(())
    };
    if reserve(size, size.saturating_mul(AMPLE)).is_ok() {
        return Ok(None);
    }
    let bytes = copied.await?;
    Ok(reserve(bytes, bytes).err().map(|left| {
        let about = if room.is_estimate { "about " } else { "" };
        let beside = if left < room.bytes { " beside the run's other copies" } else { "" };
        let clause = format!(
            "copying {}Mi would stop every write to the pool '{pool}', which has room for {about}{}Mi{beside}",
            bytes.div_ceil(1 << 20),
            left >> 20
        );
        Loss::in_use(clause).hint("Make room first")
    }))
}
