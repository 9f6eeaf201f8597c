# @summary The policy that a volume's defined type declares, if it has `snapshots`.
# @api private
# @param volume The defined type's reference, for messages.
# @param snapshots The parameter `snapshots`.
# @param pool The image's pool.
# @param rados_namespace Its RADOS namespace, if it is in one.
# @param image Its name.
# @return The attributes of its `ceph_rbd_snapshot_policy`, by the title without a target. Empty without `snapshots`.
function tautline::snapshot_policy(
  String                        $volume,
  Optional[Tautline::Snapshots] $snapshots,
  Optional[String]              $pool,
  Optional[String]              $rados_namespace,
  String                        $image,
) >> Hash[String, Hash] {
  if $snapshots == undef {
    return({})
  }
  unless $pool {
    fail("${volume}: snapshots needs pool")
  }
  $attributes = if $snapshots { $snapshots } else { Hash(['ensure', 'absent']) }
  Hash([tautline::image_title($pool, $rados_namespace, $image), $attributes])
}
