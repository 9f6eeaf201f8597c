# frozen_string_literal: true

RSpec.describe 'a kubeconfig, beside real kubectl' do
  include_context 'with kubeconfigs'

  def certified(name, **options)
    issued = Certificate.issue(name, by: Certificate.read(cluster.file('ca')), **options)
    { 'client-certificate-data' => encoded(issued.pem), 'client-key-data' => encoded(issued.key.to_pem) }
  end

  def plugin(status)
    version = 'client.authentication.k8s.io/v1'
    reply = JSON.generate(apiVersion: version, kind: 'ExecCredential', status: status)
    write_file('kube/plugin', "#!/bin/sh\ncat <<'END'\n#{reply}\nEND\n", mode: 0o755)
    { 'exec' => { 'apiVersion' => version, 'command' => './plugin', 'interactiveMode' => 'Never' } }
  end

  def token_file(text)
    { 'tokenFile' => File.basename(write_file('kube/token', text)) }
  end

  def pems(user)
    %w[certificate key].to_h { |part| ["client#{part.capitalize}Data", user["client-#{part}-data"].unpack1('m')] }
  end

  describe 'signs in' do
    {
      'a version 1 certificate' => ['ann', -> { certified('ann', version: 1) }],
      'an RSA certificate' => ['ann', -> { certified('ann', key: OpenSSL::PKey::RSA.new(2048), version: 1) }],
      'a P-384 certificate' => ['ann', -> { certified('ann', key: OpenSSL::PKey::EC.generate('secp384r1')) }],
      'an expired certificate' => [nil, -> { certified('ann', valid: [-120, -60]) }],
      'a certificate without its key' => [nil, -> { certified('ann').merge('client-key-data' => '') }],
      "a certificate with another's key" => [nil, -> { certified('a').merge(certified('b').slice('client-key-data')) }],
      'a certificate before a token' => ['ann', -> { certified('ann').merge(admin) }],
      'a certificate before a plugin' => ['ann', -> { certified('ann').merge(plugin(admin)) }],
      'a token before a plugin' => ['limited', -> { limited.merge(plugin(admin)) }],
      'a token file before a token' => ['limited', -> { admin.merge(token_file("#{limited['token']}\r\n")) }],
      'a token beside an empty token file' => ['admin', -> { admin.merge(token_file('')) }],
      'a token beside a missing token file' => ['admin', -> { admin.merge('tokenFile' => 'none') }],
      'an empty token file' => [nil, -> { token_file("\n") }],
      'a token beside empty fields' => ['admin', lambda {
        %w[client-certificate client-certificate-data client-key client-key-data tokenFile username password as]
          .to_h { |field| [field, ''] }.merge(admin, 'exec' => nil, 'auth-provider' => nil, 'as-groups' => nil)
      }],
      'a plugin beside an empty token' => ['limited', -> { plugin(limited).merge('token' => '') }],
      "a plugin's token beside empty certificate fields" =>
        ['admin', -> { plugin(admin.merge(clientCertificateData: '', clientKeyData: '')) }],
      "a plugin's version 1 certificate" => ['ann', -> { plugin(pems(certified('ann', version: 1)).merge(token: '')) }],
      'a plugin that prints nothing of use' => [nil, -> { plugin({}) }],
      'a token beside a key without a certificate' => ['admin', -> { admin.merge('client-key' => 'none') }],
      'a name that is not ASCII' => ['jörg', -> { admin.merge('as' => 'jörg') }],
      'someone else' => ['bob', -> { admin.merge('as' => 'bob', 'as-user-extra' => { 'a/b c' => ['d'] }) }],
      'someone else, with a group' => ['admin', -> { admin.merge('as' => 'bob', 'as-groups' => ['system:masters']) }],
    }.each do |what, (user, credentials)|
      it("as #{user || 'nobody'} with #{what}") { expect_both(user, kubeconfig(user: instance_exec(&credentials))) }
    end

    it 'with a plugin that prints YAML' do
      user = plugin(admin)
      File.write("#{home}/kube/plugin", File.read("#{home}/kube/plugin").sub(/^\{.*/) { |it| JSON.parse(it).to_yaml })
      expect_both('admin', kubeconfig(user: user))
    end

    it 'names an empty token file, and takes `-` for a name' do
      use(kubeconfig(user: token_file('')))
      expect(ask_tautline).to exit_with(1, 'kube/token is empty')
      write_file('kube/-', cluster.token)
      expect_both('admin', kubeconfig(user: { 'tokenFile' => '-' }))
    end
  end

  describe 'is loaded' do
    def only(*lists, **options)
      kubeconfig(**options).slice(*lists)
    end

    {
      'after a file with an empty current-context' => ['admin', -> { [{ 'current-context' => '' }, kubeconfig] }],
      "after kubectl's own empty file" =>
        ['admin', -> { [kubeconfig(current_context: '', contexts: [], clusters: [], users: []), '', kubeconfig] }],
      'with the first user of a name' => ['limited', -> { [only('users', user: limited), kubeconfig] }],
      'with none of a later user of that name' => [nil, -> { [only('users', user: {}), kubeconfig] }],
      'with the first current-context' => [nil, -> { [{ 'current-context' => 'none' }, kubeconfig] }],
      'from a file for each part' => ['admin', lambda {
                                                 %w[users clusters contexts current-context].map do |it|
                                                   only(it)
                                                 end
                                               }],
      "before an earlier file's second document" =>
        ['admin', -> { [YAML.dump_stream({ 'kind' => 'Config' }, kubeconfig(user: limited)), kubeconfig] }],
      'as JSON, with tabs' => ['admin', -> { [JSON.pretty_generate(kubeconfig, indent: "\t")] }],
      'with a byte order mark and CRLF' => ['admin', -> { ["\uFEFF#{YAML.dump(kubeconfig).gsub("\n", "\r\n")}"] }],
      'with the last of two equal keys' => ['admin', -> { [YAML.dump(kubeconfig).sub('---', 'current-context: old')] }],
      'with fields that it does not know' => ['admin', -> { [kubeconfig(user: admin.merge('new' => 1), later: {})] }],
      'with a relative CA file' => ['admin', lambda {
        write_file('kube/ca', "The lab's CA\n#{File.read(cluster.file('ca.crt'))}")
        [kubeconfig(cluster: lab.merge('certificate-authority' => 'ca'))]
      }],
      'with empty fields in the cluster' => ['admin', lambda {
        [kubeconfig(cluster: lab.merge(%w[certificate-authority-data proxy-url tls-server-name].product(['']).to_h))]
      }],
      'with a final slash' => ['admin', -> { [kubeconfig(cluster: lab.merge('server' => "#{cluster.url}/"))] }],
    }.each do |what, (user, files)|
      it(what) { expect_both(user, *instance_exec(&files)) }
    end

    it 'beside a file that is missing' do
      environment['KUBECONFIG'] = "#{home}/none::#{use(kubeconfig)}"
      expect_both('admin')
    end
  end

  # 0.0.0.0 leads to this machine's own listeners, but no client takes it for loopback.
  it 'gives its credentials to an http:// server only on loopback' do
    plain = FaultProxy.open(cluster.url, ca_file: cluster.file('ca.crt'))
    remote = { 'server' => plain.url.sub('127.0.0.1', '0.0.0.0') }
    use(kubeconfig(cluster: remote))
    expect(ask_kubectl).to exit_with(1)
    [admin, token_file(cluster.token), plugin(admin), { 'username' => 'ann', 'password' => 'word' }].each do |user|
      use(kubeconfig(cluster: remote, user: user))
      expect(ask_tautline).to exit_with(1, 'never sent in clear text')
    end
    expect(plain.requests.map { |request| request.headers['authorization'] }.uniq).to eq([nil])
    use(kubeconfig(cluster: { 'server' => plain.url }))
    expect(ask_tautline).to exit_with(0)
  end

  it 'reaches a remote `kubectl proxy`, which has credentials of its own' do
    plain = FaultProxy.open(cluster.url, ca_file: cluster.file('ca.crt')) do |request|
      request.headers['authorization'] ||= "Bearer #{cluster.token}"
      nil
    end
    expect_both('admin', kubeconfig(cluster: { 'server' => plain.url.sub('127.0.0.1', '0.0.0.0') }, user: limited))
  end
end
