# frozen_string_literal: true

RSpec.describe 'nomad_dynamic_host_volume' do
  include_context 'with a Nomad host volume'

  let(:type) { 'nomad_dynamic_host_volume' }

  def on(node)
    [{ attribute: '${node.unique.name}', value: node }]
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
    expect(tautline_apply(declare)).to exit_with(0, 'so none is made on this one')
    expect(tautline_apply(declare, env: { 'NOMAD_ADDR' => nomad.url('server') })).to exit_with(0)
    expect(existing).to eq([name])
  end

  it 'looks up a creation whose reply was lost' do
    proxy = proxy_nomad { |request| :reset_after if request.write? }
    expect(tautline_apply(declare(node_pool: 'default'))).to exit_with(2)
    expect(proxy.requests.count(&:write?)).to eq(1)
    expect(existing).to eq([name])
  end

  it "destroys another node's volume only when told the node" do
    path = put_volume('create', PluginID: 'mkdir', NodeID: nomad.node_id('n2'))['HostPath']
    expect_refusal(declare(ensure: 'absent'), 'not on this one')
    expect(tautline_apply(declare(ensure: 'absent', node_id: 'n2'))).to exit_with(2)
    expect(File).not_to exist(path)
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
    expect_refusal(declare(node_pool: 'nowhere', replace: true), "no running node in pool 'nowhere'")
    expect_refusal(declare(constraints: { attribute: '${meta.a}' }, replace: true), "operator '=' needs a value")
    expect(File).to exist(old['HostPath'])

    expect(tautline_apply(declare(constraints: on('n2'), replace: true, timeout: 60))).to exit_with(2)
    expect(live).to include('NodeID' => nomad.node_id('n2'), 'Parameters' => { 'mode' => '0750' }, 'State' => 'ready')
    expect(File).not_to exist(old['HostPath'])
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
