# frozen_string_literal: true

RSpec.describe 'the requests to Kubernetes' do
  include_context 'with RBD volumes'

  let(:namespace) { unique('ns').tap { |it| cluster.create('/api/v1/namespaces', metadata: { name: it }) } }

  def titles(count, **attributes)
    Array.new(count) { |index| ["#{namespace}/item-#{index}", attributes] }.to_h
  end

  it 'are at most two writes for each unused volume that is removed' do
    names = Array.new(6) { unique('pv') }
    expect(tautline_apply({ type => names.to_h { |it| [it, source.merge(image: it)] } })).to exit_with(2)
    phases = -> { names.map { |it| cluster.get("/api/v1/persistentvolumes/#{it}")&.dig('status', 'phase') } }
    Lab.await('the controller to be done with them') { phases.call.all?('Available') }

    requests = cluster.requests do
      expect(tautline_apply({ type => names.to_h { |it| [it, { ensure: 'absent' }] } })).to exit_with(2)
    end
    expect(phases.call).to all(be_nil)
    expect(requests.grep(%r{/persistentvolumes/}).grep_v(/\Aget /).size).to be_between(6, 12)
  end

  it 'plan an update once under Puppet' do
    expect(tautline_apply({ kubernetes_config_map: titles(6, data: { key: 'old' }) })).to exit_with(2)
    site = manifest(kubernetes_config_map: titles(6, data: { key: 'new' }))
    requests = cluster.requests { expect(puppet_apply(site)).to exit_with(2) }
    expect(requests.grep(%r{/configmaps/}).size).to be_between(6, 12)
    expect(cluster.get("/api/v1/namespaces/#{namespace}/configmaps/item-5")['data']).to eq('key' => 'new')
  end

  it "ask for few of other people's Secrets, and for none in another namespace" do
    60.times { |index| cluster.create("/api/v1/namespaces/#{namespace}/secrets", metadata: { name: "a-#{index}" }) }
    declared = { kubernetes_secret: titles(6).merge("default/#{name}" => {}) }
    expect(tautline_apply(declared)).to exit_with(2)
    lists = cluster.requests { expect(tautline_apply(declared)).to exit_with(0) }.grep(/\Alist .*secrets/)
    expect(lists).to eq(["list /api/v1/namespaces/#{namespace}/secrets?limit=8"])
  end

  it 'list the pods once for many claims, and still see the one that is used' do
    spec = { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Gi' } } }
    expect(tautline_apply({ kubernetes_persistent_volume_claim: titles(20, spec: spec) })).to exit_with(2)
    volumes = [{ name: 'data', persistentVolumeClaim: { claimName: 'item-19' } }]
    cluster.create("/api/v1/namespaces/#{namespace}/pods",
                   metadata: { name: 'user' }, spec: { containers: [{ name: 'app', image: 'app' }], volumes: volumes })

    requests = cluster.requests do
      expect(tautline_apply({ kubernetes_persistent_volume_claim: titles(20, ensure: 'absent') }))
        .to exit_with(6, "#{namespace}/user")
    end
    expect(requests.grep(%r{\Alist \S*/pods\?}).size).to be < 10
    left = cluster.get("/api/v1/namespaces/#{namespace}/persistentvolumeclaims")['items']
    expect(left.map { |it| it['metadata'].values_at('name', 'deletionTimestamp') }).to eq([['item-19', nil]])
  end
end
