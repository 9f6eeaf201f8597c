# frozen_string_literal: true

# The suite's real node, with the Kubernetes 1.30 and the Ceph that scripts/lab/node-up starts for it.
class Kubelet
  PODS = '/api/v1/namespaces/default/pods'
  # Seconds. A pod needs about ten on an idle machine.
  PATIENCE = 420

  # A node that failed to start isn't tried again for every example.
  def self.instance
    raise 'the node did not start: see the first failure' if @tried && !@instance

    @tried = true
    @instance ||= new(Lab.start('node-up'))
  end

  attr_reader :ceph, :cluster

  def initialize(folder)
    @folder = folder
    @ceph = Ceph.new(File.join(folder, 'ceph'))
    @cluster = Cluster.new(File.join(folder, 'kube'))
  end

  # The spec of a pod that runs a shell script on this node, and reports its output.
  def pod_spec(script, volumes: [], **container)
    command = ['sh', '-c', "{ #{script}; } >/dev/termination-log 2>&1"]
    { nodeName: 'node', hostNetwork: true, enableServiceLinks: false, volumes: volumes,
      containers: [{ name: 'app', image: 'lab.invalid/busybox:1', imagePullPolicy: 'Never', command: command,
                     **container }] }
  end

  # Runs pods side by side, once each, and returns their outputs when all have ended.
  def run(*specs)
    names = specs.map { |spec| start(spec) }
    names.map { |name| await("#{name} to finish") { ending(name) }.fetch('message', '') }
  ensure
    names&.each { |name| cluster.delete("#{PODS}/#{name}") }
  end

  # Starts pods whose volume can't be mounted, side by side, and returns the kubelet's complaint about each.
  def complaints(specs)
    names = specs.transform_values { |spec| start(spec) }
    names.transform_values { |name| await("#{name} to fail") { complaint(name) } }
  ensure
    names&.each_value { |name| cluster.delete("#{PODS}/#{name}?gracePeriodSeconds=0") }
  end

  # Removes what earlier examples have left in Kubernetes, for one that looks at all volumes.
  def clear
    cluster.kubectl('delete', 'deployments,pods,pvc,pv', '--all')
  end

  # An image's bytes, once the node has let go of it and so has nothing left to write.
  def settled(image)
    await("the node to unmap #{image}") { !ceph.mapped?(image) }
    ceph.export(image)
  end

  # What explains a failure: the latest events, and the ends of the logs.
  def report
    logs = Dir.glob('{guest,kubelet,containerd,ceph/mon,ceph/osd}.log', base: @folder).map do |log|
      "==> #{log}\n#{File.read(File.join(@folder, log)).scrub.lines.last(25).join}"
    end
    ["==> events\n#{events.last(25).join("\n")}", *logs].join("\n")
  end

  private

  def start(spec)
    pod = { metadata: { generateName: 'pod-' }, spec: spec.transform_keys(&:to_sym).merge(restartPolicy: 'Never') }
    cluster.create(PODS, pod).dig('metadata', 'name')
  end

  def complaint(name)
    raise "#{name} has started" unless cluster.get("#{PODS}/#{name}").dig('status', 'phase') == 'Pending'

    selector = "involvedObject.name=#{name},reason=FailedMount"
    cluster.get("/api/v1/events?fieldSelector=#{selector}")['items'].first&.fetch('message')
  end

  def events
    cluster.get('/api/v1/events')['items'].sort_by { |event| event['lastTimestamp'].to_s }.map do |event|
      [event['lastTimestamp'], event.dig('involvedObject', 'name'), event['reason'], event['message']].join(' ')
    end
  rescue StandardError => e
    [e.message]
  end

  def ending(name)
    status = cluster.get("#{PODS}/#{name}")['status']
    return unless %w[Succeeded Failed].include?(status['phase'])

    status.dig('containerStatuses', 0, 'state', 'terminated') || raise("#{name} never ran: #{status}")
  end

  # Asks seldom, to leave the processor to the guest.
  def await(what)
    Lab.await(what, seconds: PATIENCE) do
      raise "the guest stopped while waiting for #{what}" unless running?

      sleep 0.5
      yield
    end
  end

  # An ended process that nobody has collected yet has no command line.
  def running?
    !File.read("/proc/#{Lab.pid(@folder, 'guest')}/cmdline").empty?
  rescue Errno::ENOENT, Errno::ESRCH
    false
  end
end
