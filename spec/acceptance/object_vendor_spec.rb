# frozen_string_literal: true

RSpec.describe "what vendors' files hold" do
  include_context 'with bundles'

  before { namespace }

  def pipe(documents, *arguments)
    tautline('apply', '-', '--detailed-exitcodes', '-n', namespace, *arguments, stdin: yaml(documents))
  end

  def deployment(*pod)
    document('Deployment', name, api: 'apps/v1', spec: workload(*pod))
  end

  it 'applies an object whose group has another version that is not served' do
    clash = definition.merge(metadata: { name: "others.#{group}" })
    clash[:spec][:names] = { kind: 'Other', plural: 'others', singular: 'widget' }
    clash[:spec][:versions][0][:name] = 'v1alpha1'
    define_widgets
    cluster.create('/apis/apiextensions.k8s.io/v1/customresourcedefinitions', clash)
    expect(pipe([widget({})])).to exit_with(2)
  end

  describe 'a placeholder' do
    let(:certificate) { [File.read(cluster.file('ca.crt'))].pack('m0') }

    def inject(path, object)
      cluster.kubectl('apply', '--server-side', '--force-conflicts', '--field-manager=injector', '-f', '-',
                      stdin: yaml(object))
      expect(cluster.get(path).to_s).to include(certificate)
    end

    it 'for aggregated rules yields to the controller' do
      rbac = 'rbac.authorization.k8s.io/v1'
      rule = { 'apiGroups' => [''], 'resources' => ['pods'], 'verbs' => ['get'] }
      aggregation = { clusterRoleSelectors: [{ matchLabels: { name => 'yes' } }] }
      roles = [document('ClusterRole', name, api: rbac, rules: [], aggregationRule: aggregation),
               document('ClusterRole', "#{name}-part", api: rbac, rules: [rule],
                                                       metadata: { labels: { name => 'yes' } })]
      expect(pipe(roles)).to exit_with(2)
      Lab.await('the rules') { cluster.get("/apis/#{rbac}/clusterroles/#{name}")['rules'] == [rule] }
      expect_quiet { pipe(roles) }
    end

    it "for a webhook's CA yields to the injector, and goes with its webhook" do
      api = 'admissionregistration.k8s.io/v1'
      hooks = ->(*list) { document('MutatingWebhookConfiguration', name, api: api, webhooks: list) }
      hook = lambda do |title, blank|
        { name: "#{title}.example.com", admissionReviewVersions: ['v1'], sideEffects: 'None',
          clientConfig: { url: "https://#{Lab.dead_address}", caBundle: blank } }
      end
      path = "/apis/#{api}/mutatingwebhookconfigurations/#{name}"
      declared = hooks.call(hook.call('a', 'Cg=='), hook.call('b', ''))
      expect(pipe([declared])).to exit_with(2)
      inject(path, hooks.call(*%w[a b].map do |it|
                                { name: "#{it}.example.com", clientConfig: { caBundle: certificate } }
                              end))
      expect_quiet { pipe([declared]) }
      expect(pipe([hooks.call(hook.call('a', 'Cg=='))])).to exit_with(2)
      expect(cluster.get(path)['webhooks'].map { |it| it['clientConfig']['caBundle'] }).to eq([certificate])
    end

    it "for a definition's CA does so too" do
      converting = definition
      config = { url: "https://#{Lab.dead_address}", caBundle: 'Cg==' }
      converting[:spec][:conversion] = { strategy: 'Webhook',
                                         webhook: { conversionReviewVersions: ['v1'], clientConfig: config } }
      path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.#{group}"
      expect(pipe([converting])).to exit_with(2)
      inject(path, definition.merge(spec: { conversion: { webhook: { clientConfig: { caBundle: certificate } } } }))
      expect_quiet { pipe([converting]) }
      expect(pipe([definition])).to exit_with(2)
      expect(cluster.get(path)['spec']['conversion']).to eq('strategy' => 'None')
    end
  end

  it 'is quiet about a repeated variable or port that matches, and names one that would have to be written' do
    [{ env: [{ name: 'A', value: '1' }, { name: 'A', value: '2' }] },
     { ports: [{ containerPort: 80, name: 'a' }, { containerPort: 80, name: 'b' }] }].each do |repeat|
      expect(pipe([deployment(repeat)])).to exit_with(4, '"kind": "invalid"',
                                                      /duplicate entries for key \[(name|containerPort)=/)
      cluster.create(path(:deployments, nil), deployment(repeat))
      expect_quiet { pipe([deployment(repeat)]) }
      expect(puppet_apply(tautline('get', 'kubernetes_deployment', title, '-o', 'puppet').printed)).to be_quiet
      expect(pipe([deployment(repeat.merge(image: 'app:2'))])).to exit_with(4, 'duplicate entries')
      cluster.delete(path(:deployments))
    end
  end

  it 'names a misspelt field and the nearest right one, at creation and later' do
    typo = ['"kind": "invalid"', 'content.spec.template.spec.containers.0.imagePulPolicy: unknown field',
            "Did you mean 'imagePullPolicy'?"]
    wrong = [deployment(imagePulPolicy: 'Always')]
    expect([pipe(wrong, '--noop'), pipe(wrong)]).to all(exit_with(4, *typo))
    expect(pipe([deployment])).to exit_with(2)
    expect(pipe(wrong)).to exit_with(4, *typo)
    expect(apply(:config_map, metadata: { lables: { a: 'b' } })).to exit_with(4, "Did you mean 'labels'?")
    expect(pipe([deployment(env: 'A=1')])).to exit_with(4, '"kind": "invalid"', 'env: expected list')
  end

  it 'makes no phantom of a misspelt node' do
    expect(apply(:node, as: name, metadata: { labels: { a: 'b' } })).to exit_with(4, "there is no node '#{name}'")
    expect(cluster.get("/api/v1/nodes/#{name}")).to be_nil
  end

  it 'warns when it overwrites what Helm or another applier has declared, but not a hand edit' do
    create_as('helm', :configmaps, data: { a: '1', c: '1' })
    cluster.kubectl('apply', '--server-side', '--field-manager=flux', '-n', namespace, '-f', '-',
                    stdin: yaml(config(name, b: '1')))
    edit(:configmaps, { data: { c: '2' } })
    expect(apply(:config_map, data: { a: '3', b: '3', c: '3' }).json.first['warnings'])
      .to match([/flux has declared the field data\.b/, /helm has declared the field data\.a,/].then do
                  contain_exactly(*_1)
                end)
  end

  describe 'a refresh' do
    def site(value, image = 'app:1', **spec)
      { kubernetes_config_map: { title => { data: { key: value }, notify: "Kubernetes_deployment[#{title}]" } },
        kubernetes_deployment: { title => { spec: workload(image: image).merge(spec) } } }
    end

    def restarted_at
      live(:deployments).dig('spec', 'template', 'metadata', 'annotations', 'tautline/restarted-at')
    end

    { 'Puppet' => ->(declared, *more) { puppet_apply(manifest(declared), *more) },
      'the shell' => ->(declared, *more) { tautline_apply(declared, *more) } }.each do |way, run|
      it "from #{way} rolls the pods once, unless the run made the workload or changed its template" do
        expect(instance_exec(site('1'), &run)).to exit_with(2)
        expect(instance_exec(site('2', 'app:2'), &run)).to exit_with(2)
        expect(cluster.writes { instance_exec(site('3', 'app:2'), '--noop', &run) }).to be_empty
        expect(restarted_at).to be_nil
        expect { expect(instance_exec(site('3', 'app:2'), &run)).to exit_with(2) }
          .to change { live(:deployments)['metadata']['generation'] }.by(1)
        expect { instance_exec(site('4', 'app:2', replicas: 2), &run) }.to(change { restarted_at })
        expect_quiet { instance_exec(site('4', 'app:2', replicas: 2), &run) }
        expect(tautline('get', 'kubernetes_deployment', title).printed).not_to include('restarted')
      end
    end

    it "reaches a bundle's workloads" do
      notified = lambda do |value|
        "kubernetes_secret { '#{title}': string_data => { key => '#{value}' } } ~> " +
          declare_bundle(content: yaml(deployment))
      end
      expect([puppet_apply(notified.call(1)), restarted_at]).to match([exit_with(2), nil])
      expect([puppet_apply(notified.call(2)), restarted_at]).to match([exit_with(2, 'restarted'), String])
    end
  end

  describe 'wait' do
    before { define_widgets }

    def await(wait, timeout)
      tautline_apply({ kubernetes_object: { name => { content: widget({}), wait: wait, timeout: timeout } } })
    end

    it 'takes the name of a condition' do
      expect(await('Synced', 0)).to exit_with(6, 'it has no Synced condition yet')
      cluster.patch("#{path(:widgets)}/status", status: { conditions: [{ type: 'Synced', status: 'True' }] })
      expect([await('Synced', 0), await(true, 0)]).to match([exit_with(0), exit_with(4, 'no Ready condition')])
    end

    it "as a default doesn't hold up a resource that reports nothing, but one that isn't ready" do
      expect(roll_out([widget({})], '--wait', '--timeout=2')).to exit_with(2)
      cluster.patch("#{path(:widgets)}/status", status: { conditions: [{ type: 'Ready', status: 'False' }] })
      expect(roll_out([widget({})], '--wait', '--timeout=1')).to exit_with(4, 'it is not Ready')
    end
  end

  it 'has doctor check the rights that files need, and no others' do
    environment['KUBECONFIG'] = cluster.file('kubeconfig.limited')
    expect(pipe([config('a')])).to exit_with(4, 'tautline doctor FILE')
    run = tautline('doctor', '-n', namespace,
                   write_file('all.yaml', yaml(config('a'), config('b'), definition, widget({}))))
    kinds = ["configmaps in namespace #{namespace}", 'customresourcedefinitions.apiextensions.k8s.io',
             "widgets.#{group} in namespace #{namespace}"]
    expect([run.status, run.json.first['missing_rights']])
      .to match([1, kinds.map { |kind| "get, create, patch #{kind}, to apply what is declared" }])
    expect(tautline('doctor', 'all.yaml', env: { 'KUBECONFIG' => cluster.file('kubeconfig') })).to exit_with(0)
  end
end
