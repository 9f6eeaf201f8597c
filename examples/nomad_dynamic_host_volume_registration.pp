# Applied on each Nomad client, this makes a directory there and offers it to jobs as "uploads".
file { '/srv/uploads':
  ensure => directory,
}

nomad_dynamic_host_volume_registration { 'uploads':
  ensure       => present,
  host_path    => '/srv/uploads',
  capacity     => '100GiB',
  capabilities => [{ 'access_mode' => 'single-node-multi-writer', 'attachment_mode' => 'file-system' }],
}
