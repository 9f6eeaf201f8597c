# frozen_string_literal: true

RSpec.describe 'nomad_csi_volume' do
  include_context 'with a Nomad CSI volume'

  let(:type) { 'nomad_csi_volume' }
  let(:hidden) { { secrets: { key: 'marker-key' }, mount_options: { fs_type: 'xfs', mount_flags: ['marker-flag'] } } }

  def zones(*names)
    { topologies: names.map { |zone| { segments: { zone: zone } } } }
  end

  it 'waits for a plugin that is still starting', :starting_plugin do
    expect(tautline_apply(declare(plugin_id: 'late'), '--noop')).to exit_with(2, 'a real run would wait')
    expect(tautline_apply(declare(plugin_id: 'late', timeout: 0))).to exit_with(4, "Nomad has no CSI plugin 'late'")
    proxy = proxy_nomad { nil }
    starter = Thread.new do
      Lab.await('a second look at the plugin') { proxy.requests.count { |it| it.path.include?('/plugin/') } > 1 }
      nomad.start_plugin('late')
    end
    expect(tautline_apply(declare(plugin_id: 'late'))).to exit_with(2)
    starter.join
    expect(proxy.requests.count { |it| it.write? && it.path.include?('/volume/') }).to eq(1)
  end

  it_behaves_like 'a managed resource', puppet8: true do
    let(:resources) { declare(capacity_min: '1GiB', secrets: { key: 'k' }, mount_options: { fs_type: 'xfs' }) }
  end

  it 'writes every attribute, and reads back all but the hidden ones' do
    shown = { display_name: "#{name} disk", capacity_min: '1GiB', capacity_max: '5GB', snapshot_id: 'snap-1',
              parameters: { pool: 'fast' }, topology_request: { required: zones('a', 'b'), preferred: zones('a') } }
    FileUtils.mkdir_p(nomad.disk('snapshots/snap-1'))
    FileUtils.touch(nomad.disk('snapshots/snap-1/source'))
    expect(tautline_apply(declare(shown.merge(hidden)))).to exit_with(2)
    expect(nomad.secrets_seen("#{name} disk")).to eq('key' => 'marker-key')
    outputs = { id: name, volume_id: name, namespace: 'default', external_id: "#{name} disk", capacity: 1 << 30,
                capacity_min_bytes: 1 << 30, capacity_max_bytes: 5 * (10**9), mount_options: { fs_type: 'xfs' },
                controller_required: true, controllers_expected: 1, controllers_healthy: 1, nodes_expected: 1,
                nodes_healthy: 1, plugin_provider: 'lab.csi.test', plugin_provider_version: '1.0',
                schedulable: true, context: {}, name: name, ensure: 'present', **zones('a') }
    state = tautline('get', type, name).json.first
    expect(state).to eq(JSON.parse(required.merge(shown, outputs).to_json))
    expect_no_change(type => { name => state })
    expect_no_change(declare(capacity_min: 1 << 30, topology_request: { required: zones('b', 'a') }, **hidden))
  end

  it 'takes volume_id and name as Terraform does, and never replaces a disk for a new title' do
    expect(tautline_apply(declare({ volume_id: "#{name}[0]", name: "#{name}-shown" }, 'title'))).to exit_with(2)
    expect(nomad.csi_volume("#{name}[0]")).to include('Name' => "#{name}-shown")
    expect_no_change(declare({ volume_id: "#{name}[0]" }, "#{name}-shown"))
    expect_refusal(declare({ volume_id: "#{name}[0]", replace: true }, 'retitled'), 'Declare display_name')
  end

  it 'grows in place, resending the hidden values and keeping what is omitted' do
    tautline_apply(declare(hidden.merge(capacity_min: '1GiB', capacity_max: '9GiB', parameters: { pool: 'fast' },
                                        topology_request: { required: zones('b', 'a') })))
    kept = live.slice('RequestedCapacityMax', 'RequestedCapabilities', 'RequestedTopologies', 'Parameters')
    update = { capacity_min: '2GiB', secrets: { key: 'newer' }, mount_options: { mount_flags: ['noatime'] } }
    expect(tautline_apply({ type => { name => update } })).to exit_with(2)
    expect(live).to include(kept.merge('MountOptions' => { 'FSType' => 'xfs', 'MountFlags' => ['[REDACTED]'] }))
    expect([File.size(nomad.disk(name)), nomad.secrets_seen(name)]).to eq([2 << 30, { 'key' => 'newer' }])
  end

  it 'refuses to shrink, or to outgrow its maximum' do
    tautline_apply(declare(capacity_min: '2GiB', capacity_max: '3GiB'))
    expect_refusal(declare(capacity_min: '1GiB', replace: true), "capacity_min: a volume can't shrink from 2GiB")
    expect_refusal(declare(capacity_max: '1GiB'), "capacity_max: a volume can't shrink from 2GiB")
    expect_refusal(declare(capacity_min: '4GiB'), 'Declare a higher capacity_max')
  end

  it 'refuses a change that would erase undeclared mount flags or secrets' do
    tautline_apply(declare(hidden))
    grown = { capacity_min: '2GiB', mount_options: { mount_flags: [] }, force: true }
    expect_refusal(declare(capacity_min: '2GiB', force: true), 'would erase its mount flags')
    expect_refusal(declare(grown), 'would erase its secrets')
    expect_refusal(declare(grown.merge(parameters: { a: 'b' }, replace: true)), 'would erase its secrets')
    expect(tautline_apply(declare(grown.merge(secrets: {})))).to exit_with(2)
    expect(live['MountOptions']['MountFlags']).to be_nil.or be_empty
    expect(tautline_apply(declare(capacity_min: '3GiB'))).to exit_with(2)
  end

  it 'takes a new secret or mount flag for a change, and records neither' do
    tautline_apply(declare(hidden))
    rotated = hidden.merge(secrets: { key: 'marker-new' })
    expect(puppet_apply(manifest(declare(rotated)))).to exit_with(2, 'secrets')
    expect_no_change(declare(rotated))
    remounted = tautline_apply(declare(rotated.merge(mount_options: { mount_flags: ['ro'] })))
    expect(remounted.json.first['changes'].map { |it| it['path'] }).to eq(['mount_options.mount_flags'])
    expect(record).to include('pbkdf2').and(satisfy { |text| !text.include?('marker') })
    tautline_apply(declare(ensure: 'absent'))
    expect([nomad.secrets_seen(name), record]).to eq([{ 'key' => 'marker-new' }, nil])
  end

  it 'sends a secret again if the run that changed it was cut off, and the manifest is reverted' do
    tautline_apply(declare(secrets: { key: 'old' }))
    proxy = proxy_nomad do |request|
      :forbidden if request.path.include?('/volumes/csi/') && request.write? &&
                    proxy.requests.any? { |it| it.path.include?('/create') }
    end
    expect(tautline_apply(declare(secrets: { key: 'new' })).json.first).to include('error')
    environment['NOMAD_ADDR'] = nomad.url
    expect(tautline_apply(declare(secrets: { key: 'old' }))).to exit_with(2)
    tautline_apply(declare(ensure: 'absent'))
    expect(nomad.secrets_seen(name)).to eq('key' => 'old')
  end

  it 'pushes hidden values on a refresh, and shows them nowhere' do
    tautline_apply(declare(secrets: { key: 'old' }))
    declared = <<~PUPPET
      notify { 'rotated': }
      ~> #{type} { '#{name}':
        secrets       => { 'key' => Sensitive('marker-key') },
        mount_options => { 'mount_flags' => ['marker-flag'] },
      }
    PUPPET
    result = puppet_apply(declared, '--debug')
    expect(result).to exit_with(2, "Triggered 'refresh'")
    expect(result.output + puppet_records).not_to include('marker-')
    expect(live['MountOptions']['MountFlags']).to eq(['[REDACTED]'])
    expect(tautline_apply(declare(ensure: 'absent'))).to exit_with(2)
    expect(nomad.secrets_seen(name)).to eq('key' => 'marker-key')
  end

  it 'destroys the storage on removal, with the declared secrets that a header can carry' do
    tautline_apply(declare(secrets: { user: 'old', list: 'a,b' }))
    expect(tautline_apply(declare(ensure: 'absent', secrets: { user: 'new=', list: 'c,user=d' })))
      .to exit_with(2, "secret 'list' can't be sent")
    expect(nomad.secrets_seen(name)).to eq('user' => 'new=', 'list' => 'a,b')
    expect(File).not_to exist(nomad.disk(name))
  end

  it 'never destroys a claimed volume, as Nomad would before it refuses' do
    allocation = register_claimed
    expect_refusal(declare(ensure: 'absent', force: true), "in use by allocation #{allocation}")
    expect_refusal(declare(parameters: { a: 'b' }, replace: true, force: true), "in use by allocation #{allocation}")
    expect(File).to exist(nomad.disk(name))
  end

  it 'destroys a volume that contradicts the declaration only with force' do
    tautline_apply(declare)
    expect_refusal(declare(ensure: 'absent', plugin_id: 'other', display_name: 'zzz'),
                   'as its plugin_id is', 'as its display_name is', 'force => true')
    expect_refusal(declare({ ensure: 'absent', volume_id: name }, 'zzz'), 'as its display_name is')
    expect(tautline_apply(declare(ensure: 'absent', capacity_min: '9GiB'), '--noop')).to exit_with(2)
    expect(tautline_apply(declare(ensure: 'absent', plugin_id: 'other', force: true))).to exit_with(2)
  end

  it 'never destroys a volume that another title declares present, in either type' do
    environment['NOMAD_NAMESPACE'] = nomad.create_namespace('prod')
    tautline_apply(declare)
    removal = { "prod/#{name}" => { ensure: 'absent', force: true } }
    expect_refusal({ type => removal.merge(name => {}) }, 'it is declared present')
    expect_refusal({ type => removal, "#{type}_registration" => { name => {} } }, 'it is declared present')
    expect(File).to exist(nomad.disk(name))
  end

  it 'destroys storage that another volume shares only with force' do
    tautline_apply(declare)
    nomad.put('volume/csi/twin', Volumes: [volume_body(ID: "#{name}-twin", Name: 'twin')])
    expect_refusal(declare(ensure: 'absent'), "volume default/#{name}-twin has the same storage")
    expect(tautline_apply(declare(ensure: 'absent', force: true))).to exit_with(2)
  end

  it "refuses a display name that would share another volume's disk, live or in the same run" do
    tautline_apply(declare)
    expect_refusal(declare({ display_name: name }, "#{name}-2"), "volume default/#{name} is also called")
    expect_refusal(declare(namespace: nomad.create_namespace('other')), 'would share one disk')

    pair = { type => %w[a b].to_h { |id| ["#{name}-#{id}", required.merge(display_name: "\"#{name}\"")] } }
    [['--noop'], []].each { |flags| expect(tautline_apply(pair, *flags)).to exit_with(6, 'would share one disk') }
    expect(%w[a b].map { |id| nomad.csi_volume("#{name}-#{id}") }.compact.size).to eq(1)
  end

  it 'refuses bad declarations before any storage is made' do
    {
      { namespace: 'nowhere' } => "namespace 'nowhere' doesn't exist",
      { volume_id: 'a/b' } => "Choose an ID without '/'",
      { name: 'a/b' } => "a volume's own ID can't hold one",
      { clone_id: 'a', snapshot_id: 'b' } => "can't be combined with snapshot_id",
      { capabilities: NomadLab::WRITER.merge(access_mode: 'single-node-wrtier') } => "mean 'single-node-writer'",
      { capabilities: nil } => 'capabilities: is needed',
      { capacity_min: '2G', capacity_max: '1G' } => 'is below capacity_min',
      { mount_options: { mount_flags: ['[REDACTED]'] } } => 'holds the placeholder',
    }.each { |attributes, message| expect_refusal(declare(attributes), message) }
  end

  it 'changes what is immutable only by a replacement' do
    tautline_apply(declare(capacity_min: '2GiB', parameters: { pool: 'slow' }))
    File.write(nomad.disk(name), 'data', mode: 'r+')
    { display_name: 'x', plugin_id: 'x', clone_id: 'x', parameters: {}, topology_request: { preferred: zones('a') } }
      .each { |attribute, value| expect_refusal(declare(attribute => value), "can't change #{attribute}") }
    expect_refusal(declare(clone_id: name, replace: true), 'would destroy its own source')
    expect_refusal(declare(parameters: { pool: 'fast' }, replace: true), 'its data would be destroyed')
    expect(tautline_apply(declare(plugin_id: 'typo', replace: true, force: true, timeout: 0)))
      .to exit_with(4, 'no CSI plugin')
    expect(File.read(nomad.disk(name), 4)).to eq('data')

    expect(tautline_apply(declare(parameters: { pool: 'fast' }, replace: true, force: true))).to exit_with(2)
    expect(trials).to be_empty
    expect(live).to include('Parameters' => { 'pool' => 'fast' }, 'Capacity' => 2 << 30)
    expect(File.read(nomad.disk(name), 4)).to eq("\0" * 4)
  end
end
