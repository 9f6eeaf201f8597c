# frozen_string_literal: true

RSpec.describe 'replacing a Kubernetes object' do
  include_context 'with Kubernetes objects'

  let(:retyped) { { kubernetes_secret: { title => { type: 'example.com/other', replace: true, timeout: 1 } } } }
  let(:password) { ['marker'].pack('m0') }

  # The saved copies of this example's Secret, wherever they are.
  def records
    cluster.get('/api/v1/secrets?fieldSelector=type%3Dtautline/replacement')['items']
           .select { |secret| secret['data']['record'].unpack1('m').include?(name) }
  end

  def expect_restored
    expect(live(:secrets)).to include('type' => 'example.com/other', 'data' => { 'password' => password })
    expect(records).to be_empty
  end

  def expect_replacement(plural, resources)
    old = live(plural)['metadata']['uid']
    expect(cluster.writes { expect(tautline_apply(resources, '--noop')).to exit_with(2, 'replaced') }).to be_empty
    expect(tautline_apply(resources)).to exit_with(2, 'replaced')
    expect(live(plural)['metadata']['uid']).not_to eq(old)
    expect_quiet { tautline_apply(resources) }
  end

  it 'needs force if the saved copy could not be deleted' do
    create_as('someone', :secrets, data: { password: password })
    proxy_cluster { |request| :forbidden if request.verb == 'DELETE' && request.path.include?('tautline-replacing') }
    expect(tautline_apply(retyped, '--noop')).to exit_with(4, 'it has to be saved in Secret')
  end

  describe 'a Secret whose data is not declared, cut short after the deletion' do
    before { create_as('someone', :secrets, data: { password: password }) }

    # Gives the block each write that follows the deletion.
    def after_deletion
      deleted = false
      proxy_cluster do |request|
        next unless request.write?

        fault = yield if deleted
        deleted ||= request.verb == 'DELETE'
        fault
      end
    end

    def expect_account(result)
      expect(result).to exit_with(6, 'the old one is deleted', "saved in Secret #{namespace}/tautline-replacing-")
      expect(result.output).to not_include(password).and not_include('marker')
    end

    def expect_next_run_to_finish
      expect(live(:secrets)).to be_nil
      expect(records.map { |record| record['data']['record'].unpack1('m') }).to match([include(password)])
      FileUtils.rm_f(File.join(home, 'tautline.yaml'))
      expect(tautline_apply(retyped)).to exit_with(2)
      expect_restored
      expect_quiet { tautline_apply(retyped) }
    end

    it 'is restored by the next run when a finalizer outlasts the timeout' do
      edit(:secrets, { metadata: { finalizers: ['example.com/hold'] } })
      result = tautline_apply(retyped)
      expect_account(result)
      expect(result.output).to include('example.com/hold')
      edit(:secrets, { metadata: { finalizers: nil } })
      expect_next_run_to_finish
    end

    it 'is finished with what is declared by then, and says so' do
      after_deletion { :forbidden }
      tautline_apply(retyped)
      FileUtils.rm_f(File.join(home, 'tautline.yaml'))
      result = apply(:secret, type: 'example.com/third')
      expect(changed_paths(result)).to eq(%w[replacement type])
      expect(live(:secrets)).to include('type' => 'example.com/third', 'data' => { 'password' => password })
    end

    { 'is refused' => :forbidden, 'meets only 429s' => :too_many }.each do |what, fault|
      it "is restored by the next run when the creation #{what}" do
        after_deletion { fault }
        expect_account(tautline_apply(retyped))
        expect_next_run_to_finish
      end
    end

    it 'is restored by the next run after SIGTERM' do
      process = nil
      after_deletion { :reset_before.tap { Process.kill('TERM', process) } }
      process = spawn_command(Commands.executable, 'apply', write_file('resources.json', JSON.generate(retyped)))
      expect(Process.wait2(process).last).not_to be_success
      expect(tautline('check').json)
        .to include(include('code' => 'interrupted', 'subject' => %r{\ASecret \S+/#{name}\z}))
      expect_next_run_to_finish
    end
  end

  describe 'cut short before the deletion' do
    def stop_before_deletion(resources)
      proxy_cluster { |request| :forbidden if request.verb == 'DELETE' && !request.path.include?('dryRun') }
      expect(tautline_apply(resources)).to exit_with(6, 'the old one stands')
      FileUtils.rm_f(File.join(home, 'tautline.yaml'))
    end

    it 'is not called off once another run has deleted the old one, as the record is then its only copy' do
      create_as('someone', :secrets, data: { password: password })
      stop_before_deletion(retyped)
      listed = 0
      proxy_cluster do |request|
        -> { cluster.delete(path(:secrets)) } if request.path.include?('fieldSelector') && (listed += 1) == 1
      end
      expect(apply(:secret)).to exit_with(2)
      expect(live(:secrets)).to include('data' => { 'password' => password })
    end

    it "doesn't lift the protection of a claim that someone else has deleted since" do
      # The claim outlasts the example. Without a class of its own, it would bind the volume of another.
      own = claim_spec(storageClassName: name)
      create_as('someone', :persistentvolumeclaims, metadata: { labels: { a: 'b' } }, spec: own)
      spec = own.merge(accessModes: ['ReadOnlyMany'])
      resources = { kubernetes_persistent_volume_claim: { title => { spec: spec, replace: true, timeout: 1 } } }
      stop_before_deletion(resources)
      volumes = [{ name: 'data', persistentVolumeClaim: { claimName: name } }]
      create_as('someone', :pods, spec: pod_spec({}, { nodeName: 'a-node', volumes: volumes }))
      cluster.delete(path(:persistentvolumeclaims))
      expect(tautline_apply(resources)).to exit_with(4, 'held by the finalizer kubernetes.io/pvc-protection')
    end
  end

  it 'orphans what the old one owned, and says so in the plan' do
    owner = create_as('someone', :secrets, data: { password: password })
    reference = { apiVersion: 'v1', kind: 'Secret', name: name, uid: owner['metadata']['uid'] }
    owned = create_as('operator', :configmaps, metadata: { ownerReferences: [reference] })
    retyped[:kubernetes_secret][title].delete(:timeout)
    plan = tautline_apply(retyped, '--noop')
    expect_replacement(:secrets, retyped)
    expect_restored
    expect(live(:configmaps))
      .to include('metadata' => include(owned['metadata'].slice('uid')).and(not_include('ownerReferences')))
    expect(plan.json.first['steps']).to include("leave without an owner the object ConfigMap #{title}")
  end

  describe 'where the new one could not stand beside the old' do
    def fill_quota(plural)
      full = { "count/#{plural}" => '1' }
      create_as('someone', :resourcequotas, spec: { hard: full })
      Lab.await('the quota to be counted') { live(:resourcequotas).dig('status', 'used') == full }
    end

    it 'works under a full quota' do
      apply(:config_map, data: { a: '1' }, immutable: true)
      fill_quota(:configmaps)
      expect_replacement(:configmaps,
                         kubernetes_config_map: { title => { data: { a: '2' }, immutable: true, replace: true } })
      expect(live(:configmaps)['data']).to eq('a' => '2')
    end

    it 'works under a quota that has no room for the saved copy either' do
      create_as('someone', :secrets, data: { password: password })
      fill_quota(:secrets)
      expect_replacement(:secrets, kubernetes_secret: { title => { type: 'example.com/other', replace: true } })
      expect_restored
    end

    # The server allocates from the low end of each range last.
    it 'works with a fixed nodePort' do
      spec = { type: 'NodePort', ports: [{ port: 80, nodePort: 30_007 }] }
      expect(apply(:service, spec: spec.merge(clusterIP: '10.96.0.71'))).to exit_with(2)
      taken = cluster.get('/api/v1/namespaces/default/services/kubernetes').dig('spec', 'clusterIP')
      expect(apply(:service, spec: spec.merge(clusterIP: taken), replace: true)).to exit_with(4, "#{taken} belongs to")
      moved = { spec: spec.merge(clusterIP: '10.96.0.72'), replace: true }
      expect_replacement(:services, kubernetes_service: { title => moved })
      expect(live(:services)['spec'])
        .to include('clusterIP' => '10.96.0.72', 'ports' => [include('nodePort' => 30_007)])

      proxy_cluster { |request| [403, {}, '{}'] if request.path.start_with?('/api/v1/services') }
      unseen = { spec: spec.merge(clusterIP: '10.96.0.73'), replace: true }
      expect(apply(:service, **unseen)).to exit_with(4, 'may have its new address', 'force')
      expect(apply(:service, **unseen, force: true)).to exit_with(2)
    ensure
      cluster.delete(path(:services))
    end
  end

  it "knows the server's wordings for several kinds, and takes no invalid value for one" do
    priority = { apiVersion: 'scheduling.k8s.io/v1', kind: 'PriorityClass', metadata: { name: name } }
    pod = ->(spec) { { apiVersion: 'v1', kind: 'Pod', metadata: { name: name }, spec: pod_spec({}, spec) } }
    node = { apiVersion: 'v1', kind: 'Node', metadata: { name: name } }
    declare = lambda do |number, value = number|
      contents = [priority.merge(value: value), node.merge(spec: { providerID: "id-#{number}" }),
                  pod.call(activeDeadlineSeconds: 900 * number, tolerations: [{ key: "k#{number}", value: 'a' }])]
      JSON.generate(apiVersion: 'v1', kind: 'List', items: contents)
    end
    run = ->(text, *options) { tautline('apply', '-', '-n', namespace, *options, stdin: text).json }
    expect(run.call(declare.call(1))).to all(include('outcome' => 'created'))
    expect(run.call(declare.call(2))).to all(include('error' => include('hint' => /replace/)))
    expect(run.call(declare.call(2), '--replace')).to all(include('outcome' => 'replaced'))

    # On an update, the server says of this value only that it may not be changed.
    too_high = nil
    expect(cluster.writes { too_high = run.call(declare.call(2, 2_000_000_000), '--replace') }).to be_empty
    expect(too_high.first['error']).to include('message' => /maximum allowed value/)
  ensure
    cluster.kubectl('delete', 'priorityclass,node', name, '--ignore-not-found')
  end

  it 'takes a field with the rule self == oldSelf for immutable' do
    spec = definition_spec
    size = spec[:versions].first.dig(:schema, :openAPIV3Schema, :properties, :spec, :properties, :size)
    size[:'x-kubernetes-validations'] = [{ rule: 'self == oldSelf', message: 'is set for good' }]
    definition = { kubernetes_custom_resource_definition: { "widgets.#{group}" => { spec: spec } } }
    expect(tautline_apply(definition.merge(kubernetes_object: { title => { content: widget({ size: 1 }) } })))
      .to exit_with(2)
    Lab.await('the schema to be published') { cluster.get("/openapi/v3/apis/#{group}/v1") }
    expect(apply(:object, content: widget({ size: 2 }))).to exit_with(4, "can't change", 'spec.size', 'replace')
    expect_replacement(:widgets, kubernetes_object: { title => { content: widget({ size: 2 }), replace: true } })
    expect(live(:widgets)['spec']).to eq('size' => 2)
  end
end
