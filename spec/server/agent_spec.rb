# frozen_string_literal: true

require 'etc'

RSpec.describe 'an agent of Puppet Server' do
  include_context 'with RBD volumes'

  let(:server) { Lab.start('puppetserver-up') }

  # The module as its tarball has it, on the server alone.
  def deploy(site)
    root = FileUtils.mkdir_p(File.join(server, 'code/modules/tautline')).first
    parts = %w[lib manifests functions types files data hiera.yaml metadata.json]
    FileUtils.cp_r(parts.map { |part| File.join(Lab::ROOT, part) }, root)
    FileUtils.cp(Commands.executable, File.join(root, "files/tautline-#{Etc.uname[:machine]}"))
    File.write(File.join(server, 'code/environments/production/manifests/site.pp'), site)
    FileUtils.rm(File.join(home, 'code/modules/tautline'))
  end

  def agent
    address = ['--server', 'localhost', '--serverport', File.read(File.join(server, 'port')).strip]
    env = { 'TAUTLINE_BIN' => nil, 'KUBECONFIG' => nil, 'PATH' => "#{home}:#{environment['PATH']}" }
    options = %w[--onetime --no-daemonize --no-usecacheonfailure --detailed-exitcodes --logdest console
                 --facts_terminus facter --keylength 2048]
    run_command(*puppet_command('agent', *options, *address), env: env)
  end

  it 'gets the types by pluginsync, installs the executable, converges in one run, and then repairs only drift' do
    key = Ceph.key_for('marker')
    deploy(<<~PUPPET)
      tautline::rbd_volume { '#{name}': monitors => ['ceph-a'], key => Sensitive('#{key}'), namespace => '#{name}' }
      kubernetes_namespace { '#{name}': }
      class { 'tautline':
        executable_path => '#{home}/tautline',
        targets         => { 'default' => { 'kubernetes' => {
          'server'  => '#{cluster.url}',
          'ca_file' => '#{cluster.file('ca.crt')}',
          'token'   => Deferred('file', ['#{cluster.file('admin.token')}']),
        } } },
      }
    PUPPET
    first = agent
    expect(first).to exit_with(2, "#{type.capitalize}[#{name}]/ensure: created")
    Lab.await('the claim to bind') { live.dig('status', 'phase') == 'Bound' }
    expect(cluster.writes { expect(agent).to be_quiet }).to be_empty
    cluster.delete("/api/v1/namespaces/#{name}/secrets/#{name}-ceph")
    expect([first.output, agent]).to match([not_include('(corrective)'), exit_with(2, %r{/key: .* \(corrective\)$})])
    expect(first.output + File.read("#{home}/var/state/last_run_report.yaml")).not_to include(key, cluster.token)
    cluster.delete("/api/v1/namespaces/#{name}")
  end
end
