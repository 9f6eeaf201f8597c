# Drains this machine's node when it needs a reboot. The first run after the reboot returns it to service.
$needs_reboot = $facts['reboot_required'] == true

nomad_node_state { 'local':
  drain          => $needs_reboot,
  eligible       => !$needs_reboot,
  drain_deadline => '30m',
  meta           => { 'managed_by' => 'puppet' },
}

if $needs_reboot {
  exec { '/sbin/shutdown --reboot +1':
    require => Nomad_node_state['local'],
  }
}
