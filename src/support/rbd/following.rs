//! How a volume follows an image that has moved. It keeps its data, so that takes neither `replace` nor `force`.

use std::sync::Arc;

use super::{CEPH, Mount, image_alias};
use crate::model::{Context, Error, Result};

/// A question to Ceph: is the image of `new` the one that `old` has had? The answer is a `bool`.
pub struct Relocation {
    pub old: Mount,
    pub new: Mount,
}

/// What would become of a volume if its image moved. It is worked out only for an inquiry about a move.
#[derive(Clone, Default)]
pub enum Prospect {
    #[default]
    Undeclared,
    /// As the run declares it.
    Declared(Arc<Mount>),
    Stuck(Error),
}

/// For a volume that would get another handle, by which ceph-csi finds its passphrase.
pub fn encrypted() -> Error {
    Error::refused("it is encrypted, and ceph-csi finds its passphrase by the image's name")
        .hint("Keep the image's name")
}

/// Whether a configured Ceph has moved the image of `old` to that of `new`. One that can't be asked shows nothing, so the
/// change then takes the usual consent.
pub async fn has_moved<Client>(
    context: &Context<'_, Client>,
    old: Mount,
    new: Mount,
) -> Result<bool> {
    let subject = image_alias(new.image.pool.as_deref().unwrap_or_default(), &new.image.name);
    let question = Arc::new(Relocation { old, new });
    for supplier in context.ledger.suppliers(&subject)? {
        let answer = context.ledger.consult(CEPH, &supplier.target, question.clone()).await;
        if answer.is_ok_and(|it| it.downcast_ref() == Some(&true)) {
            return Ok(true);
        }
    }
    Ok(false)
}
