# frozen_string_literal: true

# The bridge relies on hooks that are unofficial with the Resource API. These examples pin them.
RSpec.describe 'the module under Puppet' do
  include_context 'with RBD volumes'

  def volume(title, extra = '')
    "#{type} { '#{title}': monitors => ['ceph-a'], image => '#{title}', #{extra} }\n"
  end

  it 'uses one process and one list for a whole run' do
    wrapper = write_file('wrapper', "#!/bin/sh\necho >>#{home}/starts\nexec '#{Commands.executable}' \"$@\"\n",
                         mode: 0o755)
    site = Array.new(12) { |index| volume(unique, "claim => 'db-#{index}'") }.join
    expect(puppet_apply(site)).to exit_with(2)
    requests = cluster.requests { expect(puppet_apply(site, env: { 'TAUTLINE_BIN' => wrapper })).to be_quiet }
    expect(requests).to eq(['list /api/v1/persistentvolumes?limit=500'])
    expect(File.read("#{home}/starts")).to eq("\n")
  end

  it 'creates an audited resource, and tells of a change to what it leaves unmanaged' do
    site = volume(name, "audit => all, user => Sensitive('marker')")
    expect(puppet_apply(site)).to exit_with(2, 'created')
    expect(puppet_apply(site)).to exit_with(0)
    cluster.patch(volume_path, spec: { capacity: { storage: '7Gi' } })
    expect(puppet_apply(site)).to exit_with(0, /capacity: audit change: .*1Gi.* has been changed to .*7Gi/)
    expect(puppet_records).not_to include('marker')
  end

  it 'obeys the tags of a class' do
    site = "class storage { #{volume(name)} }\ninclude storage"
    expect(puppet_apply(site, '--skip_tags', 'storage')).to be_quiet
    expect(puppet_apply(site, '--tags', 'storage')).to exit_with(2, 'created')
  end

  it 'keeps a title apart from the name, for require and notify' do
    site = <<~PUPPET
      exec { '/bin/echo notified': refreshonly => true, logoutput => true }
      #{type} { 'main': name => '#{name}', monitors => ['a'], image => '#{name}', notify => Exec['/bin/echo notified'] }
      notify { 'after': require => #{type.capitalize}['main'] }
    PUPPET
    expect(puppet_apply(site)).to exit_with(2, %r{\[main\]/ensure: created.*returns: notified}m, /created.*after/m)
    expect(live).not_to be_nil
  end

  it 'fails a bad resource alone, and skips what depends on it' do
    site = volume('bad', 'read_only => 7') + volume(name) + "notify { 'x': require => #{type.capitalize}['bad'] }"
    expect(puppet_apply(site)).to exit_with(6, /\[bad\].*read_only: must be true or false, not 7/, 'Skipping')
    expect(live).not_to be_nil
  end

  it 'fails both declarations of one volume' do
    expect(puppet_apply(volume(name) + volume('twin', "name => '#{name}'"))).to exit_with(4, 'declared twice')
    expect(live).to be_nil
  end

  it 'reserves no image for a volume that has noop => true' do
    site = volume("#{name}-never", 'noop => true').sub("image => '#{name}-never'", "image => '#{name}'") + volume(name)
    expect(puppet_apply(site, '--noop')).to exit_with(0, %r{\[#{name}\]/ensure: .*\(noop\)})
    expect(puppet_apply(site)).to exit_with(2, "[#{name}]/ensure: created")
  end

  it 'shows each changed field, under noop too' do
    tautline_apply(declare(labels: { tier: 'tin' }))
    site = manifest(declare(capacity: '2Gi', labels: { tier: 'gold' }))
    expect(puppet_apply(site, '--noop')).to exit_with(0, /capacity: .*'1Gi'.*'2Gi' \(noop\)/)
    expect(puppet_apply(site)).to exit_with(2, "labels: changed {tier => 'tin'} to {tier => 'gold'}")
  end

  it 'hides Sensitive values, live and declared, from logs and reports' do
    tautline_apply(declare(labels: { key: 'old-marker' }, storage_class: 'old-marker'))
    site = volume(name, "labels => { 'key' => Sensitive('new-marker') }, storage_class => Sensitive('new-marker')")
           .sub("['ceph-a']", "['ceph-a', 'ceph-b']")
    results = [puppet_apply(site, '--noop', '--debug'), puppet_apply(site, '--debug')]
    expect(results.last).to exit_with(2, 'changed {key => [redacted]} to {key => [redacted]}')
    expect(results.map(&:output).join + puppet_records).not_to include('-marker')
    expect(live['metadata']['labels']).to include('key' => 'new-marker')
  end

  ['--preprocess_deferred', '--no-preprocess_deferred'].each do |option|
    it "resolves Deferred values with #{option}" do
      site = volume(name, "pool => Deferred('downcase', ['KUBE']), labels => { 'a' => Deferred('upcase', ['b']) }")
      expect(puppet_apply(site, option)).to exit_with(2)
      expect([live.dig('spec', 'rbd', 'pool'), live.dig('metadata', 'labels')]).to match(['kube', include('a' => 'B')])
    end
  end

  it "waits for a file of the same run, as Puppet 8's Deferred values are lazy", :puppet8 do
    expect(puppet('apply', '--version').printed).to start_with('8.')
    site = volume(name, "pool => Deferred('file', ['#{home}/pool']), require => File['#{home}/pool']") +
           "file { '#{home}/pool': content => 'late' } class { 'tautline': manage_install => false, owner => 'a' }"
    expect(puppet_apply(site)).to exit_with(2)
    expect(live.dig('spec', 'rbd', 'pool')).to eq('late')
    expect(puppet_apply(site)).to be_quiet
  end

  it 'uses a kubeconfig that the same run writes' do
    site = volume(name) + "file { '#{home}/kubernetes.conf': source => '#{cluster.file('kubeconfig')}' }"
    expect(puppet_apply(site, env: { 'KUBECONFIG' => nil })).to exit_with(2, 'ensure: created')
  end

  it 'waits for an executable that the same run installs' do
    site = volume(name) + "file { '#{home}/installed': ensure => link, target => '#{Commands.executable}' }"
    expect(puppet_apply(site, env: { 'TAUTLINE_BIN' => "#{home}/installed" })).to exit_with(2)
    expect(live).not_to be_nil
  end

  it 'honours autorequires in the run that installs the executable' do
    space = unique('ns')
    site = "kubernetes_config_map { '#{space}/a': } kubernetes_namespace { '#{space}': }
            exec { '/bin/ln -s \"#{Commands.executable}\" #{home}/installed': }"
    expect(puppet_apply(site, env: { 'TAUTLINE_BIN' => "#{home}/installed" }))
      .to exit_with(2, /Kubernetes_namespace.*created.*Kubernetes_config_map.*created/m)
  end

  it 'lists, shows and changes with puppet resource' do
    tautline_apply(declare)
    expect(puppet('resource', type)).to exit_with(0, "#{type} { '#{name}':", /pool +=> 'kube'/)
    requests = cluster.requests { expect(puppet('resource', type, 'missing')).to exit_with(0, 'ensure => absent') }
    expect(requests).to all(start_with('get '))
    expect(puppet('resource', type, name, 'capacity=4Gi', 'mount_options=ro')).to exit_with(0, /capacity +=> '4Gi'/)
    expect(live['spec']['mountOptions']).to eq(['ro'])
    expect(puppet('resource', type, name, 'pool=other')).to exit_with(1, "can't change pool")
    expect(YAML.safe_load(puppet('resource', type, name, '--to_yaml').printed)[type][name]).to include('pool' => 'kube')
  end

  it 'works with puppet describe and puppet generate types' do
    expect(puppet('describe', type)).to exit_with(0, 'A Ceph RBD image', 'secret_ref', 'swagger')
    FileUtils.mkdir_p("#{home}/code/environments/production")
    expect(puppet('generate', 'types')).to exit_with(0)
    expect(File).to exist("#{home}/code/environments/production/.resource_types/#{type}.pp")
    expect(puppet_apply(volume(name, "provider => 'swagger'"))).to exit_with(2)
  end

  describe 'a child process that' do
    hello = %(read -r line; echo '{"result": {"protocol": 2, "version": "0.2.0", "log": true}}')
    {
      'is missing' => [nil, 'not an executable file'],
      'dies' => ["#{hello}; read -r line; echo 'out of luck' >&2; exit 3", /ended unexpectedly.*exit 3.*out of luck/],
      'hangs' => ["#{hello}; exec sleep 600", 'no sign of life'],
      'talks nonsense' => ['read -r line; echo hello', "doesn't speak Tautline's protocol"],
      'is newer' => [hello.sub('2, "version": "0.2.0"', '3, "version": "9.0.0"'), /protocol 3.*upgrade the module/],
    }.each do |fault, (script, message)|
      it "#{fault} fails its resources and no others" do
        write_file('child', "#!/bin/sh\n#{script}\n", mode: 0o755) if script
        result = puppet_apply("#{volume('a')}#{volume('b')}notify { 'fine': }",
                              env: { 'TAUTLINE_BIN' => "#{home}/child" })
        expect(result).to exit_with(6, /\[a\].*#{Regexp.union(message)}/, /\[b\].*#{Regexp.union(message)}/, 'fine')
      end
    end
  end
end
