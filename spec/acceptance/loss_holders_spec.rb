# frozen_string_literal: true

RSpec.describe 'an object that others hold', :aggregate_failures do
  include_context 'with things to lose'

  it "keeps the others' marks when one holder takes it out of a bundle" do
    first = -> { roll_out([config('a')], as: "#{bundle}-first") }
    expect([first.call, roll_out([config('a'), config('b')], '--owner', owner)]).to all(exit_with(2))
    moved = { tautline_bundle: { bundle => { content: yaml(config('b')), namespace: namespace } },
              kubernetes_object: { a: { content: config('a'), namespace: namespace } } }
    expect(tautline_apply(moved, '--owner', owner)).to exit_with(2)
    expect_quiet(&first)
    expect(live(:configmaps, 'a')['metadata']['annotations']).to include('tautline/created', 'tautline/bundle')
  end

  it 'outlasts a bundle that only added a label to it, or listed it, even under force' do
    create_as('helm', :statefulsets, spec: workload)
    create_as('kubectl-create', :configmaps, data: { key: 'value' })
    labelled = document('StatefulSet', name, api: 'apps/v1', metadata: { labels: { team: 'db' } })
    expect_kept(path(:statefulsets), path(:configmaps)) do
      [[], ['--force']].each do |arguments|
        expect(roll_out([config('anchor'), labelled, config(name)])).to exit_with(2)
        expect(roll_out([config('anchor')], *arguments)).to exit_with(2)
        expect_quiet { roll_out([config('anchor')], *arguments) }
      end
    end
  end

  describe "with another tool's mark to keep it" do
    let(:marks) do
      { 'argo' => { annotations: { 'argocd.argoproj.io/sync-options' => 'Prune=false,Delete=false' } },
        'flux' => { annotations: { 'kustomize.toolkit.fluxcd.io/prune' => 'disabled' } },
        'flux-label' => { labels: { 'kustomize.toolkit.fluxcd.io/prune' => 'Disabled' } },
        'helm' => { annotations: { 'helm.sh/resource-policy' => 'Keep' } } }
    end
    let(:documents) { [config('unmarked'), *marks.map { |tool, mark| document('ConfigMap', tool, metadata: mark) }] }

    it "isn't pruned" do
      expect([roll_out([config('anchor'), *documents]), roll_out([config('anchor')])]).to all(exit_with(2))
      expect(names(:configmaps)).to contain_exactly('anchor', *marks.keys)
    end

    it "isn't purged" do
      expect([declare_plainly(documents, '--owner', owner), purge('kubernetes_config_map')]).to all(exit_with(2))
      expect(names(:configmaps)).to match_array(marks.keys)
    end
  end

  it "stays in another tool's ApplySet, and takes force to overwrite or remove" do
    theirs = run_command('kubectl', 'apply', '-n', namespace, '--prune', '--applyset=theirs', '-f', '-',
                         stdin: yaml(config('listed'), config('changed'), config(name)),
                         env: { 'KUBECTL_APPLYSET' => 'true' })
    expect(theirs).to exit_with(0)
    set = -> { live(:configmaps, 'listed')&.dig('metadata', 'labels', 'applyset.kubernetes.io/part-of') }
    id = live(:secrets, 'theirs')['metadata']['labels'].fetch('applyset.kubernetes.io/id')
    expect_kept(path(:configmaps, 'listed'), path(:configmaps, 'changed'), path(:configmaps)) do
      [[config('anchor'), config('listed')], [config('anchor')]].each do |members|
        expect(roll_out(members)).to succeed
        expect(set.call).to eq(id)
      end
      expect([declare_plainly([config('changed', { key: 'ours' })]), apply(:config_map, ensure: 'absent')])
        .to all(exit_with(4, 'force'))
    end
  end

  describe 'and a catalog without an owner' do
    it "isn't purged, as purge needs an owner" do
      kept = document('LimitRange', 'kept', metadata: { annotations: { 'helm.sh/resource-policy' => 'keep' } })
      expect(declare_plainly([document('LimitRange', 'another-nodes'), kept])).to exit_with(2)
      expect_kept(path(:limitranges, 'another-nodes'), path(:limitranges, 'kept')) do
        expect(purge('kubernetes_limit_range', as: nil)).to exit_with(4, 'purge needs an owner')
      end
    end

    it 'takes force to overwrite or remove' do
      expect(declare_plainly([config('changed'), config(name)], '--owner', owner)).to exit_with(2)
      runs = lambda do |*arguments|
        [declare_plainly([config('changed', { key: 'ours' })], *arguments),
         apply(:config_map, *arguments, ensure: 'absent')]
      end
      expect_kept(path(:configmaps, 'changed'), path(:configmaps)) do
        expect(runs.call).to all(exit_with(4, owner, 'force'))
      end
      expect(runs.call('--force')).to all(exit_with(2))
      expect([live(:configmaps, 'changed')['data'], live(:configmaps)]).to eq([{ 'key' => 'ours' }, nil])
    end
  end

  it 'stays while either of two bundles lists it, and both are quiet' do
    first = ->(*shared) { roll_out([config('first'), *shared.map { |it| config(it) }]) }
    second = ->(*shared) { roll_out([config('second'), *shared.map { |it| config(it) }], as: "#{bundle}-2") }
    expect([first.call('x', 'y'), second.call('x', 'y')]).to all(exit_with(2))
    expect_kept(path(:configmaps, 'x'), path(:configmaps, 'y')) do
      [first, second].each { |run| expect_quiet { run.call('x', 'y') } }
      expect([first.call('x'), second.call('y')]).to all(exit_with(2))
    end
    expect([first.call, second.call]).to all(exit_with(2))
    expect(names(:configmaps)).to eq(%w[first second])
  end

  describe 'as a member of a bundle with narrow rights' do
    let(:anchor) { document('ConfigMap', 'anchor', metadata: { namespace: namespace }) }

    def grant(place)
      rbac = "/apis/rbac.authorization.k8s.io/v1/namespaces/#{place}"
      cluster.create("#{rbac}/roles", metadata: { name: name },
                                      rules: [{ apiGroups: ['*'], resources: ['*'], verbs: ['*'] }])
      cluster.create("#{rbac}/rolebindings", metadata: { name: name }, roleRef: { kind: 'Role', name: name },
                                             subjects: [{ kind: 'User', name: 'limited' }])
      Lab.await('the role to take effect') { tautline('get', 'kubernetes_secret', '-n', place).status.zero? }
    end

    def apply_in(place, documents, *arguments)
      tautline('apply', '-', '--bundle', bundle, '-n', place, '--detailed-exitcodes', *arguments,
               stdin: yaml(documents))
    end

    def record_namespaces
      cluster.get('/api/v1/configmaps?labelSelector=applyset.kubernetes.io/id')['items']
             .select { |item| item.dig('data', 'name') == bundle }.map { |item| item['metadata']['namespace'] }
    end

    before do
      environment['KUBECONFIG'] = cluster.file('kubeconfig.limited')
      grant(namespace)
      expect([apply_in(namespace, [anchor, document('LimitRange', 'dropped')]), apply_in(namespace, [anchor])])
        .to all(succeed)
    end

    it 'is still pruned once the rights have widened' do
      environment['KUBECONFIG'] = cluster.file('kubeconfig')
      expect(roll_out([anchor])).to exit_with(2)
      expect([names(:limitranges), record_namespaces.size]).to eq([[], 1])
      expect(delete_bundle('-n', namespace)).to exit_with(2)
      expect([names(:configmaps), record_namespaces]).to all(be_empty)
    end

    it "isn't stranded by a change of the bundle's namespace" do
      other = new_namespace.tap { |made| grant(made) }
      expect(apply_in(other, [anchor], '--prune')).to exit_with(2)
      expect([names(:limitranges), record_namespaces.size]).to eq([[], 1])
    end
  end
end
