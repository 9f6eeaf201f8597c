# frozen_string_literal: true

RSpec.describe "a stranger's work", :aggregate_failures do
  include_context 'with things to lose'

  def definition_with(properties)
    definition.tap { |it| it[:spec][:versions][0][:schema][:openAPIV3Schema][:properties].merge!(properties) }
  end

  def owned_by(plural, **more)
    { ownerReferences: [reference_to(live(plural)).merge(more)] }
  end

  it "outlasts a replacement, if kubectl wrote it into a custom resource's spec" do
    mode = { type: 'string', 'x-kubernetes-validations': [{ rule: 'self == oldSelf', message: 'field is immutable' }] }
    fields = ->(**limit) { { spec: { type: 'object', properties: { mode: mode, note: { type: 'string', **limit } } } } }
    install_definition(definition_with(fields.call))
    expect(declare_plainly([widget({ mode: 'a' })])).to exit_with(2)
    edit(:widgets, { spec: { note: 'the only copy' } }, manager: 'kubectl')
    cluster.patch(definition_path, spec: definition_with(fields.call(maxLength: 4))[:spec])
    Lab.await('the limit to hold') do
      declare_plainly([widget({ note: 'too long' }).merge(metadata: { name: 'new' })], '--noop').status == 4
    end
    expect(declare_plainly([widget({ mode: 'b' })], '--replace')).to fail_with('what others added: spec.note')
    expect(live(:widgets)['spec']).to eq('mode' => 'a', 'note' => 'the only copy')
  end

  it 'outlasts the first apply, in any part of a custom resource' do
    install_definition(definition_with(data: { type: 'object', additionalProperties: { type: 'string' } }))
    create_as('kubectl-client-side-apply', :widgets, **widget({}).merge(data: { theirs: 'x' }))
    expect(declare_plainly([widget({}).merge(data: { ours: 'y' })])).to exit_with(2)
    expect(live(:widgets)['data']).to eq('theirs' => 'x', 'ours' => 'y')
  end

  describe 'is not pruned along with its owner' do
    before { expect(roll_out([config('stays'), deployment(name)])).to exit_with(2) }

    def expect_refusal(plural)
      expect_kept(path(plural), path(:deployments)) { expect(roll_out([config('stays')])).to fail_with('take along') }
    end

    it 'if it only names that owner' do
      create_as('a-script', :statefulsets, metadata: owned_by(:deployments), spec: workload)
      expect_refusal(:statefulsets)
    end

    it "if it is a key in what the owner's controller has made" do
      create_as('an-operator', :configmaps, metadata: owned_by(:deployments, controller: true), data: { a: 'b' })
      edit(:configmaps, { data: { theirs: 'x' } })
      expect_refusal(:configmaps)
    end
  end

  it 'outlasts the replacement of a Job that owns it, while the pod and its scratch space go' do
    job = lambda do |image|
      pod = template({ image: image }, { restartPolicy: 'Never' })
      [document('Job', name, api: 'batch/v1', spec: { template: pod })]
    end
    expect(declare_plainly(job.call('app:1'))).to exit_with(2)
    controlled = owned_by(:jobs, controller: true)
    create_as('the-job', :configmaps, metadata: controlled, data: { result: '1' })
    create_as('the-job', :persistentvolumeclaims, metadata: controlled, spec: claim_spec(storageClassName: name))
    scratch = claim_spec(storageClassName: name)
    volumes = [{ name: 'tmp', ephemeral: { volumeClaimTemplate: { spec: scratch } } }]
    create_as('a-controller', :pods, metadata: controlled, spec: pod_spec({}, { volumes: volumes }))
    create_as('a-controller', :persistentvolumeclaims,
              metadata: { name: "#{name}-tmp", **owned_by(:pods, controller: true) }, spec: scratch)
    expect_kept(path(:configmaps), path(:persistentvolumeclaims)) do
      expect(declare_plainly(job.call('app:2'), '--replace')).to exit_with(2, "take along Pod #{title}")
      Lab.await('both to go', seconds: 20) { live(:pods).nil? && live(:persistentvolumeclaims, "#{name}-tmp").nil? }
    end
  end

  it 'is told from what an operator has made, whoever has edited either since' do
    install_definition
    expect(roll_out([widget({})])).to exit_with(2)
    controlled = owned_by(:widgets, controller: true)
    create_as('helm-operator', :configmaps, metadata: controlled, data: { a: 'b' })
    create_as('an-operator', :endpoints, metadata: controlled, subsets: [{ addresses: [{ ip: '192.0.2.1' }] }])
    create_as('an-operator', :deployments, metadata: owned_by(:widgets), spec: workload)
    edit(:deployments, { spec: { replicas: 2 } })
    expect(delete_bundle('--noop')).to exit_with(2)
    create_as('kubectl-create', :statefulsets, metadata: owned_by(:widgets), spec: workload)
    edit(:statefulsets, { spec: { replicas: 2 } }, manager: 'a-tool')
    expect(delete_bundle('--noop')).to fail_with("#{title} (StatefulSet)")
  end

  it 'outlasts an Ingress that owns it, if its kind may not be listed' do
    install_definition
    backend = { service: { name: 'a', port: { number: 80 } } }
    ingress = create_as('someone', :ingresses, spec: { defaultBackend: backend })
    create_as('kubectl-create', :widgets, **widget({ size: 1 }), metadata: owned_by(:ingresses))
    deletions = []
    proxy_cluster do |request|
      deletions << JSON.parse(request.body) if request.verb == 'DELETE'
      :forbidden if request.path.include?('/widgets')
    end
    expect(apply(:ingress, ensure: 'absent')).to exit_with(2)
    expect(deletions).to match([include('propagationPolicy' => 'Orphan',
                                        'preconditions' => include(ingress['metadata'].slice('uid')))])
  end

  it 'holds a namespace back, if it is Endpoints that no controller has made' do
    own = unique('own')
    expect(roll_out([document('Namespace', own)])).to exit_with(2)
    endpoints = "/api/v1/namespaces/#{own}/endpoints"
    cluster.create("#{endpoints}?fieldManager=a-script",
                   metadata: { name: 'db' }, subsets: [{ addresses: [{ ip: '192.0.2.1' }] }])
    expect_kept("#{endpoints}/db") { expect(delete_bundle).to fail_with("#{own}/db (Endpoints)") }
  end

  it 'holds a storage class back, if it is a claim that waits for a volume' do
    storage = [document('StorageClass', name, api: 'storage.k8s.io/v1', provisioner: 'example.com/none')]
    expect(roll_out(storage)).to exit_with(2)
    create_as('someone', :persistentvolumeclaims, spec: claim_spec(storageClassName: name))
    expect(delete_bundle).to fail_with("used by the persistentvolumeclaim #{title}")
  end

  it 'is seen to use a Secret, if it is a volume whose owner has a namespace' do
    expect(roll_out([secret(name), config(name)])).to exit_with(2)
    csi = { driver: 'disk.example.com', volumeHandle: name, nodeStageSecretRef: { name: name, namespace: namespace } }
    cluster.create('/api/v1/persistentvolumes', metadata: { name: name, **owned_by(:configmaps) },
                                                spec: volume_spec(csi: csi))
    expect(apply(:secret, ensure: 'absent')).to fail_with("used by the volume #{name}")
  end

  it 'is judged even if its objects own each other' do
    all = %w[a b c].map { |it| reference_to(create_as('someone', :configmaps, metadata: { name: it })) }
    all.each { |it| cluster.patch(path(:configmaps, it['name']), metadata: { ownerReferences: all - [it] }) }
    expect(apply(:namespace, '--noop', as: namespace, ensure: 'absent')).to fail_with("someone else's object")
  end
end
