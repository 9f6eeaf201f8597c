# A namespace, a Secret, a claim and the Deployment that uses them. Tautline works out the order.
kubernetes_namespace { 'shop':
  ensure => present,
}

kubernetes_secret { 'shop/db':
  ensure      => present,
  string_data => { 'POSTGRES_PASSWORD' => Sensitive('change me') },
}

kubernetes_persistent_volume_claim { 'shop/db':
  ensure => present,
  spec   => {
    'accessModes' => ['ReadWriteOnce'],
    'resources'   => { 'requests' => { 'storage' => '10Gi' } },
  },
}

kubernetes_deployment { 'shop/db':
  ensure => present,
  spec   => {
    'strategy' => { 'type' => 'Recreate' },
    'selector' => { 'matchLabels' => { 'app' => 'db' } },
    'template' => {
      'metadata' => { 'labels' => { 'app' => 'db' } },
      'spec'     => {
        'containers' => [
          {
            'name'         => 'postgres',
            'image'        => 'postgres:17',
            'envFrom'      => [{ 'secretRef' => { 'name' => 'db' } }],
            'volumeMounts' => [{ 'name' => 'data', 'mountPath' => '/var/lib/postgresql' }],
          },
        ],
        'volumes'    => [{ 'name' => 'data', 'persistentVolumeClaim' => { 'claimName' => 'db' } }],
      },
    },
  },
}
