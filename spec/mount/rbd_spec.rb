# frozen_string_literal: true

require 'digest'

# What a pod says is never the only proof: each example also reads the image out of Ceph.
RSpec.describe 'an RBD volume in a pod' do
  let(:node) { Kubelet.instance }
  let(:ceph) { node.ceph }
  let(:cluster) { node.cluster }
  let(:name) { unique('db') }
  let(:text) { unique('text') }
  let(:key) { ceph.create_user('kube', pool: 'kube') }
  let(:size) { 16 << 20 }
  let(:blank) { "\0" * size }
  let(:filled) { Ext4.build({ 'old' => text }, size: size) }
  let(:write) { "printf #{text} >/data/new && sync && echo written" }
  let(:read_and_write) { "cat /data/old; echo; #{write}" }
  let(:refusal) { /\A#{text}\n.*Read-only file system\n\z/ }
  let(:write_device) { "printf #{text} | dd of=/dev/data conv=fsync status=none && echo written" }

  before(:context) { Kubelet.instance.ceph.create_pool('kube') }

  before { environment['KUBECONFIG'] = cluster.file('kubeconfig') }

  after { |example| warn node.report if example.exception }

  def create_image(bytes, image = name)
    ceph.import("kube/#{image}", bytes)
  end

  def image(image = name)
    node.settled("kube/#{image}")
  end

  def expect_image(bytes, image = name)
    expect(Digest::SHA256.hexdigest(image(image))).to eq(Digest::SHA256.hexdigest(bytes)), "#{image} was written to"
  end

  def volume(title = name, **attributes)
    defaults = { monitors: [ceph.monitor], pool: 'kube', user: 'kube', key: key, capacity: '16Mi' }
    manifest('tautline::rbd_volume' => { title => defaults.merge(attributes) })
  end

  def live(volume = name)
    cluster.get("/api/v1/persistentvolumes/#{volume}")
  end

  def create_secret
    cluster.create('/api/v1/namespaces/default/secrets', metadata: { name: "#{name}-ceph" }, stringData: { key: key })
  end

  # Makes a volume with `readOnly` in its source, its Secret and its claim, without Tautline.
  def create_read_only_by_hand(mode: 'Filesystem', access: 'ReadWriteOnce', **spec)
    create_secret
    source = { monitors: [ceph.monitor], pool: 'kube', image: name, user: 'kube', readOnly: true,
               secretRef: { namespace: 'default', name: "#{name}-ceph" } }
    shared = { accessModes: [access], volumeMode: mode, storageClassName: '' }
    spec = { rbd: source, capacity: { storage: '16Mi' }, claimRef: { namespace: 'default', name: name }, **spec }
    cluster.create('/api/v1/persistentvolumes', metadata: { name: name }, spec: shared.merge(spec))
    cluster.create('/api/v1/namespaces/default/persistentvolumeclaims',
                   metadata: { name: name },
                   spec: shared.merge(volumeName: name, resources: { requests: { storage: '1' } }))
  end

  def bound_claim(claim)
    Lab.await("#{claim} to bind") do
      cluster.get("/api/v1/namespaces/default/persistentvolumeclaims/#{claim}").dig('status', 'phase') == 'Bound'
    end
    { name: 'data', persistentVolumeClaim: { claimName: claim } }
  end

  # Neither kind of pod asks for read-only itself.
  def pod(script, claim = name)
    node.pod_spec(script, volumes: [bound_claim(claim)], volumeMounts: [{ name: 'data', mountPath: '/data' }])
  end

  def block_pod(script, claim = name)
    node.pod_spec(script, volumes: [bound_claim(claim)], volumeDevices: [{ name: 'data', devicePath: '/dev/data' }])
  end

  it 'writes to the declared image, and reads that back after its monitors are replaced' do
    create_image(blank)
    expect(puppet_apply(volume)).to exit_with(2)
    expect(node.run(pod(write))).to eq(["written\n"])
    expect(Ext4.read(image, 'new')).to eq(text)
    expect(cluster.get("/api/v1/namespaces/default/secrets/#{name}-ceph")['data'].keys).to eq(['key'])

    monitors = [ceph.monitor.sub(/.*:/, 'ceph.invalid:')]
    guide = Page.new('docs/changing-monitors.md', 'db' => name, "'ceph-b:6789', 'ceph-c:6789'" => "'#{monitors.first}'")
    expect { expect(puppet_apply(guide.block('puppet'))).to exit_with(2, 'replaced') }
      .to(change { live.dig('metadata', 'uid') })
    expect(live.dig('spec', 'rbd', 'monitors')).to eq(monitors)
    expect(node.run(pod('cp /data/new /data/copy && cat /data/copy'))).to eq([text])
    expect(Ext4.read(image, 'copy')).to eq(text)
  end

  context 'when one manifest owns the whole path' do
    include Tasks

    let(:print_megabytes) { "df -m /data | awk 'END { print $(NF - 4) }'" }

    def site(title, **attributes)
      volume(title, pool: 'empty', user: nil, key: nil, key_from: 'app', secret_namespace: 'kube-system',
                    manage_image: true, **attributes)
    end

    def rotate_key
      caps = ceph.user('app')['caps'].map { |daemon, text| "caps #{daemon} = \"#{text}\"\n" }
      ceph.ceph('auth', 'import', '-i', write_file('keyring', "[client.app]\nkey = #{Ceph.new_key}\n#{caps.join}"))
    end

    it 'goes from no pool to a pod that writes, and on to a new key, more room, a clone, a rollback and a move' do
      environment['CEPH_CONF'] = ceph.file('ceph.conf')
      user = manifest(ceph_rbd_pool: { empty: {} },
                      ceph_client: { app: { caps: { mon: 'profile rbd', osd: 'profile rbd pool=empty' } } })
      expect(puppet_apply(site(name) + user)).to exit_with(2)
      expect(node.run(pod(write))).to eq(["written\n"])
      expect(Ext4.read(node.settled("empty/#{name}"), 'new')).to eq(text)

      trial = manifest(ceph_rbd_snapshot: { "empty/#{name}@s" => {} }) + site('trial', clone_of: "empty/#{name}@s")
      expect(puppet_apply(site(name) + user + trial)).to exit_with(2)
      expect { rotate_key }.to(change { ceph.user('app')['key'] })
      expect(puppet_apply(site(name, capacity: '64Mi') + user + trial)).to exit_with(2)
      read, megabytes = node.run(pod('cat /data/new && rm /data/new && sync', 'trial'),
                                 pod("mv /data/new /data/moved && sync && #{print_megabytes}"))
      expect([read, Integer(megabytes)]).to match([text, be > 48])
      expect(Ext4.read(node.settled("empty/#{name}"), 'moved')).to eq(text)

      expect(task('rbd_restore', claim: name, snapshot: 's')).to include('changed' => true)
      expect(puppet_apply(site(name, capacity: '64Mi') + user + trial).status).to eq(0)
      read, megabytes = node.run(pod("cat /data/new /data/moved 2>/dev/null; echo; #{print_megabytes}")).first.split
      expect([read, Integer(megabytes)]).to match([text, be > 48])
      expect(Ext4.read(node.settled("empty/#{name}"), 'new')).to eq(text)

      expect(tautline('rollback', "empty/#{name}@s")).to exit_with(0)
      moved = manifest(ceph_rbd_pool: { roomy: {} },
                       ceph_client: { app: { caps: { osd: 'profile rbd pool=empty, profile rbd pool=roomy' } } }) +
              site(name, capacity: '64Mi', pool: 'roomy', moved_from: "empty/#{name}")
      expect(puppet_apply(moved)).to exit_with(2)
      expect(ceph.query('ls', 'empty')).to eq(['trial'])
      read, megabytes, files = node.run(pod("cat /data/new; echo; #{print_megabytes}"), pod('ls /data', 'trial'))
                                   .flat_map(&:split)
      expect([read, Integer(megabytes), files]).to match([text, be > 48, 'lost+found'])
    end
  end

  context 'when read-only' do
    it 'takes no write, and as ReadOnlyMany not even a replay of its journal' do
      shared = unique('shared')
      crashed = Ext4.build({ 'old' => text }, size: size, crashed: true)
      create_image(filled)
      create_image(crashed, shared)
      site = volume(read_only: true) + volume(shared, read_only: true, access_modes: ['ReadOnlyMany'])
      expect(puppet_apply(site)).to exit_with(2)
      outputs = node.run(pod(read_and_write), pod(read_and_write, shared))
      aggregate_failures do
        expect(outputs).to all(match(refusal))
        expect_image(filled)
        expect_image(crashed, shared)
      end
    end

    it 'is mended in place if only its source said so' do
      create_image(filled)
      create_read_only_by_hand
      bound_claim(name)
      site = manifest('kubernetes_rbd_volume_source' => { name => { read_only: true } })
      aggregate_failures do
        expect { expect(puppet_apply(site)).to exit_with(2) }.not_to(change { live.dig('metadata', 'uid') })
        expect(node.run(pod(read_and_write))).to all(match(refusal))
        expect_image(filled)
      end
    end
  end

  context 'when Block' do
    it 'takes a write' do
      create_image(blank)
      expect(puppet_apply(volume(volume_mode: 'Block'))).to exit_with(2)
      expect(node.run(block_pod(write_device))).to eq(["written\n"])
      expect(image[0, text.size]).to eq(text)
    end

    it 'is refused as read-only' do
      create_image(filled)
      create_secret
      expect(puppet_apply(volume(volume_mode: 'Block', read_only: true, key: nil))).to exit_with(4, 'read-only')
      expect(live).to be_nil
      expect_image(filled)
    end

    # The reason for that refusal.
    it 'takes a write in spite of all that a volume can say against it' do
      create_image(blank)
      create_read_only_by_hand(mode: 'Block', access: 'ReadOnlyMany', mountOptions: ['ro'])
      expect(node.run(block_pod(write_device))).to eq(["written\n"])
      expect(image[0, text.size]).to eq(text)
    end
  end

  context 'when inline' do
    let(:deployments) { '/apis/apps/v1/namespaces/default/deployments' }

    def inline(workload, script, **attributes)
      template = { metadata: { labels: { app: workload } }, spec: node.pod_spec(script) }
      spec = { selector: { matchLabels: { app: workload } }, template: template }
      cluster.create(deployments, metadata: { name: workload }, spec: spec)
      source = { monitors: [ceph.monitor], pool: 'kube', image: workload, user: 'kube', secret_ref: "#{name}-ceph",
                 mount_path: '/data', **attributes }
      manifest('kubernetes_rbd_volume_source' => { "default/deployment/#{workload}/data" => source })
    end

    # No controller makes a deployment's pods here.
    def pod_of(workload)
      cluster.get("#{deployments}/#{workload}").dig('spec', 'template', 'spec')
    end

    it 'takes a write, unless it is read-only' do
      reader = unique('reader')
      create_secret
      create_image(blank)
      create_image(filled, reader)
      expect(puppet_apply(inline(name, write) + inline(reader, read_and_write, read_only: true))).to exit_with(2)
      expect(node.run(pod_of(name), pod_of(reader))).to match(["written\n", refusal])
      expect(Ext4.read(image, 'new')).to eq(text)
      expect_image(filled, reader)
    end
  end
end
