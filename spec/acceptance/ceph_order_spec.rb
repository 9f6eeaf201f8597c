# frozen_string_literal: true

# Puppet keeps a manifest's order where nothing else decides, so Ceph's resources are declared first.
RSpec.describe 'a volume that leaves what it needed of Ceph' do
  include_context 'with RBD volumes'
  include_context 'with Ceph'

  let(:absent) { { ensure: 'absent' } }

  before do
    ceph.import(image, data)
    ceph.create_user(pool, pool: pool)
    create_volume({ rbd: { monitors: [ceph.monitor], pool: pool, image: 'db', user: pool } })
  end

  it 'is replaced before its former image and user go, also in another target and beside a namesake that fails' do
    far = { kubernetes: { server: "https://#{Lab.dead_address}", token: 't' }, uses_ceph: [] }
    write_targets(apps: { kubernetes: { kubeconfig: cluster.file('kubeconfig') } }, far: far)
    environment.delete('KUBECONFIG')
    ceph.rbd('create', '--size=1G', "#{pool}/new")
    volumes = { name => { image: 'new', user: 'admin', replace: true, force: true, target: 'apps' } }
    removals = images(**absent).merge(ceph_client: { pool => absent })
    expect(puppet_apply(manifest(removals.merge(type => volumes)), '--noop')).to exit_with(0).without('Error: /')
    volumes['namesake'] = absent.merge(name: name, target: 'far')
    expect(puppet_apply(manifest(removals.merge(type => volumes)))).to exit_with(6).without('Skipping')
    expect([live.dig('spec', 'rbd', 'image'), ceph.query('ls', pool), ceph.user(pool)]).to eq(['new', ['new'], nil])
  end

  it 'keeps its image, even from force, if its replacement fails' do
    bind
    site = images(**absent, force: true).merge(type => { name => { image: 'new', replace: true } })
    expect_refusal(site, '"skipped"')
    expect(ceph.export(image)).to eq(data)
  end

  it "is removed before its user's key and caps change, which are refused if it has to stay" do
    client = { ceph_client: { pool => { key: key = Ceph.new_key, caps: { osd: 'profile rbd pool=other' } } } }
    expect(puppet_apply(manifest(client.merge(type => { name => absent.merge(noop: true) })))).to fail_with('lock out')
    expect(puppet_apply(manifest(client.merge(type => { name => absent })))).to exit_with(2)
    expect([live, ceph.user(pool)['key']]).to eq([nil, key])
  end
end
