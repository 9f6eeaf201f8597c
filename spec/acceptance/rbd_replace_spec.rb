# frozen_string_literal: true

RSpec.describe 'replacing a bound RBD volume' do
  include_context 'with RBD volumes'
  include_context 'with ceph-csi'

  let(:moved) { declare(monitors: ['ceph-new'], replace: true) }

  def create_bound(volume = name)
    rbd = { monitors: source[:monitors], image: volume, pool: 'kube', secretRef: { name: 'ceph' } }
    affinity = { required: { nodeSelectorTerms: [{ matchExpressions: [{ key: 'zone', operator: 'Exists' }] }] } }
    spec = { rbd: rbd, persistentVolumeReclaimPolicy: 'Delete', mountOptions: ['noatime'], nodeAffinity: affinity }
    create_volume(spec, volume: volume, labels: { team: 'db' }, annotations: { note: 'keep' })
    bind(volume)
  end

  def journals
    cluster.get('/api/v1/persistentvolumes')['items'].map { |item| item['metadata']['name'] }.grep(/replacing-#{name}/)
  end

  def expect_intact(claim, volume = name, policy: 'Delete')
    expect(cluster.get(claim_path(volume))).to include('metadata' => include('uid' => claim['metadata']['uid']),
                                                       'status' => include('phase' => 'Bound'))
    expect(live(volume)['metadata']).to include('labels' => include('team' => 'db'),
                                                'annotations' => include('note' => 'keep'))
    expect(live(volume)['spec']).to include('nodeAffinity', 'claimRef' => include('uid' => claim['metadata']['uid']),
                                                            'persistentVolumeReclaimPolicy' => policy)
  end

  it 'moves it to ceph-csi under Puppet, with the steps under noop' do
    claim = create_bound
    install_ceph_csi
    site = "#{type} { '#{name}':\n#{Page.new('docs/ceph-csi.md', 'ceph-csi/rbd-user' => 'ceph').block('puppet')}}"
    writes = cluster.writes { expect(puppet_apply(site, '--noop')).to exit_with(0, /Step 3: set .* Retain/, 'Step 7') }
    expect(writes).to be_empty
    expect(puppet_apply(site)).to exit_with(2, /replaced, changing.*'in-tree'.* to .*'csi'/)
    expect_intact(claim, policy: 'Retain')
    expect(live['spec']).to include('csi' => include('volumeHandle' => name), 'mountOptions' => ['noatime'])
    expect(puppet_apply(site)).to be_quiet
    expect(journals).to be_empty
  end

  it 'needs force while a pod uses the claim, or for another image' do
    claim = create_bound
    expect(tautline_apply(declare(image: 'other',
                                  replace: true))).to exit_with(4,
                                                                'another image would change the data')
    create_pod(persistentVolumeClaim: { claimName: name })
    expect(tautline_apply(moved)).to exit_with(4, "used by pod #{name}")
    expect(tautline_apply(declare(monitors: ['ceph-new'], replace: true, force: true))).to exit_with(2)
    expect_intact(claim)
  end

  it 'touches nothing if the server would turn the new volume down' do
    create_bound
    invalid = [422, {}, '{"message": "denied by policy"}']
    proxy = proxy_cluster { |request| invalid if request.verb == 'POST' }
    expect(tautline_apply(moved)).to exit_with(4, 'checking the new volume', 'denied by policy')
    expect(proxy.requests.select(&:write?)).to be_empty
  end

  it 'will not let the volume sign in as another user' do
    create_volume({ rbd: { monitors: ['ceph-a'], image: name, user: 'kube', secretRef: { name: 'ceph' } } })
    install_ceph_csi
    expect(tautline_apply({ type => { name => { driver: 'csi', replace: true } } })).to exit_with(4, "not as 'kube'")
  end

  context 'when the executable is killed' do
    # Returns whether it was killed, which it isn't once it has fewer requests to make than that.
    def apply_and_kill(resources)
      process = nil
      proxy_cluster { |request, number| -> { Process.kill('KILL', process) if yield(request, number) } }
      process = spawn_command(Commands.executable, 'apply', write_file('resources.json', JSON.generate(resources)))
      Process.wait2(process).last.signaled?
    ensure
      FileUtils.rm_f(File.join(home, 'tautline.yaml'))
    end

    it 'is finished by the next run, after whichever request' do
      claims = {}
      (1..).each do |step|
        volume = "#{name}-#{step}"
        claims[volume] = create_bound(volume)
        # A poll that repeats the request before it is no new step.
        seen = []
        killed = apply_and_kill(type => { volume => { monitors: ['ceph-new'], replace: true } }) do |request|
          call = [request.verb, request.path]
          seen << call unless request.verb == 'GET' && seen.last(2).include?(call)
          seen.size == step
        end
        gap = live(volume)
        expect(gap['spec']['claimRef']).to include('uid' => claims[volume]['metadata']['uid']) if gap
        break unless killed
      end
      expect(claims.size).to be > 14

      everything = { type => claims.keys.to_h { |volume| [volume, { monitors: ['ceph-new'], replace: true }] } }
      expect(tautline_apply(everything)).to exit_with(2)
      claims.each { |volume, claim| expect_intact(claim, volume) }
      expect(claims.keys.map { |volume| live(volume).dig('spec', 'rbd', 'monitors') }).to all(eq(['ceph-new']))
      expect(journals).to be_empty
      expect(cluster.writes { expect(tautline_apply(everything)).to exit_with(0) }).to be_empty
    end

    it 'has set Retain before the deletion, and can be called off until then' do
      claim = create_bound
      apply_and_kill(moved) { |request| request.verb == 'PATCH' && request.write? }
      expect(live['spec']).to include('persistentVolumeReclaimPolicy' => 'Retain')
      expect(tautline_apply(declare)).to exit_with(2, 'called off')
      expect_intact(claim)
      expect(journals).to be_empty
    end

    it 'never counts as absent in the gap, and keeps the data if the claim goes meanwhile' do
      create_bound
      apply_and_kill(moved) { live.nil? }
      expect(live).to be_nil
      expect(tautline('get', type, name).json.first).to include('ensure' => 'present', 'phase' => 'Replacing')
      expect(tautline('check').json).to include(include('code' => 'interrupted', 'subject' => "volume #{name}"))
      cluster.delete(claim_path)
      Lab.await('the claim to go') { cluster.get(claim_path).nil? }
      expect(puppet_apply(manifest(moved))).to exit_with(2, "'interrupted'} to {replacement => 'finished'}",
                                                         'stays Retain')
      expect(live['spec']).to include('persistentVolumeReclaimPolicy' => 'Retain')
    end
  end
end
