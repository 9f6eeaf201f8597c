# frozen_string_literal: true

RSpec.describe 'what Kubernetes objects are kept from' do
  include_context 'with Kubernetes objects'

  let(:volume_path) { "/api/v1/persistentvolumes/#{name}" }

  def bind(volume = {})
    expect(apply(:persistent_volume, as: name, spec: volume_spec(volume))).to exit_with(2)
    claim = claim_spec(storageClassName: name, volumeName: name)
    expect(apply(:persistent_volume_claim, spec: claim, wait: true)).to exit_with(2)
  end

  def mounting
    { volumes: [{ name: 'data', persistentVolumeClaim: { claimName: name } }] }
  end

  def owned_by(owner)
    reference = owner.slice('apiVersion', 'kind').merge(owner['metadata'].slice('name', 'uid'))
    { ownerReferences: [reference.merge(controller: true)] }
  end

  def expect_refusal(kind, reason, **attributes)
    writes = cluster.writes do
      [[], ['--noop']].each { |mode| expect(apply(kind, *mode, **attributes)).to exit_with(4, reason) }
    end
    expect(writes).to be_empty
  end

  describe 'removal' do
    after { cluster.delete(volume_path) }

    it 'needs force for a bound volume, its namespace, and a claim that a pod uses' do
      bind
      create_as('someone', :pods, spec: pod_spec({}, mounting))
      expect_refusal(:persistent_volume, "bound to claim #{title}", as: name, ensure: 'absent')
      expect_refusal(:object, "bound to claim #{title}", as: "PersistentVolume/#{name}", ensure: 'absent')
      expect_refusal(:namespace, "holds the bound claim #{title}", as: namespace, ensure: 'absent')
      expect_refusal(:persistent_volume_claim, "used by the pod #{title}", ensure: 'absent')
      expect(apply(:persistent_volume, as: name, ensure: 'absent', force: true)).to exit_with(2)
      expect(apply(:persistent_volume_claim, ensure: 'absent', force: true)).to exit_with(2)
      expect([cluster.get(volume_path), live(:persistentvolumeclaims)]).to all(be_nil)
    end

    it 'needs force for a claim whose data would be reclaimed' do
      bind(persistentVolumeReclaimPolicy: 'Delete')
      expect_refusal(:persistent_volume_claim, 'reclaim policy Delete destroys', ensure: 'absent')
    end

    it 'takes a workload, its claim and their volume by title alone, in reverse order' do
      bind
      apply(:replica_set, spec: workload({}, mounting))
      create_as('controller', :pods, metadata: owned_by(live(:replicasets)), spec: pod_spec({}, mounting))
      gone = { ensure: 'absent' }
      removals = { kubernetes_persistent_volume: { name => gone }, kubernetes_replica_set: { title => gone },
                   kubernetes_persistent_volume_claim: { title => gone } }
      expect(tautline_apply(removals, '--noop')).to exit_with(2)
      expect(cluster.writes { expect(tautline_apply(removals)).to exit_with(2) }.grep(/\Adelete/).uniq)
        .to match([/replicasets/, /persistentvolumeclaims/, /persistentvolumes/])
    end

    it 'needs force to have a Released volume reclaimed' do
      bind
      expect_refusal(:persistent_volume_claim, "bound to volume #{name}", ensure: 'absent')
      expect(apply(:persistent_volume_claim, ensure: 'absent', force: true)).to exit_with(2)
      Lab.await('the release') { cluster.get(volume_path)['status']['phase'] == 'Released' }
      reclaimed = volume_spec(persistentVolumeReclaimPolicy: 'Delete')
      expect_refusal(:persistent_volume, 'would destroy its data', as: name, spec: reclaimed)
      moved = volume_spec(csi: { driver: 'disk.example.com', volumeHandle: 'other' })
      expect_refusal(:persistent_volume, 'it holds the data of claim', as: name, spec: moved, replace: true)
    end

    it 'keeps a volume that is declared present when its claim is removed by force' do
      bind(persistentVolumeReclaimPolicy: 'Delete')
      removal = { kubernetes_persistent_volume_claim: { title => { ensure: 'absent', force: true } } }
      keeping = lambda do |policy|
        spec = volume_spec(persistentVolumeReclaimPolicy: policy)
        removal.merge(kubernetes_persistent_volume: { name => { spec: spec } })
      end
      expect(tautline_apply(removal, '--noop')).to exit_with(2, "take along PersistentVolume #{name}")
      expect(tautline_apply(keeping.call('Delete'))).to exit_with(4, 'which is declared present')
      writes = cluster.writes { expect(tautline_apply(keeping.call('Retain'))).to exit_with(2) }
      expect(writes.first.to_s).to include("persistentvolumes/#{name}")
      expect(live(:persistentvolumeclaims)).to be_nil
    end

    it 'needs force for a StatefulSet that takes its claims with it' do
      claims = { volumeClaimTemplates: [{ metadata: { name: 'data' }, spec: claim_spec }],
                 persistentVolumeClaimRetentionPolicy: { whenDeleted: 'Delete' } }
      apply(:stateful_set, spec: workload.merge(claims))
      expect_refusal(:stateful_set, 'its claims would be deleted', ensure: 'absent')
    end

    it "needs force when a claim's users can't be seen" do
      apply(:persistent_volume_claim, spec: claim_spec(storageClassName: name))
      proxy_cluster { |request| [403, {}, '{"message": "pods is forbidden"}'] if request.path.include?('/pods') }
      expect(apply(:persistent_volume_claim, ensure: 'absent')).to exit_with(4, 'pods is forbidden', 'force')
      expect(apply(:persistent_volume_claim, ensure: 'absent', force: true)).to exit_with(2)
    end

    it 'needs force for a definition that has objects' do
      define_widgets
      apply(:object, content: widget({ size: 1 }))
      removal = { as: "widgets.#{group}", ensure: 'absent' }
      expect_refusal(:custom_resource_definition, "the object #{title}", **removal)
      expect(apply(:custom_resource_definition, force: true, **removal)).to exit_with(2)
      Lab.await('the kind to go') { cluster.get('/apis')['groups'].none? { |served| served['name'] == group } }
      expect_quiet { apply(:object, content: widget({}), ensure: 'absent') }
    end

    it 'orphans no pods' do
      apply(:replication_controller, spec: { template: template })
      create_as('controller', :pods, metadata: owned_by(live(:replicationcontrollers)), spec: pod_spec)
      expect(apply(:replication_controller, ensure: 'absent')).to exit_with(2)
      expect(Lab.await('the pod to go') { live(:pods).nil? }).to be(true)
    end

    it 'names the finalizer that blocks it, and takes no terminating object for present' do
      apply(:config_map, metadata: { finalizers: ['example.com/hold'] })
      expect(apply(:config_map, ensure: 'absent', timeout: 0, force: true)).to exit_with(6, 'example.com/hold')
      expect(apply(:config_map)).to exit_with(4, 'being deleted', 'example.com/hold')
    end
  end

  describe 'a bound volume' do
    after do
      cluster.delete(path(:persistentvolumeclaims))
      cluster.delete(volume_path)
    end

    it 'keeps a dropped claimRef, and needs force for another' do
      bind(claimRef: { namespace: namespace, name: name })
      bound = cluster.get(volume_path)['spec']['claimRef']
      expect(apply(:persistent_volume, as: name, spec: volume_spec(capacity: { storage: '2Gi' }))).to exit_with(2)
      expect(cluster.get(volume_path)['spec']['claimRef']).to eq(bound)
      other = volume_spec(claimRef: { namespace: namespace, name: 'other' })
      expect_refusal(:persistent_volume, "holds the data of claim #{title}", as: name, spec: other)
    end

    it 'needs force beside replace, as does its claim' do
      bind
      moved = volume_spec(csi: { driver: 'disk.example.com', volumeHandle: 'other' })
      expect_refusal(:persistent_volume, "can't change spec.csi.volumeHandle", as: name, spec: moved)
      expect_refusal(:persistent_volume, 'bound to claim', as: name, spec: moved, replace: true)
      shared = claim_spec(storageClassName: name, accessModes: ['ReadWriteMany'])
      expect_refusal(:persistent_volume_claim, "bound to volume #{name}", spec: shared, replace: true)
    end
  end

  describe 'an immutable field' do
    it 'fails by name, and is replaced only on request' do
      job = ->(image) { { template: template({ image: image }, restartPolicy: 'Never') } }
      apply(:job, spec: job.call('app:1'))
      expect_refusal(:job, "can't change spec.template.spec.containers[app].image", spec: job.call('app:2'))
      expect { expect(apply(:job, spec: job.call('app:2'), replace: true)).to exit_with(2, 'replaced') }
        .to(change { live(:jobs)['metadata']['uid'] })
    end

    it 'is told from the mutable ones beside it' do
      apply(:stateful_set, spec: workload.merge(serviceName: 'a'))
      expect_refusal(:stateful_set, %(can't change spec.serviceName from "a" to "b" in place),
                     spec: workload.merge(serviceName: 'b', replicas: 2))
      apply(:pod, spec: pod_spec)
      expect_refusal(:pod, "can't change spec.containers[app].tty from", spec: pod_spec(image: 'app:2', tty: true))
      apply(:service, spec: { ports: [{ port: 80 }] })
      expect_refusal(:service, /spec.clusterIP from "[\d.]+" to "None"/,
                     spec: { ports: [{ port: 80 }], clusterIP: 'None' })
    end

    it 'keeps omitted attributes through a replacement' do
      apply(:secret, metadata: { labels: { a: '1' } }, string_data: { a: 'a' })
      expect(apply(:secret, type: 'example.com/other', replace: true)).to exit_with(2, 'replaced')
      expect(live(:secrets)).to include('data' => { 'a' => 'YQ==' }, 'metadata' => include('labels' => { 'a' => '1' }))
    end

    %i[reset_before reset_after].product(%w[DELETE PATCH]).each do |fault, verb|
      it "keeps them too when a #{verb} meets #{fault}" do
        apply(:secret, string_data: { a: 'a' })
        faults = [fault]
        proxy_cluster { |request| faults.pop if request.write? && request.verb == verb }
        expect(apply(:secret, type: 'example.com/other', replace: true)).to exit_with(2, 'replaced')
        expect(live(:secrets)).to include('data' => { 'a' => 'YQ==' }, 'type' => 'example.com/other')
      end
    end

    it 'is not replaced by an object that the server would refuse' do
      apply(:secret, string_data: { a: 'a' })
      expect_refusal(:secret, 'tls.crt', type: 'kubernetes.io/tls', replace: true)
      apply(:config_map, data: { a: '1' }, immutable: true)
      expect_refusal(:config_map, "can't change data.a", data: { a: '2' })
      expect_refusal(:config_map, 'Invalid value', metadata: { labels: { a: 'field is immutable' } }, replace: true)
    end
  end

  it "doesn't mark an object that someone else creates at the same moment" do
    namespace
    raced = false
    proxy_cluster do |request|
      next if raced || !request.path.include?("/configmaps/#{name}")

      raced = true
      -> { create_as('helm', :configmaps, data: { theirs: '1' }) }
    end
    expect(apply(:config_map, data: { ours: '2' })).to exit_with(2, 'updated')
    expect(live(:configmaps)['metadata']).not_to include('annotations')
  end

  it 'purges only what Tautline created and nothing declares' do
    environment['TAUTLINE_OWNER'] = unique('owner')
    %w[declared stale].each do |each|
      apply(:pod_template, as: "#{namespace}/#{each}", template: template)
    end
    create_as('kubectl-create', :podtemplates, template: template)
    expect(apply(:pod_template, metadata: { labels: { adopted: 'yes' } })).to exit_with(2)
    listed = tautline('get', 'kubernetes_object', '-n', namespace).json.map { |state| state['name'] }
    expect(listed).to eq(%w[declared stale].map { |each| "PodTemplate/#{namespace}/#{each}" })

    declared = { apiVersion: 'v1', kind: 'PodTemplate', metadata: { name: 'declared', namespace: namespace },
                 template: template }
    purge = "resources { 'kubernetes_pod_template': purge => true }"
    expect(puppet_apply(manifest(kubernetes_object: { 'any title' => { content: declared } }) + purge)).to exit_with(2)
    expect(live(:podtemplates, nil)['items'].map { |it| it['metadata']['name'] }).to contain_exactly('declared', name)
  end

  it 'spares a cluster-wide custom resource that is declared with a namespace' do
    environment['TAUTLINE_OWNER'] = unique('owner')
    define_widgets(scope: 'Cluster')
    apply(:object, content: widget({}))
    apply(:object, content: widget({}).merge(metadata: { name: 'stale' }))
    purge = "resources { 'kubernetes_object': purge => true }"
    preview = puppet_apply(manifest(kubernetes_object: { kept: { content: widget({}) } }) + purge, '--noop')
    expect(preview.stdout.scan(%r{\[Widget.#{group}/([^\]]+)\]/ensure})).to eq([['stale']])
  end

  it 'carries what others added into a replacement' do
    apply(:secret, string_data: { a: 'b' })
    edit(:secrets, { stringData: { theirs: 'c' } })
    expect(apply(:secret, string_data: { a: 'b' }, type: 'example.com/other', replace: true)).to exit_with(2)
    expect(live(:secrets)).to include('type' => 'example.com/other', 'data' => { 'a' => 'Yg==', 'theirs' => 'Yw==' })
  end

  it 'carries into a replacement the data that nobody owns' do
    theirs = { apiVersion: 'v1', kind: 'Secret', metadata: { name: name }, stringData: { password: 'c' } }
    cluster.kubectl('apply', '--server-side', '--field-manager=helm', '-n', namespace, '-f-', stdin: theirs.to_json)
    expect(apply(:secret, string_data: { a: 'b' }, type: 'example.com/other', replace: true)).to exit_with(2)
    expect(live(:secrets)['data']).to eq('a' => 'Yg==', 'password' => 'Yw==')
  end

  it 'saves a redacted value before it deletes its Secret' do
    apply(:secret, string_data: { a: 'b' })
    result = apply(:secret, data: { a: '[redacted]' }, type: 'example.com/other', replace: true)
    expect(result.json.first['steps']).to include(start_with('save it in Secret'))
    expect(live(:secrets)).to include('type' => 'example.com/other', 'data' => { 'a' => 'Yg==' })
  end

  it "keeps a Service's node ports in a replacement" do
    create_as('kubectl-create', :services, spec: { type: 'NodePort', ports: [{ port: 80 }] })
    ports = live(:services)['spec']['ports']
    expect(apply(:service, spec: { clusterIP: '10.96.5.5' }, replace: true)).to exit_with(2, 'replaced')
    expect(live(:services)['spec']).to include('clusterIP' => '10.96.5.5', 'ports' => ports)
  end

  it 'needs force to replace an object that is too large to save' do
    create_as('helm', :secrets, stringData: { large: 'x' * 800_000 })
    expect_refusal(:secret, 'a crash halfway would lose it', type: 'example.com/other', replace: true)
    expect(apply(:secret, type: 'example.com/other', replace: true, force: true)).to exit_with(2)
    expect(live(:secrets)['data']['large'].unpack1('m').size).to eq(800_000)
    expect_quiet { apply(:secret, type: 'example.com/other') }
  end

  it 'needs force to give an object only owners that are gone' do
    apply(:config_map, as: "#{title}-owner")
    owner = cluster.get("#{path(:configmaps)}-owner")
    stale = owned_by(owner.merge('metadata' => owner['metadata'].merge('uid' => 'of-another-cluster')))
    expect_refusal(:persistent_volume_claim, 'the cluster would delete it', spec: claim_spec, metadata: stale)
    apply(:secret, string_data: { a: 'b' })
    expect_refusal(:secret, 'the cluster would delete it', metadata: stale)
    expect(apply(:secret, metadata: owned_by(owner))).to exit_with(2)
  end

  it "purges no namespace that holds someone else's object" do
    environment['TAUTLINE_OWNER'] = unique('owner')
    apply(:namespace, as: name)
    cluster.create("/api/v1/namespaces/#{name}/secrets", metadata: { name: 'theirs' })
    declared = JSON.generate(op: 'declare', resources: [{ type: 'kubernetes_namespace', title: name, purge: true,
                                                          attributes: { ensure: 'absent' } }])
    removal = JSON.generate(op: 'set', id: 0)
    expect(tautline('serve', stdin: "#{declared}\n#{removal}\n")).to exit_with(0, "the object #{name}/theirs")
    expect(cluster.get("/api/v1/namespaces/#{name}")['metadata']).not_to include('deletionTimestamp')
  end

  it 'removes no namespace that holds something declared present' do
    result = tautline_apply({ kubernetes_namespace: { namespace => { ensure: 'absent' } },
                              kubernetes_config_map: { title => {} } })
    expect(result).to exit_with(6, "holds kubernetes_config_map[#{title}], which is declared present")
  end

  it 'takes no misspelt built-in kind for absence' do
    ['Deploymnet.apps', 'Deployment.app'].each do |kind|
      expect(apply(:object, as: "#{kind}/#{title}", ensure: 'absent')).to exit_with(4, 'Deploym')
    end
  end

  it "hides a Secret's value that a tool copied into an annotation" do
    copy = '{"stringData": {"pw": "marker"}}'
    create_as('kapp', :secrets, metadata: { annotations: { original: copy } }, stringData: { pw: 'marker' })
    state = tautline('get', 'kubernetes_secret', title).json.first
    expect(tautline_apply({ kubernetes_secret: { title => state } })).to exit_with(0)
    changed = apply(:secret, '--noop', metadata: { annotations: { original: 'x' } })
    expect(state.to_json + changed.output).to include('original').and(satisfy { |text| !text.include?('marker') })
  end

  it 'refuses one object under two types' do
    resources = { kubernetes_secret: { name => { metadata: { namespace: 'a' } } },
                  kubernetes_object: { "Secret/a/#{name}" => {} },
                  kubernetes_persistent_volume: { name => {} }, kubernetes_rbd_volume_source: { name => {} } }
    expect(tautline('validate', '-', stdin: resources.to_json))
      .to exit_with(1, "Secret a/#{name} is declared twice", "PersistentVolume #{name} is declared twice")
  end

  it 'takes no forbidden read, wrong version or unknown kind for absence' do
    limited = { 'KUBECONFIG' => cluster.file('kubeconfig.limited') }
    expect(tautline('get', 'kubernetes_secret', title, env: limited)).to exit_with(1, '403')
    content = { apiVersion: 'apps/v7', kind: 'Deployment', metadata: { name: name } }
    expect(apply(:object, content: content, ensure: 'absent')).to exit_with(4, 'the apiVersion apps/v1')
    expect(apply(:object, as: "Secrt/#{title}", ensure: 'absent')).to exit_with(4, "Did you mean 'Secret'?")
  end
end
