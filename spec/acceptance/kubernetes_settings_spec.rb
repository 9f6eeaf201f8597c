# frozen_string_literal: true

RSpec.describe 'reaching a cluster' do
  include_context 'with RBD volumes'

  let(:server) { { server: cluster.url, ca_file: cluster.file('ca.crt') } }

  def use_kubeconfig(user)
    config = YAML.safe_load(File.read(cluster.file('kubeconfig')))
    config['users'].first['user'] = user
    environment['KUBECONFIG'] = write_file('kubeconfig', JSON.generate(config))
  end

  def use_plugin(script)
    write_file('plugin', "#!/bin/sh\n#{script}\n", mode: 0o755)
    use_kubeconfig(exec: { apiVersion: 'client.authentication.k8s.io/v1', command: './plugin' })
  end

  def credential(token)
    %(echo '{"kind": "ExecCredential", "status": {"token": "#{token}"}}')
  end

  def look(*arguments)
    tautline('get', type, name, *arguments)
  end

  it "prefers Puppet's kubernetes.conf, then KUBECONFIG, then ~/.kube/config" do
    origin = ->(env = {}) { tautline('doctor', env: env).json.first['origin'] }
    expect(tautline('get', type, env: { 'KUBECONFIG' => nil })).to exit_with(1, 'no Kubernetes settings were found')
    in_home = write_file('.kube/config', File.read(cluster.file('kubeconfig')))
    expect([origin.call('KUBECONFIG' => nil), origin.call]).to eq([in_home, cluster.file('kubeconfig')])
    expect(origin.call.then { write_file('kubernetes.conf', File.read(in_home)) }).to eq(origin.call)
  end

  it 'spans named targets with tokens, certificates and kubeconfigs' do
    write_file('token', "#{cluster.token}\r\n")
    write_targets(
      token: { kubernetes: server.merge(token_file: 'token') },
      cert: { kubernetes: server.merge(client_cert: cluster.file('client.crt'),
                                       client_key: cluster.file('client.key')) },
      file: { kubernetes: { kubeconfig: cluster.file('kubeconfig'), context: 'lab' } },
    )
    resources = %w[token cert file].to_h { |target| ["#{name}-#{target}", source(target).merge(target: target)] }
    expect(puppet_apply(manifest(type => resources), env: { 'KUBECONFIG' => '/none' })).to exit_with(2)
    expect(tautline('get', type, "cert//#{name}-file").json).to match([include('image' => 'file')])
    expect(look('--target', 'crt')).to exit_with(1, "Did you mean 'cert'?")
    write_targets(both: { kubernetes: server.merge(token: 'a', token_file: 'token') },
                  lax: { kubernetes: { server: cluster.url, token_file: 'token', skip_verify: true } })
    expect(tautline('doctor')).to exit_with(1, 'only one of token and token_file', 'certificate is not verified')
  end

  it "uses a pod's service account" do
    folder = '/var/run/secrets/kubernetes.io/serviceaccount'
    environment.merge!('KUBECONFIG' => nil, 'KUBERNETES_SERVICE_HOST' => '127.0.0.1',
                       'KUBERNETES_SERVICE_PORT' => URI(cluster.url).port.to_s)
    # The path is fixed, so the files are put there in a private mount namespace.
    script = "mount -t tmpfs none /var/run && mkdir -p #{folder} && cd #{folder} && echo default >namespace && " \
             "cp #{cluster.file('ca.crt')} ca.crt && cp #{cluster.file('admin.token')} token && exec \"$@\""
    result = run_command('unshare', '--map-root-user', '--mount', 'sh', '-c', script, '-', Commands.executable,
                         'doctor')
    expect(result).to exit_with(0, "the pod's service account")
  end

  it "runs a credential plugin once, away from Puppet's pipe" do
    use_plugin("cat; echo >>#{home}/runs; #{credential(cluster.token)}")
    expect(puppet_apply(manifest(declare))).to exit_with(2)
    expect(File.read("#{home}/runs")).to eq("\n")
  end

  it 'shows nothing that a failing plugin printed, and stops one that hangs' do
    use_plugin('echo marker; echo marker >&2; exit 3')
    expect(look).to exit_with(1, 'exit status: 3').and(satisfy { |result| !result.output.include?('marker') })
    use_plugin("echo $$ >#{home}/pid; exec sleep 600")
    expect(look('--request-timeout', '1')).to exit_with(1, "didn't finish within 1 s")
    status = "/proc/#{File.read("#{home}/pid").to_i}/cmdline"
    Lab.await('the plugin to end') { !File.exist?(status) || File.read(status).empty? }
  end

  it 'signs in again when a credential expires during a run' do
    proxy = FaultProxy.open(cluster.url, ca_file: cluster.file('ca.crt')) { |_, number| :unauthorized if number == 3 }
    write_targets(default: { kubernetes: { server: proxy.url, token_file: cluster.file('admin.token') } })
    expect(tautline_apply(declare)).to exit_with(2)
  end

  it 'verifies TLS unless told not to' do
    write_targets(wrong: { kubernetes: server.merge(ca_file: cluster.file('client.crt'), token: cluster.token) },
                  blind: { kubernetes: { server: cluster.url, skip_verify: true, token: cluster.token } })
    expect(puppet_apply(manifest(declare(target: 'wrong')))).to exit_with(4, /TLS failed.*certificate/)
    expect(look('--target', 'blind')).to exit_with(0)
  end

  it 'takes neither a server that is down nor a 403 for absence' do
    write_targets(down: { kubernetes: { server: "https://#{Lab.dead_address}" } },
                  limited: { kubernetes: { kubeconfig: cluster.file('kubeconfig.limited') } })
    site = manifest(type => %w[down limited].to_h { |target| [target, { ensure: 'absent', target: target }] })
    expect(puppet_apply(site + manifest(declare))).to exit_with(6, /\[down\].*can't connect/, /\[limited\].*403/,
                                                                'created')
    expect(tautline('doctor')).to exit_with(1, "can't connect", 'get, list persistentvolumes, to read volumes')
  end

  it 'gives every request a deadline, and soon stops asking a server that stalls' do
    proxy = proxy_cluster { :stall_after }
    many = { type => Array.new(40) { |number| ["#{name}-#{number}", { ensure: 'absent' }] }.to_h }
    expect(tautline_apply(many, '--request-timeout', '1', '--concurrency', '2')).to exit_with(4, 'no reply within 1 s')
    expect(proxy.requests.size).to be < 20
  end

  it 'reads one by one when it may not list' do
    proxy_cluster { |request| [403, {}, '{}'] if request.path.include?('limit=') }
    many = { type => Array.new(9) { |number| ["#{name}-#{number}", { ensure: 'absent' }] }.to_h }
    expect(tautline_apply(many)).to exit_with(0)
  end

  it 'quotes no credential from a broken file' do
    environment['KUBECONFIG'] = write_file('kubeconfig', "users:\n- user: {token: marker\n  name: [")
    expect(look).to exit_with(1, 'kubeconfig:3: while parsing a flow mapping')
    results = [look, write_targets(default: { kubernetes: { in_cluster: 'marker' } }) && look]
    expect(results.map(&:output).join).not_to include('marker')
  end
end
