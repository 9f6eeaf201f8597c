# frozen_string_literal: true

RSpec.describe 'a blank where a place is expected' do
  include Tasks
  include_context 'with RBD volumes'

  let(:removal) { { 'kubernetes_config_map' => { name => { ensure: 'absent', namespace: nil } } } }
  let(:path) { "/api/v1/namespaces/default/configmaps/#{name}" }

  def plant
    cluster.create(File.dirname(path), metadata: { name: name })
  end

  it 'removes nothing from the default place, on any route' do
    plant
    text = JSON.generate(removal)
    object = "{apiVersion: v1, kind: ConfigMap, metadata: {name: #{name}, namespace: }}"
    changes = JSON.generate(name => { should: { ensure: 'absent', target: nil } })
    writes = cluster.writes do
      expect([tautline('apply', '-', stdin: text), tautline('delete', '-', stdin: object),
              tautline('delete', '-', '--config', '', stdin: object.sub('namespace: ', '')),
              tautline('set', 'kubernetes_config_map', stdin: changes)]).to all(exit_with(1, 'must not be empty'))
      expect([task('apply', content: text), task('delete', resources: removal, target: ' ')])
        .to all(error('invalid', 'must not be empty'))
      { target: [:kubernetes_config_map, 'target => undef'], cluster_id: [type, 'cluster_id => undef'],
        namespace: [:kubernetes_config_map, 'metadata => { namespace => undef }'] }.each do |place, (kind, blank)|
        resources = "{ #{kind} => { '#{name}' => { ensure => absent, #{blank} } } }"
        expect(puppet_apply("class { 'tautline': manage_install => false, resources => #{resources} }"))
          .to exit_with(4, "#{place}: must not be empty")
      end
    end
    expect(writes).to be_empty
  end

  it "is not Puppet's undef" do
    plant
    expect(task('apply', resources: removal, target: nil, _noop: true)).to include('changed' => true)
    expect(puppet_apply(<<~PUPPET)).to exit_with(2, 'created')
      kubernetes_config_map { '#{name}': ensure => absent, target => undef, metadata => { 'namespace' => undef } }
      tautline_bundle { '#{name}': resources => { 'kubernetes_config_map' => { '#{name}-2' => { 'namespace' => undef } } } }
    PUPPET
    expect(tautline('get', 'kubernetes_config_map', name).json).to match([include('ensure' => 'absent')])
  end

  it "doesn't lead a target to the default server or account" do
    # Were a blank passed over, these would still lead nowhere.
    nowhere = "http://#{Lab.dead_address}"
    sections = {
      'nomad_node' => [:nomad, :namespace, { address: nowhere }],
      'kubernetes_namespace' => [:kubernetes, :context, { server: nowhere }],
      'ceph_client' => [:ceph, :user, { monitors: [Lab.dead_address] }],
      'spotinst_stateful_node_azure' => [:spot, :account, { url: nowhere, token: 't' }],
    }
    sections.each do |type, (backend, key, rest)|
      [nil, ' '].each do |blank|
        write_targets(default: { backend => rest.merge(key => blank) })
        expect(tautline('get', type)).to exit_with(1, "targets.default.#{backend}", "#{key}: must not be empty")
      end
    end
    write_targets(default: { kubernetes: nil })
    expect(tautline('get', type)).to exit_with(1, 'targets.default.kubernetes: must not be empty')
  end
end
