# frozen_string_literal: true

# The suite's Nomad: a server, and clients n1 and n2. Tests look at it with a management token.
class NomadLab
  Refusal = Class.new(StandardError)

  WRITER = { access_mode: 'single-node-writer', attachment_mode: 'file-system' }.freeze
  READER = { access_mode: 'single-node-reader-only', attachment_mode: 'file-system' }.freeze

  def self.instance
    @instance ||= new(Lab.start('nomad-up', 'LAB_NODES' => 'n1 n2'))
  end

  def initialize(folder)
    @folder = folder
    @plugins = []
  end

  # The address of 'server', 'n1' or 'n2'.
  def url(agent = 'n1')
    File.read(File.join(@folder, "#{agent}.url")).strip
  end

  def token
    File.read(File.join(@folder, 'token'))
  end

  # The object or list at a path under /v1, or nil.
  def get(path, **query)
    request('GET', path, query)
  end

  def put(path, body)
    request('PUT', path, {}, body)
  end

  def post(path, body)
    request('POST', path, {}, body)
  end

  def delete(path, **query)
    request('DELETE', path, query)
  end

  def node_id(name = 'n1')
    get('nodes').find { |node| node['Name'] == name }.fetch('ID')
  end

  # Ends an agent, and has Nomad forget its node, as it would after a day.
  def lose_node(agent, id)
    Process.kill('KILL', Lab.pid(@folder, agent))
    put("node/#{id}/purge", {})
  end

  def create_namespace(name)
    put("namespace/#{name}", Name: name)
    name
  end

  # The secret of a new token with these ACL rules.
  def token_with(rules)
    name = "p-#{SecureRandom.hex(4)}"
    put("acl/policy/#{name}", Name: name, Rules: rules)
    put('acl/token', Type: 'client', Policies: [name]).fetch('SecretID')
  end

  # Every host volume of that name, on any node and in any namespace.
  def host_volumes(name)
    stubs = get('volumes', type: 'host', namespace: '*', prefix: name).select { |stub| stub['Name'] == name }
    stubs.map { |stub| get("volume/host/#{stub['ID']}", namespace: stub['Namespace']) }
  end

  def csi_volume(id, namespace = 'default')
    get("volume/csi/#{URI.encode_www_form_component(id)}", namespace: namespace)
  end

  # What Tautline has recorded of a CSI volume, as text.
  def csi_record(id)
    path = get('vars', prefix: "tautline/volumes/csi/#{id}~").first&.fetch('Path')
    path && get("var/#{path}")&.dig('Items', 'record')
  end

  # Frees the locks of a killed run, which Nomad itself does after 20 s.
  def free_locks(namespace = 'default')
    get('vars', prefix: 'tautline/locks/', namespace: namespace).select { |it| it['Lock'] }.each do |lock|
      request('PUT', "var/#{lock['Path']}", { 'lock-release' => '', namespace: namespace }, lock.slice('Lock'))
    end
  end

  # Registers a job that names a volume and runs nothing, as it is periodic.
  def name_volume(job, source, type: 'host', namespace: 'default', **volume)
    modes = type == 'csi' ? { AccessMode: 'single-node-writer', AttachmentMode: 'file-system' } : {}
    count = volume.delete(:count) || 1
    group = { Name: 'app', Count: count, Volumes: { data: { Type: type, Source: source, **modes, **volume } },
              Tasks: [{ Name: 'task', Driver: 'raw_exec', Config: { command: '/bin/true' } }] }
    put('jobs', Job: { ID: job, Namespace: namespace, Type: 'batch', TaskGroups: [group],
                       Periodic: { SpecType: 'cron', Specs: ['0 0 1 1 * 2099'] } })
  end

  # Runs a job of one raw_exec task, and returns its running allocation.
  def run_job(name, node: 'n1', job: {}, group: {}, task: {})
    task = { Name: 'task', Driver: 'raw_exec', Config: { command: '/bin/sleep', args: ['600'] },
             Resources: { CPU: 20, MemoryMB: 256 }, LogConfig: { Disabled: true } }.merge(task)
    put('jobs', Job: { ID: name, Constraints: [{ LTarget: '${node.unique.name}', Operand: '=', RTarget: node }],
                       TaskGroups: [{ Name: 'app', Tasks: [task] }.merge(group)], **job })
    Lab.await("job #{name}") { get("job/#{name}/allocations").find { |it| it['ClientStatus'] == 'running' } }
  end

  # A pending allocation counts too: Nomad would keep a later drain open for it until the deadline.
  def stop_job(name)
    delete("job/#{name}")
    Lab.await("job #{name} to end") do
      get("job/#{name}/allocations").none? { |it| %w[pending running].include?(it['ClientStatus']) }
    end
  end

  # Starts scripts/lab/csi-plugin, once. It is healthy some seconds later. As 'ceph', it has ceph-csi's habits.
  def start_plugin(id = 'lab')
    return if @plugins.include?(id)

    @plugins << id
    config = { command: RbConfig.ruby, args: [File.join(Lab::ROOT, 'scripts/lab/csi-plugin'), disk(''), id] }
    run_job("csi-#{id}", task: { Config: config, CSIPluginConfig: { ID: id, Type: 'monolith', MountDir: '/csi' } })
  end

  def await_plugin(id = 'lab')
    start_plugin(id)
    Lab.await("plugin #{id}", seconds: 90) { get("plugin/csi/#{id}")&.fetch('ControllersHealthy')&.positive? }
  end

  # The file that stands for a CSI volume's storage.
  def disk(name)
    File.join(@folder, 'disks', name)
  end

  # The secrets that the plugin last got for that storage.
  def secrets_seen(name)
    JSON.parse(File.read("#{disk(name)}.secrets"))
  end

  private

  def request(method, path, query, body = nil)
    target = "/v1/#{path}?#{URI.encode_www_form(query)}"
    headers = { 'X-Nomad-Token' => token, 'Content-Type' => 'application/json' }
    reply = Upstream.request(URI(url('server')).port, nil, method, target, body && JSON.generate(body), headers)
    return if reply.code == '404'
    raise Refusal, "#{method} #{path}: #{reply.body}" unless reply.is_a?(Net::HTTPSuccess)

    JSON.parse(reply.body) unless reply.body.to_s.empty?
  end
end

# Points every command at the agent of node n1.
RSpec.shared_context 'with Nomad' do
  let(:nomad) { NomadLab.instance }

  before { environment.merge!('NOMAD_ADDR' => nomad.url, 'NOMAD_TOKEN' => nomad.token) }

  # Puts a FaultProxy between the executable and Nomad, for the rest of the example.
  def proxy_nomad(&plan)
    FaultProxy.open(nomad.url, &plan).tap { |proxy| environment['NOMAD_ADDR'] = proxy.url }
  end

  # What Nomad was asked during the block.
  def requests
    address = environment['NOMAD_ADDR']
    proxy = FaultProxy.open(address) { nil }
    environment['NOMAD_ADDR'] = proxy.url
    yield
    proxy.requests
  ensure
    environment['NOMAD_ADDR'] = address
  end

  # The policy that the manual recommends.
  def documented_policy
    File.read(File.join(Lab::ROOT, 'docs/nomad.md'))[/^## ACL policy.*?^```hcl\n(.*?)^```/m, 1]
  end

  def writes(&block)
    requests(&block).select(&:write?).map { |request| "#{request.verb} #{request.path}" }
  end

  # Expects the same failure under noop and in earnest, and no write in either.
  def expect_refusal(resources, *fragments)
    sent = writes do
      [['--noop'], []].each { |flags| expect(tautline_apply(resources, *flags)).to exit_with(4, *fragments) }
    end
    expect(sent).to be_empty
  end

  def expect_no_change(resources)
    expect(writes { expect(tautline_apply(resources)).to exit_with(0) }).to be_empty
  end
end

# One host volume of the including group's `type`. It isn't waited for, as a node takes seconds to report one.
RSpec.shared_context 'with a Nomad host volume' do
  include_context 'with Nomad'

  let(:name) { unique('data') }
  let(:directory) { File.dirname(write_file('volume/keep', 'data')) }

  def declare(attributes = {}, title = name)
    { type => { title => { timeout: 0 }.merge(attributes) } }
  end

  def live
    volumes = nomad.host_volumes(name)
    volumes.size > 1 ? raise("#{name} exists #{volumes.size} times") : volumes.first
  end

  def existing
    nomad.host_volumes(name).map { |volume| volume['Name'] }
  end

  # Writes behind Tautline's back. `verb` is register or create.
  def put_volume(verb, **fields)
    nomad.put("volume/host/#{verb}", Volume: { Name: name, NodeID: nomad.node_id }.merge(fields))['Volume']
  end
end

# One CSI volume of the including group's `type`, on top of its `required` attributes.
RSpec.shared_context 'with a Nomad CSI volume' do
  include_context 'with Nomad'

  let(:name) { unique('db') }
  let(:required) { { plugin_id: 'lab', capabilities: [NomadLab::WRITER] } }

  before { |example| example.metadata[:starting_plugin] ? nomad.start_plugin : nomad.await_plugin }

  def declare(attributes = {}, title = name)
    { type => { title => required.merge(attributes) } }
  end

  def live
    nomad.csi_volume(name)
  end

  def existing
    live ? [name] : []
  end

  def volume_body(**fields)
    capability = { AccessMode: 'single-node-writer', AttachmentMode: 'file-system' }
    { ID: name, Name: name, ExternalID: name, PluginID: 'lab', RequestedCapabilities: [capability] }.merge(fields)
  end

  # Writes behind Tautline's back.
  def register(**fields)
    nomad.put("volume/csi/#{name}", Volumes: [volume_body(**fields)])
  end

  def drift
    register(RequestedCapabilities: [{ AccessMode: 'multi-node-reader-only', AttachmentMode: 'block-device' }])
  end

  # A volume of an earlier example may have kept its trial's disk.
  before { @earlier_trials = trials }

  # The volumes that try out a replacement, and their disks.
  def trials
    listed = nomad.get('volumes', type: 'csi', prefix: 'tautline-trial').map { |stub| stub['ID'] }
    listed + Dir[nomad.disk('tautline-trial*')].grep_v(/\.secrets\z/) - @earlier_trials.to_a
  end

  def record(id = name)
    nomad.csi_record(id)
  end

  # A raw_exec task can't mount a CSI volume, so the claim is written in, for an allocation that runs.
  def register_claimed
    FileUtils.touch(nomad.disk(name))
    id, node = nomad.get('job/csi-lab/allocations').first.values_at('ID', 'NodeID')
    register(WriteAllocs: { id => nil }, WriteClaims: { id => { AllocationID: id, NodeID: node, Mode: 1 } })
    id
  end
end
