# frozen_string_literal: true

RSpec.describe 'what tautline check says of a mount' do
  let(:node) { Kubelet.instance }
  let(:ceph) { node.ceph }
  let(:cluster) { node.cluster }
  let(:pool) { 'faulty' }
  let(:key) { ceph.create_user('faulty', pool: pool) }
  let(:claims) { '/api/v1/namespaces/default/persistentvolumeclaims' }

  # By volume: the finding, and what the kubelet says to its pod.
  let(:faults) do
    {
      'no-image' => ['image-missing', /error opening image no-image: \(2\)/],
      'wrong-key' => ['credentials-rejected', /exit status 13.*couldn't connect/m],
      'other-pool' => ['access-denied', /error opening image.*Operation not permitted/],
      'read-only-caps' => ['access-denied', /map failed.*Operation not permitted/m],
      'no-secret' => ['secret-missing', /couldn't get secret/],
      'journaling' => ['image-unmappable', /feature set mismatch/],
      'half-written' => ['image-half-written', /map failed.*No such file/m],
      'released' => ['volume-released', /PVC is not bound/],
      'too-large-a-claim' => ['claim-pending', /PVC is not bound/],
      'deleted' => ['claim-lost', /PVC is not bound/],
    }
  end

  before do
    environment.update('KUBECONFIG' => cluster.file('kubeconfig'), 'CEPH_CONF' => ceph.file('ceph.conf'))
    node.clear
    ceph.create_pool(pool)
    ceph.import("#{pool}/original", Ext4.build({ 'old' => 'data' }, size: 16 << 20))
  end

  after { |example| warn node.report if example.exception }

  # Makes an image, a volume, its Secret and its claim, without Tautline. With `v1:`, a wrong key is no timeout.
  def create_volume(name, user: 'faulty', key: self.key, capacity: '16Mi', request: '1')
    ceph.rbd('cp', "#{pool}/original", "#{pool}/#{name}")
    cluster.create('/api/v1/namespaces/default/secrets', metadata: { name: name }, stringData: { key: key }) if key
    source = { monitors: ["v1:#{ceph.monitor}"], pool: pool, image: name, user: user, secretRef: { name: name } }
    spec = { rbd: source, capacity: { storage: capacity }, accessModes: modes(name),
             claimRef: { namespace: 'default', name: name } }
    cluster.create('/api/v1/persistentvolumes', metadata: { name: name }, spec: spec)
    create_claim(name, request)
  end

  # Only for a reader does the kubelet go straight to the kernel, without asking librbd for watchers.
  def modes(name)
    [name == 'half-written' ? 'ReadOnlyMany' : 'ReadWriteOnce']
  end

  def die_in_rollback(image)
    ceph.rbd('snap', 'create', "#{image}@s")
    write_file('bin/rbd', <<~SH, mode: 0o755)
      #!/bin/bash
      [[ $* != *'snap rollback'* ]] || kill -9 $$
      exec #{Ceph::PROGRAMS.shellescape}/rbd "$@"
    SH
    environment['PATH'] = "#{home}/bin:#{environment['PATH']}"
    expect(tautline('rollback', "#{image}@s")).to exit_with(1, 'half written')
  end

  def create_claim(name, request = '1')
    spec = { accessModes: modes(name), storageClassName: '', resources: { requests: { storage: request } } }
    cluster.create(claims, metadata: { name: name }, spec: spec)
  end

  def await_phase(path, phase)
    Lab.await("#{path} to be #{phase || 'gone'}") { cluster.get(path)&.dig('status', 'phase') == phase }
  end

  def user_with(name, caps)
    { user: name, key: ceph.ceph('auth', 'get-or-create-key', "client.#{name}", 'mon', 'profile rbd', 'osd', caps) }
  end

  def create_volumes
    %w[no-image journaling half-written released deleted].each { |name| create_volume(name) }
    create_volume('wrong-key', key: Ceph.new_key)
    create_volume('other-pool', **user_with('stranger', 'profile rbd pool=rbd'))
    create_volume('read-only-caps', **user_with('reader', "profile rbd-read-only pool=#{pool}"))
    create_volume('no-secret', key: nil)
    create_volume('too-large-a-claim', request: '1Gi')
    create_volume('small', capacity: '64Mi')
    (faults.keys - ['too-large-a-claim'] + ['small']).each { |name| await_phase("#{claims}/#{name}", 'Bound') }
  end

  def break_volumes
    ceph.rbd('rm', "#{pool}/no-image")
    ceph.rbd('feature', 'enable', "#{pool}/journaling", 'journaling')
    die_in_rollback("#{pool}/half-written")
    cluster.delete("#{claims}/released")
    await_phase('/api/v1/persistentvolumes/released', 'Released')
    create_claim('released')
    cluster.delete('/api/v1/persistentvolumes/deleted')
    cluster.patch('/api/v1/persistentvolumes/deleted', metadata: { finalizers: nil })
    await_phase("#{claims}/deleted", 'Lost')
  end

  def pod(claim)
    node.pod_spec("df -m /data | awk 'END { print $(NF - 4) }'",
                  volumes: [{ name: 'data', persistentVolumeClaim: { claimName: claim } }],
                  volumeMounts: [{ name: 'data', mountPath: '/data' }])
  end

  it 'holds on a kubelet: none of these volumes mounts, but an image that is too small does, with less room' do
    create_volumes
    break_volumes
    run = tautline('check', '--output', 'json')
    found = run.json.map { |finding| [finding['subject'][%r{[^ /]+\z}], finding['code']] }
    expect(run).to exit_with(2)
    expect(found).to include(*faults.map { |name, (code, _)| [name, code] }, %w[small image-too-small])
    expect(found).not_to include(%w[half-written image-missing])

    complaints = node.complaints(faults.keys.to_h { |name| [name, pod(name)] })
    expect(complaints).to match(faults.transform_values(&:last))
    expect(Integer(node.run(pod('small')).first)).to be <= 16

    # Other examples check this Ceph too.
    File.delete("#{home}/bin/rbd")
    expect(tautline('rollback', "#{pool}/half-written@s")).to exit_with(0)
  end
end
