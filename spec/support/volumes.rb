# frozen_string_literal: true

RSpec.shared_context 'with RBD volumes' do
  include_context 'with a cluster'

  let(:type) { 'kubernetes_rbd_volume_source' }
  let(:name) { unique('db') }

  # A claim that another example left Pending would bind any unreserved volume.
  before do
    namespaces = cluster.get('/api/v1/persistentvolumeclaims')['items'].map { |claim| claim['metadata']['namespace'] }
    namespaces.uniq.each { |namespace| cluster.delete("/api/v1/namespaces/#{namespace}/persistentvolumeclaims") }
  end

  after do
    %w[pods persistentvolumeclaims].each { |plural| cluster.delete("/api/v1/namespaces/default/#{plural}") }
    cluster.delete('/api/v1/persistentvolumes')
  end

  def source(image = name)
    { monitors: ['ceph-a:6789', 'ceph-b:6789'], image: image, pool: 'kube', secret_ref: { name: 'ceph' } }
  end

  def declare(attributes = {})
    { type => { name => source.merge(attributes).compact } }
  end

  def volume_path(volume = name)
    "/api/v1/persistentvolumes/#{volume}"
  end

  def live(volume = name)
    cluster.get(volume_path(volume))
  end

  def claim_path(claim = name)
    "/api/v1/namespaces/default/persistentvolumeclaims/#{claim}"
  end

  # Makes a volume as someone else would.
  def create_volume(spec, volume: name, **metadata)
    defaults = { capacity: { storage: '1Gi' }, accessModes: ['ReadWriteOnce'] }
    cluster.create('/api/v1/persistentvolumes', metadata: metadata.merge(name: volume), spec: defaults.merge(spec))
  end

  # Binds a claim of the same name to the volume, and returns the claim.
  def bind(volume = name)
    spec = { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Gi' } }, volumeName: volume,
             storageClassName: live(volume).dig('spec', 'storageClassName') || '' }
    cluster.create(File.dirname(claim_path), metadata: { name: volume }, spec: spec)
    await_bound(volume)
  end

  def create_pod(volume)
    spec = { containers: [{ name: 'app', image: 'app' }], volumes: [volume.merge(name: 'data')] }
    cluster.create('/api/v1/namespaces/default/pods', metadata: { name: name }, spec: spec)
  end

  def await_bound(volume = name)
    Lab.await('the claim to bind') do
      claim = cluster.get(claim_path(volume))
      claim if claim.dig('status', 'phase') == 'Bound' && live(volume).dig('status', 'phase') == 'Bound'
    end
  end
end

# Installs what ceph-csi would: its CSIDriver, its ConfigMap and a Secret named ceph.
RSpec.shared_context 'with ceph-csi' do
  let(:installed) { [] }

  after { installed.each { |path| cluster.delete(path) } }

  def install(path, name, **body)
    cluster.create(path, body.merge(metadata: { name: name }))
    installed << "#{path}/#{name}"
  end

  def install_secret(name, data)
    install('/api/v1/namespaces/default/secrets', name, stringData: data)
  end

  # Each cluster is its monitors, or a hash of its entry's fields.
  def install_csi_config(clusters, rook: false, namespace: 'default')
    list = clusters.map { |id, entry| (entry.is_a?(Hash) ? entry : { monitors: entry }).merge(clusterID: id) }
    config, key = rook ? %w[rook-ceph-csi-config csi-cluster-config-json] : %w[ceph-csi-config config.json]
    install("/api/v1/namespaces/#{namespace}/configmaps", config, data: { key => JSON.generate(list) })
  end

  def install_driver(name, **metadata)
    cluster.create('/apis/storage.k8s.io/v1/csidrivers', metadata: metadata.merge(name: name), spec: {})
    installed << "/apis/storage.k8s.io/v1/csidrivers/#{name}"
  end

  def install_ceph_csi(clusters = { 'main' => %w[ceph-a:6789 ceph-b:6789], 'other' => ['ceph-z'] }, rook: false)
    install_driver("#{'default.' if rook}rbd.csi.ceph.com")
    install_csi_config(clusters, rook: rook)
    install_secret('ceph', userID: 'admin', userKey: Ceph.key_for('k'))
  end

  # The `csi` field of a static volume whose handle is its image's name.
  def static_csi(handle, driver: 'rbd.csi.ceph.com', **attributes)
    { driver: driver, volumeHandle: handle, nodeStageSecretRef: { name: 'ceph', namespace: 'default' },
      volumeAttributes: { clusterID: 'main', pool: 'kube', staticVolume: 'true', imageFeatures: 'layering' }
        .merge(attributes) }
  end

  # Has the server report a version that still has the in-tree driver.
  def pretend_in_tree_works
    proxy_cluster { |request| [200, {}, '{"gitVersion": "v1.30.9-eks-1"}'] if request.path == '/version' }
  end
end
