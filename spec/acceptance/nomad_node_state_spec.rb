# frozen_string_literal: true

RSpec.describe 'nomad_node_state' do
  include_context 'with Nomad'

  let(:job) { unique('job') }
  let(:maintenance) { state('n2', drain: true, reason: 'tautline::nomad_maintenance') }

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

  it 'shows its reason for as long as the node is out of service for it, so that a failed maintenance can end' do
    reason = -> { tautline('get', 'nomad_node_state', 'local', '--output', 'json').json.first['reason'] }
    routes = ->(&run) { writes(&run).grep_v(%r{/var/}).map { |write| File.basename(write)[/\w+/] } }
    withdrawal = state(drain: true, reason: 'new kernel')
    expect(routes.call { tautline_apply(withdrawal) }).to eq(%w[metadata eligibility drain])
    expect(reason.call).to eq('new kernel')
    expect(puppet_apply(manifest(state(eligible: false, reason: 'bad disk')))).to exit_with(2, 'new kernel', 'bad disk')
    [maintenance, state(eligible: false)].each { |resources| expect_no_change(resources) }
    expect(reason.call).to eq('bad disk')
    %w[eligible ineligible].each { |eligibility| mark('n2', eligibility) }
    expect(tautline_apply(withdrawal)).to exit_with(2)
    expect(reason.call).to be_nil
    expect(routes.call { tautline_apply(state(eligible: true, force: true)) }).to eq(%w[eligibility metadata])

    # The plan's reason needs no note, and yields even to a withdrawal that gives none.
    proxy_nomad { |request| [403, {}, 'Permission denied'] if request.write? && request.path.include?('/metadata') }
    expect(tautline_apply(maintenance)).to exit_with(2)
    environment['NOMAD_ADDR'] = nomad.url('n2')
    expect(reason.call).to eq('tautline::nomad_maintenance')
    expect([tautline_apply(state(eligible: false)), reason.call]).to match([exit_with(2), nil])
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
    expect(puppet_apply(tautline('get', 'nomad_node_state', '--output', 'puppet').printed)).to be_quiet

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
    proxy = proxy_nomad { |request| :reset_after if request.write? && request.path.start_with?('/v1/node/') }
    expect(tautline_apply(state('n2', drain: true, drain_deadline: 0))).to exit_with(2)
    expect(proxy.requests.map { |it| it.path[%r{/(eligibility|drain)}, 1] }.compact).to eq(%w[eligibility drain])
    expect(nomad.get("allocation/#{allocation['ID']}")).to include('ClientStatus' => 'complete')
  end

  it 'fails when someone cancels the drain that it waits for' do
    run_batch
    proxy = proxy_nomad do |request|
      since = proxy.requests.map(&:path).drop_while { |path| !path.include?('/drain') }
      # By then the run has read its write back, and is waiting.
      is_due = request.path.include?('/allocations') && since.grep(%r{/allocations}).size == 2
      proc { nomad.put("node/#{nomad.node_id('n2')}/drain", DrainSpec: nil) } if is_due
    end
    expect(tautline_apply(state('n2', drain: true, timeout: 60))).to exit_with(6, 'cancelled')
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
    expect_refusal(state(eligible: false), "no other node of pool 'default'")
    expect(tautline_apply(state(drain: true, force: true))).to exit_with(2)
  end

  it "undoes its own work, and a person's only with force" do
    back = state(drain: false, eligible: true)
    expect([tautline_apply(state(eligible: false)), tautline_apply(back)]).to all(exit_with(2))
    expect(meta.keys.grep(/tautline/)).to be_empty
    expect(tautline_apply(state(eligible: false))).to exit_with(2)
    expect(tautline('get', 'nomad_node_state', 'n2')).to exit_with(0, 'n2').without('tautline')
    %w[eligible ineligible].each { |eligibility| mark('n2', eligibility) }
    expect_refusal(back, 'someone else has taken it out of service', 'nomad node eligibility -enable')
    expect(tautline_apply(state(drain: true))).to exit_with(2)
    expect_refusal(back, 'someone else')
    expect(tautline_apply(state(eligible: true, force: true))).to exit_with(2)

    run_batch
    nomad.put("node/#{nomad.node_id('n2')}/drain", DrainSpec: { Deadline: 600_000_000_000 })
    expect_refusal(state(drain: false), 'someone else is draining it')
    nomad.stop_job(job)
    Lab.await('the drain to end') { node['DrainStrategy'].nil? }
    expect_refusal(back, 'someone else')
  end

  it 'leaves a CSI plugin running, and stops system jobs only when told to' do
    plugin = { CSIPluginConfig: { ID: job, Type: 'node', MountDir: '/csi' },
               Config: { command: RbConfig.ruby, args: [File.join(Lab::ROOT, 'scripts/lab/csi-plugin'), home] } }
    id = nomad.run_job(job, node: 'n2', job: { Type: 'system' }, task: plugin)['ID']
    Lab.await('the plugin', seconds: 90) { node['CSINodePlugins']&.any? }
    expect(tautline_apply(state(drain: true, drain_deadline: 0))).to exit_with(2, "leave allocation #{id}")
    expect_no_change(state(drain: true))
    expect(nomad.get("allocation/#{id}")).to include('ClientStatus' => 'running', 'DesiredStatus' => 'run')
    expect(tautline_apply(state(drain: true, ignore_system_jobs: false))).to exit_with(2, "stop allocation #{id}")
    expect(nomad.get("allocation/#{id}")).to include('ClientStatus' => 'complete')
    expect(tautline_apply(state(eligible: true))).to exit_with(2)
  end

  describe 'two runs at once' do
    let(:lockless) { nomad.token_with('node { policy = "write" }') }

    # Takes both nodes out of service, with a token each. Each run's first request to `meeting` waits for the
    # other's. n1 only becomes ineligible, which is a drain's first step too.
    def race(tokens, meeting)
      arrived = []
      runs = [state('n1', eligible: false), state('n2', drain: true)].zip(tokens).map do |resources, token|
        proxy = FaultProxy.open(nomad.url) do |request|
          arrived |= [resources] if request.path.match?(meeting)
          Lab.await('the other run') { arrived.size == 2 } if arrived.include?(resources)
          nil
        end
        Thread.new { tautline_apply(resources, env: { 'NOMAD_ADDR' => proxy.url, 'NOMAD_TOKEN' => token }) }
      end
      runs.map(&:value)
    end

    def expect_one_winner(results)
      expect(results).to contain_exactly(exit_with(2), exit_with(4, 'no other node of pool'))
      expect(%w[n1 n2].map { |name| node(name)['SchedulingEligibility'] })
        .to eq(results.map { |result| result.status == 2 ? 'ineligible' : 'eligible' })
    end

    it 'take turns, so that one is refused' do
      expect_one_winner(race([nomad.token] * 2, %r{lock-acquire|/drain|/eligibility}))
    end

    it 'look again and back out, if a token gets no lock' do
      [[lockless, lockless], [nomad.token, lockless]].each do |tokens|
        last_drain = node['LastDrain']
        results = race(tokens, %r{/drain|/eligibility})
        expect_one_winner(results)
        expect(node['LastDrain']).to eq(last_drain) if results.last.status == 4
        %w[n1 n2].each { |name| mark(name, 'eligible') }
      end
    end

    it "outlast a killed run's lock, and finish its work" do
      run = nil
      proxy_nomad { |request| -> { Process.kill('KILL', run) } if request.path.include?('/eligibility') }
      file = write_file('drain.json', JSON.generate(state('n2', drain: true)))
      Process.wait(run = spawn_command(Commands.executable, 'apply', file))
      proxy = proxy_nomad { nil }
      expect(tautline_apply(state('n2', drain: true))).to exit_with(2)
      expect(proxy.requests.select { |it| it.path.include?('lock-acquire') }.map(&:status).uniq).to eq([409, 200])
      expect(tautline_apply(state('n2', eligible: true))).to exit_with(2)
    end
  end

  it 'counts a node that the same run takes out of service' do
    both = { nomad_node_state: { 'n1' => { eligible: false }, 'n2' => { drain: true } } }
    # The write to n1 is held back until n2 has been planned.
    proxy_nomad do |request|
      sleep(request.write? ? 2 : 0.5) if request.path.match?(%r{/(eligibility|allocations)})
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
    expect(puppet_apply(puppet('resource', 'nomad_node_state').printed)).to be_quiet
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
