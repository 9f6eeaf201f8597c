# From a Ceph with no pool to a claim that a pod can use. The key goes from Ceph to the Secret, and is in no catalog.
ceph_rbd_pool { 'kube':
  max_bytes => '1Ti',
}

ceph_client { 'kube':
  caps => { 'mon' => 'profile rbd', 'osd' => 'profile rbd pool=kube' },
}

tautline::rbd_volume { 'shop':
  monitors     => ['ceph-a:6789', 'ceph-b:6789'],
  pool         => 'kube',
  key_from     => 'kube',
  capacity     => '10Gi',
  manage_image => true,
  snapshots    => { 'every' => '1d', 'keep' => { 'daily' => 7, 'weekly' => 4 } },
}

ceph_rbd_snapshot { 'kube/shop@empty':
  protected => true,
}
