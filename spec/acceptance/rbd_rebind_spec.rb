# frozen_string_literal: true

RSpec.describe "moving a volume's claim to another namespace" do
  include_context 'with RBD volumes'
  include_context 'with ceph-csi'

  let(:key) { Ceph.key_of('aes') }
  let(:homes) do
    Array.new(2) { unique('ns').tap { |it| cluster.create('/api/v1/namespaces', metadata: { name: it }) } }
  end

  before { install_ceph_csi }

  # What tautline::rbd_volume declares.
  def site(home, secret_home: home, claims: {}, **attributes)
    volume = declare(claim: "#{home}/db", secret_ref: "#{secret_home}/key", user: 'kube', key: key, **attributes)
    volume.merge(kubernetes_secret: { "#{secret_home}/key" => { create: false } },
                 kubernetes_persistent_volume_claim: { "#{home}/db" => { volume: name, wait: true } }.merge(claims))
  end

  def volumes
    cluster.get('/api/v1/persistentvolumes')['items'].map { |volume| volume['spec'] }
  end

  def contents(home)
    all = %w[persistentvolumeclaims secrets].flat_map { |it| cluster.get("/api/v1/namespaces/#{home}/#{it}")['items'] }
    all.map { |object| object.dig('status', 'phase') || object['metadata']['name'] }
  end

  def expect_only_in(home)
    expect(homes.to_h { |it| [it, contents(it)] }).to eq(homes.to_h { |it| [it, it == home ? %w[Bound key] : []] })
    expect(volumes).to match([include('claimRef' => include('namespace' => home),
                                      'csi' => include('volumeHandle' => name))])
  end

  # Kills a run once the server has made its nth write. False if it makes fewer.
  def kill_after(number, resources)
    pid = nil
    count = 0
    proxy_cluster { |request| proc { Process.kill('KILL', pid) } if request.write? && (count += 1) == number }
    pid = spawn_command(Commands.executable, 'apply', write_file('site.json', JSON.generate(resources)))
    Process.wait2(pid).last.signaled?.tap { write_targets({}) }
  end

  it 'is finished after a kill at any write, and is never open to a third claim' do
    tautline_apply(site(homes.first))
    spec = { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Mi' } }, storageClassName: '' }
    cluster.create(File.dirname(claim_path), metadata: { name: 'thief' }, spec: spec.merge(volumeName: name))
    steps = (1..).each do |step|
      moved = site(homes[step % 2], rebind: true)
      break step - 1 unless kill_after(step, moved)

      expect(volumes).to all(include('claimRef'))
      expect(tautline_apply(moved)).to exit_with(2).or exit_with(0)
      expect_only_in(homes[step % 2])
      expect(cluster.writes { expect(tautline_apply(moved)).to exit_with(0) }).to be_empty
    end
    expect(steps).to be >= 9
  end

  it 'goes back to the old claim if the manifest is reverted halfway' do
    old, new = homes
    tautline_apply(site(old))
    kill_after(1, site(new, secret_home: old, rebind: true))
    expect(live.dig('spec', 'claimRef', 'namespace')).to eq(new)
    expect(tautline_apply(site(old))).to exit_with(2)
    expect_only_in(old)
  end

  it 'is refused while a pod has the claim, for a claim that would stay, and for a place that is none' do
    tautline_apply(declare(claim: name))
    bind
    create_pod(persistentVolumeClaim: { claimName: name })
    cluster.create("/api/v1/namespaces/#{homes.first}/persistentvolumeclaims",
                   metadata: { name: 'db' }, spec: cluster.get(claim_path)['spec'].merge('volumeName' => 'other'))
    moved = ->(home) { tautline_apply(declare(claim: "#{home}/db", secret_ref: 'default/ceph', rebind: true)) }
    made = cluster.writes do
      expect(moved['mistyped']).to exit_with(4, "is used by pod #{name}", 'would stay behind Lost', "doesn't exist")
      expect(moved[homes.first]).to exit_with(4, "is the claim of volume 'other'")
    end
    expect(made).to be_empty

    cluster.delete('/api/v1/namespaces/default/pods')
    gone = { "default/#{name}" => { ensure: 'absent' } }
    expect(tautline_apply(site(homes.last, rebind: true, replace: true, claims: gone)))
      .to exit_with(2)
    expect([cluster.get(claim_path), contents(homes.last)]).to eq([nil, %w[Bound key]])
  end
end
