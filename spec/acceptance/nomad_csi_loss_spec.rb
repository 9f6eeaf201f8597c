# frozen_string_literal: true

RSpec.describe 'the rule for loss, on CSI volumes' do
  include_context 'with a Nomad CSI volume'

  let(:type) { 'nomad_csi_volume' }
  let(:registration) { 'nomad_csi_volume_registration' }
  let(:required) { { plugin_id: 'lab', capabilities: [NomadLab::WRITER], capacity_min: '1MiB' } }
  let(:removal) { { type => { name => { ensure: 'absent' } } } }

  def plant(resources = declare, *flags)
    expect(tautline_apply(resources, *flags)).to exit_with(2)
    File.write(nomad.disk(name), 'data', 0)
  end

  def data(id = name)
    File.read(nomad.disk(nomad.csi_volume(id).fetch('ExternalID')), 4)
  end

  def registering(id, **attributes)
    { registration => { id => required.except(:capacity_min).merge(external_id: name, **attributes) } }
  end

  it 'keeps a volume that a job names, until that is stopped' do
    plant
    nomad.name_volume(name, name, type: 'csi')
    expect_refusal(removal, "named by the job '#{name}'")
    expect_refusal({ registration => removal[type] }, "named by the job '#{name}'")
    expect(data).to eq('data')
    nomad.delete("job/#{name}")
    expect(tautline_apply(removal)).to exit_with(2)
    expect(File).not_to exist(nomad.disk(name))
  end

  it 'makes no empty volume for a job whose volume was removed by hand' do
    plant
    nomad.name_volume(name, name, type: 'csi')
    nomad.delete("volume/csi/#{name}/delete")
    expect_refusal(declare, 'removed by hand', "named by the job '#{name}'")
    expect(tautline_apply(declare(force: true))).to exit_with(2)
  end

  it 'destroys storage that was only registered, or made by someone else, only with force' do
    plant(registering(name))
    expect_refusal(removal, 'Tautline only registered its storage')
    nomad.delete("volume/csi/#{name}")
    nomad.put("volume/csi/#{name}/create", Volumes: [volume_body(RequestedCapacityMin: 1 << 20)])
    expect_no_change(declare)
    expect_refusal(removal, 'no record that Tautline created it')
    expect(data).to eq('data')
    expect(tautline_apply(declare(ensure: 'absent', force: true))).to exit_with(2)
  end

  it 'destroys the disk that a new volume got from a deregistered one only with force' do
    heir = ->(**more) { declare({ display_name: name, **more }, "#{name}-2") }
    plant
    expect([tautline_apply({ registration => removal[type] }), tautline_apply(heir.call)]).to all(exit_with(2))
    expect_refusal(heir.call(ensure: 'absent'), 'data of an earlier volume')
    expect(data("#{name}-2")).to eq('data')
    # The name is clean once that disk is gone, and the end of a second registration orphans nothing.
    steps = [heir.call(ensure: 'absent', force: true), declare, registering("#{name}-3"),
             registering("#{name}-3", ensure: 'absent'), removal]
    expect(steps.map { |resources| tautline_apply(resources) }).to all(exit_with(2))

    plant
    nomad.delete("volume/csi/#{name}")
    expect(tautline_apply(declare({}, "#{name}-4"))).to exit_with(2).without('earlier volume')
    expect(tautline_apply(heir.call(clone_id: "#{name}-4"))).to exit_with(4, 'not that of its source')
    expect([nomad.csi_volume("#{name}-2"), record("#{name}-2")]).to eq([nil, nil])
    expect(tautline_apply(heir.call)).to exit_with(2, 'data of an earlier volume')
    expect_refusal(heir.call(ensure: 'absent'), 'data of an earlier volume')
    expect(data("#{name}-2")).to eq('data')

    # Without the note of its disk, a volume's record still tells of it.
    nomad.delete("volume/csi/#{name}-2")
    nomad.get('vars', prefix: "tautline/disks/#{name}~").each { |note| nomad.delete("var/#{note['Path']}") }
    expect(tautline_apply(declare(snapshot_id: 'none'))).to exit_with(4)
    expect(tautline_apply(declare)).to exit_with(2, 'data of an earlier volume')
    expect_refusal(removal, 'data of an earlier volume')
  end

  it "takes an adopted volume's old disk for no copy of a source" do
    source = "#{name}-source"
    expect(tautline_apply(declare({}, source))).to exit_with(2)
    adoptions = { name => {}, "#{name}-2" => { secrets: {}, capacity_min: '90000TiB' } }
    adoptions.each do |id, attributes|
      nomad.put("volume/csi/#{id}/create", Volumes: [volume_body(ID: id, Name: id, RequestedCapacityMin: 1 << 20)])
      expect(tautline_apply(declare(attributes, id))).to exit_with(id == name ? 0 : 4)
      expect_no_change(declare({}, name)) if id == name
      nomad.delete("volume/csi/#{id}")
      expect(tautline_apply(declare({ clone_id: source }, id))).to exit_with(4, 'not that of its source')
    end
  end

  # 0.0.0.0 leads to the proxy, which needs no token, but no client takes it for loopback.
  it 'sends no secrets in clear text, unless it is told that the network is safe' do
    proxy = proxy_nomad { |request| request.headers.store('x-nomad-token', nomad.token) && nil }
    remote = { 'NOMAD_ADDR' => proxy.url.sub('127.0.0.1', '0.0.0.0'), 'NOMAD_TOKEN' => nil }
    secret = declare(secrets: { key: 'marker' })
    expect(tautline_apply(declare, env: remote)).to exit_with(2)
    [secret, declare(mount_options: { mount_flags: ['password=marker'] }),
     declare(ensure: 'absent', secrets: { key: 'marker' })].each do |resources|
      expect(tautline_apply(resources, env: remote)).to exit_with(4, 'in clear text', 'allow_plain_http')
    end
    expect(proxy.requests.to_s).not_to include('marker')
    expect(tautline_apply(secret, env: remote.merge('TAUTLINE_NOMAD_ALLOW_PLAIN_HTTP' => 'true'))).to exit_with(2)
    expect(tautline_apply(secret, env: remote)).to exit_with(0)
  end

  it "guards the secrets of someone else's volume, and adopts the declared ones quietly" do
    register(Secrets: { key: 'old' })
    expect_refusal(declare, 'would erase any secrets', '{} if it has none')
    expect(tautline_apply({ type => { name => { secrets: { key: 'old' } } } })).to exit_with(0)
    expect_no_change(type => { name => { secrets: { key: 'old' } } })
    expect_refusal(declare(force: true), 'would erase its secrets')
    expect(tautline_apply({ registration => { name => { secrets: { key: 'new' } } } })).to exit_with(2)
    expect(nomad.secrets_seen(name)).to eq('key' => 'new')
    expect_refusal(removal, 'no record that Tautline created it')
  end

  it 'hashes with one salt, so that a quiet run stretches each secret once' do
    first, second = [name, "#{name}-2"].map { |id| declare({ secrets: { key: 'k' } }, id)[type] }
    [first, first.merge(second)].each { |volumes| tautline_apply({ type => volumes }) }
    hashes = [record, record("#{name}-2")].map { |text| JSON.parse(text).dig('current', 'sent', 'secrets') }
    expect(%w[salt pbkdf2_sha256].map { |key| hashes.uniq { |it| it[key] }.size }).to eq([1, 2])
  end

  it 'keeps storage that the same run registers anew, or has yet to clone' do
    plant
    expect(tautline_apply(removal.merge(registering("#{name}-2")), '--noop')).to exit_with(6, 'storage is named by')
    stuck = declare({ clone_id: name, plugin_id: 'stopped', timeout: 0 }, "#{name}-3")
    expect(tautline_apply({ type => removal[type].merge(stuck[type]) })).to exit_with(4, 'has yet to be cloned')
    expect(tautline_apply(declare({ clone_id: name }, "#{name}-3"))).to exit_with(2)
    expect([data, data("#{name}-3")]).to eq(%w[data data])
  end

  it 'keeps the members of a bundle that is removed' do
    bundle = ->(state) { { tautline_bundle: { name => { ensure: state, resources: declare } } } }
    plant(bundle.call('present'))
    expect_refusal(bundle.call('absent'), 'its data would be destroyed')
    expect(data).to eq('data')
  end

  it 'purges only what its owner made, and destroys no data' do
    environment['NOMAD_NAMESPACE'] = namespace = nomad.create_namespace(unique)
    shared = registering('shared', external_id: "#{name}-shared")
    ours = registering('ours', external_id: "#{name}-ours").merge(shared) { |_, one, other| one.merge(other) }
    plant(declare.merge(ours), '--owner', 'a')
    expect(tautline_apply(shared, '--owner', 'b')).to exit_with(2, 'owner')
    nomad.put('volume/csi/theirs', Volumes: [volume_body(ID: 'theirs', ExternalID: 'theirs', Namespace: namespace)])
    expect(tautline_apply(removal, '--owner', 'b')).to exit_with(4, "also declared by the owner 'a'")

    environment['TAUTLINE_OWNER'] = 'a'
    respelled = manifest(declare({}, "#{namespace}/#{name}"))
    expect(puppet_apply("#{respelled}\nresources { ['#{registration}', '#{type}']: purge => true }"))
      .to exit_with(2, 'others declare it too')
    expect(puppet_apply("resources { '#{type}': purge => true }")).to exit_with(4, 'its data would be destroyed')
    left = nomad.get('volumes', type: 'csi', namespace: namespace).map { |stub| stub['ID'] }
    expect([left, File.read(nomad.disk(name), 4)]).to match([contain_exactly(name, 'shared', 'theirs'), 'data'])
  end

  it 'does all that destroys nothing without the right to variables' do
    environment['NOMAD_TOKEN'] = nomad.token_with(documented_policy.sub(/^  variables \{.*?^  \}\n/m, ''))
    plant(declare(secrets: { key: 'k' }))
    expect_no_change(declare(secrets: { key: 'k' }))
    expect(tautline_apply(declare(secrets: { key: 'k' }, capacity_min: '2MiB'))).to exit_with(2)
    expect(tautline_apply(removal)).to exit_with(4, 'may not read the record')
    retiered = registering(name, parameters: { tier: 'new' }, secrets: {}, replace: true)
    expect(tautline_apply(retiered)).to exit_with(2)
    expect([data, record, trials]).to eq(['data', nil, []])
    expect(tautline_apply({ registration => removal[type] })).to exit_with(2)
  end

  describe 'a replacement' do
    let(:old) { { capacity_min: '5MiB', mount_options: { fs_type: 'xfs' }, parameters: { tier: 'old' } } }
    let(:change) { { parameters: { tier: 'new' }, replace: true, force: true } }

    # Kills a run as Nomad answers its nth write to a volume.
    def kill_at(count, resources)
      runner = Queue.new
      proxy_nomad do |request|
        next unless request.write? && request.path.start_with?('/v1/volume/') && (count -= 1).zero?

        proc { Process.kill('KILL', runner.pop) }
      end
      id = spawn_command(Commands.executable, 'apply', write_file('killed.json', JSON.generate(resources)))
      runner << id
      expect(Process.wait2(id).last).to be_signaled
      environment['NOMAD_ADDR'] = nomad.url
      nomad.free_locks
    end

    def expect_volume(tier)
      expect(live).to include('Parameters' => { 'tier' => tier }, 'RequestedCapacityMin' => 5 << 20,
                              'MountOptions' => include('FSType' => 'xfs'))
      expect([trials, record]).to match([[], satisfy { |text| !text.include?('intent') }])
    end

    it 'does not take the old disk for destroyed, if its volume is deregistered after a kill' do
      plant(declare(old))
      kill_at(1, declare(change))
      nomad.delete("volume/csi/#{name}")
      expect(tautline_apply(declare(change.slice(:parameters)))).to exit_with(2, 'data of an earlier volume')
      expect_refusal(removal, 'data of an earlier volume')
    end

    it 'loses nothing if the new volume cannot be made' do
      plant(declare(old))
      mistyped = { type => { name => { snapshot_id: 'typo', replace: true, force: true } } }
      expect(tautline_apply(mistyped)).to exit_with(4, 'the old volume stays', 'no such snapshot')
      expect(data).to eq('data')
      expect_volume('old')
      expect_no_change(declare(old))
    end

    it "destroys the old volume with its own secrets, if the new one's are for other storage" do
      plant(declare(secrets: { key: 'here' }))
      proxy_nomad do |request|
        is_misplaced = request.path.include?("/#{name}/delete") && request.headers['x-nomad-csi-secrets']
        [500, {}, 'code = Unauthenticated'] if is_misplaced
      end
      expect(tautline_apply(declare(secrets: { key: 'there' }, **change))).to exit_with(2)
      expect([data, trials]).to eq(["\0" * 4, []])
    end

    it "restores the volume's own snapshot, even if that goes with it" do
      plant(declare(old))
      FileUtils.mkdir_p(snapshot = nomad.disk("snapshots/#{name}"))
      File.write(File.join(snapshot, name), 'past')
      proxy_nomad { |request| proc { FileUtils.rm_r(snapshot) } if request.path.include?("/#{name}/delete") }
      restored = { type => { name => { snapshot_id: name, replace: true, force: true } } }
      expect(tautline_apply(restored)).to exit_with(2, "got its trial's storage")
      expect([data, live['Capacity']]).to eq(['past', 5 << 20])
      expect_no_change(restored)
      expect(tautline_apply(removal)).to exit_with(2)
      expect(trials).to be_empty
    end

    { 'in one run' => nil, 'after a kill at the creation' => 3 }.each do |how, count|
      it "ends with its source's data #{how}, though its new name is that of an old disk" do
        orphan, source = %w[orphan source].map { |word| "#{name}-#{word}" }
        [name, orphan, source].each { |id| expect(tautline_apply(declare({}, id))).to exit_with(2) }
        { orphan => 'gone', source => 'copy' }.each { |id, text| File.write(nomad.disk(id), text, 0) }
        nomad.delete("volume/csi/#{orphan}")
        renamed = declare(display_name: orphan, clone_id: source, replace: true, force: true)
        kill_at(count, renamed) if count
        expect(tautline_apply(renamed)).to exit_with(2, "got its trial's storage", "old disk #{orphan}, which stays")
        expect_no_change(renamed)
        expect(data).to eq('copy')
        expect(tautline_apply(removal)).to exit_with(2)
        expect([trials, File.read(nomad.disk(orphan), 4)]).to eq([[], 'gone'])
      end
    end

    { 'the trial' => 1, 'the removal' => 2, 'the creation' => 3, "the trial's removal" => 4 }.each do |step, count|
      it "is finished after a kill at #{step}, with all that the manifest omits" do
        plant(declare(old))
        kill_at(count, type => { name => change })
        expect(tautline('check').json).to include(include('code' => 'interrupted', 'subject' => "Nomad volume #{name}"))
        expect(tautline_apply({ type => { name => change } })).to exit_with(2)
        expect_volume('new')
        expect(File.size(nomad.disk(name))).to eq(5 << 20)
        expect(tautline_apply(removal)).to exit_with(2)
      end
    end

    it 'is called off if the manifest is reverted in time, and cleared away by a removal' do
      plant(declare(old))
      kill_at(1, type => { name => change })
      expect(tautline_apply(declare(old))).to exit_with(2, 'interrupted')
      expect_volume('old')
      expect(data).to eq('data')
      kill_at(2, type => { name => change })
      expect(tautline_apply(removal)).to exit_with(2)
      expect([trials, record]).to eq([[], nil])
    end

    it 'gives a registration back as it was if the manifest is reverted' do
      plant(registering(name, context: { share: '/a' }, secrets: { key: 'k' }, **old))
      kill_at(2, registration => { name => { external_id: 'other', secrets: { key: 'k' }, **change } })
      expect(live).to be_nil
      expect_refusal({ registration => { name => {} } }, 'would erase its secrets')
      expect(tautline_apply({ registration => { name => { secrets: { key: 'k' } } } })).to exit_with(2)
      expect_volume('old')
      expect([data, live['Context']]).to eq(['data', { 'share' => '/a' }])
    end
  end

  describe 'two runs at once' do
    # Each run's first write waits for the other's, so both have planned before either writes.
    def race(*manifests)
      arrived = Queue.new
      runs = manifests.each_with_index.map do |resources, index|
        is_first = true
        proxy = FaultProxy.open(nomad.url) do |request|
          next unless request.write? && is_first

          is_first = false
          arrived << index
          Lab.await('the other run') { arrived.size == manifests.size }
          nil
        end
        file = write_file("#{index}.json", JSON.generate(resources))
        Thread.new { tautline('apply', '--detailed-exitcodes', file, env: { 'NOMAD_ADDR' => proxy.url }) }
      end
      runs.map(&:value)
    end

    def on_disk
      nomad.get('volumes', type: 'csi', namespace: '*', filter: %(ExternalID == "#{name}")).size
    end

    { 'one namespace' => 'default', 'two namespaces' => 'elsewhere' }.each do |place, namespace|
      it "make no two volumes on one disk in #{place}" do
        nomad.create_namespace('elsewhere')
        slow = { display_name: name, parameters: { seconds: '0.5' } }
        runs = race(declare(slow, "#{name}-a"), declare(slow, "#{namespace}/#{name}-b"))
        expect(runs).to contain_exactly(exit_with(2), exit_with(4, 'would share one disk'))
        expect([on_disk, File.size(nomad.disk(name))]).to eq([1, 1 << 20])
      end
    end

    it 'register no reader beside a writer of one image' do
      nomad.create_namespace('elsewhere')
      context = { clusterID: 'main', pool: 'nomad', staticVolume: 'true' }
      reading = [{ access_mode: 'multi-node-reader-only', attachment_mode: 'block-device' }]
      FileUtils.touch(nomad.disk(name))
      runs = race(registering("#{name}-a", context: context),
                  registering("elsewhere/#{name}-b", context: context, capabilities: reading))
      expect(runs).to contain_exactly(exit_with(2), exit_with(4, 'clone_of'))
      expect(on_disk).to eq(1)
    end

    it 'replace a volume once' do
      plant
      replaced = declare(parameters: { seconds: '0.2' }, replace: true, force: true)
      expect(race(replaced, replaced)).to contain_exactly(exit_with(2), exit_with(0))
      expect([on_disk, trials]).to eq([1, []])
    end
  end
end
