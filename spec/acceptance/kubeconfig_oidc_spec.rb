# frozen_string_literal: true

RSpec.describe 'the oidc auth provider, beside real kubectl' do
  include_context 'with kubeconfigs'

  let(:issuer) { OidcIssuer.new }
  let(:path) { "#{home}/kube/1" }

  # The lab's server knows no issuer, so a proxy lets the latest ID token in as the admin.
  before do
    plain = FaultProxy.open(cluster.url, ca_file: cluster.file('ca.crt')) do |request|
      next :unauthorized unless request.headers['authorization'] == "Bearer #{issuer.id_token}"

      request.headers['authorization'] = "Bearer #{cluster.token}"
      nil
    end
    front = { 'server' => "https://localhost:#{Relay.open(issuer.certificate.listener, plain.url).port}",
              'certificate-authority' => write_file('ca.pem', issuer.certificate.pem) }
    config = { 'idp-issuer-url' => issuer.url, 'idp-certificate-authority' => "#{home}/ca.pem", 'client-id' => '0123',
               'client-secret' => 'yes', 'refresh-token' => issuer.refresh_token,
               'id-token' => OidcIssuer.id_token(-1) }
    use(kubeconfig(cluster: front, users: nil),
        kubeconfig(user: { 'auth-provider' => { 'name' => 'oidc', 'config' => config } }, later: %w[no 1.0 ~]))
  end

  after { issuer.close }

  def expire
    File.write(path, File.read(path).sub(issuer.id_token, OidcIssuer.id_token(-1)))
  end

  it 'saves each new refresh token where the other finds it, and changes nothing else' do
    File.chmod(0o640, path)
    before = YAML.safe_load(File.read(path))
    expect([ask_tautline, ask_tautline]).to all(exit_with(0))
    before.dig('users', 0, 'user', 'auth-provider', 'config').merge!('refresh-token' => 'marker-1',
                                                                     'id-token' => issuer.id_token)
    expect([YAML.safe_load(File.read(path)), File.stat(path).mode & 0o777]).to eq([before, 0o640])
    expect(%i[ask_kubectl ask_tautline].map { |client| expire && send(client) }).to all(exit_with(0))
    expect(issuer.spent).to eq(3)
  end

  it 'sends nothing to an issuer in clear text' do
    File.write(path, File.read(path).sub('https://localhost', 'http://0.0.0.0'))
    expect(ask_tautline).to exit_with(1, 'would get the credentials in clear text')
  end

  it 'spends one token when several runs start together' do
    expect(Array.new(4) { Thread.new { ask_tautline } }.map(&:value)).to all(exit_with(0))
    expect(issuer.spent).to eq(1)
  end

  it 'spends none if it could not save the next' do
    script = 'mount --bind -o ro "$0" "$0" && exec "$@"'
    result = run_command('unshare', '--map-root-user', '--mount', 'sh', '-c', script, path, Commands.executable,
                         'doctor')
    expect(result).to exit_with(1, "new tokens can't be saved")
    expect(issuer.spent).to eq(0)
  end

  it 'spends none, and keeps the file whole, if there is no room for the next' do
    text = File.read(path)
    result = run_command('sh', '-c', 'trap "" XFSZ; ulimit -f 1; exec "$@"', 'sh', Commands.executable, 'doctor')
    expect(result).to exit_with(1, "new tokens can't be saved")
    expect([issuer.spent, File.read(path)]).to eq([0, text])
  end

  it 'leaves the file alone when the issuer refuses, and quotes no token' do
    File.write(path, text = File.read(path).sub('marker-0', 'marker-stale'))
    result = ask_tautline
    expect(result).to exit_with(1, 'invalid_grant', 'Log in again')
    expect([result.output, File.read(path)]).to match([not_include('marker'), text])
  end
end
