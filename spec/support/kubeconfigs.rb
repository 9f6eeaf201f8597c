# frozen_string_literal: true

require 'base64'

# Gives one kubeconfig to real kubectl and to Tautline, and tells whom the server took each for.
RSpec.shared_context 'with kubeconfigs' do
  include_context 'with a cluster'

  let(:lab) { { 'server' => cluster.url, 'certificate-authority' => cluster.file('ca.crt') } }
  let(:admin) { { 'token' => cluster.token } }
  let(:limited) { { 'token' => cluster.token('limited') } }

  def encoded(text)
    Base64.strict_encode64(text)
  end

  def kubeconfig(cluster: lab, user: admin, **more)
    { 'apiVersion' => 'v1', 'kind' => 'Config', 'current-context' => 'x',
      'contexts' => [{ 'name' => 'x', 'context' => { 'cluster' => 'c', 'user' => 'u' } }],
      'clusters' => [{ 'name' => 'c', 'cluster' => cluster.compact }], 'users' => [{ 'name' => 'u', 'user' => user }] }
      .merge(more.transform_keys { |key| key.to_s.tr('_', '-') }).compact
  end

  # Each file is a hash, or its text. They are not in the working folder, so that relative paths show.
  def use(*files)
    paths = files.each_with_index.map do |file, index|
      write_file("kube/#{index}", file.is_a?(Hash) ? YAML.dump(JSON.parse(JSON.generate(file))) : file)
    end
    environment['KUBECONFIG'] = paths.join(':')
  end

  def ask_kubectl
    run_command('kubectl', 'get', '--raw', '/api/v1/persistentvolumes?limit=1')
  end

  def ask_tautline
    tautline('get', 'kubernetes_persistent_volume', 'none', '--request-timeout', '5')
  end

  # Only the admin may read volumes, and the server names anyone else. Nil is for one that didn't get in.
  def user_in(result)
    result.status.zero? ? 'admin' : result.output[/User \\?"([^"\\]+)/, 1]
  end

  # Returns Tautline's result.
  def expect_both(user, *files)
    use(*files) unless files.empty?
    results = [ask_kubectl, ask_tautline]
    said = results.map { |result| result.output[0, 1000] }
    expect(results.map { |result| user_in(result) }).to eq([user, user]), "expected #{user.inspect}: #{said}"
    results.last
  end
end
