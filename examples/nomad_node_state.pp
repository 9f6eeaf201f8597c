# Hiera says for each machine whether its node is to be drained or returned to service. Without the key, both are
# left alone, so that a run never undoes a drain that Bolt's plan started, nor fails on one that a person did.
$maintenance = lookup('profile::nomad::maintenance', Optional[Boolean], 'first', undef)

nomad_node_state { 'local':
  drain          => $maintenance,
  eligible       => $maintenance.then |Boolean $drains| { !$drains },
  drain_deadline => '30m',
  meta           => { 'managed_by' => 'puppet' },
}

if $maintenance {
  exec { '/usr/local/sbin/upgrade-kernel':
    creates => '/boot/vmlinuz-new',
    require => Nomad_node_state['local'],
  }
}
