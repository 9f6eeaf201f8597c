# frozen_string_literal: true

RSpec.describe 'the documentation of RBD volumes' do
  include_context 'with RBD volumes'
  include_context 'with ceph-csi'

  let(:examples) { Dir[File.join(Lab::ROOT, 'examples/*')] }

  it 'has examples that apply, and are then quiet' do
    site = examples.grep(%r{/rbd_[^/]*\.pp\z}).map { |path| File.read(path) }.join
    expect(puppet_apply(site)).to exit_with(2, '[db]/ensure', '[reports]/ensure', '/archive/pages]/ensure')
    expect(cluster.writes { expect(puppet_apply(site)).to be_quiet }).to be_empty
  ensure
    cluster.kubectl('delete', 'deployment/archive', 'secret/reports-ceph', '--ignore-not-found')
  end

  it "leaves no example that isn't applied here, or by the specs of its back end" do
    applied = /\A((rbd|nomad)_\w+|ceph_volume|spot_stateful_node|bundle|kubernetes_(application|custom_resource))\.pp\z/
    expect(examples.map { |path| File.basename(path) } - %w[control-repo prometheus]).to all(match(applied))
  end

  it 'gives a role that is enough to create, list, move and remove a volume' do
    role = YAML.safe_load(File.read(File.join(Lab::ROOT, 'docs/targets.md'))[/^apiVersion: rbac.*?(?=```)/m])
    rbac = '/apis/rbac.authorization.k8s.io/v1'
    install("#{rbac}/clusterroles", name, rules: role['rules'])
    install("#{rbac}/clusterrolebindings", name, roleRef: { kind: 'ClusterRole', name: name },
                                                 subjects: [{ kind: 'User', name: 'limited' }])
    install_ceph_csi
    environment['KUBECONFIG'] = cluster.file('kubeconfig.limited')
    Lab.await('the role to take effect') { tautline('get', type).status.zero? }

    expect(tautline_apply(declare(driver: 'in-tree'))).to exit_with(2)
    bind
    expect(tautline_apply(declare(driver: 'csi', user: 'admin', replace: true))).to exit_with(2)
    expect(tautline('doctor')).to exit_with(0)
    expect(tautline_apply(declare(ensure: 'absent', force: true))).to exit_with(2)
  end
end
