//! Whether a pool has room for the copies that a run makes. A quota or full OSDs stop every write to it.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Instant;

use super::quota::Room;
use crate::backends::ceph::client::Context;
use crate::model::{ErrorKind, Key, Loss, Result, lock};
use crate::support::cache::{Age, CachedBy};

/// Data that a resource copies into a pool. A refresh makes two copies.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Transfer {
    pub pool: String,
    /// The image as the resource declares it.
    pub declared: Key,
    /// The ID of the image that is moved or flattened, unless that is yet to be made.
    pub id: Option<String>,
}

#[derive(Default)]
struct Known {
    rooms: CachedBy<String, Option<Room>>,
    /// A copy is planned again under its lock, and measuring can take a while.
    bytes: CachedBy<Transfer, u64>,
    budgets: Mutex<HashMap<String, Budget>>,
}

/// Copies run side by side, and a pool's statistics lag behind them. So the run keeps its own count.
struct Budget {
    /// The room before the first of them.
    initial: u64,
    /// The bytes of each, and when it was planned.
    planned: HashMap<Transfer, (u64, Instant)>,
}

impl Budget {
    fn left_for(&mut self, context: &Context<'_>, own: &Transfer) -> u64 {
        self.planned
            .retain(|it, (_, at)| it != own && !context.ledger.has_given_up(&it.declared, *at));
        self.planned.values().fold(self.initial, |left, (bytes, _)| left.saturating_sub(*bytes))
    }
}

/// What a pool's volumes lose if it has no room for a copy, beside the run's others. `measure` gives its bytes.
pub async fn overflow(
    context: &Context<'_>,
    copy: Transfer,
    measure: impl Future<Output = Result<u64>>,
) -> Result<Option<Loss>> {
    let (known, pool) = (context.memo.get::<Known>(), &copy.pool);
    let room = match known.rooms.of(pool).get(Age::Recent, Room::read(context, pool)).await {
        Ok(Some(room)) => room,
        Ok(None) => return Ok(None),
        Err(error) if error.kind == ErrorKind::Denied => {
            let doubt = format!("the pool '{pool}' may have no room for the copy");
            return Ok(Some(Loss::unseen(format!("{doubt}: {}", error.message))));
        }
        Err(error) => return Err(error),
    };
    let bytes = known.bytes.of(copy.clone()).get(Age::Recent, measure).await?;

    let mut budgets = lock(&known.budgets);
    let unused = || Budget { initial: room.bytes, planned: HashMap::new() };
    let budget = budgets.entry(pool.clone()).or_insert_with(unused);
    let left = budget.left_for(context, &copy).min(room.bytes);
    let loss = (bytes > 0 && bytes >= left).then(|| {
        let about = if room.is_estimate { "about " } else { "" };
        let beside = if left < room.bytes { " beside the run's other copies" } else { "" };
        let clause = format!(
            "copying {}Mi would stop every write to the pool '{pool}', which has room for {about}{}Mi{beside}",
            bytes.div_ceil(1 << 20),
            left >> 20
        );
        Loss::in_use(clause).hint("Make room first")
    });
    if loss.clone().is_none_or(|it| context.may_lose(it)) {
        budget.planned.insert(copy, (bytes, Instant::now()));
    }
    Ok(loss)
}
