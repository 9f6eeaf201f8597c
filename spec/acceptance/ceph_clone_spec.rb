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

    it 'is killed after each write of a refresh, and always has the old data or the new' do
      tautline_apply(generation(1))
      old = checksum(clone)
      steps = (1..).each do |step|
        new = advance("day-#{step}")
        write_file('count', '')
        intercept(<<~SH)
          if [[ $call =~ \\ (clone|set|mv|rename|flatten)\\  ]]; then
            echo >>#{home}/count
            if [ "$(wc -l <#{home}/count)" = #{step} ]; then real "$@"; kill -9 $PPID; exit; fi
          fi
        SH
        break step - 1 if tautline_apply(generation(step + 1)).status

        intercept('')
        expect([old, new]).to include(checksum(clone)) if ceph.query('ls', pool).include?('staging')
        expect(tautline_apply(generation(step + 1, restore: true)).status).to eq(0).or eq(2)
        expect([checksum(clone), children, ceph.query('ls', pool)]).to eq([new, [], %w[db staging]])
        old = new
      end
      expect([steps, trash.size]).to eq([5, 6])
    end

    it 'spares an open image and one that is no clone, and leaves no tie in the trash' do
      tautline_apply(images(clone, clone_of: image))
      old = checksum(clone)
      new = advance('later')
      advance('tautline-undo-20270101T000000Z')
      ceph.watching(clone) { expect_refusal(generation(2, force: true), 'refusing to refresh it: it is open') }
      ceph.import("#{pool}/precious", 'precious')
      expect(tautline_apply(generation(2, "#{pool}/precious", force: true))).to exit_with(4, 'make it as a clone')

      header = "rbd_header.#{info(clone)['id']}"
      opened = "[[ $call == *listwatchers*#{header} && -e #{home}/moved ]] && { echo watcher=10.0.0.1:0/1; exit; }"
      intercept("[[ $call != *'trash mv'* ]] || touch #{home}/moved; #{opened}")
      expect(tautline_apply(generation(2)).output).to include('open at the watcher 10.0.0.1')
      intercept('')
      expect([checksum(clone), children, trash]).to eq([old, [], []])

      expect(tautline_apply(generation(1, object_size: '1Mi', replace: true))).to exit_with(4, 'raise clone_generation')
      expect_change(generation(2), "#{image}@later")
      expect(tautline_apply(generation(1))).to exit_with(0, 'of generation 2 already')
      expect([checksum(clone), children]).to eq([new, []])
    end
  end
end
