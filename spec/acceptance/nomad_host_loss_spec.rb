# frozen_string_literal: true

RSpec.describe 'the rule for loss on Nomad host volumes' do
  include_context 'with a Nomad host volume'

  let(:type) { 'nomad_dynamic_host_volume' }
  let(:registration) { "#{type}_registration" }
  let(:namespace) { nomad.create_namespace(unique) }
  let(:removal) { declare(ensure: 'absent') }
  # The least policy of version 0.2.0.
  let(:recordless) do
    nomad.token_with(<<~HCL)
      namespace "#{namespace}" { capabilities = ["host-volume-write", "read-job"] }
      node  { policy = "read" }
      agent { policy = "read" }
    HCL
  end

  before { environment['NOMAD_NAMESPACE'] = namespace }

  # Returns the path of a file in the volume.
  def plant
    File.join(live['HostPath'], 'bytes').tap { |path| File.write(path, 'data') }
  end

  def create(attributes = {}, **options)
    expect(tautline_apply(declare(attributes), **options)).to exit_with(2)
    plant
  end

  def by_hand(verb, **fields)
    put_volume(verb, Namespace: namespace, **fields)
  end

  def names
    nomad.get('volumes', type: 'host', namespace: namespace).map { |stub| stub['Name'] }
  end

  def variables
    nomad.get('vars', namespace: namespace).map { |variable| variable['Path'] }
  end

  def on(node)
    [{ attribute: '${node.unique.name}', value: node }]
  end

  # Kills a run once Nomad has answered the write that the block picks, by the writes so far.
  def kill(resources, &picks)
    process = Queue.new
    proxy = proxy_nomad do |request|
      -> { Process.kill('KILL', process.pop) } if request.write? && picks.call(proxy.requests.select(&:write?))
    end
    process << (id = spawn_command(Commands.executable, 'apply', write_file('killed.json', JSON.generate(resources))))
    expect(Process.wait2(id).last).to be_signaled
    environment['NOMAD_ADDR'] = nomad.url
  end

  it 'gives a job no other directory than it had, and fails on one that has gone' do
    FileUtils.rm_r(File.dirname(create))
    expect_refusal(declare, 'is missing, so it can')
    nomad.name_volume(name, name, namespace: namespace)
    nomad.delete("volume/host/#{live['ID']}", namespace: namespace)
    expect_refusal(declare, 'removed by hand', "named by the job '#{name}'")

    registered = ->(path) { { registration => { name => { host_path: path, timeout: 0 } } } }
    expect(tautline_apply(registered[directory])).to exit_with(2)
    expect_refusal(registered[File.dirname(write_file('other/keep', ''))], "no longer offer the data of #{directory}")
    File.rename(directory, "#{home}/moved")
    expect(tautline_apply(registered["#{home}/moved"])).to exit_with(2)
  end

  describe 'records' do
    it 'destroys without force only what it has created, and then leaves nothing' do
      create
      nomad.delete("volume/host/#{live['ID']}", namespace: namespace)
      by_hand('create', PluginID: 'mkdir')
      bytes = plant
      expect_no_change(declare(owner: 'a'))
      expect_refusal(removal, 'no record that Tautline created it', 'force => true')
      expect(File.read(bytes)).to eq('data')
      expect(tautline_apply(declare(ensure: 'absent', force: true))).to exit_with(2)

      bytes = create
      expect(tautline_apply(removal)).to exit_with(2)
      expect([File.exist?(bytes), variables]).to eq([false, []])
    end

    it 'does all that destroys nothing without the right to them' do
      environment['NOMAD_TOKEN'] = recordless
      both = lambda { |**more|
        declare(more).merge(registration => { "#{name}-2" => { host_path: directory, timeout: 0, **more } })
      }
      expect(tautline_apply(both.call)).to exit_with(2, 'get no record')
      expect(tautline_apply(both.call(capabilities: NomadLab::READER))).to exit_with(2)
      expect_no_change(both.call)
      expect(tautline_apply(both.call(ensure: 'absent'))).to exit_with(6, 'may not read the record', 'tautline/*')
      expect(names).to eq([name])
      expect(puppet_apply("resources { '#{type}': purge => true }", env: { 'TAUTLINE_OWNER' => 'a' }))
        .to exit_with(4, 'may not read the records')
    end
  end

  describe 'what is in use' do
    it 'spares a volume that a job names, though nothing runs' do
      volumes = ->(*titles, **more) { { type => titles.to_h { |title| [title, { timeout: 0, **more }] } } }
      tautline_apply(volumes.call(name, "#{name}[1]", "#{name}[2]"))
      bytes = plant
      nomad.name_volume('nightly', name, namespace: namespace)
      nomad.name_volume('sharded', name, namespace: namespace, count: 2, PerAlloc: true)
      expect_refusal(volumes.call(name, "#{name}[1]", ensure: 'absent'), "the job 'nightly'", "the job 'sharded'")
      expect(tautline_apply(volumes.call("#{name}[2]", ensure: 'absent'))).to exit_with(2)

      nomad.delete('job/nightly', namespace: namespace)
      blind = nomad.token_with(documented_policy.gsub(/^.*read-job.*\n/, '').sub('"default"', namespace.inspect))
      expect(tautline_apply(removal, env: { 'NOMAD_TOKEN' => blind })).to exit_with(4, 'may not see which jobs')
      expect(File.read(bytes)).to eq('data')
      expect(tautline_apply(removal)).to exit_with(2)
    end

    it 'spares a directory that the same run registers, in whole or in part' do
      path = File.dirname(bytes = create)
      FileUtils.mkdir("#{path}/part")
      File.symlink(path, "#{home}/link")
      { "#{path}/" => {}, "#{path}/part" => { node_id: 'n1' }, File.dirname(path) => { node_id: nomad.node_id },
        "#{home}/link/." => { node_id: 'local' } }.each do |host_path, node|
        moved = removal.merge(registration => { "#{name}-2" => { host_path: host_path, timeout: 0, **node } })
        expect(tautline_apply(moved, '--noop')).to exit_with(6, 'shared with the declared host volume')
      end
      moved = removal.merge(registration => { "#{name}-2" => { host_path: path, timeout: 0 } })
      expect([tautline_apply(moved).status, tautline_apply(moved).status, File.read(bytes)]).to eq([6, 4, 'data'])
    end

    it 'spares a directory that is registered, until that registration goes too' do
      path = File.dirname(bytes = create)
      other = "#{nomad.create_namespace('other')}/#{name}-2"
      put_volume('register', Name: "#{name}-2", Namespace: 'other', HostPath: "#{path}//")
      put_volume('register', Name: "#{name}-3", NodeID: nomad.node_id('n2'), HostPath: path)
      expect_refusal(removal, "shared with the host volume #{other}")
      expect(File.read(bytes)).to eq('data')
      both = removal.merge(registration => { other => { ensure: 'absent' } })
      [['--noop'], []].each { |flags| expect(tautline_apply(both, *flags)).to exit_with(2) }
      expect(File).not_to exist(bytes)
    end
  end

  describe 'owners' do
    it "keeps one owner from removing or changing another's volume" do
      create({ owner: 'a' })
      expect(tautline_apply(declare(owner: 'b'))).to exit_with(2, 'a, b')
      expect_no_change(declare(owner: 'a'))
      [{ ensure: 'absent' }, { capabilities: NomadLab::READER }].each do |change|
        expect_refusal(declare(owner: 'b', **change), "also declared by the owner 'a'")
      end
    end

    it 'purges only what this owner alone has made and dropped' do
      register = lambda do |owner, *titles|
        attributes = { host_path: directory, owner: owner, timeout: 0 }
        tautline_apply({ registration => titles.to_h { |title| ["#{name}-#{title}", attributes] } })
      end
      register.call('a', 'dropped', 'shared', 'respelled', 'each@n1', 'each@n2')
      register.call('b', 'shared', 'theirs')
      by_hand('register', Name: "#{name}-stranger", HostPath: directory)
      bytes = create({ owner: 'a' })
      environment['TAUTLINE_OWNER'] = 'a'
      kept = ["#{namespace}/#{name}-respelled@#{nomad.node_id}", "#{name}-each"].to_h { |it| [it, { timeout: 0 }] }
      catalog = "#{manifest(registration => kept)}\nresources { '#{registration}': purge => true }"
      expect(puppet_apply(catalog)).to exit_with(2, 'others declare it too')
      expect(names.map { |it| it.delete_prefix(name) })
        .to contain_exactly('', *%w[-shared -respelled -each -each -theirs -stranger])
      expect(puppet_apply("#{catalog}\nresources { '#{type}': purge => true }")).to exit_with(4, 'would be destroyed')
      expect(File.read(bytes)).to eq('data')
    end

    it "removes with a bundle only what it made, and a volume's data only with force" do
      members = { type => { name => {}, "#{name}-stranger" => {} } }
      bundle = ->(**more) { { tautline_bundle: { 'data' => { resources: members, timeout: 0, **more } } } }
      by_hand('create', Name: "#{name}-stranger", PluginID: 'mkdir')
      expect(tautline_apply(bundle.call)).to exit_with(2)
      bytes = plant
      expect_refusal(bundle.call(ensure: 'absent'), 'its data would be destroyed')
      expect(tautline('delete', '--bundle', 'data')).to exit_with(1)
      expect(File.read(bytes)).to eq('data')
      expect(tautline_apply(bundle.call(ensure: 'absent', force: true))).to exit_with(2, "#{name}-stranger stays")
      expect(names).to eq(["#{name}-stranger"])
    end
  end

  describe 'a killed run' do
    it 'leaves a lock that frees itself, and a volume that is still known as its own' do
      kill(declare(node_pool: 'default')) { |writes| writes.last.change? }
      expect(variables).to include(start_with('tautline/locks/'))
      second = { type => declare(node_pool: 'default')[type].merge("#{name}-2" => { node_pool: 'default',
                                                                                    timeout: 0 }) }
      expect(tautline_apply(second)).to exit_with(2, 'unfinished')
      expect(names).to contain_exactly(name, "#{name}-2")
      expect(tautline_apply(declare(ensure: 'absent', node_pool: 'default'))).to exit_with(2)
    end

    it "leaves no intent that speaks for a stranger's volume" do
      kill(declare) { |writes| writes.last.path.include?('tautline/volumes/') }
      by_hand('create', PluginID: 'mkdir', Parameters: { mode: '0755' })
      expect_refusal(removal, 'no record that Tautline created it')
    end

    it 'has its replacement called off before the old volume goes, and finished after' do
      old = { constraints: on('n1'), parameters: { mode: '0750' }, capacity_min: '1GiB' }
      moved = declare(constraints: on('n2'), replace: true, force: true)
      bytes = create(old)
      kill(moved) { |writes| writes.one?(&:change?) }
      nomad.free_locks(namespace)
      expect(tautline_apply(declare(old))).to exit_with(2)
      expect([names, File.read(bytes)]).to eq([[name], 'data'])

      id = live['ID']
      kill(moved) { |writes| writes.last.path.include?(id) }
      nomad.free_locks(namespace)
      expect(tautline_apply(declare(constraints: on('n2')))).to exit_with(2, 'finish an interrupted replacement')
      expect(live).to include('NodeID' => nomad.node_id('n2'), 'Parameters' => { 'mode' => '0750' },
                              'RequestedCapacityMinBytes' => 1 << 30)
      expect(names).to eq([name])
    end
  end

  describe 'two runs at once' do
    # Each run's first write is held until both have planned, as neither has yet seen a volume.
    def race(resources, tokens, first: :write?)
      gate = Queue.new
      arrivals = Queue.new
      Thread.new { tokens.each { arrivals.pop }.then { gate.close } }
      runs = tokens.zip(%w[n1 n2]).map do |token, node|
        hold = ->(request) { (arrivals << node) && gate.pop if request.public_send(first) }
        proxy = FaultProxy.open(nomad.url(node), &->(request, _) { hold.call(request) })
        Thread.new { tautline_apply(resources, env: { 'NOMAD_ADDR' => proxy.url, 'NOMAD_TOKEN' => token }) }
      end
      runs.map(&:value)
    end

    it 'make one volume, under a lock' do
      [{ node_pool: 'default' }, {}, { node_id: 'n1' }].each_with_index do |attributes, index|
        runs = race(declare(attributes, "#{name}-#{index}"), [nomad.token] * 2)
        expect(runs.map(&:status)).to contain_exactly(0, 2)
      end
      expect(names).to match_array(Array.new(3) { |index| "#{name}-#{index}" })
      expect(variables).to match([start_with('tautline/volumes/')] * 3)
    end

    it 'leave one volume without the right to a lock' do
      [{}, { node_id: 'n1' }].each_with_index do |attributes, index|
        runs = race(declare(attributes, "#{name}-#{index}"), [recordless] * 2, first: :change?)
        expect(runs.map(&:status) - [0, 2]).to be_empty, runs.map(&:output).join
      end
      expect(names).to contain_exactly("#{name}-0", "#{name}-1")
    end
  end
end
