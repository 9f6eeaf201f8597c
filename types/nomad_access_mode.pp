# @summary How jobs may use a CSI volume, by Nomad's name or by Kubernetes'.
type Tautline::Nomad_access_mode = Enum[
  'single-node-reader-only',
  'single-node-writer',
  'multi-node-reader-only',
  'multi-node-single-writer',
  'multi-node-multi-writer',
  'ReadWriteOnce',
  'ReadWriteOncePod',
  'ReadOnlyMany',
  'ReadWriteMany',
]
