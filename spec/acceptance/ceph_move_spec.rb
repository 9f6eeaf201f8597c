# frozen_string_literal: true

RSpec.describe 'moving a ceph_rbd_image' do
  include_context 'with Ceph'

  let(:other) { unique('pool') }
  let(:moved) { "#{other}/tenant/new" }
  let(:newer) { 'newer'.b + data[5..] }

  before do
    ceph.create_pool(other)
    environment['TAUTLINE_OWNER'] = 'mover'
    tautline_apply(images(size: '1Mi', metadata: { tier: 'gold' }))
    ceph.write(image, data)
    ceph.rbd('snap', 'create', "#{image}@monday")
    ceph.write(image, newer)
  end

  after { ceph.delete_pool(other) }

  def move(to = moved, **attributes)
    images(to, moved_from: image, **attributes)
  end

  def index(place)
    pool, namespace = place.split('/')
    ceph.rados('--pool', pool, '--namespace', namespace.to_s, 'listomapkeys', 'tautline.index').lines(chomp: true)
  end

  def expect_whole(name)
    expect([ceph.export("#{name}@monday"), ceph.export(name)]).to eq([data, newer])
  end

  def expect_only(name)
    expect_whole(name)
    record = JSON.parse(ceph.query('image-meta', 'list', name).fetch('tautline/record'))
    expect(record).to include('id' => info(name)['id'], 'created' => true, 'owner' => 'mover')
    expect(ceph.query('trash', 'ls', '--all', pool)).to be_empty
    keys = index(File.dirname(name))
    expect(keys).to include("#{record['id']} mover #{File.basename(name)}")
    expect((keys + index(pool)).grep(/\A(arriving|committing) /)).to be_empty
  end

  # Lets each run make one write, and yields after each kill.
  def one_write_a_run(resources)
    killing_after('setomapval|rmomapkey|set|create|rename|prepare|execute|commit|abort') do
      (0..20).find { tautline_apply(resources).status.tap { |status| yield unless status } }
    end
  end

  it 'takes along its snapshots, policy, clones and owners, and keeps others from making it anew under the old name' do
    expect(tautline_apply(images(owner: 'reader'))).to exit_with(2)
    tautline_apply({ ceph_rbd_snapshot_policy: { image => { every: '1d' } } })
    ceph.rbd('clone', '--rbd-default-clone-format=2', "#{image}@monday", "#{pool}/clone")
    resources = move(size: '1Mi', metadata: { tier: 'silver' }).merge(snapshots("#{moved}@monday"))
    ceph.watching("#{pool}/clone") { expect(tautline_apply(move)).to exit_with(4, "clone #{pool}/clone: it is open") }
    expect_change(resources, "copy #{image} with its snapshots", 'held by reader too', 'silver')
    expect_only(moved)
    expect_no_change({ ceph_rbd_snapshot_policy: { moved => { every: '1d' } } })
    expect(tautline_apply(images(moved, ensure: 'absent'))).to exit_with(4, "owner 'reader'")
    expect(tautline_apply(images(size: '1Mi', owner: 'reader'))).to exit_with(4, "has been moved to #{moved}")

    expect(tautline_apply(images("#{other}/clone", moved_from: "#{pool}/clone"))).to exit_with(2)
    expect(ceph.export("#{other}/clone")).to eq(data)
    expect(tautline_apply(images(size: '1Mi', restore: false))).to exit_with(2)
    expect_no_change(move)
  end

  it 'is refused while that would lose or mislead' do
    ceph.watching(image) { expect_refusal(move(force: true), 'it is open at the watcher') }
    ceph.import("#{other}/taken", data)
    {
      move("#{other}/taken") => 'both images exist',
      images(moved, moved_from: "#{pool}/bd", size: '1Mi') => "#{pool}/bd, which it is to be moved from, doesn't exist",
      { ceph_rbd_image: { image => {}, moved => { moved_from: image } } } => 'still declared under that name',
      { ceph_rbd_image: { image => { ensure: 'absent' }, moved => { moved_from: image, size: 1 } } } => 'shrink',
      move(object_size: '1Mi', replace: true, force: true) => "can't change object_size",
      move(owner: 'stranger') => "owner 'mover'",
      { ceph_rbd_image: %w[a b].to_h { |it| ["#{pool}/#{it}", { moved_from: image }] } } => 'several images',
    }.each { |resources, cause| expect(writes { expect(tautline_apply(resources)).to exit_with(4, cause) }).to eq([]) }
    write_targets(default: { ceph: { monitors: ["v1:#{ceph.monitor}"], key: Ceph.new_key } })
    expect(tautline_apply(move)).to exit_with(4, *wrong_key('admin'))
  end

  it 'renames it under Puppet, before a purge can take it' do
    site = "#{manifest(move("#{pool}/new"))}resources { 'ceph_rbd_image': purge => true }"
    environment['TAUTLINE_OWNER'] = owner = unique('owner')
    expect(tautline_apply(images("#{pool}/own", size: '1Mi'))).to exit_with(2)
    site.sub!(image, "#{pool}/own")
    expect(puppet_apply(site, '--noop')).to exit_with(0, "rename #{pool}/own").without(/trash|Error/)
    expect(puppet_apply(site)).to exit_with(2, "#{pool}/own")
    expect(puppet_apply(site)).to be_quiet
    expect([ceph.query('ls', pool), trash]).to eq([%w[db new], []])
    expect(index(pool)).to include("#{info("#{pool}/new")['id']} #{owner} new")
  end

  { 'a rename' => [5, ->(_) { "#{pool}/new" }], 'a migration' => [12, ->(_) { moved }] }.each do |kind, (least, name)|
    it "has its data under one name after a kill at each step of #{kind}" do
      to = instance_eval(&name)
      kills = one_write_a_run(move(to)) { expect_whole(ceph.query('ls', pool).include?('db') ? image : to) }
      expect(kills).to be >= least
      expect_no_change(move(to))
      expect_only(to)
    end
  end

  it 'tells how far it has got, stops at its timeout, and is undone or finished by the next run' do
    intercept(%([[ $call != *execute* ]] || { printf '\\rImage migration: 42%% complete...' >&2; exec sleep 60; }))
    expect(puppet_apply(manifest(move(timeout: 8))))
      .to exit_with(6, /Notice: .*copying its data, 42% done/, 'stopped after 8 s', 'The next run goes on')
    intercept('')
    expect(tautline('check').json).to include(include('code' => 'interrupted', 'subject' => "image #{moved}"))
    expect(tautline_apply(images(owner: 'reader'))).to exit_with(4, "has been moved to #{moved}")
    expect(tautline_apply(images, '--noop')).to exit_with(2, 'undo its unfinished move', '"outcome": "updated"')
    ceph.rbd('snap', 'create', "#{moved}@later")
    expect(tautline_apply(images)).to exit_with(4, "snapshot #{moved}@later").without('@monday')
    %w[rm create].each { |step| ceph.rbd('snap', step, "#{moved}@monday") }
    ceph.rbd('resize', '--size=2M', moved)
    ceph.rbd('image-meta', 'set', moved, 'tier', 'silver')
    expect(tautline_apply(images)).to exit_with(4, "#{moved}@monday", 'shrink it', 'metadata key tier')
    expect(one_write_a_run(images(force: true)) { nil }).to be >= 3
    expect_only(image)

    ceph.rbd('migration', 'prepare', image, moved)
    expect { ceph.rbd('migration', 'commit', '--force', moved) }.to raise_error(/Invalid argument/)
    expect(tautline_apply(move)).to exit_with(2, 'finish its move')
    expect_only(moved)
  end

  # Leaves the move as `rbd migration prepare` does, and yields the IDs of the original and the copy.
  def prepared
    original = info['id']
    intercept('[[ $call != *"migration prepare"* ]] || { real "$@"; kill -9 $PPID; exit; }')
    expect(tautline_apply(move).status).to be_nil
    intercept('')
    yield [pool, '', original], [other, 'tenant', info(moved)['id']]
  end

  it 'never takes for the image the blank one that a killed prepare has left, and starts over' do
    prepared { |original, copy| [ceph.mark_migration(original, :preparing), ceph.mark_migration(copy, nil)] }
    expect(ceph.export(moved)).to eq("\0" * data.size)
    expect_refusal(images(moved), 'was cut short', "moved_from => '#{image}'")
    [images("#{pool}/clone", clone_of: "#{moved}@monday"), snapshots("#{moved}@monday")]
      .each { |resources| expect(tautline_apply(resources)).to exit_with(4, 'was cut short') }
    expect(tautline('rollback', "#{moved}@monday")).to exit_with(1, 'was cut short')
    ceph.write(moved, 'stray')
    expect(tautline_apply(move)).to fail_with('has been written to since')
    ceph.rbd('snap', 'rollback', "#{moved}@monday")
    within = ['-p', other, '-N', 'tenant']
    ceph.rados(*within, 'rm', ceph.rados(*within, 'ls')[/^rbd_object_map\.\h+\.\h+$/])
    expect(tautline_apply(move)).to exit_with(2)
    expect_only(moved)
  end

  it 'starts over if a killed prepare has left a clone with the original' do
    ceph.rbd('snap', 'protect', "#{image}@monday")
    ceph.rbd('clone', '--rbd-default-clone-format=1', "#{image}@monday", "#{pool}/clone")
    key = write_file('children', children_key)
    clones = ceph.rados('-p', pool, '--omap-key-file', key, 'getomapval', 'rbd_children', '-')
    intercept('[[ $call != *"migration prepare"* ]] || { real "$@"; kill -9 $PPID; exit; }')
    tautline_apply(move("#{other}/new"))
    intercept('')
    ceph.rados('-p', pool, '--omap-key-file', key, 'setomapval', 'rbd_children', stdin: clones)
    expect(tautline_apply(images("#{pool}/clone", flatten: true))).to exit_with(4, 'was cut short')
    # Without its notes, it is one that was begun by hand.
    [pool, other].each do |place|
      index(place).grep(/\A(arriving|moved) /).each { |it| ceph.rados('-p', place, 'rmomapkey', 'tautline.index', it) }
    end
    ceph.rbd('snap', 'create', "#{other}/new@later")
    expect(tautline_apply(move("#{other}/new"))).to exit_with(4, "delete the later snapshot #{other}/new@later")
    expect(tautline_apply(move("#{other}/new", force: true))).to exit_with(2, 'anew', '"outcome": "updated"')
    expect_only("#{other}/new")
    expect(ceph.export("#{pool}/clone")).to eq(data)
  end

  # Under which Ceph lists the clones of the first snapshot: the IDs of its pool, its image and itself.
  def children_key
    id = info['id']
    [ceph.pool(pool)['pool_id'], id.size, id, ceph.query('snap', 'ls', image).first['id']].pack('q<L<a*Q<')
  end

  it 'gets its name back from the other states of a killed prepare or abort' do
    [
      ->(_, copy) { ceph.mark_migration(copy, :preparing) },
      lambda do |original, copy|
        [original, copy].each { |it| ceph.mark_migration(it, nil) }
        [%w[snap purge], %w[rm]].each { |command| ceph.rbd(*command, moved) }
      end,
      lambda do |original, _|
        omap = ['-p', pool, 'getomapval', "rbd_header.#{original.last}", 'migration', '-']
        saved = ceph.rados(*omap)
        ceph.rbd('migration', 'abort', image)
        ceph.rados('-p', pool, 'setomapval', *omap[3, 2], stdin: saved)
        ceph.mark_migration(original, :aborting)
      end,
    ].each do |damage|
      prepared(&damage)
      expect(tautline_apply(images)).to exit_with(2, 'undo its unfinished move', '"outcome": "updated"')
      expect_only(image)
      expect([info['features'], index("#{other}/tenant")]).to all(not_include(/migrating|arriving/))
    end
  end

  it 'deletes what a killed commit has left of the original, and never brings that back' do
    ceph.rbd('snap', 'protect', "#{image}@monday")
    # This is the first thing that a commit does: the new image loses its mark, and keeps its other features.
    intercept(<<~SH)
      if [[ $call == *"migration commit"* ]]; then
        id=$(real info --format=json #{moved} | grep -Po '"id":"\\K\\w+')
        printf '=\\0\\0\\0\\0\\0\\0\\0' | #{Ceph::PROGRAMS}/rados -p #{other} -N tenant setomapval rbd_header.$id features
        #{Ceph::PROGRAMS}/rados -p #{other} -N tenant rmomapkey rbd_header.$id migration
        kill -9 $PPID; exit
      fi
    SH
    expect(tautline_apply(move).status).to be_nil
    intercept('')
    expect_refusal(images, "has been moved to #{moved}")
    ceph.rbd('rename', moved, "#{moved}-lost")
    expect(tautline_apply(move)).to fail_with('is partly deleted')
    ceph.rbd('rename', "#{moved}-lost", moved)
    expect_change(images(moved), 'finish its move')
    expect_only(moved)
    expect(ceph.rados('--pool', pool, 'ls')).not_to include('rbd_data')
  end
end
