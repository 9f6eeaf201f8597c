# An existing share, mounted through the CSI plugin "nfs". Removing this leaves the share alone.
nomad_csi_volume_registration { 'archive':
  ensure       => present,
  plugin_id    => 'nfs',
  external_id  => 'archive',
  context      => { 'server' => 'nas.example.com', 'share' => '/archive' },
  capabilities => [{ 'access_mode' => 'multi-node-reader-only', 'attachment_mode' => 'file-system' }],
}
