# frozen_string_literal: true

RSpec.describe 'a declared read-only attribute' do
  # What `get` printed, as a file of declarations.
  def exported(type, *arguments)
    { type => tautline('get', type, *arguments).json.to_h { |state| [state['name'], state] } }
  end

  def expect_silence(resources)
    expect(tautline_apply(resources)).to exit_with(0).without('read-only')
  end

  describe 'of a node' do
    include_context 'with Nomad'

    it 'fails where it asks for an action, so that nothing counts on it' do
      result = puppet_apply(<<~PUPPET)
        nomad_node { 'n2': drain => true } -> notify { 'safe to reboot': }
        nomad_node { 'n1': scheduling_eligibility => 'ineligible' }
      PUPPET
      expect(result).to exit_with(4, /drain is read-only.*nomad_node_state/, 'scheduling_eligibility is', 'Skipping')
    end

    it 'warns of any other difference, and of none in a fresh export' do
      expect(puppet_apply("nomad_node { 'n1': datacenter => 'dc2', drain => 'false' }"))
        .to exit_with(0, /Warning: .*datacenter is read-only, and is "dc1", not "dc2"/)
      expect_silence(exported('nomad_node', '--os', '--resources'))
    end

    it 'stays out of the warning if it is Sensitive' do
      result = puppet_apply("nomad_node { 'n1': address => Sensitive('marker') }")
      expect(result).to exit_with(0, 'address is read-only').without('marker')
    end
  end

  describe 'of a host volume' do
    include_context 'with a Nomad host volume'

    let(:type) { 'nomad_dynamic_host_volume' }

    it 'never stands for existing data and gets an empty volume' do
      expect_refusal(declare(host_path: directory), 'host_path is read-only', "#{type}_registration")
      expect(tautline_apply(declare(capacity: '1GiB'))).to exit_with(2, 'declare capacity_min')
      expect(tautline_apply(declare(host_path: directory))).to exit_with(0, 'host_path is read-only')
      expect_refusal(declare(host_path: directory, node_pool: 'other', replace: true), "#{type}_registration")
      expect_refusal(declare(host_path: directory, ensure: 'absent'), 'may not be the one meant')
    end

    it 'is silent in a fresh export, which names the node' do
      tautline_apply(declare(node_id: 'n2', timeout: 60))
      export = exported("#{type}_registration").merge(type => exported(type)[type].slice(name))
      expect(export.dig(type, name)).to include('node_name' => 'n2', 'node_id' => nomad.node_id('n2'))
      expect(tautline('get', type, '--output', 'table').printed).to match(/^#{name} .* n2$/)
      expect_silence(export.slice(type))
      expect_silence(type => { "#{name}@n2" => { node_id: nomad.node_id('n2') } })
      expect_refusal({ type => { "#{name}@n1" => { node_id: nomad.node_id('n2') } } }, "the name says 'n1'")
    end
  end

  describe 'of a CSI volume' do
    include_context 'with a Nomad CSI volume'

    let(:type) { 'nomad_csi_volume' }

    it 'never stands for existing data and gets an empty volume' do
      expect_refusal(declare(external_id: 'vol-1'), 'external_id is read-only', "#{type}_registration")
      tautline_apply(declare)
      expect_silence(exported(type, name))
    end
  end

  describe 'in Kubernetes' do
    include_context 'with bundles'

    it "warns of an alias's status and a bundle's kinds" do
      service = { spec: { ports: [{ port: 80 }] } }
      expect(apply(:service, status: { loadBalancer: {} }, **service)).to exit_with(2).without('read-only')
      expect(apply(:service, status: { loadBalancer: { ingress: [{ ip: '192.0.2.1' }] } }, **service))
        .to exit_with(0, 'status is read-only')
      declared = { namespace: namespace, content: yaml(config('a')), kinds: ['Secret'] }
      expect(tautline_apply({ tautline_bundle: { bundle => declared } })).to exit_with(2, 'kinds is read-only')
      expect_silence(tautline_bundle: { bundle => declared.merge(kinds: ['ConfigMap']) })
    end
  end
end
