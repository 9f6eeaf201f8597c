# frozen_string_literal: true

RSpec.describe 'nomad_dynamic_host_volume' do
  include_context 'with a Nomad host volume'

  let(:type) { 'nomad_dynamic_host_volume' }

  def on(node)
    [{ attribute: '${node.unique.name}', value: node }]
  end

  # No node has this attribute, so Nomad refuses either way.
  def malformed?(operator, value)
    constraint = { LTarget: '${meta.no}', Operand: operator, RTarget: value }
    put_volume('create', PluginID: 'mkdir', NodeID: '', Constraints: [constraint])
  rescue NomadLab::Refusal => e
    e.message.include?('validation failed')
  end

  it_behaves_like 'a managed resource' do
    let(:resources) { declare(plugin_id: 'mkdir', capacity_min: '1GiB', parameters: { mode: '0750' }) }

    def drift
      put_volume('create', ID: live['ID'], PluginID: 'mkdir')
    end
  end

  it 'lets Nomad place the volume, and never makes a second one' do
    expect(tautline_apply(declare(constraints: on('n2'), node_pool: 'default'))).to exit_with(2)
    expect(live).to include('NodeID' => nomad.node_id('n2'), 'PluginID' => 'mkdir')
    expect_no_change(declare(constraints: [on('n2').first.merge(operator: '=')]))
    expect_no_change(declare(node_pool: 'default'))
    [[], [{ attribute: '${attr.kernel.name}', value: 'linux' }]].each do |met|
      expect_no_change(declare(constraints: met, replace: true, force: true))
    end
    expect(tautline_apply(declare)).to exit_with(0, 'so none is made on this one')
    expect(tautline_apply(declare, env: { 'NOMAD_ADDR' => nomad.url('server') })).to exit_with(0)
    expect(existing).to eq([name])
  end

  it 'looks up a creation whose reply was lost, and its lock and record too' do
    proxy = proxy_nomad { |request| :reset_after if request.write? }
    expect(tautline_apply(declare(node_pool: 'default'))).to exit_with(2)
    expect(proxy.requests.count(&:change?)).to eq(1)
    expect(existing).to eq([name])
    expect(tautline_apply(declare(ensure: 'absent', node_pool: 'default'))).to exit_with(2)
  end

  it "destroys another node's volume only when told the node" do
    tautline_apply(declare(node_id: 'n2'))
    path = live['HostPath']
    expect_refusal(declare(ensure: 'absent'), 'not on this one')
    expect(tautline_apply(declare(ensure: 'absent', node_id: 'n2'))).to exit_with(2)
    expect(File).not_to exist(path)
  end

  it 'destroys a volume that contradicts the declaration only with force' do
    tautline_apply(declare(node_id: 'n2'))
    path = live['HostPath']
    [{ node_pool: 'staging' }, { constraints: on('n1') }, { plugin_id: 'other', node_id: 'n2' }].each do |attributes|
      expect_refusal(declare(ensure: 'absent', **attributes), "as its #{attributes.keys.first} is", 'force => true')
    end
    expect(tautline_apply(declare(ensure: 'absent', node_pool: 'default'), '--noop')).to exit_with(2)
    expect(tautline_apply(declare(ensure: 'absent', node_pool: 'staging', force: true))).to exit_with(2)
    expect(File).not_to exist(path)
  end

  it 'never destroys a volume that another title declares present' do
    environment['NOMAD_NAMESPACE'] = nomad.create_namespace('prod')
    path = put_volume('create', PluginID: 'mkdir', Namespace: 'prod')['HostPath']
    ["#{name}@n1", "prod/#{name}"].each do |title|
      both = { type => { title => { ensure: 'absent', force: true }, name => { timeout: 0 } } }
      expect_refusal(both, 'it is declared present')
    end
    expect(File).to exist(path)
  end

  it 'warns when a removal names no node and another has the volume' do
    typos = ['n2typo', nomad.node_id('n2').sub(/.{12}\z/, '0' * 12)]
    typos.each do |node|
      expect(tautline_apply(declare(ensure: 'absent', node_id: node))).to exit_with(0).without('no node has')
    end
    %w[n1 n2].each { |node| put_volume('create', PluginID: 'mkdir', NodeID: nomad.node_id(node)) }
    typos.product([0, 5]).each do |node, others|
      volumes = Array.new(others) { |index| ["#{name}-#{index}", {}] }.to_h
      volumes[name] = { ensure: 'absent', node_id: node }
      expect(tautline_apply({ type => volumes }, '--noop')).to exit_with(others.zero? ? 0 : 2, 'stays on node n2')
    end
    removals = [name, "#{name}-0"].to_h { |title| [title, { ensure: 'absent', node_id: 'n2typo', force: true }] }
    expect(tautline_apply({ type => removals })).to exit_with(0, 'stays on node n2')
    expect(puppet_apply(manifest(type => removals))).to exit_with(0, 'stays on node n2')
    expect(existing.size).to eq(2)
  end

  it 'gives a name on a node to one declaration of a run' do
    pair = { type => [nomad.create_namespace('prod'), 'default'].to_h { |space| ["#{space}/#{name}", { timeout: 0 }] } }
    [['--noop'], []].each { |flags| expect(tautline_apply(pair, *flags)).to exit_with(6, 'unique on its node') }
    expect(existing).to eq([name])
  end

  it 'judges the syntax of a constraint as Nomad does' do
    {
      'regexp' => ['(', '[a', 'a**', 'a{1001}', '(?x)a', '\u0041', '(?=a)', '^n[0-9]+?$', '(?i)a{2,}', '\Q(\E', '{a}'],
      'version' => ['abc', '1.', '>= 1,', '== 1', '~> 1.2', '>= v1.2, < 2.0-rc.1+b', '1.0beta'],
      'semver' => ['abc', '~> 1.2', '1.0beta', '>= 1.2.0-beta'],
    }.flat_map { |operator, values| [operator].product(values) }.each do |operator, value|
      planned = tautline_apply(declare(constraints: { attribute: 'a', operator: operator, value: value }), '--noop')
      expect(planned).to(malformed?(operator, value) ? exit_with(4, value) : exit_with(2), "#{operator} #{value}")
    end
  end

  it 'grows, keeps what is omitted, and refuses to shrink' do
    tautline_apply(declare(capacity_min: '1GiB', parameters: { mode: '0750' }, capabilities: NomadLab::READER))
    kept = live.slice('ID', 'HostPath', 'Parameters', 'RequestedCapabilities')
    expect(tautline_apply(declare(capacity_min: '2GiB'))).to exit_with(2)
    expect(live).to include(kept.merge('RequestedCapacityMinBytes' => 2 << 30, 'RequestedCapacityMaxBytes' => 2 << 30))
    expect_refusal(declare(capacity_min: '1GiB', replace: true), "can't shrink from 2GiB to 1GiB")
  end

  it 'moves only by a replacement, which it checks before destroying anything' do
    tautline_apply(declare(constraints: on('n1'), parameters: { mode: '0750' }))
    old = live
    expect_refusal(declare(constraints: on('n2')), "can't change constraints")
    expect_refusal(declare(plugin_id: 'mkdri', replace: true), "has no host volume plugin 'mkdri'")
    expect_refusal(declare(plugin_id: 'mkdir/', constraints: on('n2'), replace: true), "host volume plugin 'mkdir/'")
    expect_refusal(declare(node_pool: 'nowhere', replace: true), "no running node in pool 'nowhere'")
    expect_refusal(declare(constraints: { attribute: '${meta.a}' }, replace: true), "operator '=' needs a value")
    { regexp: '(', version: 'abc' }.each do |operator, value|
      constraint = { attribute: '${meta.a}', operator: operator, value: value }
      expect_refusal(declare(constraints: constraint, replace: true), "which '#{value}' is not")
    end
    mistyped = { attribute: '${attr.kernel.name}', value: 'Linux' }
    expect_refusal(declare(constraints: mistyped, replace: true, force: true), 'no running node meets')
    rejected = declare(constraints: on('n2'), parameters: { mode: 'rwx' }, replace: true, force: true)
    expect(tautline_apply(rejected)).to exit_with(4, 'the old volume is kept')
    expect_refusal(declare(constraints: on('n2'), replace: true), 'its data would be destroyed')
    expect(File).to exist(old['HostPath'])

    expect(tautline_apply(declare(constraints: on('n2'), replace: true, force: true, timeout: 60))).to exit_with(2)
    expect(live).to include('NodeID' => nomad.node_id('n2'), 'Parameters' => { 'mode' => '0750' }, 'State' => 'ready')
    expect(File).not_to exist(old['HostPath'])
  end

  it "takes 'local' for the agent's node" do
    %w[n1 n2].each do |node|
      environment['NOMAD_ADDR'] = nomad.url(node)
      expect(tautline_apply(declare(node_id: 'local'))).to exit_with(2)
    end
    expect(tautline_apply(declare({ ensure: 'absent' }, "#{name}@local"))).to exit_with(2)
    expect(live['NodeID']).to eq(nomad.node_id('n1'))
    environment['NOMAD_ADDR'] = nomad.url('server')
    %w[present absent].each do |it|
      expect_refusal(declare(node_id: 'local', ensure: it), "is 'local'", 'runs no client')
    end
  end

  it 'makes many with few requests, and waits for them together' do
    volumes = { type => Array.new(40) { |index| ["#{name}-#{index}", {}] }.to_h }
    sent = requests { expect(tautline_apply(volumes)).to exit_with(2) }
    expect(nomad.get('volumes', type: 'host', prefix: name).map { |it| it['State'] }).to eq(['ready'] * 40)
    expect(sent.size).to be <= 6 * 40
  end

  it 'says what to check when no node fits' do
    expect(tautline_apply(declare(constraints: on('n9')))).to exit_with(4, 'Check plugin_id, node_pool and constraints')
  end

  it 'leaves a registration to the other type' do
    put_volume('register', HostPath: directory)
    expect_refusal(declare(ensure: 'absent'), 'Declare it as a nomad_dynamic_host_volume_registration')
    expect(tautline('get', type).json.map { |state| state['name'] }).not_to include(name)
  end
end
