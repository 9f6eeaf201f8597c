# frozen_string_literal: true

require_relative 'fault_subject'

module FaultSweep
  # The sweep's view of a FakeSpot.
  Spot = Struct.new(:fake) do
    include Unconditional

    def url
      fake.url
    end

    def batches_at_once
      6
    end

    def target(proxy)
      { spot: { url: proxy, token: FakeSpot::TOKEN, account: FakeSpot::ACCOUNT } }
    end
  end

  # A stateful node. Between them, the moves take every route that writes.
  class SpotNode < Subject
    NODE = {
      region: 'eastus', resource_group_name: 'rg', os: 'Linux', description: 'old', timeout: PATIENCE,
      strategy: { fallback_to_on_demand: true }, login: { user_name: 'admin', password: SECRET },
      vm_sizes: { od_sizes: %w[Standard_D2_v5], spot_sizes: %w[Standard_D2_v5] },
      image: { marketplace_images: { publisher: 'Debian', offer: 'debian-12', sku: '12' } },
      network: { virtual_network_name: 'net', network_resource_group_name: 'rg',
                 network_interfaces: [{ is_primary: true, subnet_name: 'a' }] },
      should_persist_os_disk: true, should_persist_data_disks: true, should_persist_network: false
    }.freeze
    OLD, NEW = %w[old new].map { |disk| { data_disk_name: disk, data_disk_resource_group_name: 'disks' }.freeze }
    SIZE = { storage_account_type: 'Premium_LRS', size_gb: 32 }.freeze
    ATTACH = [NEW.merge(SIZE)].freeze
    DETACH = [OLD.merge(should_deallocate: false)].freeze

    def type
      'spotinst_stateful_node_azure'
    end

    def create(_name)
      [nil, NODE.merge(attach_data_disks: ATTACH, state: 'paused')]
    end

    def create_by_import(name)
      [nil, NODE.merge(import_vms: [{ original_vm_name: name, resource_group_name: 'rg' }])]
    end

    def update(_name)
      [NODE.merge(attach_data_disks: [OLD.merge(SIZE)]),
       NODE.merge(description: 'new', detach_data_disks: DETACH, attach_data_disks: ATTACH, state: 'paused')]
    end

    def update_by_resuming(_name)
      [NODE.merge(state: 'paused'), NODE.merge(state: 'running')]
    end

    def replace(_name)
      [NODE, NODE.merge(region: 'westus', replace: true, force: true)]
    end

    def remove(_name)
      [NODE, ABSENT]
    end

    def separate
      %w[state attach_data_disks detach_data_disks]
    end

    def surround(name)
      proposal = { name: name, region: 'eastus', resourceGroupName: 'rg', compute: { os: 'Linux' } }
      server.fake.account.vms[name] = proposal
    end

    # The fake shows a write only after some looks, and a run looks for a lost one for five seconds.
    # Looking for it here keeps a busy machine from deciding the outcome.
    def landed(request, fault)
      return unless Injection::LOST.include?(fault)

      node = server.fake.account.nodes.find { |it| request.path.include?(it.id) }
      (request.path.include?('/dataDisk/') ? 3 : 1).times { node&.report }
    end

    def state(name)
      nodes = server.fake.account.nodes.select { |node| node.name == name }
      # The fake has no clock: what it has accepted advances only as it is looked at.
      nodes.each { |node| 10.times { node.report } }
      live = nodes & server.fake.account.live
      State.new(id: live.first&.id, attributes: live.empty? ? {} : attributes(live.first), copies: copies(nodes, live),
                whole: JSON.generate(nodes.map { |node| [node.configuration, node.status, node.disks] }))
    end

    private

    def attributes(node)
      disks = node.disks.map { |disk| disk['name'] }
      found = { state: { 'ACTIVE' => 'running', 'PAUSED' => 'paused' }[node.status],
                attach_data_disks: disks.include?('new') ? ATTACH : [],
                detach_data_disks: disks.include?('old') ? [] : DETACH }
      node.configuration.slice('region', 'description').merge(JSON.parse(JSON.generate(found)))
    end

    # A node that was made twice counts even if one was removed again.
    def copies(nodes, live)
      groups = nodes.group_by { |node| node.configuration['region'] }.values
      groups += live.flat_map(&:disks).group_by { |disk| disk['name'] }.values
      [live, *groups].map(&:size).max
    end
  end
end
