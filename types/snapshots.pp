# @summary The attributes of a volume's `ceph_rbd_snapshot_policy`, or `false` to remove that. The snapshots then stay.
type Tautline::Snapshots = Variant[
  Boolean[false],
  Struct[{
      every          => String[1],
      Optional[keep] => Variant[Integer[1], Hash[Enum[last, hourly, daily, weekly, monthly], Integer[0], 1]],
  }],
]
