# frozen_string_literal: true

RSpec.describe 'the owners of a ceph_rbd_image' do
  include_context 'with Ceph'

  let(:purge) { "resources { 'ceph_rbd_image': purge => true }" }
  let(:owners) { Array.new(2) { unique('owner') } }

  def declare(names, **attributes)
    { ceph_rbd_image: names.to_h { |name| ["#{pool}/#{name}", { size: '1Mi', **attributes }] } }
  end

  def as(index)
    environment['TAUTLINE_OWNER'] = owners[index]
  end

  def trashed
    trash.map { |entry| entry['name'] }
  end

  it 'takes over what the catalog made before, stays cheap, and is purged by that owner alone' do
    declared = declare(%w[a b c d e])
    expect(tautline_apply(declared)).to exit_with(2)
    as(0)
    expect_change(declared, '"path": "owner"')
    expect(calls { expect(tautline_apply(declared)).to exit_with(0) }.size).to eq(3)
    as(1)
    expect_refusal(images("#{pool}/a", size: '2Mi'), "declared by the owner '#{owners[0]}'")
    expect_refusal(images("#{pool}/a", ensure: 'absent'), "declared by the owner '#{owners[0]}'")
    expect(puppet_apply(purge)).to be_quiet

    # Wherever it stands among the images that are its own already.
    expect(tautline_apply(declare(%w[v w x y z]))).to exit_with(2)
    expect_change(declare(%w[v w c x y z]), '"path": "owner"')
    as(0)
    expect_change(images("#{pool}/c", size: '2Mi'))
    expect(puppet_apply(purge)).to exit_with(2, "#{pool}/c stays, as others declare it too")
    expect(puppet_apply(purge)).to be_quiet
    expect(trashed).to match_array(%w[a b d e])
    as(1)
    expect(puppet_apply(purge + manifest(declare(%w[v w x y z])))).to exit_with(2, "#{pool}/c]/ensure: removed")
  end

  it "stand in the way of another's removing its snapshot, or restoring it" do
    as(0)
    expect(tautline_apply(declare(['db']).merge(snapshots("#{image}@s")))).to exit_with(2)
    expect_refusal(snapshots("#{image}@s", ensure: 'absent', owner: 'other'), "declared by the owner '#{owners[0]}'")
    expect(tautline_apply(images(ensure: 'absent', force: true))).to exit_with(2)
    expect_refusal(images(restore: true, owner: 'other'), "declared by the owner '#{owners[0]}'")
    expect_refusal(images(clone_of: "#{pool}/other@s", restore: true, replace: true), "can't change clone_of")
    expect_change(images(restore: true))
    expect_change(snapshots("#{image}@s", ensure: 'absent'))
  end

  it 'neither make anew nor purge an image that was renamed by hand, until it is declared by its new name' do
    as(0)
    expect(tautline_apply(declare(['db']))).to exit_with(2)
    ceph.rbd('rename', image, "#{pool}/moved")
    expect(puppet_apply(purge + manifest(declare(['db'])))).to exit_with(4, "has been renamed to #{pool}/moved")
    expect(tautline_apply(declare(['moved']))).to exit_with(0)
    expect(puppet_apply(purge + manifest(declare(['db'])))).to exit_with(2, "#{pool}/moved]/ensure: removed")
  end

  it 'purge only what Tautline made, though clones and copies inherit the record' do
    as(0)
    ceph.rbd('create', '--size=1M', "#{pool}/adopted")
    expect(tautline_apply(declare(%w[db kept old adopted]))).to exit_with(2)
    ceph.rbd('create', '--size=1M', "#{pool}/theirs")
    ceph.rbd('cp', "#{pool}/old", "#{pool}/copy")
    ceph.rbd('snap', 'create', "#{image}@s")
    ceph.rbd('clone', '--rbd-default-clone-format=2', "#{image}@s", "#{pool}/clone")
    expect(ceph.query('image-meta', 'list', "#{pool}/copy")).to include('tautline/record')
    expect_refusal(images("#{pool}/adopted", ensure: 'absent', owner: 'other'), 'declared by the owner')

    expect(puppet_apply(purge + manifest(declare(%w[db kept]))))
      .to exit_with(2, "#{pool}/old]/ensure: removed", "#{pool}/adopted stays, as Tautline didn't create it")
    expect(ceph.query('ls', pool)).to contain_exactly('db', 'kept', 'theirs', 'copy', 'clone', 'adopted')
    expect(trashed).to eq(['old'])
  end

  it "find what an earlier release made by one scan, and then run no program for others' images" do
    as(0)
    others = (1..22).map { |number| "other#{number}" }
    (others + ['db']).each { |name| ceph.rbd('create', '--size=1M', "#{pool}/#{name}") }
    record = JSON.generate(id: info['id'], created: true, owner: owners[0])
    ceph.rbd('image-meta', 'set', image, 'tautline/record', record)
    expect(writes { expect(puppet_apply(purge, '--noop')).to exit_with(0, "#{image}]/ensure") }).to be_empty
    expect(puppet_apply(purge)).to exit_with(2, "#{image}]/ensure: removed")

    made = command_lines { expect(tautline_apply(declare(['new']))).to exit_with(2) }
    expect(made.grep(/\Arbd .* 'ls'/).grep_v(/'trash'/)).to be_empty
    expect(calls { expect(puppet_apply(purge)).to exit_with(2) }.grep(/other/)).to be_empty
    expect(trashed).to match_array(%w[db new])
  end
end
