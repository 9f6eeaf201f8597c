# frozen_string_literal: true

RSpec.describe "a volume's way into Ceph" do
  include_context 'with RBD volumes'
  include_context 'with ceph-csi'
  include_context 'with Ceph'

  let(:user) { unique('kube') }
  let(:secret) { "/api/v1/namespaces/default/secrets/#{name}" }

  before { installed << secret }

  def volume(title = name, **attributes)
    { title => { monitors: [ceph.monitor], pool: pool, image: 'db', user: user, secret_ref: name }.merge(attributes) }
  end

  def errors(resources, *arguments)
    tautline_apply(resources, *arguments).json.to_h { |report| [report['title'], report.dig('error', 'message')] }
  end

  def options
    live.dig('spec', 'mountOptions')
  end

  def stored_key
    cluster.get(secret)['data'].values_at('key', 'userKey').join.unpack1('m')
  end

  it 'is tried as its user before the volume is made, and not again by a quiet run' do
    key = ceph.create_user(user, pool: pool)
    ceph.rbd('create', '--size=1', image)
    ceph.rbd('create', '--size=1', '--data-pool=rbd', "#{pool}/split")
    ceph.rbd('create', '--size=1', '--image-feature=exclusive-lock,journaling', "#{pool}/journal")
    reader = ceph.ceph('auth', 'get-or-create-key', "client.#{user}-r", 'mon', 'profile rbd',
                       'osd', "profile rbd-read-only pool=#{pool}").strip
    faults = {
      { key: 'changeme' } => 'is not a Ceph key', { key: [key].pack('m0') } => 'is not a Ceph key',
      { key: reader } => /'#{user}' (has another key|sign in)/, { user: 'kueb' } => /(no user|doesn't let) 'kueb'/,
      { user: "client.#{user}" } => "must not start with 'client.'", { image: 'bd' } => "no image #{pool}/bd",
      { user: "#{user}-r", key: reader } => "let it write in #{pool}", { image: 'split' } => 'let it write in rbd',
      { pool: 'rbd' } => /let it (write in|read the image) rbd/, { image: 'journal' } => 'has journaling'
    }
    titles = faults.keys.each_index.map { |index| "#{name}-#{index}" }
    volumes = titles.zip(faults.keys).map { |title, it| volume(title, key: key, secret_ref: title, force: true, **it) }
    expected = titles.zip(faults.values.map { |text| match(text) }).to_h
    # The first can read users. The second can only sign in as them.
    expect(cluster.writes { expect(errors({ type => volumes.reduce(:merge) })).to match(expected) }).to be_empty
    write_targets(default: { ceph: { monitors: ["v1:#{ceph.monitor}"], user: user, key: key } })
    expect(writes { expect(errors({ type => volumes.reduce(:merge) })).to match(expected) }).to be_empty
    # Neither a check nor noop tries a key of a user that it can't read, as that may be a pending one.
    site = write_file('site.yaml', JSON.generate(type => volume(user: "#{user}-r", key: reader)))
    made = command_lines do
      tautline('check', site)
      expect(tautline('apply', site, '--noop')).to exit_with(0, 'noop tries no key')
    end
    expect(made.grep(/#{user}-r/)).to all(include("'auth' 'get'")).and be_any

    # An XFS clone has its parent's UUID.
    origin = images(clone_of: "#{pool}/base@a")
    clone = ->(**rest) { origin.merge(type => volume(key: key, fs_type: 'xfs', capacity: '1Mi', **rest)) }
    expect(tautline_apply(clone.call(mount_options: ['noatime']))).to exit_with(2)
    expect([tautline_apply(clone.call(mount_options: ['noatime'])).status, options]).to eq([0, %w[noatime nouuid]])
    cluster.patch(volume_path, spec: { mountOptions: ['discard'] })
    expect([tautline_apply(clone.call).status, options]).to eq([2, %w[discard nouuid]])
    expect(calls { expect(tautline_apply({ type => volume(key: key, mount_options: ['discard']) })).to exit_with(0) })
      .to be_empty
    expect(tautline_apply({ type => volume(capacity: '2Gi') })).to exit_with(2, "its image #{image} has only 1Mi")
    expect(tautline_apply({ type => volume(key: reader) })).to exit_with(4, 'sign in')
    expect(tautline_apply({ kubernetes_secret: { name => { string_data: { key: reader } } } }))
      .to exit_with(4, "the volume #{name} uses it")
    expect(stored_key).to eq(key)
  end

  it "is not given up for monitors that lead to no Ceph, or that the kernel can't talk to" do
    key = ceph.create_user(user, pool: pool)
    %w[db inline other].each { |it| ceph.rbd('create', '--size=1', "#{pool}/#{it}") }
    template = { metadata: { labels: { app: name } }, spec: { containers: [{ name: 'app', image: 'app' }] } }
    installed << "/apis/apps/v1/namespaces/default/deployments/#{name}"
    cluster.create(File.dirname(installed.last), metadata: { name: name },
                                                 spec: { selector: { matchLabels: { app: name } }, template: template })
    both = lambda do |*monitors|
      inline = volume("default/deployment/#{name}/data", monitors: monitors, image: 'inline', mount_path: '/data')
      { type => volume(monitors: monitors, key: key, replace: true).merge(inline) }
    end
    expect(tautline_apply(both.call(ceph.monitor, '127.0.0.9:1'))).to exit_with(2)
    expect(errors(both.call('127.0.0.9:1')).values).to match([/no target's Ceph has the monitors 127.0.0.9:1/] * 2)
    newer = File.read(ceph.file('monitor.v2')).strip
    site = both.call(newer).tap { |it| it[type].merge!(volume("#{name}-2", monitors: [newer], image: 'other')) }
    expect(errors(site, '--noop').values).to match([/the monitors #{newer} only msgr2/] * 3)
    expect(tautline_apply(both.call(ceph.monitor)).json.map { |it| it['outcome'] }).to eq(%w[replaced updated])
  end

  it 'admits no second writer, though the two have no monitor of their Ceph in common' do
    key = ceph.create_user(user, pool: pool)
    ceph.rbd('create', '--size=1', image)
    newer = File.read(ceph.file('monitor.v2')).strip
    install_ceph_csi({ 'main' => [newer] })
    first = volume(key: key, driver: 'csi', monitors: [newer])
    second = volume("#{name}-2", key: key, secret_ref: "#{name}-2", driver: 'in-tree')
    expect(errors({ type => first.merge(second) }, '--noop').values).to contain_exactly(nil, /already writes/)
    expect(tautline_apply({ type => first })).to exit_with(2)
    expect(tautline_apply({ type => second }, '--force')).to exit_with(4, "'#{name}' already writes")
  end

  it 'is tried for inline volumes and whole objects, and only at a configured cluster' do
    rbd = { monitors: [ceph.monitor], pool: pool, image: 'db' }
    pod = { containers: [{ name: 'app', image: 'app' }], volumes: [{ name: 'data', rbd: rbd }] }
    whole = { capacity: { storage: '1Gi' }, accessModes: ['ReadWriteOnce'], rbd: rbd.merge(image: 'other') }
    objects = { kubernetes_pod: { name => { spec: pod } },
                kubernetes_persistent_volume: { "#{name}-2" => { spec: whole } } }
    expect(errors(objects).values).to match([/no image/] * 2)

    raw = whole.except(:rbd).merge(csi: static_csi('db', pool: pool, staticVolume: 'false'))
    expect(errors({ kubernetes_persistent_volume: { name => { spec: raw } } }).values).to match([/isn't static/])

    TCPServer.open('127.0.0.1', 0) do |stranger|
      elsewhere = volume(monitors: ["127.0.0.1:#{stranger.addr[1]}"]).merge(volume("#{name}-3", monitors: ['z'],
                                                                                                image: 'z'))
      expect(tautline_apply({ type => elsewhere })).to exit_with(2, "can't mount if its cluster is the Ceph of target")
      expect(stranger.accept_nonblock(exception: false)).to eq(:wait_readable)
    end
    intercept("echo 'rbd: broken' >&2; exit 5")
    expect(tautline_apply({ type => volume("#{name}-4", image: 'a') })).to exit_with(4, "can't be asked", 'force')
  end

  it "may lead to a policy's snapshot, which therefore stays while workloads can't be listed" do
    ceph.rbd('create', '--size=1', image)
    ceph.rbd('snap', 'create', "#{image}@tautline-auto-20200101T000000Z")
    proxy_cluster { |request| :forbidden if request.path.start_with?('/apis/apps/v1/deployments') }
    policy = { ceph_rbd_snapshot_policy: { image => { every: '1d', keep: 1 } } }
    expect([tautline_apply(policy), ceph.query('snap', 'ls', image).size]).to match([exit_with(2, 'stay for now'), 2])
  end

  it 'stays open for StorageClasses and CephFS volumes, whose Secret gets no key that its user is refused' do
    key = ceph.create_user(user, pool: pool)
    newer = Ceph.new_key
    install_secret(name, userID: user, userKey: key)
    install_csi_config({ 'main' => [ceph.monitor] })
    login = { 'csi.storage.k8s.io/provisioner-secret-name': name,
              'csi.storage.k8s.io/provisioner-secret-namespace': 'default' }
    install('/apis/storage.k8s.io/v1/storageclasses', name,
            provisioner: 'rbd.csi.ceph.com', parameters: { clusterID: 'main', pool: pool, **login })
    files = { capacity: { storage: '1Gi' }, accessModes: ['ReadWriteMany'],
              cephfs: { monitors: [ceph.monitor], user: user } }
    install('/api/v1/persistentvolumes', "#{name}-fs", spec: files)
    expect(tautline_apply({ ceph_client: { user => { ensure: 'absent' } } }))
      .to exit_with(4, "'#{name}' (a StorageClass)", "'#{name}-fs'")

    site = { kubernetes_secret: { name => { string_data: { userID: user, userKey: newer } } },
             ceph_client: { user => { key: newer } } }
    expect(errors(site)).to match(name => /StorageClass\) uses it.*has another key/, user => /lock out.* '#{name}-fs'/)
    expect([ceph.user(user)['key'], stored_key]).to eq([key, key])
    cluster.delete("/api/v1/persistentvolumes/#{name}-fs")
    Lab.await('the volume to go') { cluster.get("/api/v1/persistentvolumes/#{name}-fs").nil? }
    expect(tautline_apply(site)).to exit_with(2)
    expect([ceph.user(user)['key'], stored_key]).to eq([newer, newer])
  end

  it 'takes the key from Ceph, and follows a rotation there, with no key in any catalog or output' do
    install_ceph_csi({ 'main' => [ceph.monitor] })
    client = { caps: { mon: 'profile rbd', osd: "profile rbd pool=#{pool}" } }
    volumes = [name, "#{name}-2"].map { |it| volume(it, image: it, user: nil, key_from: user) }.reduce(:merge)
    site = { ceph_client: { user => client }, type => volumes,
             ceph_rbd_image: volumes.keys.to_h { |it| ["#{pool}/#{it}", { size: '1Gi' }] } }
    expect(tautline_apply({ type => volumes })).to exit_with(4, "key_from: Ceph has no user '#{user}'")
    expect(tautline_apply(site.merge(ceph_client: { user => { caps: { mon: 'profile rbd' } } }), '--noop'))
      .to exit_with(6, "don't let it write")
    expect(tautline_apply(site, '--noop')).to exit_with(2)
    runs = [puppet_apply(manifest(site), '--debug')]
    expect([runs.last, stored_key]).to match([exit_with(2), first = ceph.user(user)['key']])
    expect(calls do
             expect(tautline_apply({ type => volumes })).to exit_with(0)
           end).to eq(["ceph auth get client.#{user}"])

    second = Ceph.new_key
    keyring = "[client.#{user}]\nkey = #{second}\n#{client[:caps].map { |it| "caps #{it.join(' = ')}\n" }.join}"
    ceph.ceph('auth', 'import', '-i', write_file('keyring', keyring))
    runs << puppet_apply(manifest(type => volumes), '--debug')
    expect([runs.last, stored_key]).to match([exit_with(2, 'changed {key => [redacted]}'), second])
    expect(runs.map(&:output).join + puppet_records).not_to include(first, second, [second].pack('m0'))

    third = Ceph.new_key
    expect_change(site.merge(ceph_client: { user => { key: third } }))
    expect(stored_key).to eq(third)
  end
end
