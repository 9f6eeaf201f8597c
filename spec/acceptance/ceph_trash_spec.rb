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
    expect_change(removal, 'for 7 days')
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

    it 'takes none if the same run removes the snapshot' do
      expect_change(removal.merge(snapshots("#{image}@s", ensure: 'absent')))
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
      expect_refusal(images(clone_of: "#{pool}/other@s", restore: true, replace: true), "can't change clone_of")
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

    it 'warns if there is nothing to restore' do
      expect_change(images("#{pool}/other", size: '1Mi', restore: true), 'the trash holds no')
    end
  end

  describe 'as part of a replacement' do
    let(:replacement) { images(object_size: '1Mi', replace: true) }

    it 'takes replace, keeps what is not declared, and leaves the data in the trash' do
      ceph.rbd('image-meta', 'set', image, 'theirs', 'x')
      old = info
      expect_refusal(images(object_size: '1Mi'), 'object_size from "4Mi" to "1Mi"', 'replace => true')
      ceph.watching(image) { expect_refusal(replacement, 'watcher') }
      expect_change(replacement, 'WITHOUT ITS DATA')
      expect(info).to include(old.slice('size', 'features')).and include('object_size' => 1 << 20)
      expect(ceph.query('image-meta', 'list', image)).to include('theirs' => 'x')
      ceph.rbd('trash', 'restore', '--image=old', "#{pool}/#{old['id']}")
      expect(ceph.export("#{pool}/old")).to eq(data)
    end
  end
end
