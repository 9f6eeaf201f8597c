# frozen_string_literal: true

RSpec.describe 'nomad_node' do
  include_context 'with Nomad'

  def names(*arguments)
    tautline('get', 'nomad_node', *arguments).json.map { |node| node['node_name'] }
  end

  it 'lists nodes, narrowed by filter or prefix' do
    expect(names).to eq(%w[n1 n2])
    expect(names('--filter', 'Name == "n2" and "kernel.name" in Attributes')).to eq(['n2'])
    expect(names('--prefix', nomad.node_id[0, 13].upcase)).to eq(['n1'])
    expect(tautline('get', 'nomad_node', '--prefix', 'abc')).to exit_with(1, 'even number of hexadecimal digits')
    expect(tautline('get', 'nomad_node', '--filter', 'Name ==')).to exit_with(1, "Check the filter's syntax")
    expect(tautline('get', 'nomad_node', '--filter', 'Version == "1"')).to exit_with(1, 'it sees the fields of')
  end

  it 'finds a node by name or ID, or as local' do
    found = tautline('get', 'nomad_node', 'n2', nomad.node_id, 'n9', '"', 'local').json
    expect(found.map { |node| node['node_name'] || node['ensure'] }).to eq(%w[n2 n1 absent absent n1])
    expect(found.first).to include(
      'id' => nomad.node_id('n2'), 'address' => '127.0.0.1', 'datacenter' => 'dc1', 'node_pool' => 'default',
      'node_class' => '', 'status' => 'ready', 'status_description' => '', 'drain' => false, 'attributes' => {},
      'scheduling_eligibility' => 'eligible', 'version' => start_with('1.'), 'node_resources' => [],
      'drivers' => [{ 'name' => 'raw_exec', 'detected' => true, 'healthy' => true,
                      'attributes' => { 'driver.raw_exec' => 'true' } }]
    )
  end

  it 'adds the operating system and resources on request' do
    node = tautline('get', 'nomad_node', 'n1', '--os', '--resources').json.first
    live = nomad.get("node/#{nomad.node_id}")
    expect(node['attributes']).to eq(live['Attributes'].slice('os.name'))
    expect(node['node_resources'].first).to include(
      'cpus' => [include('cpu_shares' => 4000, 'total_cpu_cores' => be_positive)], 'devices' => [],
      'memories' => [{ 'memory_mb' => live.dig('NodeResources', 'Memory', 'MemoryMB') }],
      'disks' => [{ 'disk_mb' => be_positive }], 'min_dynamic_port' => 20_000, 'max_dynamic_port' => 32_000,
      'networks' => include('mode' => 'host', 'device' => 'lo', 'ip' => '127.0.0.1', 'cidr' => '127.0.0.1/32')
    )
    expect(node['reserved_resources'].first).to include('cpus' => [{ 'cpu_shares' => 0 }])
  end

  it 'asserts that a declared node exists and matches, and never writes' do
    expect_no_change(nomad_node: { 'n1' => { filter: 'Status == "ready"' }, 'n9' => { ensure: 'absent' } })
    expect_refusal({ nomad_node: { 'n1' => { filter: 'Status == "down"' } } }, "doesn't exist", 'read-only')
    expect_refusal({ nomad_node: { 'n1' => { ensure: 'absent' } } }, 'read-only')
  end

  it 'is listed by puppet resource, as a manifest that changes nothing' do
    listing = puppet('resource', 'nomad_node')
    expect(listing).to exit_with(0, "nomad_node { 'n1':", "nomad_node { 'n2':", nomad.node_id)
    expect(puppet_apply(listing.stdout)).to be_quiet
  end

  it 'is listed by tautline::nomad_nodes, when compiling or Deferred' do
    write_targets(lab: { nomad: { address: nomad.url('server'), token: nomad.token } })
    result = puppet_apply(<<~PUPPET)
      notice(tautline::nomad_nodes().map |$node| { "${node['name']}=${node['status']}" }.join(' '))
      $nodes = Deferred('tautline::nomad_nodes', [{ 'filter' => 'Name == "n2"', 'resources' => true, 'target' => 'lab' }])
      notify { 'shares':
        message => Deferred('inline_epp', [
          '<%= $n[0]["name"] %> has <%= $n[0]["node_resources"][0]["cpus"][0]["cpu_shares"] %>', { 'n' => $nodes },
        ]),
      }
      nomad_node { 'n1': }
    PUPPET
    expect(result).to exit_with(2, 'n1=ready n2=ready', 'n2 has 4000')
  end
end
