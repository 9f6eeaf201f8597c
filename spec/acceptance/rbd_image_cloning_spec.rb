# frozen_string_literal: true

RSpec.describe "the manual's staging copy" do
  include_context 'with RBD volumes'
  include_context 'with ceph-csi'
  include_context 'with Ceph'

  let(:namespaces) { %w[shop staging storage].to_h { |it| [it, unique(it)] } }

  before do
    install_ceph_csi({ 'main' => [ceph.monitor] })
    ceph.create_user(pool, pool: pool)
    ceph.import(image, data)
    namespaces.each_value { |it| cluster.create('/api/v1/namespaces', metadata: { name: it }) }
  end

  def recipe(generation)
    names = { 'ceph-a:6789' => ceph.monitor, '10Gi' => '1Mi', 'kube' => pool, **namespaces }
    Page.new('docs/cloning.md', names).block('puppet').sub('generation => 1', "generation => #{generation}")
  end

  def checksum(name)
    Digest::SHA256.hexdigest(ceph.export("#{pool}/#{name}"))
  end

  def identities
    claim = cluster.get("/api/v1/namespaces/#{namespaces['staging']}/persistentvolumeclaims/db-staging")
    [live('db-staging'), claim].map { |object| object['metadata']['uid'] }
  end

  it 'is refreshed again and again, only when asked, and keeps its claim' do
    expect(puppet_apply(recipe(1), '--noop')).to exit_with(0, 'copy into it')
    expect(puppet_apply(recipe(1))).to exit_with(2)
    expect(checksum('db-staging')).to eq(checksum('db'))
    before = identities

    [2, 3].each do |generation|
      ceph.write(image, "day #{generation}")
      ceph.rbd('snap', 'create', "#{image}@day-#{generation}")
      expect(puppet_apply(recipe(1))).to be_quiet if generation == 2
      expect(puppet_apply(recipe(generation))).to exit_with(2, 'clone_generation', "#{image}@day-#{generation}")
      expect(checksum('db-staging')).to eq(checksum('db'))
    end
    expect([identities, trash.size, ceph.query('children', '--all', image)]).to eq([before, 2, []])
  end
end
