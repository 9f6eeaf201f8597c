# frozen_string_literal: true

require_relative 'lab'
require_relative 'slow_link'

# A Kubernetes API server with its storage controllers.
class KubernetesLab < Lab
  private

  def start
    system('scripts/lab/kube-up', @server, exception: true)
  end

  def environment
    { 'KUBECONFIG' => @kubeconfig || "#{@server}/kubeconfig" }
  end

  def requests
    count_lines('audit.log', '"ResponseComplete"')
  end

  def url
    File.read("#{@server}/url").strip
  end

  def kubectl(*arguments)
    run('kubectl', *arguments)
  end

  def object(kind, name, namespace = nil)
    { apiVersion: 'v1', kind: kind, metadata: { name: name, namespace: namespace }.compact }
  end

  def create(objects, *flags)
    kubectl('create', '--validate=false', '-f', file('others.json', objects.map(&:to_json).join("\n")), *flags)
  end

  def curl(path)
    run('curl', '-sf', '--cacert', "#{@server}/ca.crt", '-o', File::NULL,
        '-H', "Authorization: Bearer #{File.read("#{@server}/admin.token")}", url + path)
  end

  # Waits until the controllers have nothing left to do for the volumes, and returns their phases.
  def settle
    loop do
      phases = kubectl('get', 'pv', '-o', 'jsonpath={.items[*].status.phase}').output.split
      return phases unless phases.include?('Pending')

      sleep 2
    end
  end

  # Removes the volumes after the block, and returns its result.
  def and_clear
    yield.tap do
      kubectl('delete', '--raw', '/api/v1/persistentvolumes')
      sleep 1 until settle.empty?
    end
  end

  # During the block, each round trip to the server takes that long.
  def with_round_trip(seconds)
    link = SlowLink.new(url[/\d+\z/].to_i, seconds / 2)
    @kubeconfig = file('slow.conf', File.read("#{@server}/kubeconfig").sub(url, "https://127.0.0.1:#{link.port}"))
    yield
  ensure
    @kubeconfig = nil
    link.close
  end
end
