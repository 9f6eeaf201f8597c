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

      it 'is mounted ro, which is no drift against mount_options' do
        expect(tautline_apply(declare(reader.merge(mount_options: ['noatime'])))).to exit_with(2)
        expect(live['spec']['mountOptions']).to eq(%w[noatime ro])
        [['noatime'], %w[ro noatime], nil].each { |options| expect_quiet(reader.merge(mount_options: options)) }
        expect(tautline('get', type, name).json.first).to include('read_only' => true, 'mount_options' => ['noatime'])

        expect(tautline_apply(declare(mount_options: []))).to exit_with(2)
        expect(live['spec']['mountOptions']).to eq(['ro'])
        expect(tautline_apply(declare(mount_options: ['noatime,rw']))).to exit_with(4, 'option rw would let pods write')
        expect(second_writer).to exit_with(2)
      end

      it 'loses ro when it is replaced by a writable one' do
        tautline_apply(declare(reader.merge(mount_options: ['noatime'])))
        expect(tautline_apply(declare(read_only: false, replace: true))).to exit_with(2)
        expect(live['spec']['mountOptions']).to eq(['noatime'])
      end

      it 'counts as a writer until it is mended in place' do
        uid = create_unenforced(driver)['metadata']['uid']
        bind
        expect(second_writer).to exit_with(4, 'already writes')
        expect(tautline('doctor')).to exit_with(0, 'is marked readOnly, but pods can write')
        expect(tautline('get', type, name).json.first).to include('read_only' => false)
        expect_quiet(read_only: false)

        expect(puppet_apply(manifest(declare(reader)))).to exit_with(2, 'read_only: changed false to true')
        expect(live).to include('metadata' => include('uid' => uid), 'spec' => include('mountOptions' => ['ro']))
        expect_quiet(reader)
        expect(second_writer).to exit_with(2)
      end
    end
  end

  it 'is a reader by ReadOnlyMany alone only under ceph-csi' do
    tautline_apply(declare(access_modes: ['ReadOnlyMany'], driver: 'in-tree'))
    expect(second_writer).to exit_with(4, 'already writes')
    tautline_apply(declare(driver: 'csi', replace: true))
    expect(second_writer).to exit_with(2)
  end

  it "can't become a second writer by dropping ro" do
    tautline_apply({ type => { name => source.merge(mount_options: ['ro']), "#{name}-2" => source } })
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
