# frozen_string_literal: true

Catalogs.prepare

RSpec.describe 'tautline::rbd_volume', type: :define do
  let(:title) { 'db' }
  let(:params) { { monitors: ['ceph-a'], user: 'kube', key: 'k', namespace: 'apps' } }

  it 'reserves the volume and the claim for each other' do
    is_expected.to contain_kubernetes_rbd_volume_source('db')
      .with(image: 'db', claim: { 'namespace' => 'apps', 'name' => 'db' },
            secret_ref: { 'namespace' => 'apps', 'name' => 'db-ceph' })
    is_expected.to contain_kubernetes_persistent_volume_claim('apps/db').with_volume('db')
  end

  it 'declares the Secret, and leaves its entries to the volume' do
    is_expected.to contain_kubernetes_secret('apps/db-ceph').with_ensure('present').without_string_data
    is_expected.to contain_kubernetes_rbd_volume_source('db').with(user: 'kube', key: 'k')
  end

  it 'declares the image only with manage_image' do
    is_expected.to have_ceph_rbd_image_resource_count(0)
  end

  context 'with manage_image' do
    let(:params) do
      super().merge(manage_image: true, pool: 'rbd', capacity: '2Gi', rados_namespace: 'a', replace: true, target: 'p')
    end

    it 'needs the pool, which an existing volume would otherwise keep' do
      params.delete(:pool)
      is_expected.to compile.and_raise_error(/manage_image needs pool/)
    end

    it { is_expected.to contain_ceph_rbd_image('p//rbd/a/db').with(size: '2Gi', target: 'p').without_replace }
  end

  context 'with snapshots' do
    let(:params) { super().merge(pool: 'rbd', rados_namespace: 'a', snapshots: { 'every' => '1d', 'keep' => 7 }) }

    it 'gives the image a policy, also without manage_image' do
      is_expected.to contain_ceph_rbd_snapshot_policy('rbd/a/db').with(ensure: 'present', every: '1d', keep: 7)
    end

    it 'removes the policy for false' do
      params[:snapshots] = false
      is_expected.to contain_ceph_rbd_snapshot_policy('rbd/a/db').with_ensure('absent')
    end

    it 'needs the pool' do
      params.delete(:pool)
      is_expected.to compile.and_raise_error(/snapshots needs pool/)
    end
  end

  it 'leaves the Secret alone without a key' do
    params.delete(:key)
    is_expected.to have_kubernetes_secret_resource_count(0)
  end
end
