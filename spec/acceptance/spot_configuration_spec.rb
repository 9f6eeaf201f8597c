# frozen_string_literal: true

RSpec.describe 'spotinst_stateful_node_azure: configuration' do
  include_context 'with a fake Spot'

  let(:fixture) { YAML.safe_load(File.read(File.join(Lab::ROOT, 'spec/fixtures/spot_every_attribute.yaml'))) }
  let(:persistent) { { shouldPersistOsDisk: true, shouldPersistDataDisks: true, shouldPersistNetwork: true } }

  def update(node)
    ['PUT /ID', { statefulNode: node }]
  end

  def launch_update(fields)
    update(compute: { launchSpecification: fields })
  end

  def paths_in_schema(schema, path = [])
    return paths_in_schema(schema['items'], path) if schema['items']

    schema['properties']&.flat_map { |name, inner| paths_in_schema(inner, path + [name]) } || [path]
  end

  def declares?(value, path)
    return value.any? { |item| declares?(item, path) } if value.is_a?(Array)

    path.empty? || (value.key?(path.first) && declares?(value[path.first], path.drop(1)))
  end

  it 'sends every attribute to its path on the wire' do
    converge_node(fixture['declared'], 'should_persist_vm is ignored')
    expect(spot.writes.map { |call| unmarked(call.body['statefulNode']) }).to eq([fixture['wire']])

    fixture['rivals'].each do |rival|
      expect(spot.writes { converge_node(rival['declared']) }.map(&:body))
        .to eq([{ 'statefulNode' => { 'compute' => { 'launchSpecification' => rival['wire'] } } }])
    end
  end

  it 'has no attribute of the configuration that the fixture lacks' do
    schema = tautline('describe', type, '--schema').json
    others = %w[name ensure target owner force replace timeout id state update_states attach_data_disks
                detach_data_disks import_vms deletes]
    schema['properties'].reject! { |name, attribute| attribute['readOnly'] || others.include?(name) }
    declarations = [fixture, *fixture['rivals']].map { |part| part['declared'] }
    expect(paths_in_schema(schema)).to all(satisfy { |path| declares?(declarations, path) })
  end

  it 'gives an existing node every attribute by updating it, but for a lone write-only one' do
    node = add_node(resourceGroupName: 'node-rg', compute: { os: 'Windows' })
    converge_node(fixture['declared'].merge('force' => true))
    fixture.dig('wire', 'compute', 'launchSpecification').delete('shutdownScript')
    expect(node.configuration).to include(fixture['wire'])
  end

  it 'exports every attribute but the secrets, in a form that changes nothing' do
    spot.account.add(fixture['wire'])
    listing = tautline('get', type)
    expect(listing.output).not_to match(/marker|bWFya2Vy/)
    exported = listing.json.first
    expect(fixture['declared'].keys - exported.keys)
      .to match_array(%w[should_persist_vm custom_data user_data shutdown_script])
    expect(exported).to include('status' => 'ACTIVE', 'private_ip' => '10.0.0.4', 'public_ip' => '192.0.2.4',
                                'current_vm_name' => 'vm-1', 'life_cycle' => 'SPOT', 'id' => 'ssn-00000001')
    expect(apply_node(exported)).to exit_with(0)
    expect(apply_node(exported.except('id').merge('name' => 'copy'))).to exit_with(4, 'login.password: is the placeh')
    expect(sent).to be_empty
  end

  it 'leaves out of an export what it would not accept back' do
    disks = [{ lun: 0, sizeGB: 8, type: 'Premium_LRS' }, { lun: 1, sizeGB: 8, type: 'Future_LRS' }]
    add_node(health: { unhealthyDuration: 0, gracePeriod: '60' },
             launch: { dataDisks: disks, osDisk: { type: 'PREMIUM_LRS' }, vmName: 'a_b', licenseType: '' })
    exported = tautline('get', type, 'db').json.first
    expect(exported).to include('health' => include('grace_period' => 60), 'os_disk' => { 'type' => 'Premium_LRS' })
    expect(exported).not_to include('data_disks')
    expect(apply_node(exported)).to exit_with(0)
  end

  it 'sends only the blocks that changed, with false, 0 and [] as they are' do
    add_node(description: 'same', launch: { tags: [{ tagKey: 'a' }] })
    strategy = { fallback_to_on_demand: false, availability_vs_cost: 0, draining_timeout: 120, vm_admins: [] }
    converge_node(essentials.merge(description: 'same', strategy: strategy, tags: []))
    kept = { drainingTimeout: 120, preferredLifecycle: 'spot' }
    expect(sent).to eq([update(strategy: { fallbackToOd: false, availabilityVsCost: 0, vmAdmins: [], **kept },
                               compute: { launchSpecification: { tags: [] } })])
  end

  it 'clears what a manifest has a word for' do
    diagnostics = { isEnabled: true, type: 'unmanaged', storageUri: 'https://logs.example/' }
    add_node(strategy: { fallbackToOd: true, vmAdmins: [] }, launch: { bootDiagnostics: diagnostics })
    converge_node(strategy: { vm_admins: 'everyone' }, boot_diagnostics: { type: 'managed', storage_url: '' })
    cleared = { bootDiagnostics: { isEnabled: true, type: 'managed', storageUri: nil } }
    expect(sent).to match([update(strategy: include(vmAdmins: nil), compute: { launchSpecification: cleared })])
  end

  it 'sends a block whole when one of its fields changes' do
    add_node(launch: { osDisk: { type: 'Premium_LRS', sizeGB: 32, caching: 'None' } })
    live = stored.dig(:compute, :launchSpecification)
    converge_node(os_disk: { size_gb: 64 }, network: { virtual_network_name: 'other' },
                  login: { user_name: 'root', password: 'secret' },
                  image: { marketplace_images: { publisher: 'Debian', offer: 'debian-12', sku: '13' } })
    expect(sent).to eq([launch_update(
      osDisk: { type: 'Premium_LRS', sizeGB: 64, caching: 'None' },
      network: live[:network].merge(virtualNetworkName: 'other'),
      login: live[:login].merge(userName: 'root', password: 'secret'),
      image: { marketplace: live.dig(:image, :marketplace).merge(sku: '13') },
    )])
  end

  it 'reads the other spellings of a reply' do
    node = add_node(launch: { bootDiagnostics: { isEnabled: true, type: 'unmanaged', storageUrl: 'https://a.example' },
                              OSDisk: { type: 'Premium_LRS', sizeGb: 32 } })
    node.configuration.dig('compute', 'vmSizes')['spotSizeAttributes'] = { 'MaxStorage' => 64 }
    declared = { boot_diagnostics: { storage_url: 'https://a.example' }, os_disk: { size_gb: 32 },
                 vm_sizes: { spot_size_attributes: { max_storage: 64 } } }
    expect(apply_node(declared)).to exit_with(0)
    expect(tautline('get', type, 'db')).to exit_with(0, '"max_storage": 64', 'https://a.example')
  end

  it 'encodes a script that only looks encoded, sends no empty one at creation, and null to clear one' do
    converge_node(essentials.merge(custom_data: '', user_data: '/usr/bin/flushdb'))
    converge_node(user_data: '')
    expect(sent.dig(0, 1, :statefulNode, :compute, :launchSpecification))
      .to include(userData: ['/usr/bin/flushdb'].pack('m0')).and not_include(:customData)
    expect(sent.last).to eq(launch_update(userData: nil))
  end

  it 'names all that is wrong with a node at once' do
    wrong = { zones: [1], preferred_zone: 2, vm_name: 'a_b', strategy: { od_windows: ['never'] },
              vm_sizes: { spot_size_attributes: { min_cpu: 4, max_cpu: 2, min_memory: 4, max_memory: 2 } },
              state: 'paused', update_states: [{ state: 'resume' }] }
    expect_refusal(wrong, 'not among zones', 'vm_name: ', "'never' is not", 'min_cpu', 'min_memory', 'both paused')
    expect_refusal({ region: 'eastus' }, *(essentials.keys - %i[region login]).map { |key| "#{key}: is needed" })
    add_node
    expect_refusal({ preferred_zone: 2, strategy: { interruption_toleration: { is_enabled: true } } },
                   'not among zones', 'needs threshold')
  end

  it 'warns of a read-only attribute that differs' do
    add_node
    expect(apply_node(status: 'PAUSED')).to exit_with(0, 'status is read-only', 'declare state')
  end

  it 'keeps the fields of a list element that it does not know' do
    add_node(launch: { dataDisks: [{ lun: 0, sizeGB: 8, type: 'Premium_LRS', caching: 'ReadOnly' }] })
    converge_node(data_disks: [1, 0].map { |lun| { lun: lun, size_gb: 16, type: 'Premium_LRS' } })
    disk = { sizeGB: 16, type: 'Premium_LRS' }
    expect(sent).to eq([launch_update(dataDisks: [{ lun: 1, **disk }, { lun: 0, **disk, caching: 'ReadOnly' }])])
  end

  it 'sends protected settings along with a changed extension, and drops none that it lacks' do
    live = { type: 't', publisher: 'p', apiVersion: '1', minorVersionAutoUpgrade: true, protectedSettings: { k: 'v' } }
    add_node(launch: { extensions: [{ name: 'a', **live }, { name: 'b', **live }] })
    common = { type: 't', publisher: 'p', api_version: '2', minor_version_auto_upgrade: true }
    extensions = [{ name: 'a', protected_settings: { k: 'new' }, **common }, { name: 'b', **common }]
    expect_refusal({ extensions: extensions }, 'it would drop any protected_settings of the extension b')
    converge_node({ extensions: [extensions.first, extensions.last.merge(protected_settings: {})] })
    expect(sent.dig(0, 1, :statefulNode, :compute, :launchSpecification, :extensions, 0))
      .to include(apiVersion: '2', protectedSettings: { k: 'new' })
  end

  it 'never sees a change in a write-only value' do
    add_node
    expect(apply_node(login: { user_name: 'admin', password: 'other' }, shutdown_script: 'halt -p')).to exit_with(0)
    expect(sent).to be_empty
  end

  it 'hides secrets in changes, and in what Spot echoes' do
    add_node(launch: { customData: ['marker-old'].pack('m0') })
    spot.intercept('PUT /ID', status: 400, body: spot.refusal(400, 'BAD', "bad #{['marker-new'].pack('m0')}"))
    results = [apply_node(custom_data: 'marker-new'), apply_node(custom_data: 'marker-new')]
    expect(results).to match([exit_with(4, 'BAD: bad [redacted]'), exit_with(2, 'custom_data')])
    expect(results.map(&:output).join).not_to match(/marker|bWFya2Vy/)
  end

  {
    image: { custom_images: { name: 'i', custom_image_resource_group_name: 'rg' } },
    login: { user_name: 'other' }, custom_data: 'new', network: { virtual_network_name: 'other' }
  }.each do |attribute, value|
    it "refuses a change to #{attribute} that persistence forbids" do
      add_node(persistence: persistent)
      expect_refusal({ attribute => value, description: 'x' }, /can't change #{attribute} while should_persist_\w+ is/)
    end
  end

  it 'changes the rest of a persistent node, and all of it once persistence is given up' do
    add_node(persistence: persistent)
    converge_node(essentials.merge(should_persist_os_disk: true, should_persist_network: true, description: 'x'))
    converge_node(should_persist_network: false, network: { virtual_network_name: 'other' }, force: true)
    expect(sent.first).to eq(update(description: 'x'))
  end

  it 'passes over fixed blocks that Spot does not return' do
    add_node(persistence: persistent, launch: { image: nil, login: nil, network: nil })
    expect(apply_node(essentials.slice(:image, :login, :network))).to exit_with(0)
  end

  { region: 'westus', resource_group_name: 'other', os: 'Windows' }.each do |attribute, value|
    it "refuses a change to #{attribute}" do
      declared = essentials.merge(attribute => value, id: add_node.id, login: nil)
      expect_refusal(declared, /can't change #{attribute} from .* in place/)
    end
  end

  it 'replaces a node when told to, but only with one that can be created' do
    id = add_node(persistence: persistent).id
    moved = essentials.merge(id: id, region: 'westus', replace: true, login: { user_name: 'new', password: 'secret' })
    expect_refusal(moved.merge(network: nil), 'network: is needed')
    expect_refusal(moved, 'the data on its disks')
    converge_node(moved.merge(force: true), 'replaced')
    expect(sent_routes).to eq(['DELETE /ID', 'POST /'])
    expect(spot.account.live.map { |node| node.configuration['region'] }).to eq(['westus'])
  end

  it 'checks rules that span declared and live values' do
    add_node
    expect_refusal({ preferred_zone: '2' }, 'preferred_zone: 2 is not among zones')
    expect_refusal({ vm_sizes: { preferred_spot_sizes: ['huge'] } }, 'huge is not among spot_sizes')
    expect_refusal({ os_disk: { size_gb: 64 } }, 'os_disk.type: is needed')
  end

  it 'names what creation lacks' do
    essentials.each_key { |key| expect_refusal(essentials.except(key), "#{key}: is needed to create") }
    expect_refusal(essentials.merge(strategy: {}), 'strategy.fallback_to_on_demand: is needed')
    expect_refusal(essentials.merge(vm_sizes: { od_sizes: ['a'] }), 'needs spot_sizes or spot_size_attributes')
  end

  it 'fails when Spot accepts a change and does not make it' do
    add_node
    spot.intercept('PUT /ID', status: 200, body: { response: {} })
    expect(apply_node(description: 'x')).to exit_with(4, 'it would still have to change description')
  end
end
