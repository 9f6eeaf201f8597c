# frozen_string_literal: true

# spec/mount shows on a real kubelet what these settings do.
RSpec.describe 'a read-only RBD volume' do
  include_context 'with RBD volumes'
  include_context 'with ceph-csi'

  before { install_ceph_csi }

  def expect_quiet(attributes)
    expect(cluster.writes { expect(tautline_apply(declare(attributes))).to exit_with(0) }).to be_empty
  end

  def second_writer
    tautline_apply({ type => { "#{name}-2" => source } }, '--noop')
  end

  # A volume that is marked read-only, with nothing to enforce it.
  def create_unenforced(driver, **spec)
    rbd = source.slice(:monitors, :image, :pool).merge(secretRef: { name: 'ceph' }, readOnly: true)
    create_volume(spec.merge(driver == 'csi' ? { csi: static_csi(name).merge(readOnly: true) } : { rbd: rbd }))
  end

  %w[csi in-tree].each do |driver|
    context "under #{driver}" do
      let(:reader) { { driver: driver, read_only: true } }
      let(:implied) { driver == 'csi' ? %w[ro norecovery] : ['ro'] }
      let(:beside_a_reader) { driver == 'csi' ? exit_with(4, 'reads the image', 'clone_of') : exit_with(2) }

      it 'is mounted ro, which is no drift against mount_options' do
        expect(tautline_apply(declare(reader.merge(mount_options: ['noatime'])))).to exit_with(2)
        expect(live['spec']['mountOptions']).to eq(['noatime', *implied])
        [['noatime'], %w[ro noatime], nil].each { |options| expect_quiet(reader.merge(mount_options: options)) }
        expect(tautline('get', type, name).json.first).to include('read_only' => true, 'mount_options' => ['noatime'])

        expect(tautline_apply(declare(mount_options: []))).to exit_with(2)
        expect(live['spec']['mountOptions']).to eq(implied)
        expect(tautline_apply(declare(mount_options: ['noatime,rw']))).to exit_with(4, 'option rw would let pods write')
        expect(second_writer).to beside_a_reader
      end

      it 'loses ro when it is replaced by a writable one' do
        tautline_apply(declare(reader.merge(mount_options: ['noatime'])))
        expect(tautline_apply(declare(read_only: false, replace: true))).to exit_with(2)
        expect(live['spec']).to include('mountOptions' => ['noatime'], 'accessModes' => ['ReadWriteOnce'])
      end

      it 'counts as a writer until it is mended in place' do
        uid = create_unenforced(driver)['metadata']['uid']
        bind
        expect(second_writer).to exit_with(4, 'already writes')
        expect(tautline('doctor')).to exit_with(0, 'is marked readOnly, but pods can write')
        expect(tautline('get', type, name).json.first).to include('read_only' => false)
        expect_quiet(read_only: false)

        expect(puppet_apply(manifest(declare(reader)))).to exit_with(2, 'read_only: changed false to true')
        expect(live).to include('metadata' => include('uid' => uid), 'spec' => include('mountOptions' => implied))
        expect_quiet(reader)
        expect(second_writer).to beside_a_reader
      end
    end
  end

  it 'is a reader by ReadOnlyMany alone only under ceph-csi' do
    tautline_apply(declare(access_modes: ['ReadOnlyMany'], driver: 'in-tree'))
    expect(second_writer).to exit_with(4, 'already writes')
    tautline_apply(declare(driver: 'csi', replace: true))
    expect(live['spec']['mountOptions']).to eq(['norecovery'])
    expect(second_writer).to exit_with(4, 'reads the image')
  end

  it 'is ReadOnlyMany first under ceph-csi, and still binds a claim for ReadWriteOnce' do
    reader = { read_only: true, access_modes: ['ReadWriteOnce'] }
    expect(tautline_apply(declare(reader))).to exit_with(2)
    expect(live['spec']['accessModes']).to eq(%w[ReadOnlyMany ReadWriteOnce])
    bind
    expect_quiet(reader)

    cluster.kubectl('patch', 'pv', name, '-p', '{"spec": {"accessModes": ["ReadWriteOnce"], "mountOptions": ["ro"]}}')
    expect(puppet_apply(manifest(declare(reader)))).to exit_with(2, 'ReadOnlyMany', 'norecovery')
    expect_quiet(reader)
  end

  it 'is adopted as it is, and completed once it grows' do
    create_unenforced('csi', mountOptions: ['ro'])
    expect(tautline_apply(declare(read_only: true, labels: { team: 'shop' }))).to exit_with(2)
    expect(live['spec']).to include('accessModes' => ['ReadWriteOnce'], 'mountOptions' => ['ro'])
    expect(tautline_apply(declare(read_only: true, capacity: '2Gi'))).to exit_with(2, 'access_modes')
    expect(live['spec']).to include('accessModes' => start_with('ReadOnlyMany'), 'mountOptions' => %w[ro norecovery])
  end

  context 'beside another volume of its image, under ceph-csi' do
    let(:other) { "#{name}-2" }

    def pair(one, two, **common)
      { type => { name => source.merge(one, common), other => source.merge(two, common) } }
    end

    def outcomes(resources, *options)
      tautline_apply(resources, *options).json.map { |report| report['outcome'] }
    end

    it 'is refused in one run, in either order, and may stand beside a reader that stays one' do
      [{ read_only: true }, {}].permutation do |one, two|
        expect(outcomes(pair(one, two, volume_mode: 'Block'), '--noop')).to eq(%w[created failed])
      end
      expect(outcomes(pair({}, {}, read_only: true))).to eq(%w[created created])
      expect(tautline_apply(declare(read_only: false, replace: true, force: true))).to exit_with(4, 'reads the image')
    end

    it 'keeps an in-tree reader from moving there beside a writer' do
      expect(tautline_apply(pair({ read_only: true }, {}, driver: 'in-tree'))).to exit_with(2)
      expect(outcomes(pair({}, {}, driver: 'csi', replace: true))).to eq(%w[failed replaced])
    end

    it 'is warned of where it stands, and two writers can become readers only together' do
      create_unenforced('csi')
      create_volume({ csi: static_csi(other, migration: 'true', imageName: name).merge(readOnly: true) }, volume: other)
      expect(tautline_apply(declare(read_only: true))).to exit_with(4, 'already writes')
      expect(outcomes(pair({}, {}, read_only: true))).to eq(%w[updated updated])

      cluster.kubectl('patch', 'pv', other, '-p', '{"spec": {"accessModes": ["ReadWriteOnce"], "mountOptions": null}}')
      expect(tautline_apply(declare)).to exit_with(0, "volume '#{name}' reads the image kube/#{name} that '#{other}'")
    end
  end

  it "can't become a second writer by dropping ro" do
    writer = source.merge(driver: 'in-tree')
    tautline_apply({ type => { name => writer.merge(mount_options: ['ro']), "#{name}-2" => writer } })
    expect(tautline_apply(declare(mount_options: []))).to exit_with(4, 'already writes')
  end

  context 'as a Block device' do
    let(:device) { { read_only: true, volume_mode: 'Block' } }

    it 'is ReadOnlyMany under ceph-csi, and refused otherwise' do
      expect(tautline_apply(declare(device.merge(driver: 'in-tree')))).to exit_with(4, 'Use driver => csi')
      once = declare(device.merge(access_modes: ['ReadWriteOnce']))
      expect(tautline_apply(once)).to exit_with(4, "Declare access_modes => ['ReadOnlyMany']")
      expect(tautline_apply(declare(device))).to exit_with(2)
      expect(live['spec']['accessModes']).to eq(['ReadOnlyMany'])
      expect(tautline_apply(once)).to exit_with(4, 'first access mode')
      expect(tautline_apply(declare(read_only: false, replace: true))).to exit_with(4, 'Declare access_modes too')
    end

    it 'is mended in place under ceph-csi' do
      create_unenforced('csi', volumeMode: 'Block')
      expect(tautline_apply(declare(device))).to exit_with(2)
      expect(live['spec']['accessModes']).to eq(['ReadOnlyMany'])
      expect_quiet(device)
    end

    it 'fails in-tree until it moves' do
      create_unenforced('in-tree', volumeMode: 'Block')
      expect(tautline_apply(declare(device))).to exit_with(4, "can't keep a Block volume read-only")
      expect(tautline_apply(declare(device.merge(driver: 'csi', replace: true)))).to exit_with(2)
      expect(live['spec']).to include('csi', 'accessModes' => ['ReadOnlyMany'])
    end
  end
end
