# frozen_string_literal: true

RSpec.describe 'several runs on one Ceph at once' do
  include_context 'with Ceph'

  def together(*catalogs)
    catalogs.map { |catalog| Thread.new { tautline_apply(catalog) } }.map(&:value)
  end

  it 'make each image, snapshot and user once, and whole' do
    names = %W[#{pool}/a #{pool}/b #{pool}/tenant/c]
    catalog = { ceph_rbd_image: names.to_h { |name| [name, { size: '1Mi', metadata: { a: 'b' }, owner: 'shop' }] },
                ceph_client: { unique => { caps: { mon: 'allow r' } } },
                **snapshots("#{pool}/a@s", protected: true) }
    runs = together(catalog, catalog, catalog)
    expect(runs).to all(exit_with(0).or(exit_with(2)))
    expect(runs.flat_map(&:json).select { |report| report['outcome'] == 'created' }.map { |it| it['title'] })
      .to match_array(catalog.values.flat_map(&:keys))
    expect(names.map { |name| ceph.export(name).size }).to all(eq(1 << 20))
    expect([ceph.query('ls', pool), ceph.lock_holders(pool)]).to eq([%w[a b], []])
  end

  it 'replace an image once, though one of them is slow' do
    ceph.import(image, data)
    intercept(%([[ $call != *" trash mv "* ]] || ! mkdir #{home}/slow 2>/dev/null || sleep 2))
    replacement = images(object_size: '1Mi', replace: true)
    expect(together(replacement, replacement).map(&:status)).to contain_exactly(0, 2)
    expect([trash.size, info['object_size'], ceph.query('ls', pool)]).to eq([1, 1 << 20, ['db']])
  end

  it "wait for a run that holds the lock, and for a killed run's last program, but no longer" do
    intercept(<<~SH)
      if [[ $call == rbd*" create "* ]] && mkdir #{home}/held 2>/dev/null; then
        until [ -e #{home}/go ]; do sleep 0.1; done
      fi
    SH
    first = spawn_command(Commands.executable, 'apply', write_file('db.json', JSON.generate(images(size: '1Mi'))))
    Lab.await('the first run to be at work') { File.exist?("#{home}/held") }
    Process.kill('KILL', first)
    Process.wait(first)
    expect(tautline_apply(images(size: '1Mi', timeout: 1))).to exit_with(4, "another run is changing #{image}")
    write_file('go', '')
    expect(tautline_apply(images(size: '1Mi', timeout: 20))).to exit_with(2)
    expect([ceph.query('ls', pool), ceph.lock_holders(pool)]).to eq([['db'], []])
  ensure
    write_file('go', '')
  end
end
