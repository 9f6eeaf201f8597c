# frozen_string_literal: true

# The suite's kube-apiserver. Tests look at it as a user whose requests are not in the audit log.
class Cluster
  CONTENT_TYPES = { 'PATCH' => 'application/merge-patch+json' }.freeze

  def self.instance
    @instance ||= new(Lab.start('kube-up'))
  end

  def initialize(folder)
    @folder = folder
  end

  # A file that scripts/lab/kube-up wrote.
  def file(name)
    File.join(@folder, name)
  end

  def url
    File.read(file('url')).strip
  end

  def token(user = 'admin')
    File.read(file("#{user}.token"))
  end

  # The object or list at an API path, or nil.
  def get(path)
    request('GET', path)
  end

  def create(path, object)
    request('POST', path, object) || raise("#{path} doesn't exist")
  end

  def patch(path, change)
    request('PATCH', path, change) || raise("#{path} doesn't exist")
  end

  def delete(path)
    request('DELETE', path)
  end

  def kubectl(*arguments, stdin: '')
    command = ['kubectl', '--kubeconfig', file('kubeconfig.observer'), '--cache-dir', file('cache'), *arguments]
    output, status = Open3.capture2e(*command, stdin_data: stdin)
    status.success? ? output : raise("kubectl #{arguments.join(' ')}: #{output}")
  end

  # What the admin and limited users asked for during the block, each as "VERB URI".
  def requests
    start = settled_log_size
    yield
    lines = File.binread(file('audit.log'), settled_log_size - start, start).lines
    lines.map { |line| JSON.parse(line).values_at('verb', 'requestURI').join(' ') }
  end

  def writes(&block)
    requests(&block).grep_v(/\A(get|list) |dryRun=All|selfsubject/)
  end

  private

  # A request is logged just after it is answered.
  def settled_log_size
    sleep 0.05
    File.size(file('audit.log'))
  end

  def request(method, path, body = nil)
    headers = { 'Authorization' => "Bearer #{token('observer')}",
                'Content-Type' => CONTENT_TYPES.fetch(method, 'application/json') }
    reply = Upstream.request(URI(url).port, file('ca.crt'), method, path, body && JSON.generate(body), headers)
    return if reply.code == '404'

    reply.is_a?(Net::HTTPSuccess) ? JSON.parse(reply.body) : raise("#{method} #{path}: #{reply.body}")
  end
end

RSpec.shared_context 'with a cluster' do
  let(:cluster) { Cluster.instance }

  before { environment['KUBECONFIG'] = cluster.file('kubeconfig') }

  # Puts a FaultProxy between the executable and the cluster, for the rest of the example.
  def proxy_cluster(&plan)
    FaultProxy.open(cluster.url, ca_file: cluster.file('ca.crt'), &plan).tap do |proxy|
      write_targets(default: { kubernetes: { server: proxy.url, token: cluster.token } })
    end
  end
end
