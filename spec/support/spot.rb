# frozen_string_literal: true

# Gives each example its own fake Spot, as the default target of every command.
RSpec.shared_context 'with a fake Spot' do
  let(:spot) { FakeSpot.new }
  let(:type) { 'spotinst_stateful_node_azure' }

  # What a new node needs, as a manifest declares it.
  let(:essentials) do
    {
      region: 'eastus', resource_group_name: 'rg', os: 'Linux', strategy: { fallback_to_on_demand: true },
      vm_sizes: { od_sizes: %w[Standard_D2_v5], spot_sizes: %w[Standard_D2_v5 Standard_D4_v5] },
      image: { marketplace_images: { publisher: 'Debian', offer: 'debian-12', sku: '12' } },
      login: { user_name: 'admin', ssh_public_key: 'ssh-ed25519 AAAA' },
      network: { virtual_network_name: 'net', network_resource_group_name: 'rg',
                 network_interfaces: [{ is_primary: true, subnet_name: 'a' }] },
      should_persist_os_disk: false, should_persist_data_disks: true, should_persist_network: false
    }
  end

  # The same, as Spot holds it.
  let(:stored) do
    launch = {
      image: { marketplace: { publisher: 'Debian', offer: 'debian-12', sku: '12', version: 'latest' } },
      login: { userName: 'admin', sshPublicKey: 'ssh-ed25519 AAAA' },
      network: { virtualNetworkName: 'net', resourceGroupName: 'rg',
                 networkInterfaces: [{ isPrimary: true, subnetName: 'a' }] },
    }
    sizes = { odSizes: %w[Standard_D2_v5], spotSizes: %w[Standard_D2_v5 Standard_D4_v5] }
    {
      name: 'db', region: 'eastus', resourceGroupName: 'rg', strategy: { fallbackToOd: true },
      compute: { os: 'Linux', vmSizes: sizes, launchSpecification: launch },
      persistence: { shouldPersistOsDisk: false, shouldPersistDataDisks: true, shouldPersistNetwork: false }
    }
  end

  let(:lasting) { stored[:persistence].merge(shouldPersistOsDisk: true) }

  before do
    environment.merge!(
      'TAUTLINE_SPOT_URL' => spot.url, 'SPOTINST_TOKEN' => FakeSpot::TOKEN, 'SPOTINST_ACCOUNT' => FakeSpot::ACCOUNT,
    )
  end

  after do
    spot.stop
    expect(spot.violations).to be_empty
  end

  # Puts a node on the server. `launch` goes into its launch specification, and `fields` into the node.
  def add_node(status: 'ACTIVE', launch: {}, **fields)
    compute = stored[:compute].merge(launchSpecification: stored[:compute][:launchSpecification].merge(launch).compact)
    spot.account.add(stored.merge(compute: compute, **fields), status: status)
  end

  def apply_node(attributes, *arguments)
    tautline_apply({ type => { 'db' => attributes } }, *arguments)
  end

  # The route and body of each write so far.
  def sent
    spot.writes.map { |call| [call.route, JSON.parse(JSON.generate(call.body), symbolize_names: true)] }
  end

  # A node from a request, without the tag that marks it as created.
  def unmarked(node)
    node = JSON.parse(JSON.generate(node))
    launch = node.dig('compute', 'launchSpecification')
    expect(launch['tags'].pop).to include('tagKey' => 'tautline-created')
    launch.delete('tags') if launch['tags'].empty?
    node
  end

  def sent_routes
    spot.writes.map(&:route)
  end

  # Expects a change, then a second run that writes nothing.
  def converge_node(attributes, *fragments)
    expect(apply_node(attributes)).to exit_with(2, *fragments)
    expect(spot.writes { expect(apply_node(attributes)).to exit_with(0) }).to be_empty
  end

  # Expects a failure before any write, with and without noop.
  def expect_refusal(attributes, *fragments)
    written = spot.writes do
      [['--noop'], []].each { |flags| expect(apply_node(attributes, *flags)).to exit_with(4, *fragments) }
    end
    expect(written).to be_empty
  end

  # A manifest in which the node is notified on every run.
  def notified(attributes)
    "#{manifest(type => { 'db' => attributes })}notify { 'changed': } ~> #{type.capitalize}['db']"
  end
end
