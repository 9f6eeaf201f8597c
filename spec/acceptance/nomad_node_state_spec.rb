# frozen_string_literal: true

RSpec.describe 'nomad_node_state' do
  include_context 'with Nomad'

  let(:job) { unique('job') }

  # Only n2 is ever drained: n1 runs the CSI plugin.
  before { environment['NOMAD_ADDR'] = nomad.url('n2') }

  after do
    nomad.stop_job(job) if nomad.get("job/#{job}")
    nomad.put("node/#{nomad.node_id('n2')}/drain", DrainSpec: nil, MarkEligible: true)
    mark('n1', 'eligible')
  end

  def state(title = 'local', **attributes)
    { nomad_node_state: { title => attributes } }
  end

  def node(name = 'n2')
    nomad.get("node/#{nomad.node_id(name)}")
  end

  def mark(name, eligibility)
    nomad.put("node/#{nomad.node_id(name)}/eligibility", Eligibility: eligibility)
  end

  def meta
    nomad.get('client/metadata', node_id: nomad.node_id('n2'))['Meta']
  end

  # A drain waits for a batch job until its deadline.
  def run_batch
    nomad.run_job(job, node: 'n2', job: { Type: 'batch' })
  end

  it 'drains, lets what depends on it run on the empty node, and is then quiet' do
    stubborn = { Config: { command: '/bin/sh', args: ['-c', 'trap "" INT; sleep 600'] }, KillTimeout: 3_000_000_000 }
    allocation = nomad.run_job(job, node: 'n2', task: stubborn)
    status = "curl -s -H 'X-Nomad-Token: #{nomad.token}' #{nomad.url}/v1/allocation/#{allocation['ID']} > #{home}/seen"
    site = "#{manifest(state(drain: true))} ~> exec { 'reboot': command => #{puppet_value(status)},
            provider => shell, path => '/usr/bin:/bin', refreshonly => true }"
    expect(writes { expect(puppet_apply(site, '--noop')).to exit_with(0, "move allocation #{allocation['ID']}") })
      .to be_empty
    expect(puppet_apply(site)).to exit_with(2, 'drain')
    expect(JSON.parse(File.read("#{home}/seen"))).to include('ClientStatus' => 'complete')
    expect(writes { expect(puppet_apply(site)).to be_quiet }).to be_empty
    expect(puppet_apply(tautline('get', 'nomad_node_state', '--output', 'puppet').stdout)).to be_quiet

    expect(tautline_apply(state(drain: false))).to exit_with(0, 'stays ineligible')
    expect(tautline_apply(state(drain: false, eligible: true))).to exit_with(2)
    expect(node).to include('SchedulingEligibility' => 'eligible')
  end

  it "never moves a running drain's deadline, and cancels one" do
    run_batch
    expect(tautline_apply(state(drain: true, drain_deadline: '10m', timeout: 0))).to exit_with(6, "#{job}.app[0]")
    started = node['DrainStrategy']
    expect(started).to include('Deadline' => 600_000_000_000)
    again = state('n2', drain: true, drain_deadline: 60, timeout: 1)
    expect(writes { expect(tautline_apply(again)).to exit_with(4, 'gave up waiting') }).to be_empty
    expect(tautline_apply(again, '--noop')).to exit_with(0, 'a real run would wait')
    expect(node['DrainStrategy']).to eq(started)
    expect_refusal(state(eligible: true), 'while it is draining')
    expect(tautline_apply(state(drain: false, eligible: true))).to exit_with(2)
    expect(node).to include('DrainStrategy' => nil, 'SchedulingEligibility' => 'eligible')
  end

  it 'stops what is left at the deadline, and does not repeat a drain whose reply was lost' do
    allocation = run_batch
    proxy = proxy_nomad { |request| :reset_after if request.write? }
    expect(tautline_apply(state('n2', drain: true, drain_deadline: 0))).to exit_with(2)
    expect(proxy.requests.count(&:write?)).to eq(1)
    expect(nomad.get("allocation/#{allocation['ID']}")).to include('ClientStatus' => 'complete')
  end

  it 'fails when someone cancels the drain that it waits for' do
    run_batch
    canceller = Thread.new do
      Lab.await('the drain') { node['DrainStrategy'] }
      sleep 1
      nomad.put("node/#{nomad.node_id('n2')}/drain", DrainSpec: nil)
    end
    expect(tautline_apply(state(drain: true, timeout: 60))).to exit_with(6, 'cancelled')
    canceller.join
  end

  it 'does not take a node for empty while it is disconnected' do
    allocation = nomad.run_job(job, node: 'n2')
    # A real disconnection takes half a minute to show.
    proxy_nomad do |request|
      stale = [allocation.merge('ClientStatus' => 'unknown', 'DesiredTransition' => { Migrate: true },
                                'Job' => nomad.get("job/#{job}"))]
      next [200, {}, JSON.generate(stale)] if request.path.end_with?('/allocations')

      [200, {}, JSON.generate(node.merge('Status' => 'disconnected'))] if request.path.end_with?(allocation['NodeID'])
    end
    expect(tautline_apply(state('n2', drain: true, timeout: 3))).to exit_with(6, 'is disconnected', 'still runs')
  end

  it 'drains again a node that has taken work since, also work that the token may not see' do
    environment['NOMAD_TOKEN'] = nomad.token_with("node { policy = \"write\" }\n")
    expect(tautline_apply(state('n2', drain: true))).to exit_with(2, 'neither listed nor waited for')
    expect(tautline_apply(state('n2', drain: true))).to exit_with(0, 'neither listed nor waited for')
    mark('n2', 'eligible')
    nomad.run_job(job, node: 'n2')
    mark('n2', 'ineligible')
    expect(tautline_apply(state('n2', drain: true), '--noop')).to exit_with(2)
  end

  it 'drains the last eligible node of a pool only with force' do
    both = { nomad_node_state: { 'n2' => { drain: true }, 'n1' => { drain: true } } }
    expect(tautline_apply(both, '--noop').json.map { |it| it['outcome'] }).to contain_exactly('updated', 'failed')
    mark('n1', 'ineligible')
    expect_refusal(state(drain: true), "no other node of pool 'default'", 'force => true')
    expect(tautline_apply(state(drain: true, force: true))).to exit_with(2)
  end

  it 'counts a node that the same run takes out of service' do
    both = { nomad_node_state: { 'n1' => { eligible: false }, 'n2' => { drain: true } } }
    # The write to n1 is held back until n2 has been planned.
    proxy_nomad do |request|
      sleep(request.write? ? 2 : 0.5) if request.write? || request.path.include?('allocations')
      nil
    end
    expect(tautline_apply(both)).to exit_with(6, 'no other node of pool')
  end

  it 'warns of an allocation that a host volume ties to the node' do
    volume = { nomad_dynamic_host_volume: { job => { node_id: 'n2' } } }
    tautline_apply(volume)
    request = { Type: 'host', Source: job, AccessMode: 'single-node-writer', AttachmentMode: 'file-system' }
    nomad.run_job(job, node: 'n2', group: { Volumes: { data: request } })
    expect(tautline_apply(state(drain: true), '--noop')).to exit_with(2, "uses host volume '#{job}'")
  end

  it 'drains and undrains in one run, with the documented policy, under noop too' do
    environment['NOMAD_TOKEN'] = nomad.token_with(documented_policy)
    steps = { nomad_node_state: {
      'drain' => { node_id: 'local', drain: true },
      'undrain' => { node_id: 'n2', drain: false, eligible: true, require: 'Nomad_node_state[drain]' },
    } }
    [['--noop'], []].each do |flags|
      expect(tautline_apply(steps, *flags).json).to all(include('outcome' => 'updated').and(not_include('warnings')))
    end
    expect(node).to include('SchedulingEligibility' => 'eligible', 'LastDrain' => include('Status' => 'complete'))
    file = write_file('steps.json', JSON.generate(steps))
    expect(tautline('doctor', file)).to exit_with(0)
    expect(tautline('doctor', file, env: { 'NOMAD_TOKEN' => nomad.token_with('node { policy = "read" }') }))
      .to exit_with(1, 'node write', 'agent read', 'read-job')
  end

  it 'merges meta, and removes a key that is undef' do
    nomad.post('client/metadata', NodeID: nomad.node_id('n2'), Meta: { theirs: 'kept', old: 'x' })
    site = manifest(state(eligible: false, meta: { 'rack.row' => 'é "1"', 'old' => nil }))
    expect(puppet_apply(site)).to exit_with(2, 'rack.row')
    expect(meta).to include('rack.row' => 'é "1"', 'theirs' => 'kept').and not_include('old')
    expect(node).to include('SchedulingEligibility' => 'ineligible')
    expect(writes { expect(puppet_apply(site)).to be_quiet }).to be_empty
    expect(puppet_apply(puppet('resource', 'nomad_node_state').stdout)).to be_quiet
    expect_no_change(state(meta: { lab: 'n2' }))
  end

  it 'refuses what makes no sense, before any write' do
    expect_refusal(state(drain: true, eligible: true), "can't be true beside drain")
    expect_refusal(state(ensure: 'absent'), "can't be removed")
    expect_refusal(state(drain: true, drain_deadline: 'soon'), 'drain_deadline')
    expect_refusal(state(meta: { 'a b' => 'c' }, eligible: false), "'a b' is not a key")
    expect_refusal(state('n9', drain: true), "no node has the name or ID 'n9'")
    environment['NOMAD_ADDR'] = nomad.url('server')
    expect_refusal(state(drain: true), 'runs no client')
  end
end
