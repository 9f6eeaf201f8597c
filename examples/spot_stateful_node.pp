# A database server on Azure Spot VMs, which keeps its disks and addresses when its VM is replaced.
# The credentials come from SPOTINST_TOKEN and SPOTINST_ACCOUNT, or from ~/.spotinst/credentials.
spotinst_stateful_node_azure { 'db':
  ensure                      => present,
  state                       => running,
  description                 => 'PostgreSQL',
  region                      => 'eastus',
  resource_group_name         => 'databases',
  os                          => 'Linux',
  zones                       => [1, 2],
  preferred_zone              => 1,
  vm_name_prefix              => 'db',
  vm_sizes                    => {
    'od_sizes'             => ['standard_d4s_v5'],
    'spot_sizes'           => ['standard_d4s_v5', 'standard_d4as_v5'],
    'preferred_spot_sizes' => ['standard_d4as_v5'],
  },
  strategy                    => {
    'fallback_to_on_demand' => true,
    'draining_timeout'      => 60,
    'revert_to_spot'        => { 'perform_at' => 'timeWindow' },
    'optimization_windows'  => ['Sun:02:00-Sun:04:00'],
    'vm_admins'             => [],
  },
  health                      => { 'health_check_types' => ['vmState'], 'auto_healing' => true, 'unhealthy_duration' => 300 },
  signals                     => [{ 'type' => 'vmReady', 'timeout' => 600 }],
  scheduling_tasks            => [{ 'type' => 'recycle', 'cron_expression' => '0 3 1 * *', 'is_enabled' => true }],

  # These switches fix image, login, custom_data, shutdown_script and network once the node exists.
  should_persist_os_disk      => true,
  os_disk_persistence_mode    => 'reattach',
  should_persist_data_disks   => true,
  data_disks_persistence_mode => 'reattach',
  should_persist_network      => true,

  image                       => {
    'marketplace_images' => { 'publisher' => 'Debian', 'offer' => 'debian-12', 'sku' => '12-gen2' },
  },
  login                       => { 'user_name' => 'operator', 'ssh_public_key' => 'ssh-ed25519 AAAA... operator' },
  custom_data                 => Sensitive("#cloud-config\npackages: [postgresql]\n"),
  shutdown_script             => Sensitive("#!/bin/sh\nsystemctl stop postgresql\n"),
  network                     => {
    'virtual_network_name'        => 'production',
    'network_resource_group_name' => 'networks',
    'network_interfaces'          => [{
      'is_primary'              => true,
      'subnet_name'             => 'databases',
      'assign_public_ip'        => false,
      'network_security_groups' => { 'name' => 'postgresql', 'network_resource_group_name' => 'networks' },
    }],
  },
  load_balancers              => [{
    'type'                => 'loadBalancer',
    'name'                => 'internal',
    'resource_group_name' => 'networks',
    'sku'                 => 'Standard',
    'backend_pool_names'  => ['postgresql'],
  }],
  managed_service_identities  => [{ 'name' => 'backups', 'resource_group_name' => 'databases' }],
  security                    => { 'security_type' => 'TrustedLaunch', 'secure_boot_enabled' => true, 'vtpm_enabled' => true },
  boot_diagnostics            => { 'is_enabled' => true, 'type' => 'managed' },
  tags                        => [{ 'tag_key' => 'team', 'tag_value' => 'data' }],
  os_disk                     => { 'type' => 'Premium_LRS', 'size_gb' => 64 },
  data_disks                  => [{ 'lun' => 0, 'type' => 'Premium_LRS', 'size_gb' => 256 }],

  # Created and attached once, to the running VM.
  attach_data_disks           => [{
    'data_disk_name'                => 'db-archive',
    'data_disk_resource_group_name' => 'databases',
    'storage_account_type'          => 'StandardSSD_LRS',
    'size_gb'                       => 512,
    'lun'                           => 1,
  }],

  # With ensure => absent, the network interfaces go after a day, and the disks and snapshots stay.
  deletes                     => { 'network_should_deallocate' => true, 'network_ttl_in_hours' => 24 },
}
