# frozen_string_literal: true

RSpec.describe 'tautline::rbd_volume' do
  include_context 'with RBD volumes'
  include_context 'with ceph-csi'

  let(:secret_path) { "/api/v1/namespaces/default/secrets/#{name}" }
  let(:other) { "#{name}-2" }
  let(:key) { Ceph.key_for('first') }
  let(:newer) { Ceph.key_for('second') }

  before do
    install_ceph_csi
    installed << secret_path
  end

  def volume(title = name, **attributes)
    defaults = { monitors: source[:monitors], pool: 'kube', user: 'kube', key: key, secret: name }
    manifest('tautline::rbd_volume' => { title => defaults.merge(attributes) })
  end

  def entries
    cluster.get(secret_path)['data'].transform_values { |value| value.unpack1('m') }
  end

  it "gives ceph-csi's Secret a user and a key, and rotates it unseen" do
    expect(puppet_apply(volume, '--noop')).to exit_with(0, /Kubernetes_rbd_volume_source.*noop/)
    expect(puppet_apply(volume)).to exit_with(2)
    expect(entries).to eq('userID' => 'kube', 'userKey' => key)
    expect(cluster.writes { expect(puppet_apply(volume)).to be_quiet }).to be_empty

    rotation = puppet_apply(volume(key: newer), '--debug')
    expect(rotation).to exit_with(2, 'key: changed [redacted] to [redacted]')
    expect(rotation.output + puppet_records).not_to include(key, newer)
    expect(entries).to include('userKey' => newer)
  end

  describe "the volumes' key" do
    def keyed(secret, titles = [name, other], **attributes)
      { type => titles.to_h { |title| [title, source(title).merge(secret_ref: secret, key: key, **attributes)] } }
    end

    def outcomes(resources)
      [['--noop'], []].map { |mode| tautline_apply(resources, *mode).json.map { |report| report['outcome'] } }
    end

    it 'is written once for two volumes, after its namespace, as noop says' do
      expect(outcomes(keyed("#{name}/s").merge(kubernetes_namespace: { name => {} }))).to all(eq(['created'] * 3))
      expect(outcomes(keyed("#{name}/s", key: newer))).to all(eq(%w[updated unchanged]))
    end

    it 'keeps its Secret from purge and removal' do
      environment['TAUTLINE_OWNER'] = unique('owner')
      secrets = [name, "#{name}-spare"].to_h { |title| [title, { string_data: { userID: 'admin', userKey: key } }] }
      expect(tautline_apply({ kubernetes_secret: secrets })).to exit_with(2)
      purge = "resources { 'kubernetes_secret': purge => true }"
      expect(puppet_apply(manifest(keyed(name, [name])) + purge, '--noop'))
        .to exit_with(0, "default/#{name}-spare]").without("default/#{name}]")
      removal = keyed(name, [name]).merge(kubernetes_secret: { name => { ensure: 'absent' } })
      expect(tautline_apply(removal)).to exit_with(6, 'which is declared present')
      expect(entries).to include('userKey' => key)
    end

    it 'has one user' do
      differing = keyed(name, [name], user: 'a')[type].merge(keyed(name, [other], user: 'b')[type])
      expect(tautline_apply({ type => differing })).to exit_with(4, 'another value')
    end

    it 'displaces no other value' do
      tautline_apply({ kubernetes_secret: { name => { string_data: { key: 'precious' } } } })
      expect(tautline_apply(keyed(name, [name]))).to exit_with(4, 'a Secret of its own')
      expect(tautline_apply(keyed(name, [name], driver: 'in-tree'))).to exit_with(4, 'holds another value', 'force')
      expect(entries).to eq('key' => 'precious')
    end

    it "leaves a hand-made Secret with another user's key, or with a value that is no key" do
      theirs = { userID: 'other', userKey: newer }
      cluster.create(File.dirname(secret_path), metadata: { name: name }, stringData: theirs)
      expect(tautline_apply(keyed(name, [name], key: nil))).to exit_with(2)
      expect(tautline_apply(keyed(name, [name], user: 'kube'))).to exit_with(4, 'holds another value')

      cluster.patch(secret_path, stringData: { userKey: 'precious' })
      expect(puppet_apply(volume(ensure: 'absent'))).to exit_with(2, "holds more than a volume's key")
      expect(entries).to eq('userID' => 'other', 'userKey' => 'precious')
    end

    it "locks out no volume of another user, which the run doesn't declare" do
      { 'csi' => name, 'in-tree' => "#{name}-in-tree" }.each do |driver, secret|
        expect(tautline_apply(keyed(secret, [secret], driver: driver, user: 'a'))).to exit_with(2)
        expect(tautline_apply(keyed(secret, [other], driver: driver, user: 'b', key: newer)))
          .to exit_with(4, "has the key of another user, for the volume '#{secret}'")
      end
      expect(entries).to eq('userID' => 'a', 'userKey' => key)
      installed << "#{secret_path}-in-tree"
    end
  end

  context 'on a cluster that has the in-tree driver' do
    before { pretend_in_tree_works }

    it 'cuts a Secret of two entries down to the key' do
      tautline_apply({ kubernetes_secret: { name => { string_data: { userID: 'kube', userKey: key } } } })
      expect(puppet_apply(volume)).to exit_with(2)
      expect(entries).to eq('key' => key)
      expect(puppet_apply(volume)).to be_quiet
    end

    it 'changes the Secret only once a move has deleted the old volume' do
      puppet_apply(volume)
      await_bound
      expect(puppet_apply(volume(driver: 'csi'))).to exit_with(4, "can't change driver")
      expect(entries).to eq('key' => key)

      writes = cluster.writes { expect(puppet_apply(volume(driver: 'csi', replace: true))).to exit_with(2) }
      expect(writes.join("\n")).to match(%r{^delete \S*volumes/#{name}$.*^patch #{secret_path}.*^create \S*volumes}m)
      expect(entries).to eq('userID' => 'kube', 'userKey' => key)
      expect(puppet_apply(volume)).to be_quiet
    end

    it 'moves no volume whose Secret another in-tree volume needs' do
      puppet_apply(volume + volume(other))
      moved = volume(driver: 'csi', replace: true) + volume(other)
      expect(puppet_apply(moved)).to exit_with(4, "volume '#{other}' uses Secret default/#{name} under the other")
      expect(entries).to eq('key' => key)
    end
  end

  it 'shares a Secret until the last volume is absent' do
    expect(puppet_apply(volume + volume(other))).to exit_with(2)
    expect(puppet_apply(volume + volume(other))).to be_quiet
    expect(puppet_apply(volume + volume(other, key: newer))).to exit_with(4, "gives Secret default/#{name} another")

    expect(puppet_apply(volume(ensure: 'absent', force: true))).to exit_with(2)
    expect([live, entries]).to match([nil, include('userKey')])
    expect(puppet_apply(volume(ensure: 'absent') + volume(other))).to be_quiet

    cluster.kubectl('patch', 'secret', name, '-p', JSON.generate(stringData: { encryptionPassphrase: 'precious' }))
    expect(puppet_apply(volume(other, ensure: 'absent'))).to exit_with(2, "holds more than a volume's key")
    expect([live(other), entries]).to match([nil, include('encryptionPassphrase' => 'precious')])
    cluster.kubectl('patch', 'secret', name, '-p', JSON.generate(data: { encryptionPassphrase: nil }))
    expect(puppet_apply(volume(ensure: 'absent') + volume(other, ensure: 'absent'))).to exit_with(2)
    expect(cluster.get(secret_path)).to be_nil
  end

  it 'binds a read-only device to its claim' do
    expect(puppet_apply(volume(read_only: true, volume_mode: 'Block'))).to exit_with(2)
    await_bound
    expect(live['spec']['accessModes']).to eq(['ReadOnlyMany'])
  end
end
