# frozen_string_literal: true

RSpec.shared_context 'with Kubernetes objects' do
  include_context 'with a cluster'

  let(:name) { unique }
  let(:namespace) { unique('ns').tap { |made| cluster.create('/api/v1/namespaces', metadata: { name: made }) } }
  let(:title) { "#{namespace}/#{name}" }
  let(:group) { "#{unique('g')}.example.com" }

  # Applies one resource of an alias, such as :config_map, with the executable.
  def apply(kind, *arguments, as: title, **attributes)
    tautline_apply({ "kubernetes_#{kind}" => { as => attributes } }, *arguments)
  end

  def path(plural, object = name)
    api = { 'deployments' => 'apis/apps/v1', 'statefulsets' => 'apis/apps/v1', 'replicasets' => 'apis/apps/v1',
            'jobs' => 'apis/batch/v1', 'ingresses' => 'apis/networking.k8s.io/v1', 'widgets' => "apis/#{group}/v1",
            'horizontalpodautoscalers' => 'apis/autoscaling/v2' }.fetch(plural.to_s, 'api/v1')
    ["/#{api}/namespaces/#{namespace}/#{plural}", object].compact.join('/')
  end

  def live(plural, object = name)
    cluster.get(path(plural, object))
  end

  # Changes an object as a person or a controller would.
  def edit(plural, change, manager: 'kubectl-edit')
    cluster.patch("#{path(plural)}?fieldManager=#{manager}", change)
  end

  def create_as(manager, plural, metadata: {}, **fields)
    cluster.create("#{path(plural, nil)}?fieldManager=#{manager}", metadata: { name: name, **metadata }, **fields)
  end

  def expect_quiet
    expect(cluster.writes { expect(yield).to exit_with(0) }).to be_empty
  end

  def changed_paths(result)
    result.json.flat_map { |report| report['changes'].map { |change| change['path'] } }
  end

  def pod_spec(container = {}, more = {})
    { containers: [{ name: 'app', image: 'app:1' }.merge(container)] }.merge(more)
  end

  def template(*pod)
    { metadata: { labels: { app: 'web' } }, spec: pod_spec(*pod) }
  end

  def workload(*pod)
    { selector: { matchLabels: { app: 'web' } }, template: template(*pod) }
  end

  def claim_spec(more = {})
    { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Gi' } }, storageClassName: '' }.merge(more)
  end

  def volume_spec(more = {})
    { capacity: { storage: '1Gi' }, accessModes: ['ReadWriteOnce'], storageClassName: name,
      csi: { driver: 'disk.example.com', volumeHandle: name } }.merge(more)
  end

  def definition_spec(scope: 'Namespaced')
    spec = { type: 'object', properties: { size: { type: 'integer' } }, 'x-kubernetes-preserve-unknown-fields': true }
    status = { type: 'object', 'x-kubernetes-preserve-unknown-fields': true }
    schema = { openAPIV3Schema: { type: 'object', properties: { spec: spec, status: status } } }
    { group: group, scope: scope, names: { kind: 'Widget', plural: 'widgets' },
      versions: [{ name: 'v1', served: true, storage: true, schema: schema, subresources: { status: {} } }] }
  end

  def widget(spec, within: namespace)
    { apiVersion: "#{group}/v1", kind: 'Widget', metadata: { name: name, namespace: within }.compact, spec: spec }
  end

  def define_widgets(**options)
    expect(apply(:custom_resource_definition, as: "widgets.#{group}", spec: definition_spec(**options))).to exit_with(2)
    Lab.await('the kind to be served') { cluster.get("/apis/#{group}/v1") && cluster.get("/apis/#{group}") }
  end
end
