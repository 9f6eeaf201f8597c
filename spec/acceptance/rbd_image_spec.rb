# frozen_string_literal: true

RSpec.describe 'the image that a ceph-csi volume mounts' do
  include_context 'with RBD volumes'
  include_context 'with ceph-csi'

  let(:monitors) { source[:monitors] }
  let(:tenant) { { monitors: monitors, rbd: { radosNamespace: 'tenant' } } }
  let(:other) { "#{name}-2" }

  def csi(volume = name)
    live(volume)['spec']['csi']
  end

  def expect_quiet(resources)
    expect(cluster.writes { expect(puppet_apply(manifest(resources))).to be_quiet }).to be_empty
  end

  def create_in_tree(volume = name, pool: 'kube', image: volume)
    create_volume({ rbd: { monitors: monitors, image: image, pool: pool, secretRef: { name: 'ceph' } } },
                  volume: volume)
    bind(volume)
  end

  describe 'its handle' do
    let(:pair) { { type => { name => source.merge(pool: 'ssd'), other => source.merge(pool: 'hdd') } } }

    before { install_ceph_csi }

    it "is the image's name while that is free, and else one of its own" do
      # The last needs force, as the two clusters' monitors are known only by their names.
      variants = [{ pool: 'ssd' }, { pool: 'hdd' }, { cluster_id: 'other' }, { pool: 'nvme', read_only: true },
                  { force: true }]
      variants.each_with_index do |own, at|
        resources = { type => { "#{name}-#{at}" => source.merge(own) } }
        expect(tautline_apply(resources)).to exit_with(2)
        expect(tautline('get', type, "#{name}-#{at}").json.first).to include('image' => name)
        expect(tautline_apply(resources)).to have_attributes(status: 0, stderr: '')
      end
      first, *others = Array.new(5) { |at| csi("#{name}-#{at}") }
      expect(first).to include('volumeHandle' => name)
      expect(first['volumeAttributes']).not_to include('migration', 'imageName')
      expect(others.map { |field| field['volumeHandle'] }.uniq).to match([/\Atautline-#{name}-\d-\h{12}\z/] * 4)
      expect(others).to all(include('volumeAttributes' => include('migration' => 'true', 'imageName' => name)))
    end

    it 'differs between volumes that one run creates, or moves' do
      expect(tautline_apply(pair)).to exit_with(2)
      expect(csi['volumeHandle']).not_to eq(csi(other)['volumeHandle'])
      expect_quiet(pair)

      moving = %w[ssd hdd].to_h { |pool| ["#{name}-#{pool}", { driver: 'csi', replace: true }] }
      moving.each_key { |volume| create_in_tree(volume, pool: volume.split('-').last, image: 'data') }
      expect(tautline_apply({ type => moving })).to exit_with(2)
      expect(moving.keys.map { |volume| csi(volume)['volumeHandle'] }).to contain_exactly('data', /\Atautline-/)
    end

    it 'outlasts a replacement, unless that brings another image' do
      pair[type].each { |volume, attributes| tautline_apply({ type => { volume => attributes } }) }
      handle = csi(other)['volumeHandle']
      expect(tautline_apply({ type => { other => { fs_type: 'xfs', replace: true } } })).to exit_with(2)
      expect(csi(other)).to include('volumeHandle' => handle)
      expect(tautline_apply({ type => { other => { image: 'fresh', replace: true } } })).to exit_with(2)
      expect(csi(other)).to include('volumeHandle' => 'fresh', 'volumeAttributes' => not_include('imageName'))
    end

    it 'is warned of while two volumes share it, fails doctor, and is mended by replace' do
      pair[type].each { |volume, own| create_volume({ csi: static_csi(name, pool: own[:pool]) }, volume: volume) }
      claim = bind(other)
      warning = "volumes '#{name}' and '#{other}' have the same handle"
      expect(puppet_apply(manifest(pair))).to exit_with(0, /Warning: .*#{warning}/)
      expect(tautline_apply(declare(pool: 'ssd'))).to exit_with(0, warning)
      expect(tautline('doctor')).to exit_with(1, "shared-handle: volume #{name}: it shares the handle")

      pair[type][other][:replace] = true
      expect(puppet_apply(manifest(pair))).to exit_with(2, /\[#{other}\].*replaced.*volume_handle/)
      expect(csi(other)).to include('volumeHandle' => /\Atautline-/, 'volumeAttributes' => include('pool' => 'hdd'))
      expect(live(other)['spec']['claimRef']).to include('uid' => claim['metadata']['uid'])
      expect_quiet(pair)
      expect(tautline('doctor')).to exit_with(0)
    end
  end

  describe 'its RADOS namespace' do
    it 'tells two images of one name apart, and is shown' do
      install_ceph_csi({ 'main' => monitors, 'alias' => monitors + ['ceph-c'], 'tenant' => tenant })
      both = { type => { name => source, other => source.merge(cluster_id: 'tenant') } }
      expect(tautline_apply(both)).to exit_with(2)
      expect(tautline('get', type, other).json.first).to include('rados_namespace' => 'tenant', 'image' => name)
      third = { type => { "#{name}-3" => source.merge(cluster_id: 'alias') } }
      expect(tautline_apply(third)).to exit_with(4, "'#{name}' already writes to the image kube/#{name}")
    end

    it 'is never picked by monitors alone' do
      install_ceph_csi({ 'tenant' => tenant, 'main' => monitors + ['ceph-c'] })
      expect(tautline_apply(declare)).to exit_with(2)
      expect(csi['volumeAttributes']).to include('clusterID' => 'main')
    end

    it 'is warned of where the manifest names only monitors' do
      install_ceph_csi({ 'tenant' => tenant })
      create_volume({ csi: static_csi(name, clusterID: 'tenant') })
      expect(tautline_apply(declare)).to exit_with(0, "mounts kube/tenant/#{name}")
      expect_quiet(declare(cluster_id: 'tenant'))
    end

    it 'keeps an in-tree volume from moving there, also when forced' do
      install_ceph_csi({ 'tenant' => tenant })
      create_in_tree
      move = { driver: 'csi', replace: true, force: true }
      expect(tautline_apply(declare(move))).to exit_with(4, 'only entries with a RADOS namespace')
      expect(tautline_apply(declare(move.merge(cluster_id: 'tenant')))).to exit_with(4, "image kube/tenant/#{name}")
      expect(live['spec']).to include('rbd')
    end
  end

  describe 'a move' do
    let(:move) { { driver: 'csi', replace: true } }

    before do
      install_ceph_csi
      create_in_tree
    end

    it 'is refused with the ID of another cluster, or of none' do
      expect(tautline_apply(declare(move.merge(cluster_id: 'other')))).to exit_with(4, 'may be another Ceph cluster')
      expect(tautline_apply(declare(move.merge(monitors: ['ceph-z'])))).to exit_with(4, 'may be another Ceph cluster')
      misspelt = declare(move.merge(cluster_id: 'mian', force: true))
      expect(tautline_apply(misspelt)).to exit_with(4, "no cluster 'mian'", "Did you mean 'main'?")
      cluster.delete('/api/v1/namespaces/default/configmaps/ceph-csi-config')
      expect(tautline_apply(declare(move.merge(cluster_id: 'main')))).to exit_with(4, "says where cluster 'main' is")
      expect(live['spec']).to include('rbd')
    end

    it 'shows the driver and the ID that it looked up' do
      changes = tautline_apply(declare(move), '--noop').json.first['changes']
      expect(changes).to include(include('path' => 'cluster_id', 'to' => 'main'),
                                 include('path' => 'csi_driver', 'to' => 'rbd.csi.ceph.com'))
    end
  end

  describe 'a volume that someone else wrote' do
    before { install_ceph_csi }

    {
      'with a migrated handle' => ['mig_mons-1_image-2_6b', { migration: 'true', imageName: 'taken' }],
      'with another spelling of true' => ['taken', { staticVolume: '1', imageName: 'decoy' }],
      'under a renamed driver' => ['taken', { driver: 'block.example.com' }],
    }.each do |shape, (handle, attributes)|
      it "#{shape} is read as ceph-csi reads it" do
        create_volume({ csi: static_csi(handle, **attributes) }, volume: other)
        expect(tautline('get', type, other).json.first).to include('image' => 'taken', 'volume_handle' => handle)
        expect(tautline_apply(declare(image: 'taken'))).to exit_with(4, "'#{other}' already writes")
      end
    end

    it 'is noted by doctor as a second writer' do
      create_volume({ csi: static_csi(name) })
      create_volume({ rbd: { monitors: ['ceph-b:3300'], image: name, pool: 'kube' } }, volume: other)
      expect(tautline('doctor')).to exit_with(0, "it writes to the image kube/#{name} beside the volume")
    end
  end

  describe 'its driver' do
    it "is Rook's own beside plain ceph-csi, whatever its prefix and subvolume groups" do
      install_ceph_csi
      install_driver('acme.rbd.csi.ceph.com')
      install_csi_config({ 'a1b2' => { monitors: ['rook'], cephFS: { subvolumeGroup: 'csi' } }, 'rook' => ['rook'] },
                         rook: true, namespace: 'kube-system')
      expect(tautline_apply(declare(monitors: ['rook']))).to exit_with(2)
      expect(csi).to include('driver' => 'acme.rbd.csi.ceph.com', 'volumeAttributes' => include('clusterID' => 'rook'))

      install_driver('second.rbd.csi.ceph.com')
      second = source(other).merge(monitors: ['rook'])
      expect(tautline_apply({ type => { other => second } })).to exit_with(4, 'Set csi_driver')
      named = { type => { other => second.merge(csi_driver: 'second.rbd.csi.ceph.com') } }
      expect(tautline_apply(named)).to exit_with(2)
      expect(csi(other)).to include('driver' => 'second.rbd.csi.ceph.com')
      expect_quiet(named)
    end

    it 'is found under any name that the Helm chart gave it' do
      install_driver('block.example.com', labels: { app: 'ceph-csi-rbd' })
      install_csi_config({ 'main' => monitors })
      install_secret('ceph', userID: 'admin', userKey: Ceph.key_for('k'))
      expect(tautline_apply(declare)).to exit_with(2)
      expect(csi).to include('driver' => 'block.example.com')
      expect_quiet(declare)
    end
  end

  describe 'how it is mapped' do
    let(:mapping) do
      { mounter: 'rbd-nbd', map_options: %w[krbd:rxbounce nbd:try-netlink],
        image_features: %w[layering exclusive-lock journaling] }
    end

    before { install_ceph_csi }

    it 'is written, exported, kept and replaced' do
      expect(tautline_apply(declare(mapping))).to exit_with(2)
      written = { 'mounter' => 'rbd-nbd', 'mapOptions' => 'krbd:rxbounce;nbd:try-netlink',
                  'imageFeatures' => 'layering,exclusive-lock,journaling' }
      expect(csi['volumeAttributes']).to include(written)
      expect(puppet_apply(puppet('resource', type, name).printed)).to be_quiet
      expect_quiet(declare(image_features: mapping[:image_features].reverse))

      expect(tautline_apply(declare(map_options: []))).to exit_with(4, "can't change map_options")
      expect(tautline_apply(declare(map_options: [], replace: true))).to exit_with(2)
      expect(csi['volumeAttributes']).to include(written.except('mapOptions')).and not_include('mapOptions')
    end

    it 'is refused where ceph-csi would fail at the mount' do
      expect(tautline_apply(declare(mapping.merge(mounter: 'rbd')))).to exit_with(4, "Set mounter => 'rbd-nbd'")
      expect(tautline_apply(declare(image_features: ['fast-diff']))).to exit_with(4, 'needs object-map')
      expect(tautline_apply(declare(mapping.merge(driver: 'in-tree')))).to exit_with(4, 'belongs to ceph-csi')
    end

    it 'follows the first access mode, so their order counts' do
      modes = %w[ReadWriteOnce ReadOnlyMany]
      both = { type => { name => source, other => source(other).merge(driver: 'in-tree') } }
      [{ access_modes: modes }, { access_modes: modes.reverse }].each do |order|
        expect(tautline_apply(both.transform_values { |all| all.transform_values { |own| own.merge(order) } }))
          .to exit_with(2)
      end
      expect([live, live(other)].map { |volume| volume['spec']['accessModes'] }).to eq([modes.reverse, modes])
    end
  end
end
