# ceph-csi, as the plugin "ceph", makes the storage. Raise capacity_min to grow it.
nomad_csi_volume { 'orders':
  ensure           => present,
  plugin_id        => 'ceph',
  capacity_min     => '10GiB',
  capabilities     => [{ 'access_mode' => 'single-node-writer', 'attachment_mode' => 'file-system' }],
  mount_options    => { 'fs_type' => 'xfs', 'mount_flags' => ['noatime'] },
  parameters       => { 'clusterID' => 'main', 'pool' => 'nomad' },
  secrets          => { 'userID' => 'nomad', 'userKey' => Sensitive('from-hiera') },
  topology_request => { 'required' => { 'topologies' => [{ 'segments' => { 'zone' => 'a' } }] } },
}
