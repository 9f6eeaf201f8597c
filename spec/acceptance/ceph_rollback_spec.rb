# frozen_string_literal: true

RSpec.describe 'tautline rollback', :aggregate_failures do
  include_context 'with Ceph'
  include Tasks

  let(:newer) { SecureRandom.bytes(2 << 20) }
  let(:restored) { data.ljust(newer.size, "\0") }

  before do
    ceph.import(image, data)
    ceph.rbd('snap', 'create', "#{image}@monday")
    ceph.rbd('resize', '--size=2M', image)
    ceph.write(image, newer)
  end

  def rollback(*options, to: "#{image}@monday")
    tautline(*Page.new('docs/restoring.md', 'kube/db@before-upgrade' => to).arguments('tautline'), *options)
  end

  def kill_rollback_after(words)
    expect(killing_after(words) { rollback }.status).to be_nil
  end

  # A mirror's daemon watches both the image and the pool's rbd_mirroring.
  def watching_as_mirror(&block)
    intercept(%([[ $call != *listwatchers*rbd_mirroring ]] || set -- "${@/rbd_mirroring/rbd_header.#{info['id']}}"))
    ceph.watching(image, &block)
  end

  def undo_snapshots(kind = 'undo', by: image)
    ceph.query('snap', 'ls', by).map { |it| "#{image}@#{it['name']}" }.grep(/@tautline-#{kind}-\d{8}T\d{6}Z\z/)
  end

  def expect_data(bytes, name = image)
    expect(Digest::SHA256.hexdigest(ceph.export(name))).to eq(Digest::SHA256.hexdigest(bytes)), "#{name} has other data"
  end

  def interrupted
    tautline('check').json.select { |it| %w[interrupted image-half-written].include?(it['code']) }
  end

  it 'brings the data back at the present size, says how to undo that, and keeps clones off earlier snapshots' do
    preview = nil
    expect(writes { preview = task('rbd_rollback', snapshot: "#{image}@monday", _noop: true) }).to be_empty
    steps = [/\Atake the snapshot #{image}@tautline-undo-/, "roll the image back to #{image}@monday", /grow .* 2Mi/]
    expect(preview).to include('noop' => true, 'steps' => match(steps))

    done = task('rbd_rollback', snapshot: "#{image}@monday")
    expect(done).to include('changed' => true, 'steps' => match(steps), 'undo' => undo_snapshots.first)
    expect_data(restored)
    expect(tautline(*done['undo_command'].shellsplit.drop(1), '--output=table'))
      .to exit_with(0, "To undo it: tautline rollback #{image}@tautline-undo-")
    expect_data(newer)
    expect_data(restored, undo_snapshots.last)
    expect_no_change(images(size: '2Mi'))

    undo_snapshots.each { |snapshot| ceph.rbd('snap', 'rm', snapshot) }
    expect_refusal(images("#{pool}/staging", clone_of: image), 'no snapshot since its rollback')
    moved = "#{pool}/shop/db"
    site = { ceph_rbd_image: { moved => { moved_from: image }, "#{pool}/shop/staging" => { clone_of: moved } } }
    expect([tautline_apply(site, '--noop'), tautline_apply(site)]).to all(exit_with(6, 'no snapshot since'))
    ceph.rbd('snap', 'rename', "#{moved}@monday", "#{moved}@old")
    ceph.rbd('snap', 'create', "#{moved}@monday")
    expect(tautline_apply(site, '--noop')).to exit_with(2)
  end

  it "refuses what is missing, open, migrating, a mirror's copy or another owner's, and writes nothing" do
    expect(tautline_apply(images(owner: 'shop'))).to exit_with(2)
    made = writes do
      expect(rollback(to: image)).to exit_with(1, "is not a snapshot's name")
      expect(rollback(to: "#{image}@mondy")).to exit_with(1, "Did you mean 'monday'?")
      expect(rollback).to exit_with(1, "the owner 'shop'", 'or give --force')
      expect(rollback('--noop', '--owner=shop').json['undo_command']).to end_with('Z --owner shop')
      ceph.watching(image) { expect(rollback('--force')).to exit_with(1, 'the image is open at the watcher') }
      ceph.rbd('migration', 'prepare', image, "#{pool}/moved")
      expect(rollback('--force')).to exit_with(1, "doesn't exist")
      expect(rollback('--force', to: "#{pool}/moved@monday")).to exit_with(1, 'being migrated')
      ceph.rbd('migration', 'abort', "#{pool}/moved")
      ceph.rbd('mirror', 'pool', 'enable', pool, 'image')
      ceph.rbd('mirror', 'image', 'enable', image, 'snapshot')
      watching_as_mirror do
        expect(rollback('--force', '--noop')).to exit_with(0, "its peer's copy goes back too")
        expect(tautline_apply(images("#{pool}/new", moved_from: image, owner: 'shop'), '--noop')).to exit_with(2)
      end
      ceph.rbd('mirror', 'image', 'demote', image)
      expect(rollback('--force')).to exit_with(1, 'non-primary')
    end
    expect(made).to be_empty
    expect_data(newer)
  end

  it 'is the only watcher throughout, keeps a second rollback out, and notices who opens it or takes over' do
    pause = ->(step) { intercept("if [[ $call == *'#{step}'* ]]; then read -r <#{home}/go; fi") }
    File.mkfifo("#{home}/go")
    outputs = { 'snap create' => image, 'snap rollback' => ceph.alias_of(image) }.map do |step, name|
      pause.call(step)
      run = Thread.new { rollback }
      File.open("#{home}/go", 'w') do |go|
        expect(ceph.query('status', name)['watchers'].size).to eq(1)
        expect(rollback('--timeout=0')).to exit_with(1, step == 'snap create' ? 'is changing' : 'still writing')
        ceph.watching(name) do
          Lab.await('the second watcher') { ceph.query('status', name)['watchers'].size == 2 }
          go.close
          [run.value.output, undo_snapshots(by: name).size]
        end
      end
    end
    expect(outputs).to match([[/db: the image is open/, 0], [/after the rollback: .* open.*half written/, 1]])

    intercept("if [[ $call == *setomapval*is_written??true* ]]; then real \"$@\"; read -r <#{home}/go; exit 0; fi")
    run = Thread.new { rollback }
    File.open("#{home}/go", 'w') { expect(rollback).to exit_with(0, 'whose data is back already') }
    expect(run.value).to exit_with(1, 'another run has overtaken the rollback')
  end

  it 'writes on behind its watcher when its whole process group is killed, and the next attempt waits for that' do
    File.mkfifo("#{home}/go")
    intercept("[[ $call != *'snap rollback'* ]] || read -r <#{home}/go")
    pid = spawn_command(Commands.executable, 'rollback', "#{image}@monday")
    second = File.open("#{home}/go", 'w') do
      Process.kill('KILL', -pid)
      Process.wait(pid)
      intercept('')
      expect(rollback('--noop')).to exit_with(1, 'an earlier rollback is still writing')
      expect(tautline_apply(snapshots("#{image}@monday", ensure: 'absent', force: true)))
        .to exit_with(4, 'still writing')
      log = write_file('calls', '')
      Thread.new { rollback }.tap { Lab.await('its wait') { File.read(log).scan(/listwatchers.*header/).size > 1 } }
    end
    expect(second.value).to exit_with(0, 'go on with the rollback')
    expect_data(data, undo_snapshots('partial').last)
    expect_data(restored)
  end

  it 'lets nothing open the image, or take its name, from the death of rbd until it is repeated or undone' do
    ceph.rbd('clone', '--rbd-default-clone-format=2', "#{image}@monday", "#{pool}/clone")
    ceph.rbd('snap', 'create', "#{image}@bulky")
    intercept("[[ $call != *'snap rollback'* ]] || { real \"$@\"; kill -9 $$; }")
    expect(rollback).to exit_with(1, 'may be half written')
    intercept('')
    expect { ceph.export(image) }.to raise_error(/No such file/)
    expect { ceph.rbd('create', '--size=1', image) }.to raise_error(/File exists/)
    expect { ceph.rbd('rename', "#{pool}/clone", image) }.to raise_error(/File exists/)
    expect_data(data, "#{pool}/clone")

    [images(size: '2Mi', restore: false, force: true), images(ensure: 'absent'),
     images("#{pool}/new", moved_from: image, size: '2Mi', restore: false)].each do |resources|
      expect(writes { expect(tautline_apply(resources)).to exit_with(4, 'repeat the rollback to') }).to be_empty
    end
    removals = %w[bulky monday].to_h { |it| ["#{image}@#{it}", { ensure: 'absent', force: true }] }
    expect(tautline_apply({ ceph_rbd_snapshot: removals })).to exit_with(6, /@monday\]: .* hasn't finished/)
    undo = undo_snapshots(by: ceph.alias_of(image)).first
    expect(tautline('get', 'ceph_rbd_snapshot').output).to include(undo)
    expect(rollback(to: undo)).to exit_with(0)
    expect_data(newer)
    expect(ceph.rados('-p', pool, 'ls').split.grep(/rbd_id/)).to contain_exactly('rbd_id.db', 'rbd_id.clone')
  end

  it 'shows when it was killed at any step, and finishes with its first undo snapshot and nothing lost' do
    kill_rollback_after('setomapval .*is_untouched..true.*')
    ceph.write(image, "a pod's")
    whole = ceph.export(image)
    way_out = "repeat the rollback to #{image}@monday, or undo it with one to #{undo_snapshots.last}"
    expect(interrupted).to match([include('severity' => 'critical', 'hint' => include(way_out))])
    expect(tautline_apply(images)).to exit_with(4, "hasn't finished", way_out)
    expect(tautline_apply(snapshots("#{image}@new"))).to exit_with(4, "hasn't finished")

    kill_rollback_after('setomapval .*is_untouched..false.*')
    barred = ceph.alias_of(image)
    first = undo_snapshots(by: barred).last
    expect(tautline_apply(snapshots(first, ensure: 'absent'))).to exit_with(4, 'an unfinished rollback needs it')
    # What a rollback leaves half way.
    ceph.write(barred, data[0, 1 << 19])
    mixed = ceph.export(barred)
    expect(tautline_apply(images(ensure: 'absent', force: true))).to exit_with(2)
    expect(ceph.rados('-p', pool, 'ls')).not_to include('rbd_id.')
    expect([tautline_apply(images(restore: true), '--noop'), tautline_apply(images(restore: true))])
      .to all(exit_with(4, 'back from the trash, but closed to clients', 'Then repeat the rollback'))
    expect { ceph.rbd('info', image) }.to raise_error(/No such file/)
    { 0 => /\Aexpired/, 30 => /\Aprotected/ }.each do |days, status|
      expect(tautline_apply(images(ensure: 'absent', force: true, trash_days: days))).to exit_with(2)
      kill_after('setomapval .*rbd_directory name_db', images(restore: true))
      expect(trash).to match([include('status' => status)])
    end
    kill_rollback_after('setomapval .*is_written..true.*')
    partial = undo_snapshots('partial', by: barred).last
    expect_data(mixed, partial.sub(image, barred))
    expect(rollback(to: partial)).to exit_with(1, 'was taken while it was half written')
    expect(interrupted).to match([include('message' => /too small/)])
    kill_rollback_after('put .*rbd_id.db')
    expect_data(data)
    ceph.write(image, 'since')
    expect(rollback.json).to include('undo' => first, 'steps' => include(/whose data is back already/))
    expect_data("since#{restored[5..]}")
    expect_data(whole, first)
    expect([interrupted, trash]).to all(be_empty)
  end
end
