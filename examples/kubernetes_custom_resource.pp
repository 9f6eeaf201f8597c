# A custom resource and its definition, which converge in one run.
kubernetes_object { 'the nightly backup':
  ensure  => present,
  content => @(YAML),
    apiVersion: example.com/v1
    kind: Backup
    metadata:
      name: nightly
    spec:
      keep: 7
    | YAML
}

kubernetes_custom_resource_definition { 'backups.example.com':
  ensure => present,
  spec   => {
    'group'    => 'example.com',
    'scope'    => 'Namespaced',
    'names'    => { 'kind' => 'Backup', 'plural' => 'backups' },
    'versions' => [
      {
        'name'    => 'v1',
        'served'  => true,
        'storage' => true,
        'schema'  => {
          'openAPIV3Schema' => { 'type' => 'object', 'x-kubernetes-preserve-unknown-fields' => true },
        },
      },
    ],
  },
}
