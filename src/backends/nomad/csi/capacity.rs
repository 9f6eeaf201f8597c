//! Which of the declared bounds on a volume's size Nomad is asked for.

use super::ceph;
use super::volume::Volume;
use crate::backends::nomad::client::Context;
use crate::backends::nomad::size::DeclaredRange;
use crate::model::{Change, Changes, Error, Result};

pub fn changes(declared: DeclaredRange, live: &Volume) -> Vec<Change> {
    let mut changes = Changes::default();
    declared.compare(&mut changes, live.range());
    changes.0
}

/// The bounds to compare and send in an update: none if the volume fits them, and Nomad would refuse them
/// all the same.
pub async fn in_update(
    context: &Context<'_>,
    declared: DeclaredRange,
    live: &Volume,
) -> Result<DeclaredRange> {
    if !ceph::is_static(&live.context) {
        return of_dynamic(declared, live);
    }
    if declared.over(live.range()).is_ok_and(|range| range == live.range())
        || check_image(context, declared, live).await?
    {
        return Ok(DeclaredRange::default());
    }
    // Nomad hands any change of either bound to the plugin.
    let problem = "capacity_min, capacity_max: ceph-csi can't resize a static volume";
    Err(Error::refused(problem).hint(
        "Grow the image itself. Then declare its ceph_rbd_image too, or leave both attributes out",
    ))
}

fn of_dynamic(declared: DeclaredRange, live: &Volume) -> Result<DeclaredRange> {
    // A plugin may round a size up beyond the maximum. Nomad then takes any lower one for shrinking.
    let (was, max) = (live.range(), declared.max.unwrap_or(live.requested_capacity_max));
    if was.max != 0 && (was.max..live.capacity).contains(&max) {
        declared.over(was)?;
        DeclaredRange { max: None, ..declared }.refuse_shrinking(was, live.capacity)?;
        return Ok(DeclaredRange::default());
    }
    Ok(declared)
}

/// Refuses a static volume that is declared larger than its image, and says whether the size is known.
pub async fn check_image(
    context: &Context<'_>,
    declared: DeclaredRange,
    volume: &Volume,
) -> Result<bool> {
    let image = ceph::image(&volume.external_id, &volume.context);
    let Some(image) = image.filter(|_| declared != DeclaredRange::default()) else {
        return Ok(false);
    };
    let Some(size) = ceph::size(context, &image).await? else { return Ok(false) };
    if declared.min.is_some_and(|min| min.unsigned_abs() > size) {
        let problem = format!("capacity_min is more than the size of the image {image}");
        return Err(Error::refused(problem).hint("Grow the image, or declare less capacity"));
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_that_the_plugin_rounded_up_is_no_reason_to_refuse() {
        let live = Volume {
            requested_capacity_min: 12,
            requested_capacity_max: 15,
            capacity: 20,
            ..Volume::default()
        };
        for (min, max, is_sent) in [
            (Some(12), Some(15), Some(false)),
            (None, None, Some(false)),
            (Some(14), None, Some(false)),
            (Some(18), Some(18), Some(false)),
            (Some(20), Some(20), Some(true)),
            (Some(25), Some(25), Some(true)),
            (Some(18), Some(0), Some(true)),
            (Some(11), Some(15), None),
            (Some(12), Some(14), None),
            (Some(25), None, None),
        ] {
            let sent = of_dynamic(DeclaredRange { min, max }, &live).and_then(|range| {
                range.refuse_shrinking(live.range(), live.capacity)?;
                Ok(range != DeclaredRange::default())
            });
            assert_eq!(sent.ok(), is_sent, "{min:?} to {max:?}");
        }
    }
}
