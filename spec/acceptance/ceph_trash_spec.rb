# frozen_string_literal: true

require 'time'

RSpec.describe 'the removal of a ceph_rbd_image' do
  include_context 'with Ceph'

  let(:removal) { images(ensure: 'absent') }

  before { ceph.import(image, data) }

  def days_left(entry)
    (Time.parse("#{entry['status'].delete_prefix('protected until ')} UTC") - Time.now) / 86_400
  end

  it 'moves it to the trash for a week, in any time zone, where a purge spares it' do
    environment['TZ'] = 'Asia/Tokyo'
    expect_change(removal, 'for 7 days', 'nobody was asked')
    ceph.rbd('trash', 'purge', pool)
    expect(trash.map { |entry| days_left(entry) }).to match([be_within(0.01).of(7)])
  end

  it "never empties the trash, which holds other people's images too" do
    ceph.rbd('create', '--size=1M', "#{pool}/theirs")
    ceph.rbd('trash', 'mv', "#{pool}/theirs")
    expect(writes { expect(tautline_apply(images(ensure: 'absent', trash_days: 0))).to exit_with(2) })
      .to eq(["rbd trash mv #{image}"])
    expect_no_change(images(ensure: 'absent', trash_days: 0))
    expect(trash.map { |entry| entry['name'] }).to contain_exactly('db', 'theirs')
  end

  it 'takes force while something has it open, though Ceph would not object' do
    ceph.watching(image) do
      expect_refusal(removal, 'it is open at the watcher 127.0.0.1', 'force => true')
      expect(tautline_apply(images(ensure: 'absent', force: true))).to exit_with(2)
    end
  end

  it 'takes none for a lock that a dead client left' do
    ceph.rbd('feature', 'disable', image, 'object-map', 'exclusive-lock')
    ceph.rbd('lock', 'add', image, 'kubelet_lock_magic_node')
    expect_change(removal)
  end

  context 'with a protected snapshot' do
    before { %w[create protect].each { |verb| ceph.rbd('snap', verb, "#{image}@s") } }

    it 'takes force, and keeps the snapshot for a restore' do
      expect_refusal(removal, 'it has the snapshot s')
      expect_change(images(ensure: 'absent', force: true), "take along RBD snapshot #{image}@s")
      expect_change(images(restore: true).merge(snapshots("#{image}@s", protected: false)), '"path": "protected"')
      expect(ceph.export("#{image}@s")).to eq(data)
    end

    it 'takes force for that snapshot too, and keeps all of them if the image has to stay' do
      expect_refusal(snapshots("#{image}@s", ensure: 'absent'), 'it is protected', 'protected => false')
      ceph.rbd('snap', 'create', "#{image}@t")
      expect_refusal(removal.merge(snapshots("#{image}@t", ensure: 'absent')), 'it has the snapshot s', 'held back')
      both = { "#{image}@s" => { ensure: 'absent', force: true }, "#{image}@t" => { ensure: 'absent' } }
      expect_change(removal.merge(ceph_rbd_snapshot: both))
    end

    it 'is refused, even with force, while the snapshot is declared' do
      expect_refusal(images(ensure: 'absent', force: true).merge(snapshots("#{image}@s")), 'declared present')
    end
  end

  it 'takes force for a clone whose snapshot is hidden' do
    ceph.rbd('snap', 'create', "#{image}@s")
    ceph.rbd('clone', '--rbd-default-clone-format=2', "#{image}@s", "#{pool}/copy")
    ceph.rbd('snap', 'rm', "#{image}@s")
    expect_refusal(removal, "it has the clone #{pool}/copy")
  end

  it "takes force for a group's member, and then takes it out of the group" do
    ceph.rbd('group', 'create', "#{pool}/shop")
    ceph.rbd('group', 'image', 'add', "#{pool}/shop", image)
    expect_refusal(removal, "missing from the snapshots of the group #{pool}/shop")
    expect_change(images(ensure: 'absent', force: true), 'out of the group')
    expect(ceph.query('group', 'image', 'ls', "#{pool}/shop")).to be_empty
  end

  it 'takes force to end mirroring by any route, and never writes to a copy that is not primary' do
    ceph.rbd('feature', 'enable', image, 'journaling')
    ceph.rbd('mirror', 'pool', 'enable', pool, 'pool')
    plain = images(features: info['features'] - ['journaling'])
    [removal, plain, images(object_size: '1Mi', replace: true)].each { |it| expect_refusal(it, 'the peer delete') }
    ceph.rbd('mirror', 'pool', 'enable', pool, 'image')
    expect_refusal(plain, "doesn't let journaling go")
    ceph.rbd('mirror', 'image', 'demote', image)
    [images(ensure: 'absent', force: true), images(size: '2Mi'), snapshots("#{image}@s")].each do |declared|
      expect_refusal(declared, 'non-primary copy')
    end
    expect_change(images(size: '1Mi', owner: 'a'))
  end

  it 'leaves both names alone during a migration, so that it can be aborted' do
    ceph.rbd('migration', 'prepare', image, "#{pool}/moved")
    [{}, { restore: true }, { restore: false, force: true }].each do |attributes|
      expect_refusal(images(size: '1Mi', **attributes), 'it is being migrated')
    end
    expect_refusal(images("#{pool}/moved", ensure: 'absent', force: true), 'it is being migrated')
    ceph.rbd('migration', 'abort', "#{pool}/moved")
    expect(ceph.export(image)).to eq(data)
  end

  describe 'and its declaration afterwards' do
    before { expect(tautline_apply(removal)).to exit_with(2) }

    it 'is refused, not made blank' do
      expect_refusal(images(size: '1Mi'), 'the trash holds an image of this name', trash.first['id'], 'restore => true')
    end

    it 'brings it back with restore => true, and up to date' do
      expect_change(images(size: '2Mi', metadata: { a: 'b' }, restore: true), 'from the trash')
      expect(ceph.export(image)).to eq(data + ("\0" * data.size).b)
      expect(trash).to be_empty
    end

    it 'leaves it in the trash if it could not become what is declared' do
      expect_refusal(images(size: '4Ki', restore: true), 'refusing to shrink')
      expect_refusal(images(object_size: '4Ki', restore: true), "can't change object_size")
    end

    it 'makes a new one with restore => false, and then restores the later of the two' do
      expect_change(images(size: '2Mi', restore: false))
      expect(ceph.export(image).count("\0")).to eq(2 << 20)
      later = info['id']
      sleep 1
      expect(tautline_apply(removal)).to exit_with(2)
      expect_change(images(restore: true), 'stay in the trash')
      expect(info['id']).to eq(later)
      expect(trash.size).to eq(1)
    end

    it 'is not restored in place of a later image that went another way' do
      expect(tautline_apply(images(size: '1Mi', restore: false))).to exit_with(2)
      ceph.rbd('rename', image, "#{pool}/moved")
      expect_refusal(images(size: '1Mi'), "has been renamed to #{pool}/moved")
      ceph.rbd('rm', "#{pool}/moved")
      expect_refusal(images(restore: true), 'this would be older data')
    end

    it 'is restored though an earlier image was renamed by hand, and made way for it' do
      expect(tautline_apply(images(restore: true, owner: 'a'))).to exit_with(2)
      ceph.rbd('rename', image, "#{pool}/old")
      [{ size: '2Mi', restore: false }, { ensure: 'absent' }, { restore: true }].each do |attributes|
        expect(tautline_apply(images(owner: 'a', **attributes))).to exit_with(2)
      end
      expect(info['size']).to eq(2 << 20)
    end

    it 'fails if there is nothing to restore' do
      expect_refusal(images("#{pool}/other", size: '1Mi', restore: true, force: true), 'the trash holds no')
    end
  end

  describe 'as part of a replacement' do
    let(:replacement) { images(object_size: '1Mi', replace: true) }

    it 'takes replace, keeps what is not declared, and leaves the data in the trash' do
      encryption = %w[rbd.csi.ceph.com/encrypted .rbd.csi.ceph.com/dek csi.storage.k8s.io/pv/name]
      ['theirs', *encryption].each { |key| ceph.rbd('image-meta', 'set', image, key, 'x') }
      old = info
      expect(tautline('get', 'ceph_rbd_image', image).json.first['metadata']).to eq('theirs' => 'x')
      expect_refusal(images(object_size: '1Mi', replace: true, metadata: { encryption[0] => 'x' }), "doesn't have")
      expect_refusal(images(object_size: '1Mi'), 'object_size from "4Mi" to "1Mi"', 'replace => true')
      ceph.watching(image) { expect_refusal(replacement, 'watcher') }
      expect_change(replacement, 'WITHOUT ITS DATA')
      expect(info).to include(old.slice('size', 'features')).and include('object_size' => 1 << 20)
      expect(ceph.query('image-meta', 'list', image)).to match('theirs' => 'x', 'tautline/record' => anything)
      ceph.rbd('trash', 'restore', '--image=old', "#{pool}/#{old['id']}")
      expect(ceph.export("#{pool}/old")).to eq(data)
    end
  end
end
