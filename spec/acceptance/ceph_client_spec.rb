# frozen_string_literal: true

RSpec.describe 'the Ceph client' do
  include_context 'with Ceph'

  let(:creation) { images(size: '1Mi') }
  let(:monitors) { ["v1:#{ceph.monitor}"] }

  def target(**section)
    write_targets(default: { ceph: section })
  end

  it 'signs in with each form of a target, and inherits no variable' do
    environment.merge!('CEPH_CONF' => '/nonexistent', 'CEPH_ARGS' => '--id nobody')
    write_file('admin.key', "\uFEFF#{ceph.admin_key}\r\n")
    [{ conf: ceph.file('ceph.conf') },
     { conf: ceph.file('ceph.conf'), user: 'app', key: ceph.create_user('app', pool: 'rbd') },
     { monitors: ceph.monitor, key_file: 'admin.key' },
     { monitors: monitors, user: 'client.admin', keyring: ceph.file('admin.keyring') }].each do |section|
      target(**section)
      version = ceph.rbd('--version').split[2]
      expect(tautline('doctor')).to exit_with(0, "Ceph #{version}", "as client.#{section[:key] ? 'app' : 'admin'}")
    end
  end

  it 'refuses settings that are unclear, before any call' do
    faults = { {} => 'needs either conf or monitors', { conf: 'none' } => "can't be read",
               { monitors: ['a b'] } => 'not an address',
               { monitors: monitors, key: 'a', keyring: 'b' } => 'only one of' }
    made = calls do
      faults.each { |section, text| expect(target(**section) && tautline_apply(creation)).to exit_with(4, text) }
    end
    expect(made).to be_empty
  end

  it 'says which package to install' do
    expect(tautline_apply(creation, env: { 'PATH' => '/nonexistent' }))
      .to exit_with(4, 'ceph, rados or rbd is missing', 'ceph-common')
    expect(tautline('doctor', env: { 'PATH' => '/nonexistent' })).to exit_with(1, 'ceph-common')
  end

  it "quotes no malformed key, though Ceph's programs print it" do
    keyring = write_file('keyring', "[client.admin]\nkey = malformed-secret\n")
    conf = write_file('ceph.conf', "[global]\nmon_host = #{monitors.first}\nkey = malformed-secret\n")
    printed = run_command('rbd', "--keyring=#{keyring}", 'ls')
    expect(printed.output).to include('malformed-secret')
    [{ monitors: monitors, key: 'malformed-secret' }, { monitors: monitors, keyring: keyring },
     { conf: conf }].each do |it|
      target(**it)
      runs = [tautline_apply(creation.merge(ceph_client: { 'a' => {} }), '--debug'), tautline('doctor')]
      expect(runs).to match([exit_with(4, 'key'), exit_with(1, 'key')])
      expect(runs.map(&:output).join).not_to include('malformed-secret')
    end
  end

  it 'takes a wrong key or a missing right for a denial, not for absence' do
    removal = images(ensure: 'absent')
    target(monitors: monitors, key: Ceph.new_key)
    expect_refusal(removal, *wrong_key('admin'))
    target(monitors: monitors, user: 'app', key: ceph.create_user('app', pool: 'rbd'))
    expect_refusal(removal, '"kind": "denied"', 'Check the caps of client.app')
    expect_refusal({ ceph_client: { 'none' => { ensure: 'absent' } } }, '"kind": "denied"')
    expect(tautline('get', 'ceph_rbd_image')).to exit_with(0, pool, 'Operation not permitted')
  end

  describe "beside a ceph.conf's settings for the log" do
    def configure(*lines)
      environment['CEPH_CONF'] = write_file('ceph.conf', [File.read(ceph.file('ceph.conf')), *lines, ''].join("\n"))
    end

    it 'gets no entry but errors among its answers' do
      configure('log file = /dev/stdout', 'log to stderr = true', 'debug ms = 1')
      intercept(%([[ $call == *watch* ]] || exec 2> >(tee -a #{home.shellescape}/stderr >&2)))
      expect_change(images(size: '1Mi', owner: 'a').merge(ceph_client: { unique => { caps: { mon: 'allow r' } } }))
      expect(File.read("#{home}/stderr")).to include('No such file').and not_include('osd_op')
    end

    it 'learns the cause of a failure, though those are turned off' do
      keyring = write_file('keyring', "[client.admin]\nkey = malformed\n")
      configure('log to stderr = false', 'err to stderr = false', "keyring = #{keyring}")
      expect(tautline_apply(creation)).to exit_with(4, "keyring that can't be read")
    end

    it 'learns it though they have a prefix' do
      configure('[client]', 'log stderr prefix = "debug "')
      target(conf: 'ceph.conf', user: 'app', key: ceph.create_user('app', pool: 'rbd'))
      expect(tautline('get', 'ceph_rbd_image')).to exit_with(0, 'failed to list namespaces')
    end
  end

  it 'gives up on dead monitors by itself, and soon stops asking them' do
    target(monitors: ["v1:#{Lab.dead_address}"], key: ceph.admin_key)
    declared = { ceph_rbd_image: (1..20).to_h { |number| ["#{pool}/db#{number}", { ensure: 'absent' }] } }
    run = nil
    made = calls { run = tautline_apply(declared, '--request-timeout=6', '--concurrency=1') }
    expect(run).to exit_with(4, 'not run, as earlier calls got no answer')
    expect(run.json.map { |report| report['error']['kind'] }).to all(eq('unreachable'))
    expect(made.size).to be <= 5
    expect(tautline('doctor', '--request-timeout=6')).to exit_with(1, 'no monitor answered')
  end

  it 'gives up on a frozen OSD' do
    ceph.freezing('osd') do
      expect(tautline_apply(images(ensure: 'absent'), '--request-timeout=2')).to exit_with(4, '"kind": "unreachable"')
    end
  end

  it "lets doctor pass beside a ceph.conf that wasn't meant for Tautline" do
    environment.delete('CEPH_CONF')
    write_file('.ceph/ceph.conf', "[global]\nmon_host = #{monitors.first}\nkeyring = /nonexistent\n")
    expect(tautline('doctor')).to exit_with(0, 'Ceph resources would fail', 'has no key')
  end
end
