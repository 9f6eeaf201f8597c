# frozen_string_literal: true

RSpec.describe 'a loss by way of something else', :aggregate_failures do
  include_context 'with things to lose'

  let(:own) { unique('vendor') }
  let(:inside) { "/api/v1/namespaces/#{own}" }

  def remove(kind, object, **more)
    tautline('delete', '-', '-n', namespace, '--detailed-exitcodes', stdin: yaml(document(kind, object, **more)))
  end

  it "doesn't follow from two bundles that each declare a part of one Secret" do
    parts = { bundle => [secret('db')], "#{bundle}-2" => [document('Secret', 'db', data: { user: 'eA==' })] }
    expect(parts.map { |as, members| roll_out(members, as: as) }).to all(exit_with(2))
    parts.each { |as, members| expect_quiet { roll_out(members, as: as) } }
    expect(delete_bundle).to exit_with(2)
    expect(roll_out(parts.values.last, as: parts.keys.last)).to succeed
    expect(live(:secrets, 'db')['data']).to eq(password.merge('user' => 'eA=='))
  end

  it "doesn't follow from a bundle that lists what a catalog without an owner has made" do
    expect(declare_plainly([secret('db')])).to exit_with(2)
    expect(roll_out([secret('db')], '--owner', owner)).to exit_with(2)
    expect_kept(path(:secrets, 'db')) { expect(delete_bundle('--owner', owner)).to exit_with(2) }
  end

  it "doesn't follow from a bundle that lists a Secret without its values" do
    expect(declare_plainly([secret('db')], '--owner', owner)).to exit_with(2)
    labelled = [document('Secret', 'db', metadata: { labels: { a: 'b' } })]
    expect_kept(path(:secrets, 'db')) { 2.times { expect(roll_out(labelled, '--owner', owner)).to succeed } }
  end

  it "doesn't follow from another owner's finishing a replacement" do
    declare = ->(as, **more) { apply(:secret, owner: as, timeout: 1, **more) }
    expect(declare.call(owner, data: password)).to exit_with(2)
    edit(:secrets, { metadata: { finalizers: ['example.com/hold'] }, data: { theirs: 'eA==' } })
    expect(declare.call(owner, data: password, type: 'example.com/new', replace: true)).to fail_with('is saved in')
    edit(:secrets, { metadata: { finalizers: nil } })
    Lab.await('the old one to go') { live(:secrets).nil? }
    expect(declare.call("#{owner}-2", data: { password: 'eA==' })).to fail_with("the owner '#{owner}'")
    expect(live(:secrets)['data']).to include(password)
  end

  it "doesn't follow from a write to a Secret that a finalizer holds during its replacement" do
    expect(apply(:secret, data: password)).to exit_with(2)
    edit(:secrets, { metadata: { finalizers: ['example.com/hold'] } })
    expect(apply(:secret, data: password, type: 'example.com/new', replace: true, timeout: 1)).to fail_with('held by')
    expect { edit(:secrets, { data: { late: 'eA==' } }) }.to raise_error(/immutable/)
    edit(:secrets, { metadata: { finalizers: nil } })
    expect(apply(:secret, data: password, type: 'example.com/new', replace: true)).to exit_with(2)
    expect(edit(:secrets, { data: { late: 'eA==' } })['data']).to eq(password.merge('late' => 'eA=='))
  end

  describe "of someone's custom resource that a built-in object owns" do
    def own_a_widget(member, plural)
      install_definition
      expect(declare_plainly([member])).to exit_with(2)
      metadata = { name: name, finalizers: ['example.com/wipe'], ownerReferences: [reference_to(live(plural))] }
      cluster.create(path(:widgets, nil), widget({}).merge(metadata: metadata))
    end

    it 'is refused for a workload' do
      own_a_widget(deployment(name), :deployments)
      expect_kept(path(:widgets), path(:deployments)) do
        expect(remove('Deployment', name, api: 'apps/v1')).to exit_with(4, 'what an operator manages', name)
      end
    end

    it 'is none for a ConfigMap, which leaves it behind' do
      own_a_widget(config(name), :configmaps)
      # The garbage collector is slow to learn of a new kind, so the request is checked instead of its effect.
      deletions = []
      proxy_cluster do |request|
        deletions << JSON.parse(request.body) if request.verb == 'DELETE'
        nil
      end
      expect(remove('ConfigMap', name)).to exit_with(2)
      expect(deletions).to contain_exactly(include('propagationPolicy' => 'Orphan'))
    end
  end

  describe 'of a pull secret' do
    def members(within)
      metadata = { namespace: within }
      [secret('pull', **metadata),
       document('ServiceAccount', 'default', metadata: metadata, imagePullSecrets: [{ name: 'pull' }])]
    end

    it 'is refused while the account that names it stays' do
      cluster.create(path(:serviceaccounts, nil), metadata: { name: 'default' }) unless live(:serviceaccounts,
                                                                                             'default')
      expect(roll_out(members(namespace))).to exit_with(2)
      expect_kept(path(:secrets, 'pull')) { expect(delete_bundle).to exit_with(4, 'used by the serviceaccount') }
    end

    it "is none if the account's namespace goes too" do
      expect(roll_out([document('Namespace', own)])).to exit_with(2)
      accounts = "#{inside}/serviceaccounts"
      cluster.create(accounts, metadata: { name: 'default' }) unless cluster.get("#{accounts}/default")
      expect(roll_out([document('Namespace', own), *members(own)])).to exit_with(2)
      expect([delete_bundle('--noop'), delete_bundle]).to all(exit_with(2))
    end
  end

  it "is refused where a namespace holds our ConfigMap with a stranger's key" do
    ours = document('ConfigMap', 'ours', metadata: { namespace: own }, data: { a: 'b' })
    expect(declare_plainly([document('Namespace', own), ours], '--owner', owner)).to exit_with(2)
    cluster.patch("#{inside}/configmaps/ours?fieldManager=someone", data: { theirs: 'x' })
    expect_kept(inside) { expect(purge('kubernetes_namespace')).to fail_with("someone else's key theirs") }
  end

  it "is refused where a namespace holds a Secret that only looks like an account's token" do
    expect(declare_plainly([document('Namespace', own)])).to exit_with(2)
    annotations = { 'kubernetes.io/service-account.name' => 'default' }
    cluster.create("#{inside}/secrets", metadata: { name: 'theirs', annotations: annotations }, data: password)
    expect_kept(inside) { expect(remove('Namespace', own)).to exit_with(4, "#{own}/theirs") }
  end

  it "is refused where a ConfigMap owns a kept workload and an operator's resource" do
    install_definition
    expect(declare_plainly([config('anchor')])).to exit_with(2)
    owned = { ownerReferences: [reference_to(live(:configmaps, 'anchor'))] }
    cluster.create(path(:widgets, nil), widget({}))
    edit(:widgets, { metadata: { finalizers: ['example.com/wipe'], **owned } })
    create_as('someone', :statefulsets, metadata: { annotations: { 'helm.sh/resource-policy' => 'keep' }, **owned },
                                        spec: workload)
    expect(remove('ConfigMap', 'anchor')).to exit_with(4, 'marked to be kept', 'what an operator manages')
  end

  it 'is refused where a storage class of the in-tree driver names the Secret' do
    expect(declare_plainly([secret('admin')])).to exit_with(2)
    parameters = { adminSecretName: 'admin', adminSecretNamespace: namespace }
    cluster.create('/apis/storage.k8s.io/v1/storageclasses', metadata: { name: name }, parameters: parameters,
                                                             provisioner: 'kubernetes.io/rbd')
    expect(remove('Secret', 'admin')).to exit_with(4, "used by the storageclass #{name}")
  end

  describe 'to whichever claim comes first' do
    let(:reserved) { volume_spec(claimRef: { namespace: namespace, name: 'data' }) }

    it "is refused where a volume's declaration drops its reservation" do
      expect(declare_plainly([document('PersistentVolume', name, spec: reserved)])).to exit_with(2)
      expect(declare_plainly([document('PersistentVolume', name, spec: volume_spec)]))
        .to exit_with(4, 'any claim that fits')
    end

    it 'is ruled out by making a reserved volume before its claim' do
      documents = [document('PersistentVolumeClaim', 'data', spec: claim_spec(storageClassName: name)),
                   document('PersistentVolume', name, spec: reserved)]
      writes = cluster.writes { expect(declare_plainly(documents, '--concurrency=1')).to exit_with(2) }
      expect(writes.map { |line| line[/persistentvolume\w+/] }).to eq(%w[persistentvolumes persistentvolumeclaims])
    end
  end
end
