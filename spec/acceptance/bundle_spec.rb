# frozen_string_literal: true

require 'digest'

RSpec.describe 'a bundle from the shell' do
  include_context 'with bundles'

  before { namespace }

  it 'installs, upgrades and removes a vendor\'s files, whole kinds included, and leaves nothing behind' do
    own = unique('vendor')
    role = document('ClusterRole', own, api: 'rbac.authorization.k8s.io/v1')
    first = [widget({ size: 1 }, within: own), document('Service', 'web', spec: { ports: [{ port: 80 }] }), config('a'),
             role, definition, document('Namespace', own)]
    expect_rollout(first)
    expect(outcomes(expect_rollout([config('a', { key: 'new' }), config('b')])).values.tally)
      .to eq('updated' => 2, 'created' => 1, 'deleted' => 5)
    expect([names(:services), cluster.get("/apis/#{group}/v1/widgets"), cluster.get("/api/v1/namespaces/#{own}")])
      .to eq([[], nil, nil])
    expect(records.first['metadata']['annotations'])
      .to include('applyset.kubernetes.io/contains-group-kinds' => 'ConfigMap')

    expect([delete_bundle('--noop'), delete_bundle]).to all(exit_with(2))
    expect([names(:configmaps), records]).to all(be_empty)
    expect_quiet { delete_bundle }
    expect(delete_bundle).to exit_with(0, 'there is no such bundle')
    environment['NOMAD_ADDR'] = "http://#{Lab.dead_address}"
    expect(delete_bundle).to exit_with(1, 'nothing was removed', 'no list of its members on nomad')
  end

  it 'is an ApplySet, whose members the server can select' do
    expect_rollout([config('a')])
    record = records.first['metadata']
    hash = [Digest::SHA256.digest("#{record['name']}.kube-system.ConfigMap.")].pack('m0').tr('+/', '-_').delete('=')
    expect(record['labels']).to eq('applyset.kubernetes.io/id' => "applyset-#{hash}-v1")
    expect(live(:configmaps,
                'a')['metadata']['labels']).to eq('applyset.kubernetes.io/part-of' => "applyset-#{hash}-v1")
    expect(tautline('get', 'tautline_bundle').json).to include(include('name' => bundle, 'kinds' => ['ConfigMap']))
  end

  it 'prunes only when asked, and only after all else has succeeded' do
    expect_rollout([config('a'), config('b')])
    expect(tautline('apply', '-', '--bundle', bundle, '-n', namespace, stdin: yaml(config('a')))).to exit_with(0)
    broken = [config('a'), config('c', { key: 7 })]
    expect(roll_out(broken)).to exit_with(4, 'content:', 'must be text',
                                          '1 of its members failed, so nothing was removed')
    expect(names(:configmaps)).to eq(%w[a b])
    expect(outcomes(expect_rollout([config('a')]))).to include("ConfigMap/#{namespace}/b" => 'deleted')
  end

  it 'takes an empty or unreadable source for an error, and prunes nothing' do
    expect_rollout([config('a'), config('b')])
    write_file('half/a.yaml', yaml(config('a')))
    write_file('half/b.yaml', "# Made from a template\n---\n")
    FileUtils.mkdir("#{home}/none")
    sources = ['-', write_file('comments.yaml', "# none\n---\n"), write_file('cut.yaml', "#{yaml(config('a'))}---\n{a"),
               write_file('list.yaml', yaml(apiVersion: 'v1', kind: 'List', items: [])), 'half', 'none', 'missing']
    made = cluster.writes do
      expect(sources.map do |it|
               tautline('apply', it, '--bundle', bundle, '--prune', '-n', namespace)
             end).to all(exit_with(1))
    end
    expect(made).to be_empty
  end

  it "spares a controller's copy of a member's marks, and a dump of one" do
    expect_rollout([config('a'), config('b')])
    marks = live(:configmaps, 'b')['metadata'].slice('labels', 'annotations')
    cluster.create("#{path(:configmaps, nil)}?fieldManager=a-controller", metadata: marks.merge(name: 'copy'))
    cluster.delete(path(:configmaps, 'b'))
    cluster.create("#{path(:configmaps, nil)}?fieldManager=kubectl-create", metadata: marks.merge(name: 'b'))
    expect_quiet { roll_out([config('a')]) }
    expect(names(:configmaps)).to eq(%w[a b copy])
  end

  it 'lets a member move to another bundle without being deleted' do
    expect_rollout([config('a'), config('b')])
    uid = live(:configmaps, 'b')['metadata']['uid']
    expect(changed_paths(expect_rollout([config('b')], as: "#{bundle}-2"))).to include('bundle')
    expect(roll_out([config('a')])).to exit_with(2, 'let go of it, as others declare it too')
    expect(delete_bundle).to exit_with(2)
    expect(live(:configmaps, 'b')['metadata']['uid']).to eq(uid)
  end

  it 'adopts what kubectl installed, but never prunes it' do
    cluster.kubectl('apply', '-n', namespace, '-f', '-',
                    stdin: yaml(config('whole'), config('amended'), config('mixed')))
    cluster.patch("#{path(:configmaps, 'mixed')}?fieldManager=kubectl-edit", data: { theirs: 'x' })
    amendment = { kubernetes_config_map: { amended: { metadata: { labels: { a: 'b' } } } } }
    expect_rollout([config('a'), config('whole'), config('mixed'), amendment])
    expect(roll_out([config('a')], '--force')).to exit_with(2, "Tautline didn't create it", 'declare it absent')
    expect_quiet { roll_out([config('a')]) }
    expect(names(:configmaps)).to eq(%w[a amended mixed whole])
  end

  describe 'and data' do
    let(:claim) do
      document('PersistentVolumeClaim', 'data', spec: claim_spec(storageClassName: name, volumeName: name))
    end

    it 'prunes a bound claim only with force, even along with its retained volume' do
      expect(roll_out([config('a'), claim, document('PersistentVolume', name, spec: volume_spec)])).to exit_with(2)
      Lab.await('the claim to bind') { live(:persistentvolumeclaims, 'data').dig('status', 'phase') == 'Bound' }
      expect([roll_out([config('a')], '--noop'), roll_out([config('a')]), delete_bundle('--noop')])
        .to all(satisfy { |run| run.output.include?('it is a bound claim, which holds data') })
      expect(names(:persistentvolumeclaims)).to eq(['data'])
      expect(roll_out([config('a')], '--force')).to exit_with(2)
      expect(names(:persistentvolumeclaims)).to be_empty
    end

    it "keeps the driver too while another's claim holds a volume" do
      expect(roll_out([config('driver'), document('PersistentVolume', name, spec: volume_spec)])).to exit_with(2)
      cluster.create(path(:persistentvolumeclaims, nil), claim)
      Lab.await('the claim to bind') { live(:persistentvolumeclaims, 'data').dig('status', 'phase') == 'Bound' }
      expect(delete_bundle).to exit_with(4, "it is bound to claim #{namespace}/data")
    end

    it "doesn't take along with its owner what asks to be kept" do
      expect_rollout([config('parent'),
                      document('Secret', 'kept', metadata: { annotations: { 'helm.sh/resource-policy' => 'keep' } })])
      owner = { apiVersion: 'v1', kind: 'ConfigMap', **live(:configmaps, 'parent')['metadata'].slice('name', 'uid') }
      cluster.patch("#{path(:secrets, 'kept')}?fieldManager=an-operator", metadata: { ownerReferences: [owner] })
      expect(delete_bundle).to exit_with(4, "the object #{namespace}/kept")
    end

    it 'keeps the volume of a claim that it only lets go of' do
      claim[:metadata][:annotations] = { 'helm.sh/resource-policy' => 'keep' }
      expect(roll_out([claim, document('PersistentVolume', name, spec: volume_spec)])).to exit_with(2)
      Lab.await('the claim to bind') { live(:persistentvolumeclaims, 'data').dig('status', 'phase') == 'Bound' }
      expect([delete_bundle('--noop'), delete_bundle]).to all(exit_with(4, "it is bound to claim #{namespace}/data"))
    end

    it "takes force for a definition or a namespace with others' objects, and for an operator's resource" do
      own = unique('vendor')
      mine = widget({}).tap { |it| it[:metadata].merge!(name: 'mine', finalizers: ['example.com/wipe']) }
      expect_rollout([config('a'), definition, mine, document('Namespace', own)])
      cluster.create("/apis/#{group}/v1/namespaces/#{own}/widgets", widget({}, within: own))
      expect(roll_out([config('a')])).to exit_with(4, 'what is no member', 'by the finalizer example.com/wipe')
      expect(roll_out([config('a'), mine, document('Namespace', own)])).to exit_with(0, 'is not pruned, as it holds')
      expect(cluster.get("/apis/#{group}/v1/widgets")['items'].size).to eq(2)
    end

    it "keeps the operator and the keys too, while another's object holds back the removal" do
      expect_rollout([config('a'), document('Secret', 'keys'), definition])
      Lab.await('the kind to be served') { cluster.get("/apis/#{group}/v1") }
      cluster.create(path(:widgets, nil), widget({}))
      made = cluster.writes do
        expect([delete_bundle('--noop'), delete_bundle]).to all(exit_with(4, 'so nothing was removed'))
      end
      expect(made).to be_empty
    end

    describe 'that a member would take along' do
      let(:members) { [config('a'), config('operator'), document('Secret', 'parent')] }

      def adopt(plural, object)
        owner = { apiVersion: 'v1', kind: 'Secret', **live(:secrets, 'parent')['metadata'].slice('name', 'uid') }
        cluster.patch("#{path(plural, object)}?fieldManager=an-operator", metadata: { ownerReferences: [owner] })
      end

      def expect_nothing_pruned(reason)
        made = cluster.writes do
          expect([roll_out([config('a')], '--noop'), roll_out([config('a')])])
            .to all(exit_with(4, reason, 'so nothing was removed'))
        end
        expect(made).to be_empty
      end

      it 'keeps the operator too, if that is a bound claim' do
        expect_rollout(members)
        cluster.create('/api/v1/persistentvolumes', metadata: { name: name }, spec: volume_spec)
        cluster.create(path(:persistentvolumeclaims, nil), claim)
        adopt(:persistentvolumeclaims, 'data')
        Lab.await('the claim to bind') { live(:persistentvolumeclaims, 'data').dig('status', 'phase') == 'Bound' }
        expect_nothing_pruned("the bound claim #{namespace}/data")
      end

      it 'keeps the operator too, if that is still declared' do
        expect_rollout(members)
        adopt(:configmaps, 'a')
        expect_nothing_pruned('which is declared present')
      end

      it "keeps the operator too, if those are a StatefulSet's claims" do
        spec = workload.merge(volumeClaimTemplates: [{ metadata: { name: 'data' }, spec: claim_spec }],
                              persistentVolumeClaimRetentionPolicy: { whenDeleted: 'Delete' })
        expect_rollout([*members, document('StatefulSet', 'db', api: 'apps/v1', spec: spec)])
        expect_nothing_pruned('its claims would be deleted with it')
      end
    end

    { 'a list' => /secrets\?.*labelSelector/, 'a read' => %r{secrets/keys} }.each do |what, pattern|
      it "prunes nothing while #{what} fails that could show a member to need force" do
        expect_rollout([config('a'), config('operator'), document('Secret', 'keys')])
        proxy_cluster { |request| :forbidden if request.verb == 'GET' && request.path.match?(pattern) }
        expect([roll_out([config('a')]), delete_bundle]).to all(exit_with(4, 'denied by policy'))
        expect(names(:configmaps)).to eq(%w[a operator])
      end
    end

    it 'takes force for a finalizer of any spelling, and for a Secret that someone has filled' do
      finalizers = %w[delete-pvc kubernetes.example.com/wipe]
      mine = widget({}).tap { |it| it[:metadata].merge!(finalizers: finalizers) }
      expect_rollout([definition, mine, document('Secret', 'keys')])
      cluster.patch("#{path(:secrets, 'keys')}?fieldManager=an-operator", data: { generated: 'eA==' })
      expect(roll_out([definition])).to exit_with(4, *finalizers, "someone else's key generated")
    end

    it "doesn't take along with its namespace what it has just let go of" do
      own = unique('vendor')
      kept = document('Secret', 'kept', metadata: { namespace: own,
                                                    annotations: { 'helm.sh/resource-policy' => 'keep' } })
      shared = ->(data) { document('ConfigMap', 'shared', metadata: { namespace: own }, data: data) }
      expect_rollout([document('Namespace', own), kept, shared.call(a: '1')], '--owner=a')
      expect(tautline('apply', '-', stdin: yaml(shared.call(b: '2')))).to exit_with(0)
      expect(delete_bundle('--owner=a')).to exit_with(4, "marked to be kept, the object #{own}/kept")
      cluster.delete("/api/v1/namespaces/#{own}/secrets/kept")
      expect([delete_bundle('--owner=a', '--noop'), delete_bundle('--owner=a')])
        .to all(exit_with(4, "what is no member, the object #{own}/shared"))
    end

    it 'replaces a definition that drops a stored version only if asked, and with objects only by force' do
      newer = definition.tap { |it| it[:spec][:versions][0][:name] = 'v2' }
      expect_rollout([definition])
      expect(roll_out([newer])).to exit_with(4, "can't change content.spec.versions", 'replace => true')
      Lab.await('the kind to be served') { cluster.get("/apis/#{group}/v1") }
      cluster.create(path(:widgets, nil), widget({}))
      expect(roll_out([newer], '--replace')).to exit_with(4, 'it would take with it the object')
      cluster.delete(path(:widgets))
      expect_rollout([newer], '--replace')
    end
  end

  it 'leaks no object, wherever a run is killed' do
    upgrade = [config('a'), document('Secret', 'new'), document('ServiceAccount', 'new')]
    command = [Commands.executable, 'apply', '--bundle', bundle, '--prune', '-n', namespace, '--concurrency=1',
               write_file('upgrade.yaml', yaml(upgrade))]
    killed = (1..).take_while do |step|
      expect(roll_out([config('a'), document('LimitRange', 'old')]).status).to eq(2)
      pid = nil
      proxy = proxy_cluster do |request|
        -> { Process.kill('KILL', pid) } if request.write? && proxy.requests.count(&:write?) == step
      end
      was_killed = Process.wait2(pid = spawn_command(*command)).last.signaled?
      File.delete("#{home}/tautline.yaml")
      expect(roll_out([config('a')])).to exit_with(2)
      expect(%i[secrets serviceaccounts limitranges].flat_map { |plural| names(plural) }).to be_empty
      was_killed
    end
    expect(killed.size).to eq(5)
  end

  it 'runs a Job that deletes itself once for each content, and warns of one alone' do
    job = lambda do |image|
      pod = pod_spec({ image: image }, restartPolicy: 'Never')
      document('Job', name, api: 'batch/v1', spec: { ttlSecondsAfterFinished: 0, template: { spec: pod } })
    end
    vanish = -> { cluster.delete("#{path(:jobs)}?propagationPolicy=Background") }
    %w[app:1 app:2].each do |image|
      expect_rollout([job.call(image)])
      vanish.call
      expect_quiet { roll_out([job.call(image)]) }
    end
    expect(roll_out([job.call('app:3')])).to exit_with(2)
    conditions = %w[FailureTarget Failed].map { |type| { type: type, status: 'True', reason: 'BackoffLimitExceeded' } }
    cluster.patch("#{path(:jobs)}/status", status: { startTime: Time.now.utc.iso8601, conditions: conditions })
    expect(tautline('apply', '-', '--bundle', bundle, '-n', namespace, stdin: yaml(job.call('app:3'))))
      .to exit_with(1, 'the Job failed')
    vanish.call
    expect(outcomes(roll_out([job.call('app:3')]))).to include(a_string_including(name) => 'created')
    vanish.call
    expect(tautline('apply', '-', '-n', namespace, stdin: yaml(job.call('app:1')))).to exit_with(0, 'starts it again')
  end

  it "leaves out Helm's hooks for tests and deletion, and doesn't prune what a chart keeps" do
    hook = lambda { |events|
      document('ConfigMap', events.tr(',', '.'), metadata: { annotations: { 'helm.sh/hook': events } })
    }
    kept = document('Secret', 'kept', metadata: { annotations: { 'helm.sh/resource-policy': 'keep' } })
    chart = [config('a'), kept, *%w[test pre-delete post-install,post-upgrade].map(&hook)]
    expect(expect_rollout(chart).output).to include("pre-delete is left out, as it is Helm's hook for pre-delete")
    expect(names(:configmaps)).to eq(%w[a post-install.post-upgrade])
    expect(delete_bundle).to exit_with(2)
    expect([names(:configmaps), names(:secrets), records]).to eq([[], ['kept'], []])
  end

  it 'writes a webhook last, and removes it first' do
    rule = { apiGroups: [''], apiVersions: ['v1'], operations: ['*'], resources: ['configmaps'] }
    webhook = { name: 'down.example.com', admissionReviewVersions: ['v1'], sideEffects: 'None', rules: [rule],
                namespaceSelector: { matchLabels: { 'kubernetes.io/metadata.name': namespace } },
                clientConfig: { url: "https://#{Lab.dead_address}" } }
    guard = document('ValidatingWebhookConfiguration', name, api: 'admissionregistration.k8s.io/v1',
                                                             webhooks: [webhook])
    made = cluster.writes { expect(roll_out([guard, *(1..5).map { |it| config("c#{it}") }])).to exit_with(2) }
    expect(made.last).to include('validatingwebhook')
    expect(cluster.writes { delete_bundle }.first).to include('validatingwebhook')
  end

  describe "of a tenant, who can't reach kube-system" do
    let(:second) { unique('ns').tap { |made| cluster.create('/api/v1/namespaces', metadata: { name: made }) } }
    let(:account) { document('ServiceAccount', 'c', metadata: { namespace: second }) }
    let(:forbidden) do
      [document('ClusterRole', name, api: 'rbac.authorization.k8s.io/v1'),
       *[second, 'default'].map { |other| document('ConfigMap', name, metadata: { namespace: other }) }]
    end

    def grant(place, resources)
      rbac = "/apis/rbac.authorization.k8s.io/v1/namespaces/#{place}"
      cluster.create("#{rbac}/roles", metadata: { name: name },
                                      rules: [{ apiGroups: ['*'], resources: [resources], verbs: ['*'] }])
      cluster.create("#{rbac}/rolebindings", metadata: { name: name }, roleRef: { kind: 'Role', name: name },
                                             subjects: [{ kind: 'User', name: 'limited' }])
      await_rights(place, 0)
    end

    def await_rights(place, status)
      Lab.await('the rights to change') { tautline('get', 'kubernetes_service_account', '-n', place).status == status }
    end

    before do
      environment['KUBECONFIG'] = cluster.file('kubeconfig.limited')
      grant(namespace, '*')
    end

    it 'keeps its record in its own namespace, and is held back only by places that it has written to' do
      grant(second, 'serviceaccounts')
      expect_rollout([config('a'), document('Secret', 'b'), account])
      expect(roll_out([config('a'), document('Secret', 'b'), account, *forbidden])).to exit_with(6, '3 of its members')
      expect_rollout([config('a'), account])
      expect([names(:secrets), names(:configmaps)]).to match([[], ['a', /\Atautline-bundle-/]])

      role = "/apis/rbac.authorization.k8s.io/v1/namespaces/#{second}/roles/#{name}"
      rules = cluster.get(role)['rules']
      cluster.patch(role, rules: [])
      await_rights(second, 1)
      expect([roll_out([config('a')]), delete_bundle('-n', namespace)]).to all(exit_with(4, "that can't be seen"))
      summary = tautline('apply', '-', '--bundle', bundle, '--prune', '-n', namespace, '-o', 'table',
                         stdin: yaml(config('a')))
      expect(summary).to exit_with(1, '1 unchanged, 1 failed', 'set force once')
      expect(expect_rollout([config('a')], '--force')).to exit_with(2, 'left behind')
      expect_quiet { roll_out([config('a')]) }
      cluster.patch(role, rules: rules)
      await_rights(second, 0)
      expect(roll_out([config('a'), account])).to exit_with(2)
      expect(roll_out([config('a'), *forbidden])).to exit_with(6, '3 of its members')
      expect(delete_bundle('-n', namespace, '--force')).to exit_with(2, "ServiceAccount/#{second}/c")
      expect(names(:configmaps)).to be_empty
    end

    it 'forgets a place where every write was refused, and by force one that it has written to' do
      grant(second, 'serviceaccounts')
      role = "/apis/rbac.authorization.k8s.io/v1/namespaces/#{second}/roles/#{name}"
      cluster.patch(role, rules: [{ apiGroups: [''], resources: %w[serviceaccounts], verbs: %w[get create] },
                                  { apiGroups: [''], resources: %w[secrets], verbs: %w[get create patch] }])
      await_rights(second, 1)
      secret = document('Secret', 'b', metadata: { namespace: second })
      refused = [widget({ size: 1 }, within: second), account, secret.merge(type: 'kubernetes.io/tls')]
      expect(roll_out([config('a'), *refused])).to exit_with(6, '3 of its members')
      cluster.create('/apis/apiextensions.k8s.io/v1/customresourcedefinitions', definition)
      Lab.await('the kind to be served') { cluster.get("/apis/#{group}/v1") && cluster.get("/apis/#{group}") }
      expect_quiet { roll_out([config('a')]) }

      mixed = [config('a'), secret, document('Secret', 'c', type: 'kubernetes.io/tls', metadata: { namespace: second })]
      expect(roll_out(mixed)).to exit_with(6, '1 of its members')
      expect(delete_bundle('-n', namespace)).to exit_with(4, "that can't be seen")
      expect(delete_bundle('-n', namespace, '--force')).to exit_with(2, 'left behind')
      expect(names(:configmaps)).to be_empty
    end

    it "goes on where an earlier release's record names what it may not touch, and forgets that only by force" do
      expect_rollout([config('a'), document('Secret', 'b')])
      record = path(:configmaps, names(:configmaps).last)
      kinds = { 'applyset.kubernetes.io/contains-group-kinds' => 'ConfigMap,PersistentVolume,Secret' }
      cluster.patch(record, metadata: { annotations: kinds }, data: { footprint: nil })
      expect(expect_rollout([config('a')])).to exit_with(2, 'no rights on the recorded kind PersistentVolume')
      expect(delete_bundle('-n', namespace)).to exit_with(2, 'set force once')
      expect([names(:secrets), names(:configmaps)]).to match([[], [File.basename(record)]])
      expect(delete_bundle('-n', namespace)).to exit_with(0, 'set force once').without('no such bundle')
      expect([delete_bundle('-n', namespace, '--force'), names(:configmaps)]).to match([exit_with(2), []])
    end
  end

  it 'works the same as Bolt tasks' do
    task = ->(which, **input) { tautline('task', which, stdin: JSON.generate(bundle: bundle, **input)) }
    expect(task.call('apply', content: yaml(config('a'), config('b')), namespace: namespace)).to exit_with(0)
    expect(task.call('apply', resources: config('a'), namespace: namespace,
                              prune: true).json).to include('changed' => true)
    expect(task.call('delete', _noop: true).json).to include('changed' => true)
    expect(names(:configmaps)).to eq(['a'])
    expect([task.call('delete').status, names(:configmaps)]).to eq([0, []])
    expect(task.call('apply', contnet: 'x')).to exit_with(1, "Did you mean 'content'?")
  end

  describe 'without one' do
    it 'has defaults that give way to what a resource says, and a delete that keeps the guards' do
      other = unique('ns')
      files = [config('a'), document('Namespace', other), document('ConfigMap', 'b', metadata: { namespace: other }),
               { kubernetes_secret: { 'c' => { require: 'Kubernetes_object[ConfigMap/a]' }, "#{other}/d" => {} } }]
      command = ['-n', namespace, '--wait', write_file('all.yaml', yaml(files))]
      expect(tautline('apply', *command)).to exit_with(0)
      expect([names(:configmaps), names(:secrets)]).to eq([['a'], ['c']])
      expect(tautline('apply', '-n', 'Not Valid', command.last, '--noop')).to exit_with(1, 'is not a valid name')
      deletions = cluster.writes { expect(tautline('delete', *command)).to exit_with(0) }.map { |it| it[%r{[^/]*\z}] }
      expect(deletions).to match_array(['a', 'b', 'c', 'd', other])
      expect(deletions.index('c')).to be < deletions.index('a')
    end

    it 'refuses a folder that is meant for kustomize, before any write' do
      write_file('app/a.yaml', yaml(config('a')))
      write_file('app/kustomization.yaml', "namespace: shop\nresources: [a.yaml]\n")
      expect(cluster.requests do
               expect(tautline('apply', 'app')).to exit_with(1, 'kubectl kustomize app | tautline apply -')
             end)
        .to be_empty
    end
  end
end
