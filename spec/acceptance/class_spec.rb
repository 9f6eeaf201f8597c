# frozen_string_literal: true

RSpec.describe 'the classes under real Puppet' do
  include_context 'with RBD volumes'
  include_context 'with ceph-csi'

  it 'merges resources and targets deeply from Hiera' do
    data = {
      node: { resources: { type => { name => { capacity: '7Gi' } } },
              targets: { lab: { kubernetes: { kubeconfig: cluster.file('kubeconfig') } } } },
      common: { resources: declare(target: 'lab'), targets: { lab: { kubernetes: { context: 'lab' } } },
                manage_install: false },
    }
    levels = data.map do |level, values|
      write_file("data/#{level}.yaml", JSON.generate(values.transform_keys { |key| "tautline::#{key}" }))
      { name: level, path: "#{level}.yaml", data_hash: 'yaml_data' }
    end
    write_file('hiera.yaml', JSON.generate(version: 5, hierarchy: levels))
    preview = puppet_apply('include tautline', '--noop', env: { 'KUBECONFIG' => nil })
    expect(preview).to exit_with(0, "[#{name}]/ensure: current_value 'absent'")
    expect(File).not_to exist("#{home}/tautline.yaml")
    expect(puppet_apply('include tautline', env: { 'KUBECONFIG' => nil })).to exit_with(2)
    expect(live['spec']).to include('capacity' => { 'storage' => '7Gi' }, 'rbd' => include('image' => name))
    expect(File.stat("#{home}/tautline.yaml").mode & 0o777).to eq(0o600)
  end

  it 'makes a bound ceph-csi volume from one declaration, grows it, and removes all three in one run' do
    install_ceph_csi
    site = "tautline::rbd_volume { '#{name}': monitors => ['ceph-a'], key => Sensitive('#{Ceph.key_for('k')}'), %s }"
    expect(puppet_apply(format(site, "capacity => '1Gi'"), '--noop'))
      .to exit_with(0, /(ensure: [^\n]*noop.*){2}/m, "write the key to Secret default/#{name}-ceph")
    expect(puppet_apply(format(site, "capacity => '1Gi'"))).to exit_with(2)
    await_bound
    expect(live.dig('spec', 'csi', 'nodeStageSecretRef', 'name')).to eq("#{name}-ceph")
    expect(puppet_apply(format(site, "capacity => '2Gi'"))).to exit_with(2)
    expect(puppet_apply(format(site, 'ensure => absent'), '--noop')).to exit_with(0, /(ensure: [^\n]*noop.*){3}/m)
    expect(puppet_apply(format(site, 'ensure => absent'))).to exit_with(2)
    expect([live, cluster.get(claim_path),
            cluster.get("/api/v1/namespaces/default/secrets/#{name}-ceph")]).to all(be_nil)
  end
end
