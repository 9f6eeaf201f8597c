# Nomad chooses a Linux node in the pool, and its mkdir plugin makes one volume there.
nomad_dynamic_host_volume { 'scratch':
  ensure       => present,
  plugin_id    => 'mkdir',
  node_pool    => 'default',
  constraints  => [{ 'attribute' => '${attr.kernel.name}', 'value' => 'linux' }], # lint:ignore:single_quote_string_with_variables
  capacity_min => '1GiB',
  parameters   => { 'mode' => '0770' },
}
