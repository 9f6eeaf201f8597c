# frozen_string_literal: true

RSpec.describe 'the truth of plans and reports' do
  def outcomes(result)
    result.json.to_h { |report| report.values_at('title', 'outcome') }
  end

  # Expects noop to write nothing and to foretell the run, which it returns.
  def plan_and_run(resources)
    plan = nil
    expect(cluster.writes { plan = tautline_apply(resources, '--noop') }).to be_empty
    tautline_apply(resources).tap do |run|
      expect(outcomes(plan)).to eq(outcomes(run)), "noop: #{plan.output}run: #{run.output}"
    end
  end

  describe 'noop and the run, for RBD volumes,' do
    include_context 'with RBD volumes'

    def existing
      %w[new old].select { |volume| live(volume) }
    end

    [%w[new old], %w[old new]].each do |order|
      context "when an image passes from one to another, declared #{order.join(' before ')}" do
        let(:resources) { { type => { 'new' => source, 'old' => { ensure: 'absent' } }.slice(*order) } }

        before { expect(tautline_apply({ type => { 'old' => source } })).to exit_with(2) }

        def puppet_outcomes(result)
          %w[new old].to_h do |volume|
            next [volume, 'failed'] if result.stderr.match?(/^Error: .*\[#{volume}\]/)

            [volume, result.stdout.include?("[#{volume}]/ensure: ") ? 'changed' : 'unchanged']
          end
        end

        it 'agree on the command line' do
          expect(outcomes(plan_and_run(resources))).to eq('new' => 'created', 'old' => 'deleted')
          expect(existing).to eq(['new'])
        end

        it 'agree under Puppet' do
          plan = puppet_outcomes(puppet_apply(manifest(resources), '--noop'))
          expect(existing).to eq(['old'])
          expect(puppet_outcomes(puppet_apply(manifest(resources)))).to eq(plan)
          expect(plan).to eq('new' => 'changed', 'old' => 'changed')
          expect(existing).to eq(['new'])
        end
      end
    end

    context 'when a replacement meets an admission policy' do
      let(:admission) { '/apis/admissionregistration.k8s.io/v1/validatingadmission' }
      let(:rbd) { { monitors: ['ceph-a'], image: name, pool: 'kube', secretRef: { name: 'ceph' } } }
      let(:moved) { declare(monitors: ['ceph-new'], replace: true, timeout: 10) }

      before do
        create_volume({ rbd: rbd, persistentVolumeReclaimPolicy: 'Delete' }, labels: { team: 'db' })
        bind
      end

      after { %w[policybindings policies].each { |plural| cluster.delete("#{admission}#{plural}/#{name}") } }

      # Has the server demand this of each new volume whose name holds the example's.
      def demand(expression)
        rule = { apiGroups: [''], apiVersions: ['v1'], operations: ['CREATE'], resources: ['persistentvolumes'] }
        check = { expression: "!object.metadata.name.contains('#{name}') || #{expression}", message: 'house rule' }
        policy = { matchConstraints: { resourceRules: [rule] }, validations: [check] }
        { policies: policy, policybindings: { policyName: name, validationActions: ['Deny'] } }.each do |plural, spec|
          cluster.create("#{admission}#{plural}", metadata: { name: name }, spec: spec)
        end
        Lab.await('the policy to take effect') { refuses_plain_volume? }
      end

      def refuses_plain_volume?
        spec = { capacity: { storage: '1Gi' }, accessModes: ['ReadWriteOnce'], rbd: rbd }
        cluster.create('/api/v1/persistentvolumes?dryRun=All', metadata: { name: "#{name}-probe" }, spec: spec)
        false
      rescue RuntimeError => e
        e.message.include?('house rule') or raise
      end

      def expect_bound(monitor)
        expect(cluster.get('/api/v1/persistentvolumes')['items'].map { |it| it['metadata']['name'] }.grep(/#{name}/))
          .to eq([name])
        expect(live['spec']).to include('persistentVolumeReclaimPolicy' => 'Delete',
                                        'rbd' => include('monitors' => [monitor]))
        expect(cluster.get(claim_path)['status']).to include('phase' => 'Bound')
      end

      it 'both succeed if it needs a label that the volume has' do
        demand("has(object.metadata.labels) && 'team' in object.metadata.labels")
        expect(plan_and_run(moved)).to exit_with(2, 'replaced')
        expect_bound('ceph-new')
      end

      it 'both fail, with nothing written, if it needs the policy Delete at creation' do
        demand("!has(object.spec.rbd) || object.spec.persistentVolumeReclaimPolicy == 'Delete'")
        expect(cluster.writes { expect(plan_and_run(moved)).to exit_with(4, 'house rule') }).to be_empty
        expect_bound('ceph-a')
      end
    end

    context 'when one has noop => true' do
      let(:held) { source.merge(noop: true) }

      it 'leave its image to another' do
        resources = { type => { 'old' => held, 'new' => source.merge(require: "#{type.capitalize}[old]") } }
        expect(outcomes(plan_and_run(resources))).to include('new' => 'created')
        expect(existing).to eq(['new'])
      end

      it "don't count it as created" do
        expect(plan_and_run(type => { name => held })).to exit_with(0)
        expect(tautline_apply({ type => { name => held } }, '-o', 'table').stdout).to end_with("\n1 to be created\n")
        expect(live).to be_nil
      end
    end
  end

  describe 'noop and the run, for objects,' do
    include_context 'with Kubernetes objects'

    def bundle(fields)
      spec = definition_spec
      properties = fields.transform_values { { type: 'string' } }
      spec[:versions].first.dig(:schema, :openAPIV3Schema, :properties)[:spec] = { type: 'object',
                                                                                   properties: properties }
      { kubernetes_custom_resource_definition: { "widgets.#{group}" => { spec: spec } },
        kubernetes_object: { title => { content: widget(fields) } } }
    end

    it 'agree when a definition gains a field that its object uses' do
      expect(outcomes(plan_and_run(bundle(a: 'x'))).values).to eq(%w[created created])
      expect(outcomes(plan_and_run(bundle(a: 'x', b: 'y'))).values).to eq(%w[updated updated])
      expect(live(:widgets)['spec']).to eq('a' => 'x', 'b' => 'y')
    end

    it 'both keep the claim of a Pod whose removal has noop => true' do
      create_as('someone', :persistentvolumeclaims, spec: claim_spec(storageClassName: name))
      volumes = [{ name: 'data', persistentVolumeClaim: { claimName: name } }]
      create_as('someone', :pods, spec: pod_spec({}, volumes: volumes))
      run = plan_and_run(kubernetes_object: { "Pod/#{title}" => { ensure: 'absent', noop: true } },
                         kubernetes_persistent_volume_claim: { title => { ensure: 'absent', timeout: 1 } })
      expect(run).to exit_with(4, "used by the pod #{title}")
      expect([live(:pods), live(:persistentvolumeclaims)])
        .to all(include('metadata' => not_include('deletionTimestamp')))
    ensure
      %i[pods persistentvolumeclaims].each { |plural| cluster.delete(path(plural)) }
    end

    it 'both fail on a cycle of requirements, as validate does' do
      maps = { 'a' => 'b', 'b' => 'a' }.to_h do |map, other|
        ["#{namespace}/#{map}", { require: "Kubernetes_config_map[#{namespace}/#{other}]" }]
      end
      expect(tautline('validate', '-', stdin: JSON.generate(kubernetes_config_map: maps))).to exit_with(1, 'cycle')
      expect(plan_and_run(kubernetes_config_map: maps)).to exit_with(4, 'cycle')
      expect(live(:configmaps, nil)['items']).to be_empty
    end
  end

  describe "Bolt's get" do
    include_context 'with Kubernetes objects'

    it 'says which part of a listing it could not read' do
      apply(:config_map)
      apply(:deployment, spec: workload)
      proxy_cluster do |request|
        # Without aggregated discovery, each group has to be asked for its kinds.
        request.headers['accept'] = 'application/json'
        :unavailable if request.path.start_with?('/apis/apps/v1')
      end
      task = JSON.parse(File.read(File.join(Lab::ROOT, 'tasks/get.json')))['implementations'].first['name']
      parameters = { _task: 'tautline::get', type: 'kubernetes_object', namespace: namespace }
      result = run_command(File.join(Lab::ROOT, 'tasks', task), stdin: JSON.generate(parameters))
      expect(result.json).to include('resources' => [include('name' => "ConfigMap/#{title}")],
                                     'warnings' => [include('apps/v1', '503')])
    end
  end
end
