# frozen_string_literal: true

RSpec.describe 'spotinst_stateful_node_azure: validation' do
  interface = { is_primary: true, subnet_name: 'a' }
  reference = { name: 'a', resource_group_name: 'rg' }
  disk = { data_disk_name: 'd', data_disk_resource_group_name: 'rg' }
  images = { custom_images: { name: 'i', custom_image_resource_group_name: 'rg' },
             marketplace_images: { publisher: 'p', offer: 'o', sku: 's' } }

  {
    "network.network_interfaces[0].subnet_nam: unknown attribute. Did you mean 'subnet_name'?" =>
      { network: { network_interfaces: [{ is_primary: true, subnet_nam: 'a' }] } },
    "Did you mean 'Premium_LRS'?" => { os_disk: { type: 'premium_lrs' } },
    'data_disks[0].size_gb' => { data_disks: [{ lun: 0, size_gb: 1024, type: 'Premium_LRS' }] },
    'data_disks: has the lun 0 twice' => { data_disks: [{ lun: 0, size_gb: 1, type: 'Premium_LRS' }] * 2 },
    "Tautline-Owner is Tautline's own" => { tags: [{ tag_key: 'Tautline-Owner', tag_value: 'a' }] },
    'zones[0]' => { zones: [4] },
    'image: needs exactly one of' => { image: images },
    'b is not among spot_sizes' => { vm_sizes: { spot_sizes: ['a'], preferred_spot_sizes: %w[A b] } },
    'min_cpu: is above max_cpu' => { vm_sizes: { spot_size_attributes: { min_cpu: 4, max_cpu: 2 } } },
    'preferred_zone: 3 is not among zones' => { zones: [1, 2], preferred_zone: '3' },
    'login.password: is needed on Windows' => { os: 'Windows', login: { user_name: 'a', ssh_public_key: 'k' } },
    'login: needs ssh_public_key or password' => { os: 'Linux', login: { user_name: 'a' } },
    "'Mon:25:00-Tue:01:00' is not a time window" => { strategy: { od_windows: ['Mon:25:00-Tue:01:00'] } },
    'needs a window' => { strategy: { revert_to_spot: { perform_at: 'timeWindow' }, optimization_windows: [] } },
    "'61 * * * *' is not" => { scheduling_tasks: { type: 'pause', is_enabled: true, cron_expression: '61 * * * *' } },
    "'0 1 * *' is not" => { scheduling_tasks: { type: 'pause', is_enabled: true, cron_expression: '0 1 * *' } },
    'exactly one interface' => { network: { network_interfaces: [interface, interface] } },
    'is not an IP address' => { network: { network_interfaces: interface.merge(private_ip_addresses: '10.0.0') } },
    "vm_name: can't be set with vm_name_prefix" => { vm_name: 'a', vm_name_prefix: 'b' },
    "vm_name: can't end in a hyphen" => { vm_name: 'a_b' },
    'RHEL_BYOS is for another os' => { os: 'Windows', license_type: 'RHEL_BYOS' },
    "can't be set when type is managed" => { boot_diagnostics: { type: 'managed', storage_url: 'https://a.example' } },
    'needs the security_type' => { security: { security_type: 'Standard', confidential_os_disk_encryption: true } },
    'needs backend_pool_names' =>
      { load_balancers: { type: 'applicationGateway', backend_pool_names: [], **reference } },
    "certificate_store can't be set on Linux" => {
      os: 'Linux',
      secrets: { source_vaults: reference, vault_certificates: { certificate_url: 'u', certificate_store: 'My' } },
    },
    'both paused and running' => { state: 'running', update_states: [{ state: 'pause' }] },
    'the disk rg/d is named twice' => { attach_data_disks: { size_gb: 1, storage_account_type: 'Premium_LRS', **disk },
                                        detach_data_disks: { should_deallocate: false, **disk } },
    'can be true only when should_terminate_vm is false' => { deletes: { should_revert_to_od: true } },
    'deletes.disk_ttl_in_hours' => { deletes: [{ disk_ttl_in_hours: 372 }] },
    "can't end in a period" => { import_vms: { original_vm_name: '..', resource_group_name: 'rg' } },
    'id: ' => { id: '../status' },
  }.each do |message, attributes|
    it "says #{message}" do
      input = JSON.generate(spotinst_stateful_node_azure: { db: attributes })
      expect(tautline('validate', '-', stdin: input)).to exit_with(1, message)
    end
  end
end
