# frozen_string_literal: true

RSpec.describe 'ceph_client' do
  include_context 'with Ceph'

  let(:name) { unique('app') }
  let(:key) { Ceph.new_key }
  let(:caps) { { 'mon' => 'profile rbd', 'osd' => "profile rbd pool=#{pool}" } }

  def user(title = name, **attributes)
    { ceph_client: { title => attributes } }
  end

  def sign_in(user, key)
    write_targets(default: { ceph: { monitors: ["v1:#{ceph.monitor}"], user: user, key: key } })
  end

  it_behaves_like 'a managed resource' do
    let(:resources) { { ceph_client: { name => { caps: caps, key: key }, "#{name}.b" => { caps: caps } } } }

    def drift
      titles.each { |title| ceph.ceph('auth', 'caps', "client.#{title}", 'mon', 'allow r') }
    end

    def existing
      titles.select { |title| ceph.user(title) }
    end
  end

  it 'can sign in with its key, until that is rotated' do
    newer = Ceph.new_key
    create = ->(title, with) { sign_in(name, with) && tautline_apply(images("#{pool}/#{title}", size: '1Mi')) }
    expect_change(user(caps: caps, key: "#{key}\n"))
    expect(create.call('a', key)).to exit_with(2)
    sign_in('admin', ceph.admin_key)
    expect_change(user(key: newer), '"path": "key"')
    expect(create.call('b', key)).to exit_with(4, *wrong_key(name))
    expect(create.call('b', newer)).to exit_with(2)
  end

  it 'shows no key, old or new, in any output, record or argument list' do
    old = ceph.create_user(name, pool: pool)
    sign_in('admin', ceph.admin_key)
    site = "ceph_client { ['#{name}', '#{name}.b']: key => '#{key}', caps => { mon => 'allow r' } }"
    runs = []
    lines = command_lines do
      runs = [puppet_apply(site, '--debug'), puppet('resource', 'ceph_client'),
              tautline('get', 'ceph_client', '--debug')]
    end
    expect(runs.map(&:status)).to eq([2, 0, 0])
    expect([name, "#{name}.b"].map { |title| ceph.user(title)['key'] }).to eq([key, key])
    expect([*runs.map(&:output), *lines, puppet_records].join).not_to include(old, key, ceph.admin_key)
  end

  it 'compares caps by meaning' do
    expect_change(user(caps: { mon: 'allow r, profile rbd', osd: 'allow rw pool=a, allow * pool=b' }))
    expect_no_change(user(caps: { mon: "allow profile rbd;\n  allow r\n", osd: 'allow all pool b,allow  wr pool="a"' }))
  end

  it "keeps the caps of a daemon that isn't declared, to the letter, through a change and a rotation" do
    theirs = 'allow command "auth ls" with x="a#b;c"; allow r'
    ceph.ceph('auth', 'add', "client.#{name}", 'mon', theirs, 'mds', 'allow rw path=/a')
    expect_change(user(caps: { osd: 'allow r' }))
    expect_change(user(caps: { mds: '' }, key: key))
    expect(ceph.user(name)).to include('key' => key, 'caps' => { 'mon' => theirs, 'osd' => 'allow r' })
    expect_refusal(user(caps: { mon: '', osd: '' }, force: true), 'without any caps', 'ensure => absent')
    ceph.ceph('auth', 'add', "client.#{name}.bare")
    expect_refusal(user("#{name}.bare", key: key), 'without any caps')
  end

  it 'warns of a profile that would grant nothing, and refuses caps that Ceph would turn down' do
    expect_change(user(caps: { mon: 'profile rdb' }, key: key), "the profile 'rdb'", "Did you mean 'rbd'?")
    expect_refusal(user(caps: { osd: 'allow everything' }, key: Ceph.new_key), "caps.osd: Ceph can't parse")
  end

  it 'agrees with Ceph on the table of caps that the Rust tests go by' do
    rows = File.readlines(File.join(Lab::ROOT, 'spec/fixtures/ceph_caps.tsv'), chomp: true, encoding: 'UTF-8')
    rows = rows.map { |row| row.split("\t") }
    ceph.script(rows.each_with_index.map { |(_, *cap), index| ['auth', 'add', "client.#{name}.#{index}", *cap] })
    made = JSON.parse(ceph.ceph('auth', 'ls', '--format=json'))['auth_dump'].map { |entry| entry['entity'] }
    verdicts = rows.each_index.map { |index| made.include?("client.#{name}.#{index}") ? 'taken' : 'refused' }
    expect(verdicts.zip(rows).reject { |verdict, row| verdict == row.first }).to be_empty
  end

  it 'makes a key that any kernel can use, and none that could not sign in' do
    expect_change(user(caps: caps))
    expect(tautline('get', 'ceph_client', name).json).to match([include('key_type' => 'aes')])
    sign_in(name, ceph.user(name)['key'])
    expect(tautline_apply(images(size: '1Mi', owner: 'a'))).to exit_with(2)

    # As on a cluster that was installed with Ceph 20.2.4 or later.
    dump = JSON.parse(ceph.ceph('mon', 'dump', '--format=json')).merge('auth_allowed_ciphers' => [{ name: 'aes256k' }])
    intercept("[[ $call != *'mon dump'* ]] || exec cat #{write_file('dump', JSON.generate(dump))}")
    sign_in('admin', ceph.admin_key)
    declared = { name => { caps: caps }, "#{name}.a" => {}, "#{name}.b" => { key: Ceph.key_of('aes') },
                 "#{name}.c" => { key: Ceph.key_of('aes'), key_type: 'aes256k' },
                 "#{name}.d" => { key_type: 'aes256k' } }
    run = tautline_apply({ ceph_client: declared }, '--noop')
    expect(run).to exit_with(6, /aes256k,aes`, or declare key_type/, 'of an allowed type (aes256k)', 'contradicts')
    expect(run.json.map { |it| it['outcome'] }).to match_array(%w[unchanged failed failed failed created])
  end

  it "takes force to lock out a user that has an image open, or one of Ceph's own" do
    ceph.import(image, data)
    ceph.watching(image, '--id', name, '--keyfile', write_file('key', ceph.create_user(name, pool: pool))) do
      expect_refusal(user(ensure: 'absent'), 'it is signed in from the host 127.0.0.1')
      expect_refusal(user(caps: { osd: '' }), 'it is signed in')
      expect_refusal(user(key: key), 'it is signed in', 'keep the old key')
    end
    expect_change(user(ensure: 'absent'))
    expect_refusal(user('bootstrap-osd', ensure: 'absent'), "Ceph's own daemons")
    expect_refusal(user('bootstrap-osd', key: key), "Ceph's own daemons")
  end

  it 'refuses a bad name, cap or key before any call, and quotes no key' do
    faults = { user("client.#{name}") => "must not start with 'client.'", user("a]\n[client.admin") => 'is not a user',
               user(caps: { osd: '--id=x' }) => 'caps.osd', user(caps: { osds: 'allow r' }) => "mean 'osd'",
               user(key: 'not-quite-a-key') => 'key: is not a Ceph key' }
    made = calls do
      runs = faults.map { |declared, text| tautline_apply(declared).tap { |run| expect(run).to exit_with(4, text) } }
      expect(runs.map(&:output).join).not_to include('not-quite')
    end
    expect(made).to be_empty
  end

  shared_examples 'the user that Tautline signs in as' do
    it 'is not removed, weakened or given another key, even with force, but can gain caps' do
      expect_refusal(user(ensure: 'absent', force: true), "refusing to remove client.#{name}, as Tautline signs in")
      expect_refusal(user(caps: { mon: 'allow r' }, force: true), 'refusing to take caps for mon')
      expect_refusal(user(caps: { osd: '' }, force: true), 'refusing to take caps for osd')
      expect_refusal(user(key: Ceph.new_key, force: true), 'refusing to change the key')
      expect_change(user(caps: { osd: 'allow w, allow r', mgr: 'allow r' }, key: key))
    end
  end

  context 'with a user that may manage users' do
    before { expect(tautline_apply(user(caps: { mon: 'allow *', osd: 'allow r' }, key: key))).to exit_with(2) }

    it_behaves_like('the user that Tautline signs in as') { before { sign_in(name, key) } }

    it_behaves_like 'the user that Tautline signs in as' do
      before { environment['CEPH_ARGS'] = "--id #{name} --keyfile #{write_file('key', key)}" }
    end

    it 'takes force to remove the administrator' do
      sign_in(name, key)
      expect_refusal(user('admin', ensure: 'absent'), "it is the cluster's administrator")
    end
  end
end
