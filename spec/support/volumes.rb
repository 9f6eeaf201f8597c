# frozen_string_literal: true

RSpec.shared_context 'with RBD volumes' do
  include_context 'with a cluster'

  let(:type) { 'kubernetes_rbd_volume_source' }
  let(:name) { unique('db') }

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

  def await_bound(volume = name)
    Lab.await('the claim to bind') do
      claim = cluster.get(claim_path(volume))
      claim if claim.dig('status', 'phase') == 'Bound' && live(volume).dig('status', 'phase') == 'Bound'
    end
  end
end
