# frozen_string_literal: true

Catalogs.prepare

RSpec.describe 'tautline::nomad_rbd_volume', type: :define do
  let(:title) { 'prod//apps/db' }
  let(:params) { { plugin_id: 'ceph', cluster_id: 'main', pool: 'nomad', key: 'k' } }
  let(:volume) { contain_nomad_csi_volume_registration(title) }
  let(:place) { { 'clusterID' => 'main', 'pool' => 'nomad', 'staticVolume' => 'true', 'imageFeatures' => 'layering' } }

  def capability(access_mode, attachment_mode)
    [{ 'access_mode' => access_mode, 'attachment_mode' => attachment_mode }]
  end

  it 'registers the image that its ID names, in its target' do
    params.merge!(manage_image: true, snapshots: { 'every' => '1h', 'keep' => { 'hourly' => 24 } })
    is_expected.to volume.with(external_id: 'db', context: place, secrets: { 'userID' => 'admin', 'userKey' => 'k' },
                               capabilities: capability('single-node-writer', 'file-system'))
    is_expected.to contain_ceph_rbd_image('prod//nomad/db')
    is_expected.to contain_ceph_rbd_snapshot_policy('prod//nomad/db').with(every: '1h', keep: { 'hourly' => 24 })
  end

  it 'spells a shared device and its mapping as ceph-csi wants them' do
    params.merge!(volume_mode: 'Block', access_modes: ['ReadWriteMany'], map_options: %w[a=1 b nbd:c])
    is_expected.to volume.with(capabilities: capability('multi-node-multi-writer', 'block-device'),
                               context: place.merge('mapOptions' => 'a=1,b;nbd:c'))
  end

  it 'has a read-only image mapped so, and skips its journal' do
    params[:read_only] = true
    is_expected.to volume.with(capabilities: capability('multi-node-reader-only', 'file-system'),
                               mount_options: { 'mount_flags' => ['norecovery'] })
  end

  it 'refuses a read-only volume that could be written' do
    params.merge!(read_only: true, access_modes: ['single-node-writer'])
    is_expected.to compile.and_raise_error(/read_only takes the access mode/)
  end

  it 'needs a key' do
    params.delete(:key)
    is_expected.to compile.and_raise_error(/needs key or key_from/)
  end
end
