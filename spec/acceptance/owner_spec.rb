# frozen_string_literal: true

RSpec.describe 'owners' do
  include_context 'with bundles'

  let(:a) { unique('a') }
  let(:b) { unique('b') }

  before { namespace }

  def data(owner, entries, *arguments)
    apply(:config_map, *(['--owner', owner] if owner), *arguments, data: entries)
  end

  def purge(owner, type = 'kubernetes_config_map', *arguments)
    puppet_apply("resources { #{puppet_value(type)}: purge => true }", *arguments, env: { 'TAUTLINE_OWNER' => owner })
  end

  it 'each keep their keys on one object, and remove only their own' do
    expect([data(a, { one: '1', both: 'x' }), data(b, { two: '2', both: 'x' })]).to all(exit_with(2))
    expect_quiet { data(a, { one: '1', both: 'x' }) }
    expect_quiet { data(b, { two: '2', both: 'x' }) }
    expect(data(a, { three: '3' })).to exit_with(2)
    expect(live(:configmaps)['data']).to eq('two' => '2', 'three' => '3', 'both' => 'x')
  end

  it "are told of each other when they want different values, also on someone else's object" do
    create_as('kubeadm', :configmaps, data: { theirs: 'x' })
    expect([data(a, { key: '1' }), data(b, { key: '1' })]).to all(exit_with(2))
    expect([data(a, { key: '2' }, '--noop'), data(a, { key: '2' })])
      .to all(exit_with(4, "the owner '#{b}' wants another value in the field data.key"))
    expect(data(a, { key: '2' }, '--force')).to exit_with(2)
    expect(data(nil, { key: '3' })).to exit_with(4, "the owner '#{a}' wants another value in the field data.key")
    expect(data(nil, { key: '3' }, '--force')).to exit_with(2)
    expect(purge(a)).to be_quiet
    expect(live(:configmaps)['data']).to eq('theirs' => 'x', 'key' => '3')
  end

  it "purge only their own objects, and list no one else's" do
    expect([data(a, { key: '1' }), apply(:config_map, as: "#{title}-b", owner: b)]).to all(exit_with(2))
    asked = cluster.requests do
      expect(purge(a, %w[kubernetes_config_map kubernetes_object], '--noop').output.scan('noop)').size)
        .to be_between(1, 3)
    end
    expect(asked.grep(%r{\Alist /api/v1/configmaps})).to all(include("labelSelector=tautline%2Fowner.#{a}"))
    expect(purge(a, %w[kubernetes_config_map kubernetes_object]).output.scan(/removed$/).size).to eq(1)
    expect(names(:configmaps)).to eq(["#{name}-b"])
  end

  it 'withdraw from a shared object, which goes with the last of them' do
    expect([data(a, { one: '1' }), data(b, { two: '2' })]).to all(exit_with(2))
    expect(apply(:config_map, ensure: 'absent', owner: a)).to exit_with(4, "also declared by the owner '#{b}'")
    expect(purge(a)).to exit_with(2)
    expect(live(:configmaps)['data']).to eq('two' => '2')
    expect(purge(a)).to be_quiet
    expect_quiet { data(b, { two: '2' }) }
    expect(purge(b)).to exit_with(2, 'removed')
  end

  it 'can have bundles of one name, and share a member' do
    expect_rollout([config('shared', { a: '1' }), config('a')], '--owner', a)
    expect_rollout([config('shared', { b: '2' }), config('b')], '--owner', b)
    expect_quiet { roll_out([config('shared', { a: '1' }), config('a')], '--owner', a) }
    expect(delete_bundle('--owner', a)).to exit_with(2)
    expect([names(:configmaps), live(:configmaps, 'shared')['data']]).to eq([%w[b shared], { 'b' => '2' }])
    expect_quiet { roll_out([config('shared', { b: '2' }), config('b')], '--owner', b) }
    expect(delete_bundle('--owner', b)).to exit_with(2)
    expect([names(:configmaps), records]).to all(be_empty)
  end

  it 'can be renamed, however the values are spelled' do
    pod = workload({ env: [{ name: 'A', value: '' }], resources: { limits: { cpu: 0.5, memory: '1024Mi' } } },
                   hostNetwork: false)
    members = lambda { |size|
      [document('Deployment', 'web', api: 'apps/v1', spec: pod), definition, widget({ size: size })]
    }
    expect([a, b].map { |owner| roll_out(members.call(1), '--owner', owner) }).to all(exit_with(2))
    [a, b].each { |owner| expect_quiet { roll_out(members.call(1), '--owner', owner) } }
    expect(delete_bundle('--owner', a)).to exit_with(2)
    expect_rollout(members.call(2), '--owner', b)
    expect(live(:deployments, 'web')['spec']['template']['spec']['containers'].first['resources'])
      .to eq('limits' => { 'cpu' => '500m', 'memory' => '1Gi' })
  end

  it 'share a value that the server respells, so that one can withdraw without it' do
    pod = workload({ resources: { limits: { memory: '1024Mi' } } })
    expect([a, b].map { |owner| apply(:deployment, owner: owner, spec: pod) }).to all(exit_with(2))
    expect(purge(b, 'kubernetes_deployment')).to exit_with(2)
    expect_quiet { apply(:deployment, owner: a, spec: pod) }
  end

  it "give up their claim on a volume's labels when they withdraw" do
    volume = lambda do |owner, team|
      source = { monitors: ['ceph-a'], image: name, labels: { team: team } }
      tautline_apply({ kubernetes_rbd_volume_source: { name => source } }, '--owner', owner)
    end
    expect([volume.call(a, 'x'), volume.call(b, 'x'), purge(a, 'kubernetes_object'), volume.call(b, 'y')])
      .to all(exit_with(2))
  end

  it "don't purge what asks to be kept" do
    expect(apply(:secret, owner: a, metadata: { annotations: { 'helm.sh/resource-policy' => 'keep' } })).to exit_with(2)
    expect([purge(a, 'kubernetes_secret'), purge(a, 'kubernetes_secret')]).to match([exit_with(2), be_quiet])
    expect(names(:secrets)).to eq([name])
  end

  it "don't prune what another has amended before it became a member" do
    create_as('kubeadm', :configmaps, data: { theirs: 'x' })
    expect(apply(:config_map, owner: b, metadata: { labels: { team: 'b' } })).to exit_with(2)
    expect_rollout([config(name, { theirs: 'x' })], '--owner', a)
    expect(delete_bundle('--owner', a)).to exit_with(2, 'let go of it')
    expect(live(:configmaps)['metadata']['labels']).to eq('team' => 'b')
  end

  describe 'given to a catalog that had none' do
    it 'take over its fields and its objects' do
      expect(data(nil, { one: '1', two: '2' })).to exit_with(2)
      expect(changed_paths(data(a, { one: '1', two: '2' }))).to eq(['owner'])
      expect_quiet { data(a, { one: '1', two: '2' }) }
      expect(data(a, { one: '3' })).to exit_with(2)
      expect(live(:configmaps)['data']).to eq('one' => '3')
      expect(purge(a)).to exit_with(2, 'removed')
    end

    it 'leave what another catalog without one has written' do
      expect([data(nil, { theirs: '1' }), data(a, { ours: '2' })]).to all(exit_with(2))
      expect_quiet { data(nil, { theirs: '1' }) }
      expect(purge(a)).to exit_with(2)
      expect(live(:configmaps)['data']).to eq('theirs' => '1')
    end

    it "take over its bundle, but not another catalog's of that name, with which they share a member" do
      expect_rollout([config('a'), config('b'), config('shared')])
      expect_rollout([config('x'), config('shared')], '--owner', b)
      expect(names(:configmaps)).to eq(%w[a b shared x])
      expect(tautline('apply', '-', '--bundle', bundle, '-n', namespace, '--owner', a,
                      stdin: yaml(config('a'), config('b'), config('shared')))).to exit_with(0)
      expect(records.map { |record| record['data']['owner'] }).to contain_exactly(a, b)
      expect_rollout([config('later')])
      expect_rollout([config('a')], '--owner', a)
      expect(names(:configmaps)).to eq(%w[a later shared x])
    end

    it 'take over its RBD volumes, inline ones too' do
      source = { monitors: ['ceph-a'], labels: { team: 'a' } }
      create_as('kubectl-create', :deployments, spec: workload)
      volumes = { kubernetes_rbd_volume_source: {
        name => source.merge(image: name),
        "#{namespace}/deployment/#{name}/data" => { monitors: ['ceph-a'], image: "#{name}-2", mount_path: '/data' },
      } }
      expect(tautline_apply(volumes)).to exit_with(2)
      expect(changed_paths(tautline_apply(volumes, '--owner', a))).to eq(%w[owner owner])
      expect_quiet { tautline_apply(volumes, '--owner', a) }
      other = lambda { |**attributes|
        tautline_apply({ kubernetes_rbd_volume_source: { name => attributes } }, '--owner', b)
      }
      expect([other.call(labels: { team: 'b' }), other.call(capacity: '2Gi')]).to all(exit_with(4, "owner '#{a}'"))
      expect(other.call(labels: { tier: 'b' })).to exit_with(2)
      expect_quiet { tautline_apply(volumes, '--owner', a) }
      expect(purge(b, 'kubernetes_rbd_volume_source')).to exit_with(2)
      expect(purge(a, 'kubernetes_rbd_volume_source').output.scan(/removed$/).size).to eq(2)
    end
  end

  it 'share an inline RBD volume, which goes with the last of them' do
    create_as('kubectl-create', :deployments, spec: workload)
    type = 'kubernetes_rbd_volume_source'
    volume = { monitors: ['ceph-a'], image: name, mount_path: '/data' }
    site = ->(**more) { { type => { "#{namespace}/deployment/#{name}/data" => volume.merge(more) } } }
    expect(tautline_apply(site.call, '--owner', a)).to exit_with(2)
    before = live(:deployments)['spec']
    expect(changed_paths(tautline_apply(site.call, '--owner', b))).to eq(['holders'])
    expect_quiet { tautline_apply(site.call, '--owner', a) }
    expect(tautline_apply(site.call(pool: 'other'), '--owner', b)).to exit_with(4, "owner '#{a}'")
    expect(purge(a, type)).to exit_with(2, 'others declare it too')
    expect(live(:deployments)['spec']).to eq(before)
    expect_quiet { tautline_apply(site.call, '--owner', b) }
    expect(purge(b, type)).to exit_with(2, 'removed')
  end

  it 'keep their marks through a replacement' do
    frozen = ->(value) { apply(:config_map, owner: a, immutable: true, replace: true, data: { key: value }) }
    expect([frozen.call('1'), frozen.call('2')]).to all(exit_with(2))
    expect_quiet { frozen.call('2') }
    expect(purge(a)).to exit_with(2, 'removed')
  end

  it 'come from the attribute, the variable, or the file that the class writes' do
    write_file('tautline.yaml',
               "# mine\ntargets:\n  lab:\n    kubernetes: {kubeconfig: #{cluster.file('kubeconfig')}}\n")
    site = "class { 'tautline': manage_install => false, owner => '#{a}' } kubernetes_config_map { 'lab//#{title}': }"
    expect(puppet_apply(site)).to exit_with(2)
    expect(puppet_apply(site)).to be_quiet
    expect(File.read("#{home}/tautline.yaml")).to start_with('# mine')
    environment['TAUTLINE_OWNER'] = b
    expect([apply(:config_map), apply(:config_map, owner: 'c')]).to all(exit_with(2))
    expect(live(:configmaps)['metadata']['labels'].keys).to match_array([a, b, 'c'].map { |it| "tautline/owner.#{it}" })
    expect(apply(:config_map, owner: 'no good')).to exit_with(4, 'owner: "no good" is not a valid name')
    exported = tautline('get', 'kubernetes_config_map', title, '-o', 'puppet').printed
    expect([exported.include?('tautline/'), puppet_apply(exported)]).to match([false, be_quiet])
  end

  it 'are needed for a purge, which leaves dumps alone' do
    expect([data(a, {}), apply(:config_map, as: "#{title}-dump", owner: a)]).to all(exit_with(2))
    dump = cluster.kubectl('get', '-n', namespace, 'configmap', "#{name}-dump", '-o', 'yaml')
    cluster.delete(path(:configmaps, "#{name}-dump"))
    cluster.kubectl('create', '-f', '-', stdin: dump)
    expect(cluster.writes { expect(purge(nil)).to exit_with(4, 'purge needs an owner') }).to be_empty
    expect(purge(a)).to exit_with(2)
    expect(names(:configmaps)).to eq(["#{name}-dump"])
  end
end
