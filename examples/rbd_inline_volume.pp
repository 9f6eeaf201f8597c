# A mount that lasts as long as each pod. The Deployment may just as well be someone else's.
kubernetes_deployment { 'default/archive':
  spec => {
    'template' => {
      'metadata' => { 'labels' => { 'app' => 'archive' } },
      'spec'     => { 'containers' => [{ 'name' => 'web', 'image' => 'nginx' }] },
    },
  },
}

kubernetes_rbd_volume_source { 'default/deployment/archive/pages':
  monitors   => ['ceph-a:6789', 'ceph-b:6789'],
  image      => 'pages',
  secret_ref => 'ceph',
  read_only  => true,
  mount_path => '/usr/share/nginx/html',
}
