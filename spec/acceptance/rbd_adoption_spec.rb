# frozen_string_literal: true

RSpec.describe 'adopting volumes' do
  include_context 'with RBD volumes'
  include_context 'with ceph-csi'
  include_context 'with a cluster of its own'

  let(:shop) { unique('ns') }
  let(:key) { Ceph.key_of('aes') }

  before do
    install_ceph_csi({ 'main' => ['ceph-a:6789'],
                       'tenant' => { monitors: ['ceph-a:6789'], rbd: { radosNamespace: 'tenant' } } })
    cluster.create('/api/v1/namespaces', metadata: { name: shop })
    cluster.create("/api/v1/namespaces/#{shop}/secrets", metadata: { name: 'tree' }, stringData: { key: key })
  end

  after { cluster.delete("/api/v1/namespaces/#{shop}/persistentvolumeclaims") }

  def in_tree(image, **fields)
    { rbd: { monitors: ['10.0.0.1:6789', 'ceph-b'], image: image, secretRef: { name: 'tree' } }.merge(fields).compact }
  end

  def csi(image, fields = {}, **attributes)
    { csi: static_csi(image, **attributes).merge(fields) }
  end

  # Makes a volume and, unless `claim` is nil, a claim that names it and that it is reserved for.
  def hand_make(title, spec, claim = {}, metadata = {})
    claim_name = claim&.fetch(:name, title)
    create_volume({ claimRef: claim && { namespace: shop, name: claim_name } }.merge(spec).compact,
                  volume: title, **metadata)
    return unless claim

    usual = { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Gi' } }, volumeName: title,
              storageClassName: '' }.merge(spec.slice(:volumeMode, :storageClassName))
    body = { metadata: { name: claim_name, labels: { team: 'a' } }, spec: usual.merge(claim.except(:name)).compact }
    cluster.kubectl('apply', '-n', shop, '-f', '-',
                    stdin: body.merge(apiVersion: 'v1', kind: 'PersistentVolumeClaim').to_json)
  end

  def hand_make_bound
    hand_make('plain', in_tree('plain'))
    hand_make('0123', in_tree("it's %<a>s $b \\", pool: 'no', user: 'on', fsType: 'xfs',
                                                  secretRef: { name: 'tree', namespace: shop }),
              { name: '1e3' }, labels: { 'yes' => '1_000', 'a.b/c' => '', 'day' => '2026-01-01' })
    hand_make('keyring', in_tree('keyring', secretRef: nil, keyring: '/etc/ceph/k')
      .merge(persistentVolumeReclaimPolicy: 'Delete', mountOptions: %w[noatime discard], storageClassName: 'slow'))
    roomy = { capacity: { storage: '1500M' }, accessModes: %w[ReadWriteOnce ReadOnlyMany], claimRef: nil }
    modest = { name: 'other', volumeName: nil, selector: { matchLabels: { pick: 'me' } },
               resources: { requests: { storage: '5Mi' } } }
    hand_make('selected', csi('selected').merge(roomy), modest, labels: { pick: 'me' })
    hand_make('device', csi('device', { readOnly: true }, clusterID: 'tenant', mounter: 'rbd-nbd')
      .merge(volumeMode: 'Block', accessModes: %w[ReadOnlyMany ReadWriteOnce], capacity: { storage: '1073741825' }))
    hand_make('reader', in_tree('reader', readOnly: true).merge(mountOptions: ['ro']))
    hand_make('unenforced', csi('unenforced', { readOnly: true }))
  end

  def hand_make_unbound
    hand_make('released', csi('released').merge(claimRef: { namespace: shop, name: 'gone', uid: 'old' }), nil)
    hand_make('former', csi('former').merge(claimRef: { namespace: shop, name: 'plain', uid: 'old' }), nil)
    hand_make('reserved', csi('reserved').merge(claimRef: { namespace: shop, name: 'later' }), nil)
    hand_make('open', in_tree('open').merge(storageClassName: 'spare'), nil)
    hand_make('pvc-1', csi('0001-x', staticVolume: 'false', imageName: 'csi-vol-1'))
  end

  # Those of earlier examples may still be on their way out.
  def objects
    paths = ['persistentvolumes', "namespaces/#{shop}/persistentvolumeclaims", "namespaces/#{shop}/secrets"]
    all = paths.flat_map { |path| cluster.get("/api/v1/#{path}")['items'] }
    all.reject { |it| it['metadata']['deletionTimestamp'] }
  end

  it 'prints what Puppet and Hiera then apply without a write, with an owner or none' do
    hand_make_bound
    hand_make_unbound
    Lab.await('the claims to bind') { objects.none? { |it| it.dig('status', 'phase') == 'Pending' } }
    printed = tautline('volumes', '--output', 'puppet')
    expect(printed).to exit_with(0, "volume 'pvc-1': left out: dynamically provisioned",
                                 "volumes 'released', 'reserved': manage_claim is false")
    expect(printed.stdout.scan(/^(\S+) \{ '(.*)':/).group_by(&:first).transform_values(&:size))
      .to eq('tautline::rbd_volume' => 10, type => 1)
    expect(printed.stdout.scan(/manage_claim +=> false|claim +=> false/).size).to eq(3)
    expect(run_command('puppet-lint', '--fail-on-warnings', write_file('lint.pp', printed.stdout))).to exit_with(0)

    yaml = tautline('volumes', '--output', 'yaml')
    expect(printed.output + yaml.output).to not_include(key).and not_include([key].pack('m0'))
    write_file('code/environments/production/hiera.yaml', 'version: 5')
    write_file('code/environments/production/data/common.yaml',
               "tautline::manage_install: false\ntautline::resources:\n#{yaml.stdout.gsub(/^/, '  ')}")

    before = objects
    writes = cluster.writes do
      expect(puppet_apply(printed.stdout)).to exit_with(0)
      expect(puppet_apply('include tautline', env: { 'TAUTLINE_OWNER' => 'storage' })).to exit_with(0)
    end
    expect([writes, objects]).to eq([[], before])

    %w[0123 keyring device].each { |title| cluster.patch(volume_path(title), spec: { capacity: { storage: '9Ti' } }) }
    expect(puppet_apply('include tautline', '--noop').output.scan(%r{\[(\w+)\]/capacity}).flatten)
      .to contain_exactly('0123', 'keyring', 'device')
  end

  it 'prints what the guide shows, names the target in each title, and prints a cluster once' do
    hand_make(name, csi(name, { fsType: 'ext4' }).merge(capacity: { storage: '10Gi' }))
    Lab.await('the claim to bind') { live.dig('status', 'phase') == 'Bound' }
    guide = Page.new('docs/adopting.md', 'db' => name, 'shop.pp' => 'shop.pp', 'shop' => shop, 'storage' => 'default')
    expect(run_command('sh', '-c', guide.block('sh', '>shop.pp').sub('tautline', '"$TAUTLINE_BIN"'))).to exit_with(0)
    expect(File.read("#{home}/shop.pp")).to eq(guide.block('puppet'))
    expect(puppet(*guide.arguments('puppet'))).to be_quiet

    settings = { kubernetes: { kubeconfig: cluster.file('kubeconfig') } }
    environment.delete('KUBECONFIG')
    write_targets(prod: settings, twin: settings)
    titles = ->(*more) { tautline('volumes', '--output', 'puppet', *more).printed.scan(/\{ '(.*)':/).flatten }
    expect([titles.call, titles['--target', 'twin'], titles['--pool', 'other'], titles['--namespace', 'other']])
      .to eq([["prod//#{name}"], ["twin//#{name}"], [], []])
    # Two clusters may each have a volume, a claim and a Secret of one name.
    both = %w[prod twin].map { |target| tautline('volumes', '--output', 'puppet', '--target', target).printed }.join
    expect(puppet_apply(both)).to exit_with(0)
  end
end
