# frozen_string_literal: true

RSpec.describe 'a clone' do
  include_context 'with Ceph'

  let(:clone) { "#{pool}/staging" }
  let(:snapshot) { "#{image}@s" }

  before do
    ceph.import(image, data)
    ceph.rbd('snap', 'create', snapshot)
  end

  def checksum(name)
    Digest::SHA256.hexdigest(ceph.export(name))
  end

  def children(name = image)
    ceph.query('children', '--all', name)
  end

  describe 'with flatten' do
    let(:data) { SecureRandom.bytes(5 << 20) }
    let(:flat) { images(clone, clone_of: snapshot, flatten: true) }

    it 'waits for room, lets go of its parent while it is open, and is quiet once that is gone' do
      tautline_apply(images(clone, clone_of: snapshot))
      ceph.write(clone, 'its own')
      before = checksum(clone)
      ceph.ceph('osd', 'pool', 'set-quota', pool, 'max_bytes', (13 << 20).to_s)
      new = images("#{pool}/new", clone_of: snapshot, flatten: true)
      made = writes do
        expect(tautline_apply(flat)).to exit_with(4, "copying 1Mi would stop every write to the pool '#{pool}'")
        expect(tautline_apply(new)).to exit_with(4, 'copying 5Mi would stop')
      end
      expect(made).to be_empty

      ceph.ceph('osd', 'pool', 'set-quota', pool, 'max_bytes', '0')
      ceph.watching(clone) { expect_change(flat.merge(snapshots(snapshot, ensure: 'absent'))) }
      ceph.rbd('rm', image)
      expect_no_change(flat)
      expect(checksum(clone)).to eq(before)
    end

    it "shares the room under a declared quota with the run's other copies, but not with one that is refused" do
      ceph.rbd('clone', '--rbd-default-clone-format=2', '--image-feature=layering', snapshot, clone)
      ceph.rbd('snap', 'create', "#{clone}@own")
      copies = [clone, "#{pool}/a", "#{pool}/b"].to_h { |it| [it, { clone_of: snapshot, flatten: true }] }
      site = { ceph_rbd_pool: { pool => { max_bytes: '16Mi' } }, ceph_rbd_image: copies }
      [['--noop'], []].each do |flags|
        expect(tautline_apply(site, '--concurrency=1', *flags).json.map { |it| it.dig('error', 'message') })
          .to match([nil, /lacks deep-flatten/, nil, /copying 5Mi would stop/])
      end
    end

    it 'finds no more room in a pool whose removal the run calls off' do
      ceph.create_pool(aside = "tautline-removing.0.#{pool}-small")
      site = { ceph_rbd_pool: { "#{pool}-small" => { max_bytes: '1Mi' } } }
             .merge(images(clone, clone_of: snapshot, flatten: true, data_pool: "#{pool}-small"))
      expect([tautline_apply(site, '--noop'), tautline_apply(site)]).to all(exit_with(6, 'copying 5Mi would stop'))
    ensure
      [aside, "#{pool}-small"].each { |it| ceph.delete_pool(it) }
    end

    it 'is refused while its own snapshots would keep the parent, and goes on after a timeout' do
      ceph.rbd('clone', '--rbd-default-clone-format=2', '--image-feature=layering', snapshot, clone)
      ceph.rbd('snap', 'create', "#{clone}@own")
      expect_refusal(flat, 'lacks deep-flatten', 'the snapshot own')

      ceph.rbd('snap', 'rm', "#{clone}@own")
      intercept('[[ $call != *" flatten "* ]] || exec sleep 60')
      expect(tautline_apply(images(clone, flatten: true, timeout: 1))).to exit_with(4, 'The next run goes on')
      intercept('')
      expect(tautline_apply(flat)).to exit_with(2)
      expect([children, checksum(clone)]).to eq([[], checksum(image)])
    end
  end

  describe 'with clone_generation' do
    def generation(number, name = clone, **attributes)
      images(name, clone_of: image, clone_generation: number, **attributes)
    end

    # Gives production new data and a snapshot of it, and returns the checksum.
    def advance(name)
      ceph.write(image, name)
      ceph.rbd('snap', 'create', "#{image}@#{name}")
      checksum(image)
    end

    it 'has the old data or the new after each kill, and the old again if the refresh is called off' do
      ceph.rbd('image-meta', 'set', image, 'schema', '1')
      tautline_apply(generation(1, metadata: { tier: 'test' }))
      old = checksum(clone)
      ceph.rbd('image-meta', 'set', image, 'schema', '2')
      new = advance('later')
      state = -> { [checksum(clone), children, ceph.query('ls', pool)] }

      %w[clone set].each do |write|
        kill_after(write, generation(2))
        expect(checksum(clone)).to eq(old)
      end
      expect(tautline_apply(generation(1))).to exit_with(2, 'delete the unfinished image')
      expect(state.call).to eq([old, [], %w[db staging]])
      kill_after('mv', generation(2))
      expect(tautline_apply(generation(1))).to exit_with(2, 'from the trash')
      expect(state.call).to eq([old, [], %w[db staging]])

      kill_after('mv', generation(2))
      %w[rename flatten].each do |write|
        kill_after(write, generation(2, restore: true))
        expect(checksum(clone)).to eq(new)
      end
      expect([children, ceph.query('ls', pool), trash.size]).to eq([[], %w[db staging], 1])
      expect(ceph.query('image-meta', 'list', clone)).to include('schema' => '2', 'tier' => 'test')

      moved = "#{pool}/shop"
      following = { ceph_rbd_image: { moved => { moved_from: image },
                                      clone => { clone_of: moved, clone_generation: 2 } } }
      expect([tautline_apply(following, '--noop'), tautline_apply(following)]).to all(exit_with(2))
    end

    it 'spares an open image and one that is no clone, and leaves no tie in the trash' do
      tautline_apply(images(clone, clone_of: image))
      old = checksum(clone)
      new = advance('later')
      ceph.watching(clone) { expect_refusal(generation(2, force: true), 'refusing to refresh it: it is open') }
      ceph.import("#{pool}/precious", 'precious')
      expect(tautline_apply(generation(2, "#{pool}/precious", force: true))).to exit_with(4, 'make it as a clone')

      header = "rbd_header.#{info(clone)['id']}"
      opened = "[[ $call == *listwatchers*#{header} && -e #{home}/moved ]] && { echo watcher=10.0.0.1:0/1; exit; }"
      intercept("[[ $call != *'trash mv'* ]] || touch #{home}/moved; #{opened}")
      expect(tautline_apply(generation(2))).to exit_with(4, 'open at the watcher 10.0.0.1')
      intercept('')
      expect([checksum(clone), children, trash]).to eq([old, [], []])

      expect(tautline_apply(generation(1, object_size: '1Mi', replace: true))).to exit_with(4, 'raise clone_generation')
      expect_change(generation(2), "#{image}@later")
      expect(tautline_apply(generation(1))).to exit_with(0, 'of generation 2 already')
      expect([checksum(clone), children]).to eq([new, []])

      by_id = ['--pool', pool, '--image-id', trash.first['id']]
      [%w[snap purge], %w[trash rm --force]].each { |command| ceph.rbd(*command, *by_id) }
      expect(trash).to be_empty
    end
  end
end
