# frozen_string_literal: true

RSpec.describe 'nomad_dynamic_host_volume_registration' do
  include_context 'with a Nomad host volume'

  let(:type) { 'nomad_dynamic_host_volume_registration' }

  it_behaves_like 'a managed resource' do
    let(:resources) { declare(host_path: directory, capacity: '10GiB', capabilities: [NomadLab::READER]) }

    def drift
      put_volume('register', ID: live['ID'], HostPath: home)
    end
  end

  it 'registers a directory that the same manifest makes, on the local node, and waits until it is ready' do
    path = File.join(home, 'new')
    declared = manifest(type => { name => { host_path: "#{path}/" } }, file: { path => { ensure: 'directory' } })
    expect(puppet_apply(declared, env: { 'NOMAD_ADDR' => nomad.url('n2') })).to exit_with(2)
    expect(live).to include('NodeID' => nomad.node_id('n2'), 'State' => 'ready')
  end

  it 'writes every attribute, and reads each back' do
    attributes = { host_path: directory, capacity: '10GiB', capabilities: [NomadLab::READER, NomadLab::WRITER],
                   parameters: { tier: 'gold' }, namespace: nomad.create_namespace(unique), node_id: nomad.node_id }
    expect(tautline_apply(declare(attributes))).to exit_with(2)
    expect(live).to include('HostPath' => directory, 'CapacityBytes' => 10 << 30, 'Parameters' => { 'tier' => 'gold' })
    outputs = { name: "#{attributes[:namespace]}/#{name}", id: live['ID'], capacity_bytes: 10 << 30, plugin_id: '',
                capacity_min_bytes: 0, capacity_max_bytes: 0, constraints: [], node_pool: 'default' }
    expect(tautline('get', type, '--namespace', attributes[:namespace]).json)
      .to match([include(JSON.parse(attributes.merge(outputs).to_json))])
    expect_no_change(declare(attributes.merge(capacity: '10240 mib', host_path: "#{directory}/", node_id: 'n1',
                                              capabilities: attributes[:capabilities].reverse)))
  end

  it 'keeps what an update omits' do
    tautline_apply(declare(host_path: directory, capacity: '1G', capabilities: NomadLab::READER, parameters: { a: '' }))
    kept = live.slice('ID', 'CapacityBytes', 'Parameters', 'RequestedCapabilities')
    expect(tautline_apply(declare(host_path: home))).to exit_with(2)
    expect(live).to include(kept.merge('HostPath' => home, 'CapacityBytes' => 10**9))
    expect(tautline_apply(declare(parameters: {}, capacity: 0))).to exit_with(2)
    expect(live.values_at('Parameters', 'CapacityBytes')).to eq([nil, 0])
  end

  it 'treats the same name on each node as its own volume, and leaves the directory on removal' do
    both = { type => %w[n1 n2].to_h { |node| ["#{name}@#{node}", { host_path: directory, timeout: 0 }] } }
    expect(tautline_apply(both)).to exit_with(2)
    titles = tautline('get', type).json.map { |state| state['name'] }
    expect(titles).to include(name, "#{name}@n2")
    expect(tautline_apply(declare(ensure: 'absent', node_id: nomad.node_id('n2')[0, 8]))).to exit_with(2)
    expect(live['NodeID']).to eq(nomad.node_id('n1'))
    expect(Dir.children(directory)).to eq(['keep'])
  end

  it 'keeps any text in a name as text' do
    title = "default/#{name} ?&#%/\"é@x@n1"
    expect(tautline_apply(declare({ host_path: directory }, title))).to exit_with(2)
    listed = tautline('get', type).json.find { |state| state['name'].include?(name) }
    expect_no_change(type => { listed['name'] => listed.merge(timeout: 0) })
    expect(tautline_apply(declare({ ensure: 'absent' }, title))).to exit_with(2)
  end

  it 'refuses to adopt or remove a volume that a plugin created' do
    created = put_volume('create', PluginID: 'mkdir')
    [{ host_path: directory }, { ensure: 'absent', force: true }].each do |attributes|
      expect_refusal(declare(attributes), "plugin 'mkdir' created this volume")
    end
    expect(File).to be_directory(created['HostPath'])
  end

  it "adopts a directory that Nomad's CLI registered with a plugin, and removes it only with force" do
    file = write_file('volume.hcl', <<~HCL)
      type      = "host"
      name      = "#{name}"
      node_id   = "#{nomad.node_id}"
      host_path = "#{directory}"
      plugin_id = "mkdir"
    HCL
    expect(run_command('nomad', 'volume', 'register', file)).to exit_with(0)
    expect(writes do
             expect(tautline('apply', file, '--detailed-exitcodes', '--timeout', '0')).to exit_with(0)
           end).to eq([])
    expect_refusal(declare(ensure: 'absent'), "registered with plugin 'mkdir'", 'force => true')
  end

  it 'refuses bad declarations before any write' do
    {
      {} => 'host_path: is needed',
      { host_path: 'srv/data' } => 'is not absolute',
      { host_path: directory, capacity: '10 bananas' } => 'is not a size',
      { host_path: directory, namespace: 'nowhere' } => "namespace 'nowhere' doesn't exist",
      { host_path: directory, node_id: 'n9' } => "no node has the name or ID 'n9'",
      { capabilities: NomadLab::WRITER.merge(access_mode: 'multi-node-multi-writer') } => 'must be one of',
    }.each { |attributes, message| expect_refusal(declare(attributes), message) }
  end

  it 'says what to do about a directory that is missing' do
    expect(tautline_apply(declare(host_path: "#{home}/missing"))).to exit_with(4, 'Make host_path on that node first')
  end

  it "refuses a file as host_path, where the node is known to be this machine's" do
    file = File.join(directory, 'keep')
    expect_refusal(declare(host_path: file), 'is not a directory')
    expect(tautline_apply(declare(host_path: file, node_id: 'n2'), '--noop')).to exit_with(2)
    put_volume('register', HostPath: directory)
    expect_refusal(declare(host_path: file, node_id: 'n1'), 'is not a directory')
  end

  it 'removes the registration of another directory only with force' do
    put_volume('register', HostPath: directory)
    expect_refusal(declare(ensure: 'absent', host_path: home), 'as its host_path is', 'force => true')
    expect(tautline_apply(declare(ensure: 'absent', host_path: "#{directory}/"))).to exit_with(2)
  end

  it 'names the namespace that holds the name on that node' do
    put_volume('register', HostPath: directory, Namespace: nomad.create_namespace('other'))
    expect_refusal(declare(host_path: directory), "node n1 has a volume of this name in namespace 'other'")
  end

  it 'names both volumes when a failed update has let a duplicate in' do
    first = put_volume('register', HostPath: directory)['ID']
    expect { put_volume('register', ID: first, HostPath: "#{home}/missing") }.to raise_error(NomadLab::Refusal)
    second = put_volume('register', HostPath: directory)['ID']
    expect_refusal(declare(ensure: 'absent'), 'several volumes have this name', first, second)
    nomad.delete("volume/host/#{second}")
  end

  it 'needs node_id for anything but a look when the agent is a server' do
    put_volume('register', HostPath: directory)
    environment['NOMAD_ADDR'] = nomad.url('server')
    expect(tautline('get', type, name).json).to match([include('host_path' => directory)])
    expect_refusal(declare(ensure: 'absent'), 'node_id: is needed')
    expect(tautline_apply(declare(ensure: 'absent', node_id: 'n1'))).to exit_with(2)
  end

  it 'spares volumes that a job claims, directly or through per_alloc' do
    indexed = "#{name}-each[0]"
    volumes = [name, indexed, "#{name}-each[1]"].to_h { |title| [title, { host_path: directory }] }
    expect(tautline_apply({ type => volumes })).to exit_with(2)
    requests = { one: { Type: 'host', Source: name }, each: { Type: 'host', Source: "#{name}-each", PerAlloc: true } }
    allocation = nomad.run_job(name, group: { Volumes: requests })['ID']

    expect_no_change(type => volumes)
    expect_refusal(declare(ensure: 'absent', force: true), "in use by allocation #{allocation}")
    expect_refusal(declare(capacity: '1G'), "in use by allocation #{allocation}")
    expect_refusal(declare({ ensure: 'absent' }, indexed), "in use by allocation #{allocation}", 'force => true')
    expect(tautline_apply(declare({ ensure: 'absent' }, "#{name}-each[1]"))).to exit_with(2)

    blind = nomad.token_with('namespace "default" { capabilities = ["host-volume-write"] } node { policy = "read" }')
    removal = declare({ ensure: 'absent', node_id: 'n1' }, indexed)
    expect(tautline_apply(removal, env: { 'NOMAD_TOKEN' => blind })).to exit_with(4, 'grant it read-job')

    nomad.stop_job(name)
    expect(tautline_apply({ type => [name, indexed].to_h { |title| [title, { ensure: 'absent' }] } })).to exit_with(2)
  end

  it 'removes a volume from a node that is down only with force' do
    put_volume('register', HostPath: directory)
    down = JSON.generate(nomad.get("node/#{nomad.node_id}").merge('Status' => 'down'))
    proxy = proxy_nomad { |request| [200, {}, down] if request.path.start_with?('/v1/node/') }
    expect(tautline_apply(declare)).to exit_with(0, "can't be mounted while node n1 is down")
    expect_refusal(declare(capacity: '1G'), 'node n1 is down')
    expect_refusal(declare(ensure: 'absent'), 'is down', 'force => true')
    expect(tautline_apply(declare(ensure: 'absent', force: true))).to exit_with(2)
    expect(proxy.requests.select(&:change?).map(&:path)).to match([include('force=true')])
  end

  it 'goes on to other volumes while one is pending' do
    titles = [name, "#{name}-2"]
    pending = nil
    proxy = proxy_nomad do |request|
      first_only = proxy.requests.one?(&:change?) && request.path.match?(%r{/volume/host/(?!0{8}-|register)})
      pending ||= JSON.generate(live.merge('State' => 'pending')) if first_only
      [200, {}, pending] if first_only
    end
    volumes = { type => titles.zip([20, 0]).to_h { |title, wait| [title, { host_path: directory, timeout: wait }] } }
    expect(tautline_apply(volumes, '--concurrency', '1')).to exit_with(2)
  end

  it 'reads many volumes with one read each, and one of its record' do
    volumes = { type => Array.new(20) { |index| ["#{name}-#{index}", { host_path: directory, timeout: 0 }] }.to_h }
    expect(requests { expect(tautline_apply(volumes)).to exit_with(2) }.count(&:change?)).to eq(20)
    paths = requests { expect(tautline_apply(volumes)).to exit_with(0) }.map(&:path)
    own, shared = paths.partition { |path| path.match?(%r{\A/v1/(volume/host|var)/}) }
    expect(own.size).to eq(40)
    # The list of records is renewed every 2 s.
    expect(shared.grep(%r{\A/v1/vars\?}).size).to be_between(1, 5)
    expect(shared.grep_v(%r{\A/v1/vars\?}))
      .to match(['/v1/agent/self', start_with('/v1/volumes?'), start_with('/v1/node/')])
  end
end
