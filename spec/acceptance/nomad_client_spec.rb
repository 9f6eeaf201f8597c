# frozen_string_literal: true

RSpec.describe 'the Nomad client' do
  include_context 'with a Nomad host volume'

  let(:type) { 'nomad_dynamic_host_volume_registration' }

  def nodes(env = {})
    tautline('get', 'nomad_node', env: env)
  end

  def nodes_at(section)
    write_targets(lab: { nomad: { token: nomad.token }.merge(section).compact })
    tautline('get', 'nomad_node', '--target', 'lab')
  end

  describe 'settings' do
    it 'takes the region, namespace and basic login from the variables' do
      environment.merge!('NOMAD_REGION' => 'global', 'NOMAD_NAMESPACE' => nomad.create_namespace('other'),
                         'NOMAD_HTTP_AUTH' => 'user:word', 'HTTP_PROXY' => "http://#{Lab.dead_address}")
      sent = requests { expect(tautline_apply(declare(host_path: directory))).to exit_with(2) }
      expect(live['Namespace']).to eq('other')
      expect(sent.map(&:path)).to all(include('region=global'))
      expect(sent.map(&:headers)).to all(include('authorization' => 'Basic dXNlcjp3b3Jk'))
      expect(nodes('NOMAD_REGION' => 'mars')).to exit_with(1, 'Check the region')
    end

    it 'gives a named target none of the variables' do
      environment['NOMAD_REGION'] = 'mars'
      expect(nodes_at(address: nomad.url, token: nil)).to exit_with(1, '403', 'grant it node')
      write_file('nomad.token', "\uFEFF#{nomad.token}\r\n")
      expect(nodes_at(address: nomad.url, token: nil, token_file: 'nomad.token')).to exit_with(0, 'lab//n1')
    end

    it 'names what is wrong with a section' do
      {
        { adress: 'x' } => "Did you mean 'address'?",
        { address: 'localhost:1' } => 'must look like https://HOST:PORT',
        { token_file: 'x' } => 'token and token_file are both set',
        { token: "a\nb" } => 'the token holds a line break',
        { ca_file: 'tautline.yaml' } => 'holds no PEM certificate',
        { client_cert: 'tautline.yaml' } => 'a client certificate and its key go together',
        { address: "http://#{Lab.dead_address}" } => "can't connect",
      }.each { |section, message| expect(nodes_at({ address: nomad.url }.merge(section))).to exit_with(1, message) }
    end

    # 0.0.0.0 leads to this machine's own listeners, but no client takes it for loopback.
    it 'gives its token to an http:// address only on loopback, unless it is told that the network is safe' do
      proxy = proxy_nomad { nil }
      remote = { 'NOMAD_ADDR' => proxy.url.sub('127.0.0.1', '0.0.0.0') }
      expect(nodes(remote)).to exit_with(1, 'would get the credentials in clear text', 'allow_plain_http')
      expect(proxy.requests).to be_empty
      expect(nodes(remote.merge('NOMAD_TOKEN' => nil))).to exit_with(1, '403')
      allowed = remote.merge('TAUTLINE_NOMAD_ALLOW_PLAIN_HTTP' => 'true')
      expect(tautline('doctor', env: allowed)).to exit_with(0, 'in clear text')
      expect(tautline('doctor')).to exit_with(0).without('in clear text')
      expect(nodes_at(address: remote['NOMAD_ADDR'], allow_plain_http: true)).to exit_with(0, 'n1')
    end

    it 'reaches a Unix socket, and reuses few connections' do
      environment['NOMAD_ADDR'] = "unix://#{home}/nomad.sock"
      relay = Relay.open(UNIXServer.new("#{home}/nomad.sock"), nomad.url)
      names = Array.new(300) { |index| "#{name}-#{index}" }
      expect(tautline('get', 'nomad_csi_volume', *names, '--concurrency', '64')).to exit_with(0, 'absent')
      expect(relay.connections).to be_between(1, 99)
    end

    it 'takes neither an empty token file nor standard input for a token' do
      write_file('empty', " \n")
      expect(nodes_at(address: nomad.url, token: nil, token_file: 'empty')).to exit_with(1, 'empty is empty')
      write_targets(default: { nomad: { address: nomad.url, token_file: '-' } })
      expect(tautline('get', 'nomad_node', stdin: nomad.token)).to exit_with(1, "#{home}/-", 'No such file')
    end
  end

  describe 'mutual TLS' do
    let(:authority) { Certificate.issue('lab') }
    let(:relay) do
      Relay.open(Certificate.issue('client.global.nomad', by: authority).listener(clients_of: authority), nomad.url)
    end
    let(:tls) do
      { address: "https://127.0.0.1:#{relay.port}", tls_server_name: 'client.global.nomad',
        ca_file: write_file('ca/more/lab.pem', authority.pem), **client }
    end

    def client(**options)
      issued = Certificate.issue('cli.global.nomad', by: authority, **options)
      { client_cert: write_file(unique, issued.pem), client_key: write_file(unique, issued.key.to_pem) }
    end

    it 'verifies the server unless told not to' do
      stranger = write_file('stranger.pem', Certificate.issue('stranger').pem)
      expect(nodes_at(tls)).to exit_with(0, 'n1')
      variables = %w[NOMAD_ADDR NOMAD_TLS_SERVER_NAME NOMAD_CACERT NOMAD_CLIENT_CERT NOMAD_CLIENT_KEY].zip(tls.values)
      expect(nodes(variables.to_h)).to exit_with(0, 'n1')
      expect(nodes_at(tls.merge(tls_server_name: nil))).to exit_with(1, 'TLS failed')
      expect(nodes_at(tls.merge(ca_file: stranger))).to exit_with(1, 'TLS failed')
      expect(nodes_at(tls.merge(client_cert: nil, client_key: nil))).to exit_with(1)
      expect(nodes(variables.to_h.merge('NOMAD_CACERT' => stranger, 'NOMAD_SKIP_VERIFY' => '1'))).to exit_with(0)
    end

    it 'finds a CA in a subfolder, and takes a version 1 certificate' do
      expect(nodes_at(tls.merge(ca_file: nil, ca_path: 'ca'))).to exit_with(0, 'n1')
      expect(nodes_at(tls.merge(client(version: 1)))).to exit_with(0, 'n1')
    end

    it 'names a type of key that it does not support' do
      expect(nodes_at(tls.merge(client(key: OpenSSL::PKey::EC.generate('secp521r1')))))
        .to exit_with(1, 'not supported: ECDSA with P-521', 'P-256 or P-384')
      expect(nodes_at(tls.merge(client(key: OpenSSL::PKey::RSA.new(1024))))).to exit_with(1, 'RSA of 1024 bits')
      expect(nodes_at(tls.merge(client_key: client[:client_key]))).to exit_with(1, 'not a certificate and its key')
    end
  end

  describe 'replies' do
    it 'never takes a volume that the token may not see for absent' do
      put_volume('register', HostPath: directory)
      environment['NOMAD_TOKEN'] = nomad.token_with('node { policy = "read" } agent { policy = "read" }')
      expect_refusal(declare(ensure: 'absent'), 'grant it host-volume-read in namespace "default"')
      many = { type => Array.new(9) { |index| ["#{name}-#{index}", { ensure: 'absent' }] }.to_h }
      expect(tautline_apply(many).stdout.scan('grant it host-volume-read').size).to eq(9)
      expect(tautline('get', type)).to exit_with(1, 'host-volume-read')
      expect(tautline('get', 'nomad_csi_volume', name)).to exit_with(1, 'grant it csi-read-volume')
    end

    it 'lists what the token may read, and says what it left out' do
      put_volume('register', HostPath: directory)
      mine, hidden = Array.new(2) { nomad.create_namespace(unique) }
      [mine, hidden].each { |it| put_volume('register', Name: it, Namespace: it, HostPath: directory) }
      environment['NOMAD_TOKEN'] = nomad.token_with("namespace \"#{mine}\" { policy = \"read\" }")
      listing = tautline('get', type)
      expect(listing).to exit_with(0, "namespace '#{hidden}' are left out")
      expect(listing.json.map { |state| state['name'] }).to eq(["#{mine}/#{mine}@#{nomad.node_id}"])
    end

    it "takes no reply but Nomad's own 404 for absent" do
      [:html_not_found, :html, :empty_object, :internal, [404, {}, '404 page not found']].each do |fault|
        proxy_nomad { fault }
        [type, 'nomad_csi_volume', 'nomad_node'].each { |kind| expect(tautline('get', kind, name)).to exit_with(1) }
      end
    end

    it 'stops at pages that go round in a circle' do
      proxy_nomad { [200, { 'X-Nomad-NextToken' => 'again' }, '[]'] }
      expect(nodes).to exit_with(1, 'circle')
    end

    it 'never repeats a write that got a 500' do
      proxy = proxy_nomad { |request| :internal if request.change? }
      expect(tautline_apply(declare(host_path: directory))).to exit_with(4, 'internal error')
      expect(proxy.requests.count(&:change?)).to eq(1)
    end
  end

  describe 'rights' do
    it 'does everything with the documented policy' do
      nomad.await_plugin
      environment['NOMAD_TOKEN'] = nomad.token_with(documented_policy)
      expect(tautline('doctor')).to exit_with(0, 'Nomad 1.', 'NOMAD_ADDR, NOMAD_TOKEN')
      csi = { plugin_id: 'lab', capabilities: NomadLab::WRITER }
      resources = { type => { "#{name}[0]" => { host_path: directory, timeout: 0 } },
                    nomad_dynamic_host_volume: { name => { node_pool: 'default', timeout: 0 } },
                    nomad_csi_volume: { name => csi },
                    nomad_csi_volume_registration: { "#{name}-2" => csi.merge(external_id: unique) } }
      [{}, { capabilities: NomadLab::READER }, { ensure: 'absent' }].each do |change|
        changed = resources.transform_values { |named| named.transform_values { |it| it.merge(change) } }
        expect(tautline_apply(changed)).to exit_with(2)
      end
    end

    it 'has doctor name each missing right, and change nothing' do
      environment['NOMAD_TOKEN'] = nomad.token_with('namespace "default" { policy = "write" }')
      missing = tautline('doctor').json.first['missing_rights'].map { |right| right[/\A\S+/] }
      expect(missing).to eq(%w[agent node plugin host-volume-register host-volume-write csi-write-volume variables])

      volumes = -> { %w[host csi].map { |kind| nomad.get('volumes', type: kind, namespace: '*').size } }
      expect { tautline('doctor', env: { 'NOMAD_TOKEN' => nomad.token }) }.not_to change(&volumes)
      expect(tautline('doctor', env: { 'NOMAD_TOKEN' => SecureRandom.uuid })).to exit_with(1, 'ACL token')
    end
  end

  it 'applies each example' do
    %w[ceph lab].each { |id| nomad.start_plugin(id) }.each { |id| nomad.await_plugin(id) }
    examples = Dir[File.join(Lab::ROOT, 'examples/nomad_*.pp')].map { |path| File.read(path) }.join
    declared = examples.gsub('/srv/', "#{home}/").gsub("'nfs'", "'lab'").gsub('worker-1', 'n1')
    expect(puppet_apply("Nomad_dynamic_host_volume { timeout => 0 }\n#{declared}")).to exit_with(2)
    expect(writes { expect(puppet_apply(declared)).to exit_with(0) }).to be_empty
  end

  it "applies the manual's first example" do
    name = unique('scratch')
    example = File.read(File.join(Lab::ROOT, 'docs/nomad.md'))[/^```puppet\n(.*?)^```/m, 1].sub('scratch', name)
    expect(puppet_apply("Nomad_dynamic_host_volume { timeout => 0 }\n#{example}")).to exit_with(2)
    expect(File).to be_directory(nomad.host_volumes(name).first.fetch('HostPath'))
  end
end
