# frozen_string_literal: true

RSpec.describe 'spotinst_stateful_node_azure: two runs at once' do
  include_context 'with a fake Spot'

  let(:declared) { essentials.merge(state: 'running', deletes: { disk_should_deallocate: true, disk_ttl_in_hours: 0 }) }
  let(:file) { write_file('node.json', JSON.generate(type => { 'db' => declared })) }

  # The later node has the lower ID, so that only their ages tell the winner.
  before { spot.account.ids.push('ssn-000000f0', 'ssn-000000b0', 'ssn-000000a0') }

  # Starts a run for each fault, and lets their creations through in that order, once all have found no node.
  # Returns their exit statuses.
  def race(*faults)
    waiting = []
    runs = faults.each_with_index.map do |fault, turn|
      run = nil
      proxy = FaultProxy.open(spot.url) do |request|
        next unless request.verb == 'POST'

        waiting << turn
        Lab.await('its turn') { waiting.size == faults.size && spot.account.nodes.size == turn }
        fault == :kill ? -> { Process.kill('KILL', run) } : fault
      end
      run = spawn_command('env', "TAUTLINE_SPOT_URL=#{proxy.url}", Commands.executable, 'apply', file)
    end
    runs.map { |run| Process.wait2(run).last.exitstatus }
  end

  def expect_only_the_first
    expect(spot.account.live.map(&:id)).to eq(['ssn-000000f0'])
    expect(spot.writes { expect(apply_node(declared)).to exit_with(0) }).to be_empty
    removals = sent.filter_map { |route, body| body[:deallocationConfig] if route == 'DELETE /ID' }
    expect(removals).to all(include(diskDeallocationConfig: include(shouldDeallocate: false)))
  end

  { 'nothing else goes wrong' => [[nil, nil, nil], [0, 0, 0]],
    'both replies are lost' => [%i[reset_after reset_after], [0, 0]],
    'the first is killed' => [[:kill, nil], [nil, 0]] }.each do |circumstance, (faults, statuses)|
    it "leave one node if #{circumstance}" do
      expect(race(*faults)).to eq(statuses)
      expect(sent_routes.tally).to eq('POST /' => faults.size, 'DELETE /ID' => faults.size - 1)
      expect_only_the_first
    end
  end

  context 'when the loser is killed' do
    let(:twin) { spot.account.nodes.last }

    before { expect(race(nil, :kill)).to eq([0, nil]) }

    it 'leave its node to the next run on its host' do
      expect(apply_node(declared, '--noop')).to exit_with(2, "remove #{twin.id}")
      expect(puppet_apply(manifest(type => { 'db' => declared }))).to exit_with(2, twin.id)
      expect_only_the_first
    end

    it "never remove another host's node, nor one that may be in use" do
      mark = twin.configuration.dig('compute', 'launchSpecification', 'tags', 0)
      own = mark['tagValue']
      mark['tagValue'] = own.sub(/-\h+-/, '-00000000-')
      expect(apply_node(declared)).to exit_with(0, 'was created twice', "declare '#{twin.id}' absent")
      mark['tagValue'] = spot.account.nodes.first.tags['tautline-created']
      expect_refusal(declared, 'several nodes')
      mark['tagValue'] = own
      expect(tautline_apply({ type => { 'db' => declared, twin.id => {} } })).to exit_with(4, 'several nodes')
      spot.account.nodes.first.status = 'ERROR'
      expect_refusal(declared, 'several nodes')
      spot.account.nodes.first.status = 'ACTIVE'
      twin.configuration['createdAt'] = '2025-01-02T00:00:00.000Z'
      expect_refusal(declared, 'several nodes')
      expect(sent_routes).to eq(['POST /'] * 2)
    end
  end
end
