# From a Ceph with no pool to a claim that a pod can use. Make a key as docs/ceph.md says under "Key types", and
# pass it in CEPH_KEY. A real site would keep it in Hiera, encrypted.
$key = Sensitive(inline_template('<%= ENV.fetch("CEPH_KEY") %>'))

ceph_rbd_pool { 'kube':
  max_bytes => '1Ti',
}

ceph_client { 'kube':
  caps => { 'mon' => 'profile rbd', 'osd' => 'profile rbd pool=kube' },
  key  => $key,
}

tautline::rbd_volume { 'shop':
  monitors     => ['ceph-a:6789', 'ceph-b:6789'],
  pool         => 'kube',
  user         => 'kube',
  key          => $key,
  capacity     => '10Gi',
  manage_image => true,
}

ceph_rbd_snapshot { 'kube/shop@empty':
  protected => true,
}
