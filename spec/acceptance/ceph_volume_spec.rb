# frozen_string_literal: true

RSpec.describe 'Ceph together with Kubernetes' do
  include_context 'with RBD volumes'
  include_context 'with ceph-csi'
  include_context 'with Ceph'

  let(:image) { "#{pool}/#{name}" }
  let(:user) { pool }
  let(:key) { Ceph.new_key }

  def volume(**attributes)
    declare(monitors: [ceph.monitor], pool: pool, user: user, capacity: '8Mi', **attributes)
  end

  def client(**attributes)
    { ceph_client: { user => { caps: { mon: 'profile rbd', osd: "profile rbd pool=#{pool}" }, **attributes } } }
  end

  def site(**attributes)
    shared = { monitors: [ceph.monitor], pool: pool, user: user, key: key, capacity: '8Mi', manage_image: true }
    manifest({ 'tautline::rbd_volume' => { name => shared.merge(attributes) } }
      .merge(client(key: key, **attributes.slice(:ensure, :key))))
  end

  def secret_key(secret)
    cluster.get("/api/v1/namespaces/default/secrets/#{secret}").dig('data', 'key').unpack1('m')
  end

  def order(run)
    run.output.scan(/(Ceph_\w+|Kubernetes_rbd\w+)\[\S+ensure: /).flatten
  end

  it 'makes the user and the image before the volume, grows both, and removes them in reverse' do
    created = puppet_apply(site)
    expect(created).to exit_with(2)
    expect(order(created)).to match([/Ceph/, /Ceph/, /Kubernetes/])
    await_bound
    expect(puppet_apply(site)).to be_quiet

    expect(puppet_apply(site(capacity: '16Mi'), '--noop')).to exit_with(0, %r{/size.*noop}, %r{/capacity.*noop})
    expect(puppet_apply(site(capacity: '16Mi'))).to exit_with(2)
    expect([info['size'], live.dig('spec', 'capacity', 'storage')]).to eq([16 << 20, '16Mi'])
    expect(puppet_apply(site(capacity: '8Mi'))).to exit_with(4, 'refusing to shrink', 'Skipping')
    expect(live.dig('spec', 'capacity', 'storage')).to eq('16Mi')

    rotated = Ceph.new_key
    rotation = Page.new('docs/rotating-keys.md', 'kube' => pool, 'db' => name, 'ceph-a:6789' => ceph.monitor,
                                                 '10Gi' => '16Mi', "lookup('ceph_key')" => "'#{rotated}'")
    expect(puppet_apply(rotation.block('puppet'), '--tags=ceph_client')).to exit_with(4, 'would lock out')
    expect(puppet_apply(rotation.block('puppet'))).to exit_with(2)
    expect([ceph.user(user)['key'], secret_key("#{name}-ceph")]).to eq([rotated, rotated])

    expect(puppet_apply(site(ensure: 'absent'), '--noop')).to exit_with(0).without('Error: /')
    removed = puppet_apply(site(ensure: 'absent'))
    expect(removed).to exit_with(2)
    expect(order(removed)).to match([/Kubernetes/, /Ceph/, /Ceph/])
    expect([live, ceph.user(user), trash.map { |entry| entry['name'] }]).to eq([nil, nil, [name]])
  end

  it 'removes them in reverse when they are declared by title alone' do
    expect_change(volume.merge(images(size: '8Mi'), client))
    absent = { ensure: 'absent' }
    expect_change({ ceph_rbd_image: { image => absent }, ceph_client: { user => absent }, type => { name => absent } })
  end

  it 'plans and applies the README and the example, on a Ceph without their pool' do
    install_ceph_csi({ 'main' => [ceph.monitor] })
    readme = Page.new('README.md', 'ceph-a:6789' => ceph.monitor)
    example = File.read(File.join(Lab::ROOT, 'examples/ceph_volume.pp')).sub(/'ceph-a.*'/, "'#{ceph.monitor}'")
    planned = %w[rbd_pool client rbd_image rbd_snapshot rbd_snapshot_policy rbd_volume_source]
              .map { |it| /_#{it}\[.*\(noop\)/ }
    expect(puppet_apply(example, '--noop')).to exit_with(0, *planned)

    write_file('db.pp', readme.block('puppet'))
    (apply, _nothing), *reports = readme.console
    expect(puppet(*apply.drop(1), '--detailed-exitcodes')).to exit_with(2)
    await_bound('db')
    taken = ceph.query('snap', 'ls', 'kube/db').first['name']
    expect(reports.map { |words, _shown| tautline(*words.drop(1), '--output=table') })
      .to match(reports.map { |_words, shown| exit_with(0, shown.sub(/tautline-auto-\S+/, taken).chomp) })

    expect(puppet_apply(example)).to exit_with(2)
    expect(puppet_apply(example)).to be_quiet
    stored = cluster.get('/api/v1/namespaces/default/secrets/shop-ceph').dig('data', 'userKey').unpack1('m')
    expect([info('kube/shop@empty')['size'], ceph.user('kube')['key']]).to eq([10 << 30, stored])
  ensure
    ceph.delete_pool('kube')
    %w[kube-system/secrets/db-ceph default/secrets/shop-ceph].each { |it| cluster.delete("/api/v1/namespaces/#{it}") }
  end

  it 'keeps an empty pool while a volume names it, and removes the two in order' do
    absent = { ceph_rbd_pool: { pool => { ensure: 'absent' } } }
    create_volume({ rbd: { monitors: [ceph.monitor], pool: pool, image: 'db' } })
    expect_refusal(absent, "it is named by the volume '#{name}'")
    expect_change(absent.merge(type => { name => { ensure: 'absent' } }))
  end

  it "moves no image while a volume's user couldn't reach its data pool or its parent" do
    other, spare = %w[pool spare].map { |prefix| unique(prefix).tap { |it| ceph.create_pool(it) } }
    ceph.import("#{other}/base", data)
    ceph.rbd('snap', 'create', "#{other}/base@s")
    ceph.rbd('clone', '--rbd-default-clone-format=2', '--data-pool', spare, "#{other}/base@s", image)
    ceph.create_user(user, pool: pool)
    create_volume({ rbd: { monitors: [ceph.monitor], pool: pool, image: name, user: user } })
    grant = lambda do |*pools|
      caps = pools.map { |it| "profile rbd pool=#{it}" }.join(',')
      ceph.ceph('auth', 'caps', "client.#{user}", 'mon', 'profile rbd', 'osd', caps)
    end

    rename = images("#{pool}/new", moved_from: image).merge(type => { name => { image: 'new' } })
    expect(tautline_apply(rename)).to exit_with(4, "wouldn't let the volume '#{name}' write in #{spare}")
    grant[pool, spare]
    expect(tautline_apply(rename)).to exit_with(4, "read its parent #{other}/base")

    grant[pool, spare, other]
    move = images("#{other}/tenant/base", moved_from: "#{other}/base", data_pool: 'rbd')
    expect(tautline_apply(move)).to exit_with(4, "its clone #{image}", "couldn't read its parent in")
    move = images("#{spare}/base", moved_from: "#{other}/base")
    create_volume({ rbd: { monitors: [ceph.monitor], pool: spare, image: 'base' } }, volume: "#{name}-early")
    expect(tautline_apply(move)).to exit_with(4, "is already named by the volume '#{name}-early'")
    expect(tautline_apply({ type => { "#{name}-early" => { ensure: 'absent' } } })).to exit_with(2)
    expect(tautline_apply(move)).to exit_with(2)
    expect(ceph.export(image)).to eq(data)
  ensure
    [other, spare].each { |it| ceph.delete_pool(it) }
  end

  describe 'a volume that its declared image does not fit' do
    def expect_no_volume(declared, text)
      expect([tautline_apply(declared, '--noop'), tautline_apply(declared)].map(&:output)).to all(include(text))
      expect(cluster.get('/api/v1/persistentvolumes')['items']).to be_empty
    end

    it 'is refused if it is larger, by the declared size or else the live one' do
      expect_no_volume(volume.merge(images(size: '4Mi')), "8Mi is more than the 4Mi of the image #{image}")
      expect_no_volume(volume(capacity: nil).merge(images), '1Gi is more than the 4Mi')
      whole = { capacity: { storage: '8Mi' }, accessModes: ['ReadWriteOnce'],
                rbd: { monitors: ['a'], pool: pool, image: name } }
      expect_no_volume({ kubernetes_persistent_volume: { name => { spec: whole } } }.merge(images), 'is more than')
    end

    it 'does not grow past it' do
      expect_change(volume(user: nil).merge(images(size: '8Mi')))
      expect_refusal(volume(user: nil, capacity: '9Mi').merge(images), '9Mi is more than the 8Mi')
    end

    it 'is refused if the kernel could not map the image, unless rbd-nbd does that' do
      journaled = images(size: '8Mi', features: %w[layering exclusive-lock journaling])
      expect_no_volume(volume.merge(journaled), "can't map the image #{image}, which has journaling")
      expect_no_volume(volume.merge(images), 'which has journaling')
      install_ceph_csi({ 'main' => [ceph.monitor] })
      expect_change(volume(user: nil, key: ceph.admin_key, mounter: 'rbd-nbd').merge(journaled))
    end

    it "is checked in the RADOS namespace of ceph-csi's cluster, and warned of an image in another" do
      install_ceph_csi({ 'main' => { monitors: [ceph.monitor], rbd: { radosNamespace: 'tenant' } } })
      csi = volume(user: nil, key: ceph.admin_key, cluster_id: 'main')
      expect_no_volume(csi.merge(images("#{pool}/tenant/#{name}", size: '4Mi')), 'is more than')
      expect_change(csi.merge(images(size: '4Mi')), 'is in another RADOS namespace')
      expect_change(images(ensure: 'absent'))
      expect_refusal(images("#{pool}/tenant/#{name}", ensure: 'absent'), 'named by the volume')
    end
  end

  describe 'what a volume names' do
    before { expect(tautline_apply(images(size: '8Mi').merge(client))).to exit_with(2) }

    it "takes force to remove, though the manifest doesn't declare that volume" do
      create_volume({ rbd: { monitors: ['outdated:6789'], pool: pool, image: name, user: user } })
      expect_refusal(images(ensure: 'absent'), "it is named by the volume '#{name}'", 'force => true')
      expect_refusal(client(ensure: 'absent'), "it is named by the volume '#{name}'")
      expect_change(images(ensure: 'absent', force: true))
    end

    it 'takes force from a target that has only Ceph, and for a volume on a snapshot of it' do
      write_targets(storage: { ceph: { conf: ceph.file('ceph.conf') } })
      create_volume({ rbd: { monitors: [ceph.monitor], pool: pool, image: "#{name}@s" } })
      ceph.rbd('snap', 'create', "#{image}@s")
      expect_refusal(snapshots("#{image}@s", ensure: 'absent'), "named by the volume '#{name}'")
      expect_refusal(images(ensure: 'absent', target: 'storage'), "'#{name}' on target 'default'")
    end

    it "outlasts a policy's keep, as all its snapshots do while a cluster can't be asked" do
      old = %w[1 2].map { |day| "tautline-auto-2020010#{day}T000000Z" }
      old.each { |snapshot| ceph.rbd('snap', 'create', "#{image}@#{snapshot}") }
      create_volume({ rbd: { monitors: [ceph.monitor], pool: pool, image: "#{name}@#{old.first}" } })
      policy = { ceph_rbd_snapshot_policy: { image => { every: '1d', keep: 1 } } }
      left = -> { ceph.query('snap', 'ls', image).map { |entry| entry['name'] } }
      expect(tautline_apply(policy, env: { 'KUBECONFIG' => write_file('broken', '{') })).to exit_with(2, 'stay for now')
      expect(left.call).to match([*old, /-auto-/])
      expect(tautline_apply(policy)).to exit_with(2)
      expect(left.call).to match([old.first, /-auto-/])
    end

    it 'takes force for an inline volume, and for one that the same run creates' do
      declared = volume.merge(images(ensure: 'absent'))
      expect([tautline_apply(declared, '--noop'), tautline_apply(declared)]).to all(exit_with(6, 'named by the volume'))
      expect(tautline_apply(volume(ensure: 'absent'))).to exit_with(2)
      pod = { containers: [{ name: 'app', image: 'app' }], restartPolicy: 'Never',
              volumes: [{ name: 'data', rbd: { monitors: ['a'], pool: pool, image: name } }] }
      install('/apis/batch/v1/namespaces/default/cronjobs', name,
              spec: { schedule: '@yearly', jobTemplate: { spec: { template: { spec: pod } } } })
      expect_refusal(images(ensure: 'absent'), "named by the volume 'default/cronjob/#{name}/data'")
    end

    it 'takes force for a volume on any other target, unless that is in another Ceph' do
      environment.delete('KUBECONFIG')
      write_targets(apps: { kubernetes: { kubeconfig: cluster.file('kubeconfig') } })
      expect(tautline_apply(volume(target: 'apps'))).to exit_with(2)
      expect_refusal(images(ensure: 'absent'), "'#{name}' on target 'apps'")
      expect_change(volume(target: 'apps', monitors: ['192.0.2.1'], replace: true, force: true))
      expect_change(volume(target: 'apps', monitors: ['192.0.2.1']).merge(images(ensure: 'absent')))
    end

    it 'counts two targets of one cluster as one, and passes over a target that says it uses no Ceph' do
      twins = { apps: { kubernetes: { kubeconfig: cluster.file('kubeconfig') } },
                narrow: { kubernetes: { kubeconfig: cluster.file('kubeconfig.limited') } } }
      far = { kubernetes: { server: "https://#{Lab.dead_address}", token: 't' } }
      write_targets(twins.merge(far: far))
      expect(tautline_apply(volume(target: 'apps'))).to exit_with(2)
      both = images(ensure: 'absent').merge(volume(target: 'apps', ensure: 'absent'))
      expect_refusal(both, "target 'far' can't be asked", 'uses_ceph')
      write_targets(twins.merge(far: far.merge(uses_ceph: ['defualt'])))
      expect_refusal(both, "no target 'defualt' has a ceph section")
      write_targets(twins.merge(far: far.merge(uses_ceph: [])))
      expect_change(both)
    end

    it 'keeps its key and caps, unless the volume still gets in' do
      secret = ->(with) { { kubernetes_secret: { "default/#{name}" => { string_data: { key: with } } } } }
      expect_change(client(key: key).merge(volume(secret_ref: { namespace: 'default', name: name }), secret[key]))
      newer = Ceph.new_key
      expect_refusal(client(key: newer), "its new key would lock out the volume '#{name}'")
      expect_refusal(client(key: newer).merge(secret[key]), 'would lock out')
      expect_refusal(client(key: key).merge(volume(key: newer, secret_ref: { namespace: 'default', name: name })),
                     'has another key')
      held_back = { kubernetes_secret: { "default/#{name}" => { string_data: { key: newer }, noop: true } } }
      expect(tautline_apply(client(key: newer).merge(held_back))).to fail_with('would lock out')
      expect_change(client(key: newer).merge(secret[newer]))
      ceph.ceph('auth', 'rm', "client.#{user}")
      expect_refusal(client, "it wouldn't have the key of the volume '#{name}'")
      expect_refusal(client(key: newer, caps: { mon: 'profile rbd' }), "its caps wouldn't let in the volume")
      expect_change(client(key: newer))

      expect_change(client(caps: { osd: 'profile rbd' }))
      expect_change(client(caps: { osd: "profile rbd pool=#{pool}" }))
      [{ osd: 'profile rbd pool=other' }, { mon: '' }].each do |caps|
        expect_refusal(client(caps: caps), "its new caps may lock out the volume '#{name}'")
      end
    end

    it "isn't taken for its namesake on another target's Ceph" do
      write_targets(other: { ceph: { conf: ceph.file('ceph.conf') } })
      mounted = volume(monitors: ['192.0.2.1'], key: key, secret_ref: { namespace: 'default', name: name })
      expect_change(mounted.merge(client(key: Ceph.new_key, target: 'other')))
    end

    it 'never becomes a blank image once the volume has been bound, without both restore => false and force' do
      expect(tautline_apply(volume(capacity: '1Gi', claim: ''))).to exit_with(2)
      ceph.rbd('rm', image)
      expect_change(images(size: '8Mi'))
      bind
      ceph.rbd('rm', image)
      [{}, { force: true }].each do |attributes|
        expect_refusal(images(size: '8Mi', **attributes), "would lack the data of the volume '#{name}'", 'set both')
      end
      cluster.delete(claim_path)
      Lab.await('the release') { live.dig('status', 'phase') == 'Released' }
      expect_refusal(images(size: '8Mi', restore: false), 'would lack the data', 'force => true')
      expect_change(images(size: '8Mi', restore: false, force: true))
    end

    it "takes force while the cluster can't be asked" do
      environment['KUBECONFIG'] = cluster.file('kubeconfig.limited')
      expect_refusal(images(ensure: 'absent'),
                     "a volume may name it, and kubernetes on target 'default' can't be asked")
      expect_refusal(images("#{pool}/new", size: '1Mi', force: true), 'a volume may expect data in it', 'set both')
    end
  end
end
