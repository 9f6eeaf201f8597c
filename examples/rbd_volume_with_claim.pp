# A Secret, a volume and the claim that it is reserved for. The key is all zeros: keep a real one in encrypted
# Hiera data, or have key_from read it from Ceph.
tautline::rbd_volume { 'reports':
  monitors => ['ceph-a:6789', 'ceph-b:6789'],
  pool     => 'kube',
  user     => 'kube',
  key      => Sensitive('AQAAAAAAAAAAABAAAAAAAAAAAAAAAAAAAAAAAA=='),
  capacity => '10Gi',
}
