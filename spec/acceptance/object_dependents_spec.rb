# frozen_string_literal: true

RSpec.describe 'what a write to a Kubernetes object would take along' do
  include_context 'with Kubernetes objects'

  let(:volumes) { '/api/v1/persistentvolumes' }
  let(:volume_path) { "#{volumes}/#{name}" }

  def owned_by(owner)
    { ownerReferences: [owner.slice('apiVersion', 'kind').merge(owner['metadata'].slice('name', 'uid'))] }
  end

  # Makes a ConfigMap that owns a Secret that owns a bound claim, all of one name.
  def create_chain
    expect(apply(:config_map, data: { a: '1' }, immutable: true)).to exit_with(2)
    create_bound_claim(owned_by(create_as('operator', :secrets, metadata: owned_by(live(:configmaps)))))
  end

  def create_bound_claim(metadata = {})
    cluster.create(volumes, metadata: { name: name }, spec: volume_spec(persistentVolumeReclaimPolicy: 'Delete'))
    create_as('operator', :persistentvolumeclaims, metadata: metadata,
                                                   spec: claim_spec(storageClassName: name, volumeName: name))
    Lab.await('the claim to bind') { live(:persistentvolumeclaims).dig('status', 'phase') == 'Bound' }
  end

  def standing?(object)
    !object.nil? && !object['metadata'].key?('deletionTimestamp')
  end

  def expect_chain_to_stand
    expect(%i[configmaps secrets persistentvolumeclaims].reject { |plural| standing?(live(plural)) }).to be_empty
  end

  def expect_refusal(resources, *fragments)
    writes = cluster.writes do
      [['--noop'], []].each { |mode| expect(tautline_apply(resources, *mode)).to exit_with(4, *fragments) }
    end
    expect(writes).to be_empty
  end

  after do
    cluster.delete(path(:persistentvolumeclaims))
    cluster.delete(volume_path)
  end

  describe 'an owner of an owner of a bound claim' do
    before { create_chain }

    it 'needs force to be removed' do
      expect_refusal({ kubernetes_config_map: { title => { ensure: 'absent' } } }, "the bound claim #{title}", 'force')
      expect_chain_to_stand
    end

    it 'is not removed even with force while the claim is declared present' do
      expect_refusal({ kubernetes_config_map: { title => { ensure: 'absent', force: true } },
                       kubernetes_persistent_volume_claim: { title => {} } },
                     "kubernetes_persistent_volume_claim[#{title}], which is declared present")
      expect_chain_to_stand
    end

    it 'is not removed with force either if the claim can be listed but not read' do
      proxy_cluster { |request| :forbidden if request.path.include?("persistentvolumeclaims/#{name}") }
      expect_refusal({ kubernetes_config_map: { title => { ensure: 'absent', force: true } },
                       kubernetes_secret: { title => {} } }, 'which is declared present')
    end

    it 'is removed once the same run has freed the claim, as noop says' do
      resources = { kubernetes_config_map: { title => { ensure: 'absent' } },
                    kubernetes_secret: { title => { metadata: { ownerReferences: [] } } } }
      cluster.kubectl('apply', '--server-side', '--field-manager=tautline', '-n', namespace, '-f-',
                      stdin: { apiVersion: 'v1', kind: 'Secret',
                               metadata: { name: name, **owned_by(live(:configmaps)) } }.to_json)
      edit(:secrets, { metadata: { managedFields: live(:secrets)['metadata']['managedFields'].take(1) } })
      [['--noop'], []].each { |mode| expect(tautline_apply(resources, *mode)).to exit_with(2) }
      expect(standing?(live(:persistentvolumeclaims))).to be(true)
    end

    it 'needs force where the run replaces the only other owner' do
      apply(:config_map, as: "#{title}-2", data: { a: '1' })
      owners = [name, "#{name}-2"].flat_map { |owner| owned_by(live(:configmaps, owner))[:ownerReferences] }
      edit(:secrets, { metadata: { ownerReferences: owners } })
      maps = { "#{title}-2" => { ensure: 'absent' }, title => { data: { a: '2' }, replace: true } }
      [['--noop'], []].each do |mode|
        expect(tautline_apply({ kubernetes_config_map: maps }, *mode)).to exit_with(6, "the bound claim #{title}")
      end
      expect_chain_to_stand
    end

    it 'names in its steps what a forced removal takes' do
      steps = [include('take along', "Secret #{title}", "PersistentVolumeClaim #{title}")]
      expect(apply(:config_map, '--noop', ensure: 'absent', force: true).json.first['steps']).to match(steps)
      expect_chain_to_stand
      expect(apply(:config_map, ensure: 'absent', force: true).json.first['steps']).to match(steps)
      Lab.await('the claim to go') { live(:persistentvolumeclaims).nil? }
      expect([live(:configmaps), live(:secrets)]).to all(be_nil)
    end

    it 'is replaced without the loss of either' do
      expect(apply(:config_map, data: { a: '2' }, immutable: true, replace: true)).to exit_with(2, 'replaced')
      expect(live(:configmaps)['data']).to eq('a' => '2')
      expect(live(:secrets)).to include('metadata' => not_include('ownerReferences'))
      expect_chain_to_stand
    end
  end

  it 'sees that an object which the run created has since been given an owner' do
    owner = create_as('someone', :configmaps)
    proxy_cluster do |request|
      next unless request.write? && request.path.include?('/secrets/')

      -> { edit(:secrets, { metadata: owned_by(owner) }) }
    end
    # The Exec outdates what was read before it.
    site = manifest(kubernetes_secret: { title => {} }, kubernetes_config_map: { title => { ensure: 'absent' } })
    order = "Kubernetes_secret['#{title}'] -> exec { '/bin/true': } -> Kubernetes_config_map['#{title}']"
    expect(puppet_apply(site + order)).to exit_with(6, "it would take along kubernetes_secret[#{title}]")
  end

  it 'sees an object that the run has just created with an owner' do
    parent = create_as('someone', :configmaps)
    middle = create_as('someone', :secrets, metadata: owned_by(parent))
    claim = { title => { metadata: owned_by(middle), spec: claim_spec } }
    removal = { title => { ensure: 'absent', require: "Kubernetes_persistent_volume_claim[#{title}]" } }
    [['--noop'], []].each do |mode|
      expect(tautline_apply({ kubernetes_persistent_volume_claim: claim, kubernetes_config_map: removal }, *mode))
        .to exit_with(6, "it would take along kubernetes_persistent_volume_claim[#{title}]")
    end
    expect_chain_to_stand
  end

  it 'sees a claim that was bound in a namespace since the run began' do
    proxy_cluster { |request| -> { create_bound_claim } if request.write? }
    removal = { namespace => { ensure: 'absent', require: "Kubernetes_config_map[default/#{name}]" } }
    expect(tautline_apply({ kubernetes_config_map: { "default/#{name}" => {} }, kubernetes_namespace: removal }))
      .to exit_with(6, "it holds the bound claim #{title}")
    expect(standing?(live(:persistentvolumeclaims))).to be(true)
  end

  it 'removes no namespace whose Secret is declared with a typo' do
    create_as('someone', :secrets, stringData: { a: 'a' })
    expect_refusal({ kubernetes_namespace: { namespace => { ensure: 'absent' } },
                     kubernetes_secret: { title => { typ: 'Opaque' } } }, 'refusing to remove it', 'typ')
    expect([cluster.get("/api/v1/namespaces/#{namespace}"), live(:secrets)]).to all(satisfy { |it| standing?(it) })
  end

  it 'needs force to scale down a StatefulSet that would delete claims' do
    spec = workload.merge(volumeClaimTemplates: [{ metadata: { name: 'data' }, spec: claim_spec }],
                          persistentVolumeClaimRetentionPolicy: { whenScaled: 'Delete' })
    apply(:stateful_set, spec: spec.merge(replicas: 2))
    expect(apply(:stateful_set, spec: spec.merge(replicas: 3))).to exit_with(2)
    expect_refusal({ kubernetes_stateful_set: { title => { spec: spec.merge(replicas: 1) } } }, 'whenScaled', 'force')
    expect(live(:statefulsets)['spec']['replicas']).to eq(3)
    expect(apply(:stateful_set, spec: spec.merge(replicas: 1), force: true)).to exit_with(2)
    expect(live(:statefulsets)['spec']['replicas']).to eq(1)
  end

  describe 'a volume' do
    def dump(policy)
      claim = { kind: 'PersistentVolumeClaim', namespace: namespace, name: name, uid: SecureRandom.uuid }
      { apiVersion: 'v1', kind: 'PersistentVolume', metadata: { name: name, uid: SecureRandom.uuid },
        spec: volume_spec(persistentVolumeReclaimPolicy: policy, claimRef: claim), status: { phase: 'Bound' } }
    end

    it "is not restored from another cluster's dump with a policy that would erase it" do
      expect_refusal(dump('Delete'), 'spec.claimRef', 'would destroy its data')
      expect(cluster.get(volume_path)).to be_nil
      expect(tautline_apply(dump('Retain'))).to exit_with(2)
      expect(cluster.get(volume_path)['spec']).to include('persistentVolumeReclaimPolicy' => 'Retain')
    end

    it 'is not created on an RBD image that has a writer' do
      spec = volume_spec(csi: nil, rbd: { monitors: ['ceph-a:6789'], pool: 'kube', image: name }).compact
      cluster.create(volumes, metadata: { name: "#{name}-writer" }, spec: spec)
      expect_refusal({ kubernetes_persistent_volume: { name => { spec: spec } } }, "the volume '#{name}-writer'")
      expect(cluster.get(volume_path)).to be_nil
    ensure
      cluster.delete("#{volume_path}-writer")
    end

    it 'needs force to be removed if it was provisioned' do
      annotations = { 'pv.kubernetes.io/provisioned-by' => 'disk.example.com' }
      cluster.create(volumes, metadata: { name: name, annotations: annotations }, spec: volume_spec)
      expect_refusal({ kubernetes_persistent_volume: { name => { ensure: 'absent' } } }, 'provisioned dynamically')
      expect(standing?(cluster.get(volume_path))).to be(true)
      expect(apply(:persistent_volume, as: name, ensure: 'absent', force: true)).to exit_with(2)
      expect(cluster.get(volume_path)).to be_nil
    end
  end

  describe 'purge' do
    include_context 'with a cluster of its own'

    before { environment['TAUTLINE_OWNER'] = unique('owner') }

    def purge(type, *arguments)
      puppet_apply("resources { '#{type}': purge => true }", *arguments)
    end

    # The titles that Puppet removed, or would.
    def removed(result)
      result.stdout.scan(%r{Kubernetes_object\[([^\]]+)\]/ensure: (?:removed|.*absent.*\(noop\))}).flatten
    end

    def definition(kind)
      plural = "#{kind.downcase}s"
      { apiVersion: 'apiextensions.k8s.io/v1', kind: 'CustomResourceDefinition',
        metadata: { name: "#{plural}.#{group}" }, spec: definition_spec.merge(names: { kind: kind, plural: plural }) }
    end

    it 'removes a namespace, two definitions and their objects, as noop says' do
      items = %w[Widget Zadget].flat_map { |kind| [definition(kind), widget({}, within: name).merge(kind: kind)] }
      items << { apiVersion: 'v1', kind: 'Namespace', metadata: { name: name } }
      expect(tautline_apply({ apiVersion: 'v1', kind: 'List', items: items })).to exit_with(2)
      plan = purge('kubernetes_object', '--noop')
      expect(plan).to exit_with(0)
      expect(plan.stderr).not_to include('refusing')
      run = purge('kubernetes_object')
      expect(run).to exit_with(2)
      expect(removed(run)).to match_array(removed(plan)).and have_attributes(size: 5)
      expect(cluster.get("/api/v1/namespaces/#{name}")).to be_nil
      expect(cluster.get('/apis/apiextensions.k8s.io/v1/customresourcedefinitions')['items']).to be_empty
    end

    it 'leaves an owner of an owner of a bound claim' do
      create_chain
      expect(purge('kubernetes_config_map')).to exit_with(4, "the bound claim #{title}")
      expect_chain_to_stand
    ensure
      cluster.delete(path(:configmaps))
    end

    it "leaves a namespace whose contents can't all be listed" do
      apply(:namespace, as: name)
      deployments = "/apis/apps/v1/namespaces/#{name}/deployments"
      cluster.create(deployments, metadata: { name: 'theirs' }, spec: workload)
      # With aggregated discovery the lists fail. Without it, the group's kinds are unknown.
      [{}, { 'accept' => 'application/json' }].each do |headers|
        proxy = proxy_cluster do |request|
          request.headers.merge!(headers)
          :unavailable if request.path.start_with?('/apis/apps/v1')
        end
        expect(purge('kubernetes_namespace')).to exit_with(4, "can't see all that it holds", '503')
        expect(proxy.requests.select(&:write?)).to be_empty
      end
      expect([cluster.get("/api/v1/namespaces/#{name}"), cluster.get("#{deployments}/theirs")])
        .to all(satisfy { |it| standing?(it) })
    ensure
      # Without its mark, no other example's purge takes it.
      left = "/api/v1/namespaces/#{name}"
      cluster.patch(left, metadata: { annotations: nil }) if cluster.get(left)
    end
  end
end
