# frozen_string_literal: true

RSpec.describe 'an RBD volume under ceph-csi' do
  include_context 'with RBD volumes'
  include_context 'with ceph-csi'

  it 'is written in-tree while there is no driver, with the way out' do
    expect(tautline_apply(declare)).to exit_with(2, /non-functional in v1.31.*driver => csi and replace => true/)
    install_ceph_csi
    expect(cluster.writes { expect(tautline_apply(declare(driver: 'auto'))).to exit_with(0) }).to be_empty
  end

  it 'is written in-tree on a cluster that can still mount that' do
    install_ceph_csi
    pretend_in_tree_works
    expect(tautline_apply(declare)).to exit_with(2, 'Secret default/ceph has several entries')
    expect(live['spec']).to include('rbd')
  end

  it 'counts an inline volume as a writer on a cluster that can mount it' do
    create_pod(rbd: source.slice(:monitors, :image, :pool))
    pretend_in_tree_works
    expect(tautline_apply(declare)).to exit_with(4, "'default/pod/#{name}/data' already writes")
  end

  it 'is static, and reads back as the same attributes' do
    install_ceph_csi
    expect(tautline_apply(declare(fs_type: 'xfs'))).to exit_with(2)
    expect(live['spec']['csi']).to eq(
      'driver' => 'rbd.csi.ceph.com', 'volumeHandle' => name, 'fsType' => 'xfs',
      'nodeStageSecretRef' => { 'name' => 'ceph', 'namespace' => 'default' },
      'volumeAttributes' => { 'clusterID' => 'main', 'pool' => 'kube', 'staticVolume' => 'true',
                              'imageFeatures' => 'layering' }
    )
    state = tautline('get', type).json.find { |found| found['name'] == name }
    expect(state).to include('monitors' => source[:monitors], 'image' => name, 'pool' => 'kube', 'user' => 'admin',
                             'driver' => 'csi', 'cluster_id' => 'main')
    writes = cluster.writes do
      expect(tautline_apply({ type => { name => state } })).to exit_with(0)
      expect(tautline_apply(declare(monitors: %w[ceph-b ceph-new], keyring: '/k')))
        .to exit_with(0, "won't use the monitor ceph-new:6789, as its ConfigMap has only")
      expect(tautline_apply(declare(monitors: ['ceph-z']))).to exit_with(4, 'cluster_id from "main" to "other"')
    end
    expect(writes).to be_empty
  end

  it 'waits for a ceph-csi that the same run installs, in any order' do
    clusters = JSON.generate([{ clusterID: 'main', monitors: source[:monitors] }])
    csi = { kubernetes_config_map: { 'ceph-csi-config' => { data: { 'config.json' => clusters } } },
            kubernetes_csi_driver: { 'rbd.csi.ceph.com' => { spec: { attachRequired: true } } },
            kubernetes_secret: { 'ceph' => { string_data: { userID: 'admin', userKey: Ceph.key_for('k') } } } }
    installed.push('/apis/storage.k8s.io/v1/csidrivers/rbd.csi.ceph.com', '/api/v1/namespaces/default/secrets/ceph',
                   '/api/v1/namespaces/default/configmaps/ceph-csi-config')
    expect(tautline_apply(declare(driver: 'csi').merge(csi), '--noop')).to exit_with(2)
    expect(puppet_apply(manifest(declare.merge(csi)))).to exit_with(2)
    expect(live['spec']).to include('csi')
  end

  it "uses Rook's driver and ConfigMap" do
    install_ceph_csi({ 'rook' => source[:monitors] }, rook: true)
    tautline_apply(declare)
    expect(live['spec']['csi']).to include('driver' => 'default.rbd.csi.ceph.com',
                                           'volumeAttributes' => include('clusterID' => 'rook'))
  end

  it "passes over the ConfigMap that Rook has left behind, and its implicit namespace's entry" do
    install_ceph_csi({ 'dead' => source[:monitors] }, rook: true)
    install_csi_config({ SecureRandom.hex(16) => %w[ceph-b ceph-c], 'live' => %w[ceph-b ceph-c] })
    expect(tautline_apply(declare)).to exit_with(2)
    expect(live['spec']['csi']['volumeAttributes']).to include('clusterID' => 'live')
  end

  it 'never gets a handle that ceph-csi fails on' do
    install_ceph_csi
    create_volume({ csi: static_csi('a..b') })
    expect(tautline_apply(declare(image: 'a..b'))).to exit_with(0, "rejects the handle 'a..b'", 'replace => true')
    expect(tautline_apply(declare(image: 'a..b', replace: true))).to exit_with(2)
    expect(live['spec']['csi']).to include('volumeHandle' => /\Atautline-/,
                                           'volumeAttributes' => include('imageName' => 'a..b'))

    %w[ssd hdd].each { |it| create_volume({ csi: static_csi('db', pool: it, encrypted: 'true') }, volume: it) }
    expect(tautline_apply({ type => { 'hdd' => { replace: true } } })).to exit_with(4, "must be its image's name")
  end

  it 'lists the candidates when no cluster matches, or several' do
    install_ceph_csi({ 'one' => %w[a b], 'two' => %w[b c] })
    expect(tautline_apply(declare(monitors: ['z']))).to exit_with(4, /no Ceph cluster.*'one' \(a b.*'two'/)
    expect(tautline_apply(declare(monitors: ['b']))).to exit_with(4, /several.*'one'.*'two'/)
    expect(tautline_apply(declare(monitors: nil, cluster_id: 'two'))).to exit_with(2)
  end

  it "refuses what can't mount or would corrupt data, also when forced" do
    expect(tautline_apply(declare(driver: 'csi'))).to exit_with(4, 'no CSIDriver')
    install_ceph_csi
    install_secret('old', key: Ceph.key_for('k'))
    create_volume({ rbd: { monitors: ['CEPH-A'], pool: 'kube', image: 'taken' } }, volume: "#{name}-first")
    {
      { secret_ref: nil, keyring: '/etc/k' } => "can't use a keyring",
      { secret_ref: 'old', user: 'kube' } => "as admin, not as 'kube'",
      { access_modes: ['ReadWriteMany'] } => 'corrupt the filesystem',
      { reclaim_policy: 'Delete' } => "can't reclaim",
      { fs_type: 'xsf' } => "Did you mean 'xfs'?",
      { mount_options: ['ro'] } => 'Declare read_only => true',
      { image: 'taken', read_only: true } => /nor under ceph-csi a reader.*clone_of/,
      { image: 'taken' } => "'#{name}-first' already writes to the image kube/taken",
    }.each do |attributes, message|
      expect(tautline_apply(declare(attributes.merge(force: true)))).to exit_with(4, message)
    end
    expect(live).to be_nil
    create_volume({ csi: static_csi(name).merge(fsType: 'xsf') })
    expect(tautline_apply(declare(fs_type: 'xsf'))).to have_attributes(status: 0, stderr: '')
  end

  it 'lets only one of two volumes in a run have an image, under noop too' do
    both = { type => { name => source, "#{name}-2" => source } }
    [['--noop'], []].each do |options|
      expect(tautline_apply(both, *options).json.map { |report| report['outcome'] }).to match_array(%w[created failed])
    end
  end

  it 'changes a dynamically provisioned volume only when forced' do
    attributes = { clusterID: 'main', pool: 'kube', imageName: 'csi-vol-1' }
    create_volume({ csi: { driver: 'rbd.csi.ceph.com', volumeHandle: '0001-0004', volumeAttributes: attributes } })
    expect(tautline('get', type, name).json.first).to include('image' => 'csi-vol-1')
    [{ capacity: '2Gi' }, { ensure: 'absent' }].each do |change|
      expect(tautline_apply({ type => { name => change } })).to exit_with(4, 'provisioned dynamically')
    end
    expect(tautline_apply({ type => { name => { capacity: '2Gi', force: true } } })).to exit_with(2)
  end
end
