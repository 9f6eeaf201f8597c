# frozen_string_literal: true

RSpec.describe 'ceph_rbd_pool' do
  include_context 'with Ceph'

  # `pool` exists from the start, and this one doesn't.
  let(:fresh) { unique('new') }
  let(:absent) { pools(ensure: 'absent', force: true, replace: true) }

  after { ceph.delete_pool(fresh) }

  def pools(title = pool, **attributes)
    { ceph_rbd_pool: { title => attributes } }
  end

  def names
    ceph.ceph('osd', 'pool', 'ls').lines(chomp: true)
  end

  def expect_refused(resources, *fragments)
    expect(writes { expect(tautline_apply(resources)).to exit_with(4, *fragments) }).to be_empty
  end

  it_behaves_like 'a managed resource' do
    let(:resources) do
      pools(fresh, size: 2, min_size: 1, pg_num: 2, crush_rule: 'replicated_rule', max_bytes: '1Gi', max_objects: 500)
    end

    def existing
      names & [fresh]
    end

    def drift
      expect(ceph.pool(fresh)).to include('size' => 2, 'pg_num' => 2, 'quota_max_bytes' => 1 << 30,
                                          'quota_max_objects' => 500, 'application_metadata' => { 'rbd' => {} })
      ceph.script([%W[osd pool set #{fresh} size 1 --yes-i-really-mean-it], %W[osd pool set #{fresh} pg_num 4],
                   %W[osd pool set-quota #{fresh} max_bytes 0]])
    end
  end

  it 'comes before what is in it, under noop too, and stays for the image that goes to its trash' do
    inside = ->(**own) { snapshots("#{fresh}/ns/db@s", **own.slice(:ensure)).merge(images("#{fresh}/ns/db", **own)) }
    guest = images(size: '1Mi', data_pool: fresh)
    expect_change(inside.call(size: '1Mi').merge(guest, pools(fresh)) { |_, one, other| one.merge(other) })
    expect_refused(images(size: '1Mi').merge(absent), 'it holds the image db')

    teardown = absent.merge(images(ensure: 'absent'))
    [['--noop'], []].each do |options|
      expect(tautline_apply(teardown, *options)).to exit_with(6, 'its trash holds the image db', 'rbd trash purge')
    end
    ceph.rbd('trash', 'rm', '--force', "#{pool}/#{trash.first['id']}")
    expect(tautline_apply(teardown)).to exit_with(2)
    expect_no_change(teardown.merge(snapshots("#{image}@s", ensure: 'absent')))
  end

  it 'is never removed while it holds anything, or what it holds is hidden' do
    ceph.rbd('namespace', 'create', "#{pool}/tenant")
    expect_refusal(absent, 'it holds the RADOS namespace tenant')
    ceph.rbd('namespace', 'rm', "#{pool}/tenant")
    ceph.rados('--pool', pool, '--namespace', 'other', 'create', 'notes')
    expect_refused(absent, 'it holds the object other/notes')
    ceph.rados('--pool', pool, '--namespace', 'other', 'rm', 'notes')
    ceph.rados('--pool', pool, 'put', 'rbd_task', write_file('data', data))
    expect_refused(absent, 'it holds the object rbd_task')
    ceph.rados('--pool', pool, 'rm', 'rbd_task')
    ceph.rbd('mirror', 'pool', 'enable', pool, 'image')
    expect_refused(absent, 'entries in its object rbd_mirroring')
    ceph.rbd('mirror', 'pool', 'disable', pool)

    ceph.create_pool(fresh)
    ceph.rbd('create', '--size=1M', "--data-pool=#{pool}", "#{fresh}/blank")
    expect_refused(absent, "it is the data pool of the image #{fresh}/blank")
    ceph.rbd('trash', 'mv', "#{fresh}/blank")
    expect_refused(absent, 'blank (in the trash)')
    narrow = ceph.create_user(fresh, pool: pool)
    environment['CEPH_ARGS'] = "--id #{fresh} --keyfile #{write_file('key', narrow)}"
    expect_refused(absent, "can't be seen to be empty")
    expect(tautline('doctor', write_file('pool.json', JSON.generate(absent)))).to exit_with(1, "mon 'allow rw'")
  ensure
    ceph.ceph('auth', 'rm', "client.#{fresh}")
  end

  it "leaves Ceph's own safeguards in place, and says how to lift them" do
    ceph.ceph('osd', 'pool', 'set', pool, 'nodelete', 'true')
    expect_refused(absent, "ceph osd pool set #{pool} nodelete false")
    ceph.ceph('osd', 'pool', 'set', pool, 'nodelete', 'false')
    ceph.ceph('tell', 'mon.a', 'config', 'set', 'mon_allow_pool_delete', 'false')
    expect_refused(absent, 'ceph config set mon mon_allow_pool_delete true')
  ensure
    ceph.ceph('tell', 'mon.a', 'config', 'set', 'mon_allow_pool_delete', 'true')
  end

  it 'keeps an image that is made while it is being removed, also if the run is then killed' do
    sneak = "#{Ceph::PROGRAMS}/rbd import #{write_file('data', data)} #{image}"
    intercept("[[ $call != *--srcpool=#{pool}\\ * ]] || #{sneak} >&2")
    expect(tautline_apply(absent)).to exit_with(4, 'it holds the image db')
    expect(ceph.export(image)).to eq(data)

    intercept('')
    { absent => 4, pools => 2 }.each do |declared, status|
      ceph.ceph('osd', 'pool', 'rename', pool, "tautline-removing.0badcafe.#{pool}")
      expect(tautline_apply(declared)).to exit_with(status)
      expect(ceph.export(image)).to eq(data)
    end
  end

  it 'is finished by the next run if its creation or its removal is killed' do
    declared = pools(fresh, size: 3, min_size: 1, max_objects: 1000)
    kill_after('osd pool create', declared)
    expect(puppet_apply(manifest(declared))).to exit_with(2, 'min_size', 'rbd')
    expect(ceph.pool(fresh)).to include('min_size' => 1, 'options' => {}, 'application_metadata' => { 'rbd' => {} })

    kill_after('osd pool rename', pools(fresh, ensure: 'absent'))
    expect(tautline('check').json).to include(include('code' => 'interrupted', 'subject' => "pool #{fresh}"))
    expect(tautline_apply({ ceph_rbd_pool: [fresh, pool].to_h { |it| [it, { ensure: 'absent' }] } })).to exit_with(2)
    expect(names.grep(/#{fresh}|#{pool}/)).to be_empty
  end

  it "takes over neither another application's pool, nor an untagged one with others' objects" do
    ceph.ceph('osd', 'pool', 'create', fresh)
    ceph.rados('--pool', fresh, 'create', 'notes')
    expect_refused(pools(fresh, force: true), 'has never been used for RBD, and holds the object notes')
    ceph.ceph('osd', 'pool', 'set', fresh, 'size', '3')
    expect_refused(pools(fresh, min_size: 1), 'with only 1 of its copies', "another application's objects")
    ceph.ceph('osd', 'pool', 'application', 'enable', fresh, 'rgw')
    %w[present absent].each { |it| expect_refused(pools(fresh, ensure: it, force: true), 'the application rgw') }
    expect(tautline('get', 'ceph_rbd_pool').json.map { |it| it['name'] } & [pool, fresh]).to eq([pool])
  end

  it 'takes force to lower redundancy, or to make its volumes hang' do
    ceph.import(image, data)
    ceph.script([%W[osd crush rule create-replicated #{pool} default host], %W[osd pool set #{pool} size 2],
                 %W[osd pool set #{pool} crush_rule #{pool}]])
    weaker = { size: 1, crush_rule: 'replicated_rule' }
    expect_refusal(pools(**weaker), 'from 2 down to 1', 'narrows its failure domain from host to osd', 'force')
    expect_refused(pools(size: 3), 'every volume in it would hang, as its min_size is 2')
    expect_refused(pools(max_bytes: '1Mi', max_objects: 3), 'a quota of 1Mi may stop', 'a quota of 3 objects')
    expect(tautline_apply(pools(**weaker, force: true))).to exit_with(2)
    expect(tautline_apply(pools(max_bytes: '10Mi'))).to exit_with(2)

    # No manager runs here, so these stand in for its statistics.
    report = JSON.generate(pools: [{ name: pool, stats: { stored: 9 << 20, objects: 9 } }])
    intercept(<<~SH)
      [[ $call != *' mgr stat '* ]] || exec echo '{"available": true}'
      [[ $call != *' df '* ]] || exec echo '#{report}'
    SH
    expect_refused(pools(max_bytes: '8Mi'), 'would stop every write to it, as it holds 9Mi')
  ensure
    ceph.script([%W[osd pool set #{pool} crush_rule replicated_rule], %W[osd crush rule rm #{pool}]])
  end

  it 'is erasure-coded with overwrites, and can become so only while it is empty' do
    coded = { erasure_code_profile: pool, replace: true }
    expect_refused(pools(fresh, **coded), "profile '#{pool}' doesn't exist")
    ceph.ceph('osd', 'erasure-code-profile', 'set', pool, 'k=2', 'm=1', 'crush-failure-domain=osd')
    expect_refused(pools(fresh, min_size: 1, **coded), 'needs a min_size from 2 to 3')
    ceph.import(image, data)
    expect_refused(pools(force: true, **coded), 'refusing to replace it: it holds the image db')

    ceph.rbd('rm', image)
    expect(tautline_apply(pools(**coded))).to exit_with(2, '"replaced"', "can't serve until it has more OSDs")
    expect(ceph.pool(pool)).to include('erasure_code_profile' => pool, 'flags_names' => /ec_overwrites/,
                                       'application_metadata' => { 'rbd' => {} })
    expect_no_change(pools(**coded))
    expect(tautline_apply(pools(fresh, **coded).merge(images("#{fresh}/db", size: '1Mi')), '--noop'))
      .to exit_with(6, "can hold only an image's data")
    expect_refused(absent, "what it holds can't be seen")
  end
end
