# frozen_string_literal: true

RSpec.describe 'a loss, by whichever route', :aggregate_failures do
  include_context 'with things to lose'

  let(:keep) { { 'helm.sh/resource-policy' => 'keep' } }
  let(:refusal) { 'refusing to remove it' }

  it "stops a purge whole, at an operator's resource and keys" do
    install_definition
    expect(declare_plainly([widget({}), deployment('operator'), secret('keys')], '--owner', owner)).to exit_with(2)
    add_finalizer
    cluster.patch("#{path(:secrets, 'keys')}?fieldManager=an-operator", data: { generated: 'eA==' })
    run_operator
    expect_kept(path(:widgets), path(:deployments, 'operator'), path(:secrets, 'keys')) do
      expect(purge('kubernetes_object')).to fail_with(refusal, 'example.com/wipe')
    end
  end

  describe 'within a namespace' do
    def expect_deletion_refused(content)
      file = write_file('namespace.yaml', yaml(document('Namespace', namespace)))
      expect_kept("/api/v1/namespaces/#{namespace}", content) do
        expect(tautline('delete', file, '--timeout=2', '--detailed-exitcodes')).to exit_with(4, refusal, 'force')
      end
    end

    it "stops its deletion, at another owner's Secret" do
      expect(declare_plainly([secret(name)], '--owner', owner)).to exit_with(2)
      expect_deletion_refused(path(:secrets))
    end

    it 'stops its deletion, at a Secret that asks to be kept' do
      expect(declare_plainly([secret(name, annotations: keep)])).to exit_with(2)
      expect_deletion_refused(path(:secrets))
    end

    it "stops its deletion, at an operator's resource" do
      install_definition
      cluster.create(path(:widgets, nil), widget({}))
      add_finalizer
      expect_deletion_refused(path(:widgets))
    end

    it "stops its purge, at another owner's Secret that has an owner reference" do
      own = unique('vendor')
      expect(declare_plainly([document('Namespace', own)], '--owner', owner)).to exit_with(2)
      parent = reference_to(cluster.get("/api/v1/namespaces/#{own}"))
      theirs = secret('theirs', namespace: own, ownerReferences: [parent])
      expect(declare_plainly([theirs], '--owner', "#{owner}-2")).to exit_with(2)
      expect_kept("/api/v1/namespaces/#{own}", "/api/v1/namespaces/#{own}/secrets/theirs") do
        expect(purge('kubernetes_namespace')).to fail_with(refusal)
      end
    end
  end

  describe 'of what a custom resource holds' do
    def definition_of(fields)
      definition.tap do |it|
        it.dig(:spec, :versions, 0, :schema, :openAPIV3Schema, :properties)[:spec] =
          { type: 'object', properties: fields }
      end
    end

    def definition_with(*fields)
      definition_of(fields.to_h { |field| [field, { type: 'string' }] })
    end

    def defined_fields
      cluster.get(definition_path)
             .dig('spec', 'versions', 0, 'schema', 'openAPIV3Schema', 'properties', 'spec', 'properties').keys
    end

    it 'needs force to drop a field from a definition, if an object has it' do
      expect(declare_plainly([definition_with(:size, :colour, :unused)])).to exit_with(2)
      await_widgets
      cluster.create(path(:widgets, nil), widget({ size: 'big', colour: 'red' }))
      expect(declare_plainly([definition_with(:size, :colour)])).to exit_with(2)

      older = [definition_with(:size)]
      expect([declare_plainly(older, '--noop'), declare_plainly(older)]).to all(exit_with(4, 'colour', 'force'))
      expect(defined_fields).to contain_exactly('size', 'colour')
      expect(edit(:widgets, { spec: { size: 'small' } })['spec']).to eq('size' => 'small', 'colour' => 'red')
      expect(declare_plainly(older, '--force')).to exit_with(2)
      expect(defined_fields).to eq(['size'])
    end

    it 'needs force to serve a new version that lacks a field, if an object has it' do
      expect(declare_plainly([definition_with(:size, :colour)])).to exit_with(2)
      await_widgets
      cluster.create(path(:widgets, nil), widget({ size: 'big' }))
      with_second = lambda do |*fields|
        second = definition_with(*fields).dig(:spec, :versions, 0).merge(name: 'v1alpha1', storage: false)
        [definition_with(:size, :colour).tap { |it| it[:spec][:versions] << second }]
      end
      expect(declare_plainly(with_second.call(:colour))).to exit_with(4, 'drops the field spec.size', 'force')
      expect(declare_plainly(with_second.call(:size))).to exit_with(2)
    end

    it "needs force to replace one that has an operator's finalizer" do
      fixed = { type: 'integer', 'x-kubernetes-validations': [{ rule: 'self == oldSelf' }] }
      install_definition(definition_of(size: fixed))
      Lab.await('the schema to be published') { cluster.get("/openapi/v3/apis/#{group}/v1") }
      expect(declare_plainly([widget({ size: 1 })])).to exit_with(2)
      add_finalizer
      run_operator
      # The garbage collector is slow to learn of a new kind, and a replacement waits for it.
      replace = ->(*more) { declare_plainly([widget({ size: 2 })], '--replace', '--timeout=2', *more) }
      expect_kept(path(:widgets)) do
        expect([replace.call('--noop'), replace.call]).to all(exit_with(4, 'refusing to', 'example.com/wipe', 'force'))
      end
      expect(replace.call('--noop', '--force')).to exit_with(2, 'replaced')
    end

    it 'needs force to prune one that owns a generated Secret' do
      install_definition
      expect(roll_out([config('anchor'), widget({})])).to exit_with(2)
      create_as('an-operator', :secrets, metadata: { ownerReferences: [reference_to(live(:widgets))] }, data: password)
      expect_kept(path(:widgets), path(:secrets)) { expect(roll_out([config('anchor')])).to exit_with(4, refusal) }
    end
  end

  describe 'of a Secret in use' do
    def expect_secret_to_stay
      expect(declare_plainly([secret('named'), secret('purged')], '--owner', owner)).to exit_with(2)
      expect_kept(path(:secrets, 'named'), path(:secrets, 'purged')) do
        expect(apply(:secret, as: "#{namespace}/named", owner: owner, ensure: 'absent')).to exit_with(4, refusal, name)
        backdate('purged', days: 8)
        expect(purge('kubernetes_secret')).to fail_with(refusal, name)
      end
    end

    it 'is refused while a bound volume names it' do
      secrets = { nodeStageSecretRef: { name: 'named', namespace: namespace },
                  nodePublishSecretRef: { name: 'purged', namespace: namespace } }
      create_bound_claim(csi: volume_spec[:csi].merge(secrets))
      expect_secret_to_stay
    end

    it 'is refused while a pod names it' do
      container = { envFrom: [{ secretRef: { name: 'named' } }] }
      volumes = [{ name: 'keys', secret: { secretName: 'purged' } }]
      create_as('someone', :pods, spec: pod_spec(container, { volumes: volumes }))
      expect_secret_to_stay
    end
  end

  describe "in a bundle's removal leaves the operator and its keys" do
    let(:own) { unique('vendor') }

    def install(*more)
      expect(roll_out([deployment('operator'), secret('keys'), *more], '--owner', owner)).to exit_with(2)
    end

    def expect_nothing_removed(refused)
      expect_kept(path(:deployments, 'operator'), path(:secrets, 'keys'), refused) do
        expect(delete_bundle('--owner', owner)).to fail_with(refusal)
      end
    end

    it 'if a namespace holds a member that a catalog without an owner declares too' do
      shared = ->(data) { document('ConfigMap', 'shared', metadata: { namespace: own }, data: data) }
      install(document('Namespace', own), shared.call(ours: '1'))
      expect(declare_plainly([shared.call(theirs: '2')])).to exit_with(2)
      expect_nothing_removed("/api/v1/namespaces/#{own}")
    end

    it "if some of a namespace's contents can't be listed" do
      install(document('Namespace', own))
      proxy_cluster { |request| :forbidden if request.path.include?('/podtemplates') }
      expect_nothing_removed("/api/v1/namespaces/#{own}")
    end

    it "if someone else's pod uses a claim that isn't bound" do
      install(document('PersistentVolumeClaim', 'data', spec: claim_spec(storageClassName: name)))
      create_pod_with(persistentVolumeClaim: { claimName: 'data' })
      expect_nothing_removed(path(:persistentvolumeclaims, 'data'))
    end

    it 'if a definition serves no version' do
      install(definition.tap { |it| it[:spec][:versions][0][:served] = false })
      expect_nothing_removed(definition_path)
    end
  end

  it 'refuses a plain volume whose RBD filesystem several nodes would write to' do
    sources = [{ csi: nil, rbd: { monitors: ['ceph-a'], pool: 'kube', image: name } },
               { csi: { driver: 'rbd.csi.ceph.com', volumeHandle: name, fsType: 'ext4',
                        volumeAttributes: { clusterID: 'main', pool: 'kube', staticVolume: 'true' } } }]
    sources.each do |source|
      spec = volume_spec(accessModes: ['ReadWriteMany'], **source).compact
      expect(apply(:persistent_volume, as: name, spec: spec)).to exit_with(4, 'ReadWriteMany')
      expect(cluster.delete("/api/v1/persistentvolumes/#{name}")).to be_nil
      Lab.await('the volume to go') { cluster.get("/api/v1/persistentvolumes/#{name}").nil? }
      expect(apply(:persistent_volume, '--noop', as: name, spec: spec.merge(volumeMode: 'Block'))).to exit_with(2)
    end
  end

  it 'keeps the keys that kubectl applied, when it takes an object over with fewer' do
    install_definition
    objects = lambda do |entries|
      [document('Secret', name, data: entries), config(name, entries), widget(entries)]
    end
    cluster.kubectl('apply', '-n', namespace, '-f', '-', stdin: yaml(objects.call(password.merge('user' => 'YQ=='))))
    %w[Yg== Yw==].each do |user|
      expect(declare_plainly(objects.call('user' => user))).to exit_with(2)
      expect([live(:secrets)['data'], live(:configmaps)['data'], live(:widgets)['spec']])
        .to all(eq(password.merge('user' => user)))
      expect_quiet { declare_plainly(objects.call('user' => user)) }
    end
  end
end
