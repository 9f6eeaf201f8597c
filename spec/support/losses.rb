# frozen_string_literal: true

require 'time'

# For examples that put something at risk, and look whether it is still there.
RSpec.shared_context 'with things to lose' do
  include_context 'with bundles'

  let(:owner) { unique('owner') }
  let(:password) { { 'password' => ['the only copy'].pack('m0') } }
  let(:definition_path) { "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.#{group}" }

  before { namespace }

  # What would reach into other examples: a pending claim binds their volumes, and each kind slows their removals.
  after do
    %i[pods persistentvolumeclaims].each { |plural| cluster.delete(path(plural, nil)) }
    cluster.delete("/api/v1/persistentvolumes/#{name}")
    cluster.get("/apis/#{group}/v1/widgets")&.fetch('items')&.each { |item| lift_finalizers(item) }
    cluster.delete(definition_path)
  end

  def new_namespace
    unique('ns').tap { |made| cluster.create('/api/v1/namespaces', metadata: { name: made }) }
  end

  def secret(object, **metadata)
    document('Secret', object, metadata: metadata, data: password)
  end

  def deployment(object, *pod)
    document('Deployment', object, api: 'apps/v1', spec: workload(*pod))
  end

  # Applies documents as plain resources, in the example's namespace.
  def declare_plainly(documents, *arguments)
    tautline('apply', '-', '--namespace', namespace, '--detailed-exitcodes', *arguments, stdin: yaml(documents))
  end

  def purge(type, as: owner)
    puppet_apply("resources { '#{type}': purge => true }", env: { 'TAUTLINE_OWNER' => as })
  end

  # Defines widgets as their vendor would.
  def install_definition(body = definition)
    cluster.create(File.dirname(definition_path), body)
    await_widgets
  end

  def await_widgets
    Lab.await('the kind to be served') { cluster.get("/apis/#{group}/v1/widgets") && cluster.get("/apis/#{group}") }
  end

  def add_finalizer
    edit(:widgets, { metadata: { finalizers: ['example.com/wipe'] } }, manager: 'an-operator')
  end

  def lift_finalizers(item)
    place = item['metadata'].values_at('namespace', 'name').join('/widgets/')
    cluster.patch("/apis/#{group}/v1/namespaces/#{place}", metadata: { finalizers: nil })
  end

  # Lets a deleted widget go at once, as its operator would, so that a wrong removal doesn't wait for its timeout.
  def run_operator
    finish = -> { live(:widgets)&.then { |item| lift_finalizers(item) if item.dig('metadata', 'deletionTimestamp') } }
    proxy_cluster { |request| finish if request.verb == 'DELETE' }
  end

  def reference_to(object)
    object.slice('apiVersion', 'kind').merge(object['metadata'].slice('name', 'uid'))
  end

  # Makes a volume and a claim, both of the example's name, and waits until they are bound.
  def create_bound_claim(volume = {})
    cluster.create('/api/v1/persistentvolumes', metadata: { name: name }, spec: volume_spec(volume))
    create_as('someone', :persistentvolumeclaims, spec: claim_spec(storageClassName: name, volumeName: name))
    Lab.await('the claim to bind') { live(:persistentvolumeclaims).dig('status', 'phase') == 'Bound' }
  end

  def create_pod_with(volume)
    create_as('someone', :pods, spec: pod_spec({}, { volumes: [volume.merge(name: 'data')] }))
  end

  # When a Secret was marked as dropped, or nil.
  def dropped(object)
    live(:secrets, object)&.dig('metadata', 'annotations', 'tautline/dropped')
  end

  def backdate(object, days:)
    since = (Time.now - (days * 86_400)).utc.iso8601
    cluster.patch(path(:secrets, object), metadata: { annotations: { 'tautline/dropped' => since } })
  end

  # Expects the objects at these API paths to outlast the block: the same ones, with the same data, and not going.
  def expect_kept(*paths)
    before = paths.to_h { |place| [place, substance(place) || raise("#{place} isn't there to begin with")] }
    yield
    expect(paths.reject { |place| substance(place) == before[place] }).to be_empty
  end

  def substance(place)
    object = cluster.get(place)
    [object['metadata']['uid'], object['data']] if object && !object['metadata']['deletionTimestamp']
  end

  def succeed
    exit_with(0).or exit_with(2)
  end
end

# For examples in which two runs meet, or one dies.
RSpec.shared_context 'with two nodes' do
  # How often a race is run that no proxy decides.
  let(:rounds) { Integer(ENV.fetch('TAUTLINE_RACE_ROUNDS', 4)) }

  # Applies resources with settings of its own, and so past the example's proxy.
  def apply_elsewhere(resources)
    tautline_apply(resources, env: { 'TAUTLINE_CONFDIR' => FileUtils.mkdir_p("#{home}/elsewhere").first })
  end

  def apply_at_once(*catalogs)
    catalogs.map { |resources| Thread.new { tautline_apply(resources) } }.map(&:value)
  end

  # Runs the executable through a proxy, and returns whether it was killed. The block gets each request before
  # the server does, and a proc that kills the run.
  def run_killable(*arguments)
    process = nil
    proxy_cluster { |request| yield(request, -> { Process.kill('KILL', process) }) }
    process = spawn_command(Commands.executable, *arguments)
    Process.wait2(process).last.signaled?
  ensure
    FileUtils.rm_f("#{home}/tautline.yaml")
  end

  def catalog_file(resources)
    write_file('resources.json', JSON.generate(resources))
  end
end
