# frozen_string_literal: true

RSpec.describe 'a proxy, beside real kubectl' do
  include_context 'with kubeconfigs'

  let(:proxy) { ForwardProxy.open(TCPServer.new('127.0.0.1', 0), cluster.url) }
  let(:address) { "127.0.0.1:#{proxy.port}" }
  let(:port) { URI(cluster.url).port }

  # 0.0.0.0 leads to this machine's own listeners, but no client takes it for loopback.
  def remote(more = {})
    kubeconfig(cluster: lab.merge('server' => "https://0.0.0.0:#{port}", 'tls-server-name' => 'localhost').merge(more))
  end

  # Whether each of the two clients went through the proxy.
  def proxied(config, variables = {})
    use(config)
    environment.merge!(variables)
    %i[ask_kubectl ask_tautline].map do |client|
      proxy.asked.clear
      expect(send(client)).to exit_with(0)
      proxy.asked.any?
    end
  end

  {
    'HTTPS_PROXY' => -> { [remote, { 'HTTPS_PROXY' => "http://#{address}" }] },
    'https_proxy without a scheme' => -> { [remote, { 'https_proxy' => address }] },
    'a SOCKS proxy in HTTPS_PROXY' => -> { [remote, { 'HTTPS_PROXY' => "socks5://#{address}" }] },
    "another port's NO_PROXY" => -> { [remote, { 'HTTPS_PROXY' => address, 'NO_PROXY' => '0.0.0.0:1' }] },
    'proxy-url beside NO_PROXY' => -> { [remote('proxy-url' => "http://#{address}"), { 'NO_PROXY' => '*' }] },
    'proxy-url beside HTTPS_PROXY' =>
      -> { [remote('proxy-url' => "http://#{address}"), { 'HTTPS_PROXY' => Lab.dead_address }] },
    'proxy-url with a loopback server' => -> { [kubeconfig(cluster: lab.merge('proxy-url' => "http://#{address}"))] },
  }.each do |what, settings|
    it("is used with #{what}") { expect(proxied(*instance_exec(&settings))).to eq([true, true]) }
  end

  {
    'a loopback server' => -> { [kubeconfig, { 'HTTPS_PROXY' => "http://#{address}" }] },
    'HTTP_PROXY and ALL_PROXY' => -> { [remote, %w[HTTP_PROXY ALL_PROXY].product(["http://#{address}"]).to_h] },
    "NO_PROXY's address and port" =>
      -> { [remote, { 'HTTPS_PROXY' => "http://#{address}", 'NO_PROXY' => "a.test, 0.0.0.0:#{port}" }] },
    "no_proxy's network" => -> { [remote, { 'HTTPS_PROXY' => "http://#{address}", 'no_proxy' => '0.0.0.0/24' }] },
  }.each do |what, settings|
    it("is passed by with #{what}") { expect(proxied(*instance_exec(&settings))).to eq([false, false]) }
  end

  # A TLS name of its own takes another kind of connection.
  %w[http socks5].product([nil, 'localhost']).each do |scheme, name|
    it "is given its login and the server's name over #{scheme}#{', with tls-server-name' if name}" do
      proxy.login = 'ann:p@ss/%41marker'
      through = lambda do |password|
        remote('server' => "https://localhost:#{port}", 'tls-server-name' => name,
               'proxy-url' => "#{scheme}://ann:#{password}@#{address}")
      end
      expect(proxied(through.call('p%40ss%2F%2541marker'))).to eq([true, true])
      expect(proxy.asked).to all(eq("localhost:#{port}"))
      refused = expect_both(nil, through.call('wrong-marker'))
      expect(refused).to exit_with(1, "#{scheme}://#{address}")
      expect(refused.output).not_to include('marker')
    end
  end

  it 'is named in errors and reports, without its password' do
    ["http://ann:marker@#{Lab.dead_address}", "ftp://ann:marker@#{address}", "http://ann:1/marker@#{address}"]
      .zip([Lab.dead_address, 'proxy-url must', 'proxy-url must']) do |url, message|
      use(remote('proxy-url' => url))
      results = [tautline('doctor', '--debug'), puppet_apply("kubernetes_config_map { 'a': }", '--debug')]
      expect(results).to match([exit_with(1, message), exit_with(4, message)])
      expect(results.map(&:output).join + puppet_records).not_to include('marker')
    end
  end
end
