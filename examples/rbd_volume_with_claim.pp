# A Secret, a volume and the claim that it is reserved for. Keep the real key in encrypted Hiera data.
tautline::rbd_volume { 'reports':
  monitors => ['ceph-a:6789', 'ceph-b:6789'],
  pool     => 'kube',
  user     => 'kube',
  key      => Sensitive('not-a-real-key'),
  capacity => '10Gi',
}
