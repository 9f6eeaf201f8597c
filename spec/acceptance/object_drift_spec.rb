# frozen_string_literal: true

RSpec.describe 'drift of Kubernetes objects' do
  include_context 'with Kubernetes objects'

  def variables(pairs)
    { env: pairs.map { |key, value| { name: key, value: value } } }
  end

  def containers
    live(:deployments).dig('spec', 'template', 'spec', 'containers')
  end

  def with_containers(*list)
    { spec: { template: { spec: { containers: list } } } }
  end

  describe 'what is no drift' do
    {
      'server defaults' => { ports: [{ containerPort: 80 }], livenessProbe: { httpGet: { port: 80 } } },
      'respelled quantities' => { resources: { limits: { cpu: 0.5, memory: '1024Mi' }, requests: { cpu: '0.1' } } },
      'quoted numbers and booleans' => { ports: [{ containerPort: '80' }], tty: 'true' },
      'empty values' => { args: [], env: [{ name: 'A', value: '' }], resources: {}, stdin: false, command: nil },
      'defaults inside one value' => { env: [{ name: 'A', valueFrom: { fieldRef: { fieldPath: 'spec.nodeName' } } }] },
      'a port for two protocols' => { ports: [{ containerPort: 53 }, { containerPort: 53, protocol: 'UDP' }] },
    }.each do |what, container|
      it what do
        expect(apply(:deployment, spec: workload(container))).to exit_with(2)
        expect_quiet { apply(:deployment, spec: workload(container)) }
      end
    end

    it 'the order of a merged list' do
      apply(:deployment, spec: workload(variables(A: '1', B: '2')))
      expect_quiet { apply(:deployment, spec: workload(variables(B: '2', A: '1'))) }
    end

    it 'a sidecar, which also survives a change' do
      apply(:deployment, spec: workload)
      edit(:deployments, with_containers({ name: 'proxy', image: 'proxy' }, *containers), manager: 'injector')
      expect_quiet { apply(:deployment, spec: workload) }
      expect(changed_paths(apply(:deployment, spec: workload(image: 'app:2'))))
        .to eq(['spec.template.spec.containers[app].image'])
      expect(containers.map { |container| container['image'] }).to contain_exactly('proxy', 'app:2')
    end

    it 'an inline RBD volume, which survives a change and is not exported' do
      apply(:deployment, spec: workload)
      volume = { monitors: ['ceph-a'], image: name, mount_path: '/data' }
      expect(apply(:rbd_volume_source, as: "#{namespace}/deployment/#{name}/data", **volume)).to exit_with(2)
      expect_quiet { apply(:deployment, spec: workload) }
      expect(apply(:deployment, spec: workload(image: 'app:2'))).to exit_with(2)
      expect(containers.first['volumeMounts']).to match([include('mountPath' => '/data')])
      export = tautline('get', 'kubernetes_deployment', title).json.first
      expect(export.to_json).not_to include('volume')
      expect_quiet { apply(:deployment, spec: export['spec']) }
    ensure
      cluster.delete(path(:deployments))
    end
  end

  describe 'what is put back' do
    {
      'a changed value' => { image: 'other' },
      'a removed variable' => { env: [] },
      'an equal quantity where text is wanted' => { env: [{ name: 'A', value: '1000m' }] },
      'a value turned into a reference' => { env: [{ name: 'A',
                                                     valueFrom: { secretKeyRef: { name: 's', key: 'k' } } }] },
      'another kind of probe' => { livenessProbe: { exec: { command: ['true'] } } },
      'an added argument' => { args: %w[a b c] },
      'reordered arguments' => { args: %w[b a] },
    }.each do |what, change|
      it what do
        declared = workload(variables(A: '1').merge(args: %w[a b], livenessProbe: { httpGet: { port: 80 } }))
        apply(:deployment, spec: declared)
        before = containers
        edit(:deployments, with_containers(before.first.merge(change.transform_keys(&:to_s))))
        expect(cluster.writes { expect(apply(:deployment, '--noop', spec: declared)).to exit_with(2) }).to be_empty
        expect(apply(:deployment, spec: declared)).to exit_with(2)
        expect(containers).to eq(before)
        expect_quiet { apply(:deployment, spec: declared) }
      end
    end

    [{}, { name: 'http' }].each do |named|
      it "a renumbered port #{named}" do
        spec = { ports: [named.merge(port: 80)] }
        apply(:service, spec: spec)
        edit(:services, { spec: { ports: [named.merge(port: 81)] } })
        expect(apply(:service, spec: spec)).to exit_with(2)
        expect(live(:services)['spec']['ports']).to match([include('port' => 80)])
      end
    end
  end

  describe 'a changed declaration' do
    it 'removes a dropped key, and leaves an omitted attribute and the keys of others' do
      apply(:config_map, metadata: { labels: { a: '1' } }, data: { a: '1', b: '2' })
      edit(:configmaps, { data: { theirs: '3' } })
      expect(changed_paths(apply(:config_map, data: { a: '1' }))).to eq(['data.b'])
      expect(changed_paths(apply(:config_map, metadata: { labels: { a: '2' } }))).to eq(['metadata.labels.a'])
      expect(live(:configmaps)['data']).to eq('a' => '1', 'theirs' => '3')
      expect(changed_paths(apply(:config_map, data: {}))).to eq(['data.a'])
      expect_quiet { apply(:config_map, data: {}) }
    end

    it 'removes a top-level field that is dropped from content' do
      content = { apiVersion: 'v1', kind: 'ConfigMap', metadata: { name: name, namespace: namespace } }
      apply(:object, content: content.merge(data: { a: '1' }))
      expect(changed_paths(apply(:object, content: JSON.parse(content.to_json).to_yaml))).to eq(['content.data.a'])
    end

    it 'empties a hash in a custom resource' do
      define_widgets
      apply(:object, content: widget({ size: 1, limits: { a: 1 } }))
      [{ 'limits' => {} }, {}].each do |spec|
        expect(apply(:object, content: widget(spec))).to exit_with(2)
        expect(live(:widgets)['spec']).to eq(spec)
        expect_quiet { apply(:object, content: widget(spec)) }
      end
    end

    it "doesn't scale a workload whose replicas are dropped" do
      apply(:deployment, spec: workload.merge(replicas: 5))
      expect_quiet { apply(:deployment, spec: workload) }
      expect(apply(:deployment, spec: workload(image: 'app:2'))).to exit_with(2)
      expect(live(:deployments)['spec']['replicas']).to eq(5)
    end

    it 'switches to a strategy that the defaults of the old one forbid' do
      apply(:deployment, spec: workload)
      expect(apply(:deployment, spec: workload.merge(strategy: { type: 'Recreate' }))).to exit_with(2)
      expect(live(:deployments)['spec']['strategy']).to eq('type' => 'Recreate')
      expect(apply(:deployment, spec: workload)).to exit_with(2)
    end

    it "keeps a sidecar that mounts a dropped volume, and fails with the server's reason" do
      apply(:deployment, spec: workload({}, volumes: [{ name: 'tmp', emptyDir: {} }]))
      sidecar = { name: 'proxy', image: 'proxy', volumeMounts: [{ name: 'tmp', mountPath: '/tmp' }] }
      edit(:deployments, with_containers(*containers, sidecar))
      expect(apply(:deployment, spec: workload)).to exit_with(4, 'volumeMounts[0].name: Not found')
    end

    it 'names a misspelt field and a number that must be text, and writes nothing' do
      apply(:deployment, spec: workload)
      writes = cluster.writes do
        expect(apply(:deployment, spec: workload(imag: 'x'), replace: true)).to exit_with(4, '.imag', 'unknown field')
        expect(apply(:deployment, spec: workload(variables(A: 1)))).to exit_with(4, 'env.0.value: must be text')
      end
      expect(writes).to be_empty
    end
  end

  describe 'adoption' do
    %w[kubectl-client-side-apply rest-client].each do |manager|
      it "takes over from #{manager}, and only what is declared" do
        create_as(manager, :configmaps, metadata: { labels: { a: '1' } }, data: { a: '1', b: '2', c: '3' })
        edit(:configmaps, { data: { theirs: '4' } })
        expect_quiet { apply(:config_map, metadata: { namespace: namespace }, data: { a: '1', b: '2', c: '3' }) }
        expect(changed_paths(apply(:config_map, data: { a: 'new', b: '2' }))).to eq(['data.a'])
        expect(changed_paths(apply(:config_map, data: { a: 'new' }))).to eq(['data.b'])
        expect(live(:configmaps)).to include('data' => { 'a' => 'new', 'c' => '3', 'theirs' => '4' },
                                             'metadata' => include('labels' => { 'a' => '1' }))
      end
    end

    it "changes the port of kubectl's Service, which keeps its address" do
      cluster.kubectl('create', 'service', 'clusterip', name, '-n', namespace, '--tcp=80', '--save-config')
      address = live(:services)['spec']['clusterIP']
      spec = { ports: [{ port: 81 }], selector: { app: name } }
      expect(cluster.writes { expect(apply(:service, '--noop', spec: spec)).to exit_with(2) }).to be_empty
      expect(apply(:service, spec: spec)).to exit_with(2)
      expect(live(:services)['spec']).to include('clusterIP' => address, 'ports' => [include('port' => 81)])
      expect_quiet { apply(:service, spec: spec) }
    end

    it "sees no drift in kubectl's Deployment, and takes a partial declaration" do
      create_as('kubectl-create', :deployments, spec: workload(ports: [{ containerPort: 80 }]).merge(replicas: 3))
      expect_quiet { apply(:deployment, spec: workload(ports: [{ containerPort: 80 }])) }
      expect(changed_paths(apply(:deployment, spec: { replicas: 4 }))).to eq(['spec.replicas'])
    end

    it 'leaves the undeclared keys of a Secret from kubectl create' do
      cluster.kubectl('create', 'secret', 'generic', name, '-n', namespace,
                      '--from-literal=user=a', '--from-literal=password=b')
      expect_quiet { apply(:secret, string_data: { user: 'a' }) }
      %w[c d].each { |user| expect(apply(:secret, string_data: { user: user })).to exit_with(2) }
      expect(live(:secrets)['data']).to eq('user' => 'ZA==', 'password' => 'Yg==')
    end

    it 'leaves the keys of an object that another tool made' do
      create_as('helm', :configmaps, data: { a: '1', b: '2' })
      expect(changed_paths(apply(:config_map, data: { a: '3' }))).to eq(['data.a'])
    end
  end

  it 'exports objects without server-made fields, as a manifest that changes nothing' do
    create_as('kubectl-create', :services, spec: { type: 'NodePort', ports: [{ port: 80 }] })
    create_as('kubectl-create', :jobs, spec: { template: template({}, restartPolicy: 'Never') })
    create_as('helm', :persistentvolumeclaims, spec: claim_spec(storageClassName: 'none'))
    exports = [%w[kubernetes_service], %w[kubernetes_job], %w[kubernetes_object --kind PersistentVolumeClaim]]
              .map { |arguments| tautline('get', *arguments, '-n', namespace, '-o', 'puppet').printed }.join
    expect(exports.scan(/^kubernetes_/).size).to eq(3)
    expect(exports).not_to match(/uid|resourceVersion|managedFields|creationTimestamp|status|clusterIP|finalizers/)
    expect(cluster.writes { expect(puppet_apply(exports)).to be_quiet }).to be_empty
  end

  it 'checks 500 Deployments and 500 ConfigMaps with at most 15 requests' do
    spec = workload(ports: [{ containerPort: '80' }], resources: { limits: { memory: '1024Mi' } }, args: [])
    titles = (1..500).map { |number| "#{title}-#{number}" }
    resources = { kubernetes_deployment: titles.to_h { |each| [each, { spec: spec.merge(replicas: '2') }] },
                  kubernetes_config_map: titles.to_h { |each| [each, { data: { a: '1' } }] } }
    expect(tautline_apply(resources)).to exit_with(2)
    expect(cluster.requests { expect(tautline_apply(resources)).to exit_with(0) }.size).to be_between(2, 15)
  ensure
    %i[deployments configmaps].each { |plural| cluster.delete(path(plural, nil)) }
  end
end
