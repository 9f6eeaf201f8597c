# A PersistentVolume for the RBD image kube/db, which only the claim default/db may bind.
# The Secret default/ceph has to exist. With key_from => 'USER', Tautline writes it.
kubernetes_rbd_volume_source { 'db':
  ensure     => present,
  monitors   => ['ceph-a:6789', 'ceph-b:6789'],
  image      => 'db',
  pool       => 'kube',
  secret_ref => { 'name' => 'ceph' },
  claim      => 'default/db',
}
