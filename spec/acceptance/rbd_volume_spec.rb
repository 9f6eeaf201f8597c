# frozen_string_literal: true

RSpec.describe 'kubernetes_rbd_volume_source' do
  include_context 'with RBD volumes'

  it 'hides the former value of a label, name or size that was once Sensitive, also under another title' do
    site = lambda do |title, word, size, mark|
      <<~PUPPET
        #{type} { '#{title}':
          name => '#{name}', monitors => ['ceph-a'], image => '#{name}', replace => true, user => #{mark}('#{word}'),
          labels => { pin => #{mark}('#{word}-pin'), tier => '#{size}' }, capacity => #{mark}('#{size}1Gi'),
        }
      PUPPET
    end
    runs = [['old', 'marker', 47, 'Sensitive'], ['new', 'plain', 2, 'String']].map { |it| puppet_apply(site[*it]) }
    expect(runs.last).to exit_with(2, "changing [redacted] to 'plain'", "changing [redacted] to '21Gi'",
                                   "{pin => [redacted], tier => '47'} to {pin => 'plain-pin', tier => '2'}")
    expect(runs.map(&:output).join + puppet_records).not_to match(/marker|471Gi/)
  end

  it_behaves_like 'a managed resource', puppet8: true do
    let(:resources) { declare(capacity: '10Gi', labels: { tier: 'gold' }, provider: 'swagger') }

    def drift
      cluster.patch(volume_path, metadata: { labels: { tier: 'tin' } }, spec: { capacity: { storage: '2Gi' } })
    end

    def existing
      live ? [name] : []
    end

    def writes(&block)
      cluster.writes(&block)
    end
  end

  it 'writes every attribute, and reads each back' do
    attributes = {
      monitors: ['[fd00::1]:6789'], user: 'kube', keyring: '/etc/k', secret_ref: { namespace: 'ceph', name: 'key' },
      fs_type: 'xfs', read_only: true, capacity: '5Gi', access_modes: ['ReadOnlyMany'], volume_mode: 'Filesystem',
      storage_class: 'slow', reclaim_policy: 'Retain', mount_options: ['noatime'], labels: { 'a.io/b': 'c' },
      claim: { namespace: 'apps', name: 'data' }
    }
    expect(tautline_apply(declare(attributes))).to exit_with(2)
    expect(live['spec']).to eq(JSON.parse(<<~JSON))
      {"rbd": {"monitors": ["[fd00::1]:6789"], "image": "#{name}", "pool": "kube", "user": "kube", "keyring": "/etc/k",
               "secretRef": {"namespace": "ceph", "name": "key"}, "fsType": "xfs", "readOnly": true},
       "capacity": {"storage": "5Gi"}, "accessModes": ["ReadOnlyMany"], "volumeMode": "Filesystem",
       "storageClassName": "slow", "persistentVolumeReclaimPolicy": "Retain",
       "mountOptions": ["noatime", "ro", "norecovery"], "claimRef": {"namespace": "apps", "name": "data"}}
    JSON
    expect(tautline('get', type, name).json.first).to include(JSON.parse(source.merge(attributes).to_json))
  end

  it 'creates a 1Gi volume that is retained' do
    tautline_apply(declare)
    expect(live['spec']).to include('capacity' => { 'storage' => '1Gi' }, 'persistentVolumeReclaimPolicy' => 'Retain')
  end

  it 'sees no drift in order, spelling or server defaults' do
    tautline_apply(declare(secret_ref: 'ceph/key', claim: ''))
    respelled = declare(monitors: ['CEPH-B', 'ceph-a:6789'], capacity: '1024Mi', fs_type: 'ext4', read_only: 'false',
                        user: 'admin', secret_ref: 'key', mount_options: [], storage_class: '', labels: {}, claim: '')
    expect(cluster.writes { expect(tautline_apply(respelled)).to exit_with(0) }).to be_empty
  end

  it 'compares a size as the server stores it' do
    ['1.0001', '9Ei'].each do |capacity|
      expect(tautline_apply(declare(capacity: capacity))).to exit_with(2)
      expect(tautline_apply(declare(capacity: capacity))).to exit_with(0)
    end
  end

  it 'leaves omitted attributes, the claim and the labels of others alone' do
    tautline_apply(declare(labels: { a: '1', b: '2' }, mount_options: ['noatime']))
    claim = bind
    cluster.patch(volume_path, metadata: { labels: { theirs: 'x' } })
    expect(tautline_apply({ type => { name => { capacity: '3Gi', labels: { a: '1' } } } })).to exit_with(2)
    expect(live['metadata']['labels'].except('tautline/image')).to eq('a' => '1', 'theirs' => 'x')
    expect(live['spec']).to include('rbd' => include('pool' => 'kube'), 'mountOptions' => ['noatime'],
                                    'claimRef' => include('uid' => claim['metadata']['uid']))
  end

  it 'refuses an immutable change, with both values, under noop too' do
    tautline_apply(declare)
    changed = declare(pool: 'other', capacity: '2Gi')
    message = "can't change pool from \"kube\" to \"other\" in place"
    writes = cluster.writes do
      expect(puppet_apply(manifest(changed))).to exit_with(4, message)
      expect(tautline_apply(changed, '--noop', '-o', 'table')).to exit_with(4, message)
    end
    expect(writes).to be_empty
  end

  it 'never takes over or deletes a volume that is not RBD' do
    create_volume({ hostPath: { path: '/srv' } })
    writes = cluster.writes do
      [{}, { ensure: 'absent', force: true }, { replace: true, force: true }].each do |attributes|
        expect(tautline_apply(declare(attributes))).to exit_with(4, 'is not an RBD volume')
      end
    end
    expect(writes).to be_empty
    expect(tautline('get', type, name)).to exit_with(1, 'is not an RBD volume')
    expect(tautline('get', type).json.map { |state| state['name'] }).not_to include(name)
  end

  it 'passes on the warning about in-tree RBD once per run' do
    result = puppet_apply(manifest(type => [unique, unique].to_h { |title| [title, source(title)] }))
    expect(result.output.scan(/Warning:.*non-functional in v1.31/).size).to eq(1)
  end

  it 'reports that warning with the first volume that is declared, though another is made before it' do
    first, second = Array.new(2) { unique }
    run = tautline_apply({ type => { first => source(first).merge(require: "#{type}[#{second}]"),
                                     second => source(second) } })
    expect(run.json.map { |report| report['warnings'] }).to match([[/non-functional in v1.31/], nil])
  end

  context 'with a bound claim' do
    before do
      tautline_apply(declare)
      bind
    end

    it 'refuses deletion, and leaves nothing terminating' do
      expect(tautline_apply(declare(ensure: 'absent'))).to exit_with(4, "bound to claim default/#{name}", 'force')
      expect(live['metadata']).not_to include('deletionTimestamp')
    end

    it 'warns when its capacity is lowered, and not when it is raised' do
      expect(tautline_apply(declare(capacity: '5Gi'))).to exit_with(2).without('lowering')
      expect(tautline_apply(declare(capacity: '2Gi'))).to exit_with(2, /lowering .* "5Gi" to "2Gi" shrinks neither/)
    end

    it 'deletes when forced' do
      expect(tautline_apply(declare(ensure: 'absent', force: true))).to exit_with(2)
      expect(live).to be_nil
    end

    it 'refuses to hand the data to another claim, also once released' do
      expect(tautline_apply(declare(claim: 'other'))).to exit_with(4, "holds the data of claim default/#{name}")
      cluster.delete(claim_path)
      Lab.await('the release') { live.dig('status', 'phase') == 'Released' }
      expect(tautline_apply(declare(claim: ''))).to exit_with(4, 'holds the data')
      expect(tautline_apply(declare(reclaim_policy: 'Delete'))).to exit_with(4, 'would destroy its data')
    end

    it 'fails once Released while its claim is declared or waits, and gives that the data with rebind' do
      spec = cluster.get(claim_path)['spec']
      claim = { kubernetes_persistent_volume_claim: { name => { spec: spec } } }
      release = lambda do
        cluster.delete(claim_path)
        Lab.await('the release') { live.dig('status', 'phase') == 'Released' }
      end
      release.call
      expect([tautline_apply(declare), tautline_apply(declare(rebind: true))]).to all(exit_with(0))
      expect(puppet_apply(manifest(declare.merge(claim)))).to exit_with(4, 'which is declared', 'rebind => true')
      expect(cluster.get(claim_path)).to be_nil
      expect(tautline_apply(declare(rebind: true).merge(claim), '--noop')).to exit_with(2, 'a deleted one')
      expect(puppet_apply(manifest(declare(rebind: true).merge(claim)))).to exit_with(2, 'a deleted one')
      await_bound

      release.call
      cluster.create(File.dirname(claim_path), metadata: { name: name }, spec: spec.merge('volumeMode' => 'Block'))
      expect(tautline_apply(declare(rebind: true))).to exit_with(4, 'its volume mode is Block')
      cluster.delete(claim_path)
      Lab.await('the claim to go') { cluster.get(claim_path).nil? }
      cluster.create(File.dirname(claim_path), metadata: { name: name }, spec: spec.except('volumeName'))
      expect(tautline_apply(declare(force: true))).to exit_with(4, "claim default/#{name}, which waits for it")
      expect(tautline_apply(declare(rebind: true, monitors: ['ceph-c'], replace: true))).to exit_with(2)
      expect(await_bound['metadata']['uid']).to eq(live.dig('spec', 'claimRef', 'uid'))
      expect(tautline_apply(declare(rebind: true, monitors: ['ceph-c']))).to exit_with(0)
    end

    it 'is not set to be reclaimed by a run that removes the claim, in either order' do
      both = declare(reclaim_policy: 'Delete')
      both[:kubernetes_persistent_volume_claim] = { name => { ensure: 'absent' } }
      expect(tautline_apply(both)).to exit_with(4, 'is being removed, so that policy', "it is bound to volume #{name}")
      expect(live['spec']).to include('persistentVolumeReclaimPolicy' => 'Retain')
    end

    it 'does not report a terminating volume as present' do
      cluster.delete(volume_path)
      expect(tautline_apply(declare)).to exit_with(4, 'being deleted')
    end
  end

  it 'names the finalizer that blocks a deletion' do
    create_volume({ rbd: { monitors: ['a'], image: name } }, finalizers: ['example.com/hold'])
    expect(tautline_apply(declare(ensure: 'absent', timeout: 1))).to exit_with(6, 'example.com/hold')
    cluster.patch(volume_path, metadata: { finalizers: [] })
  end

  it 'rejects what the server would accept, before any request' do
    {
      { monitors: ['ceph a'] } => "'ceph a' is not a monitor's address",
      { monitors: ['fd00::1:6789'] } => '[IPV6]:PORT',
      { secret_ref: 'Not_A_Name' } => "secret_ref: 'Not_A_Name' is not a valid name",
      { secret_ref: { nmae: 'x' } } => "secret_ref.nmae: unknown attribute. Did you mean 'name'?",
      { capacity: '10GB' } => 'is not a size',
      { name: '..' } => 'is not a valid name',
    }.each do |attributes, message|
      expect(cluster.requests { expect(tautline_apply(declare(attributes))).to exit_with(4, message) }).to be_empty
    end
  end
end
