# frozen_string_literal: true

class FakeSpot
  # One stateful node. It has no clock: work advances by a step each time that the client looks.
  class Node
    DEFAULTS = {
      'strategy' => { 'drainingTimeout' => 120, 'preferredLifecycle' => 'spot', 'vmAdmins' => nil },
      'health' => { 'autoHealing' => true, 'healthCheckTypes' => ['vmState'] },
    }.freeze
    WRITE_ONLY = %w[password shutdownScript protectedSettings].freeze
    LOCKS = {
      'shouldPersistOsDisk' => %w[image login customData shutdownScript], 'shouldPersistNetwork' => %w[network]
    }.freeze
    # Each begins with the status from before, because Spot answers before it acts.
    ACTIONS = {
      'pause' => %w[ACTIVE PAUSE PAUSING PAUSED],
      'resume' => %w[PAUSED RESUME RESUMING ACTIVE],
      'recycle' => %w[ACTIVE RECYCLE RECYCLING ACTIVE],
    }.freeze

    attr_reader :id, :configuration, :disks
    # `reasons` are added to the status. `detour` replaces the statuses that the next action goes through.
    attr_accessor :status, :reasons, :detour

    def self.check_locks(node, persistence)
      locked = LOCKS.select { |switch, _| persistence[switch] }.values.flatten
      sent = locked & (node.dig('compute', 'launchSpecification') || {}).keys
      raise Refusal.new('VALIDATION_ERROR', "#{sent.join(', ')} can't be set with persistence") if sent.any?
    end

    def initialize(id, configuration, status)
      @id = id
      @configuration = merge(DEFAULTS, configuration)
      @status = status
      @reasons = {}
      @disks = []
      @steps = []
    end

    def name
      configuration['name']
    end

    def tags
      (configuration.dig('compute', 'launchSpecification', 'tags') || []).to_h do |tag|
        tag.values_at('tagKey', 'tagValue')
      end
    end

    def then_becomes(*statuses)
      @steps.concat(statuses.map { |status| -> { @status = status } })
      self
    end

    def shown
      respell(configuration).merge('id' => id)
    end

    def report
      @steps.shift&.call
      vm = status == 'PAUSED' ? {} : { vmName: 'vm-1', lifeCycle: 'SPOT', privateIP: '10.0.0.4', publicIp: '192.0.2.4' }
      { id: id, name: name, status: status, **vm, **reasons }
    end

    def resources
      @steps.shift&.call
      status == 'ACTIVE' ? { id: id, storage: { osDisk: { name: 'os' }, dataDisks: disks } } : { id: id }
    end

    def update(patch)
      demand('ACTIVE', 'PAUSED')
      fixed = (patch.keys & %w[id region resourceGroupName]) + ((patch['compute'] || {}).keys & %w[os])
      raise Refusal.new('VALIDATION_ERROR', "#{fixed.join(', ')} can't be edited") if fixed.any?

      updated = merge(configuration, patch)
      Node.check_locks(patch, updated['persistence'])
      @configuration = updated
    end

    def act(action)
      demand(ACTIONS.fetch(action).first)
      then_becomes(*(detour || ACTIONS[action]))
    end

    def deallocate
      demand('ACTIVE', 'PAUSED', 'ERROR')
      then_becomes(status, 'DEALLOCATE', 'DEALLOCATING', 'DEALLOCATED')
    end

    def attach(request)
      demand('ACTIVE')
      disk = { 'name' => request['dataDiskName'], 'resourceGroupName' => request['dataDiskResourceGroupName'].upcase,
               'sizeGB' => request['sizeGB'], 'lun' => request.fetch('lun', disks.size) }
      then_becomes('ACTIVE', 'ACTIVE')
      @steps << -> { disks << disk }
    end

    def detach(request)
      demand('ACTIVE')
      disk = disks.find { |each| each['name'].casecmp?(request['dataDiskName']) }
      raise Refusal.new('DISK_NOT_FOUND', 'No such disk') unless disk

      then_becomes('ACTIVE', 'ACTIVE')
      @steps << -> { disks.delete(disk) }
    end

    private

    def demand(*statuses)
      raise Refusal.new('INVALID_STATE', "The node is #{status}") unless statuses.include?(status) && @steps.empty?
    end

    def merge(old, new)
      old.merge(new) { |_, was, value| was.is_a?(Hash) && value.is_a?(Hash) ? merge(was, value) : value }
    end

    # Hides what is write-only, reverses each list whose order means nothing, and lowers the case of sizes.
    def respell(value, key = nil)
      case value
      when Hash then (value.keys - WRITE_ONLY).to_h { |inner| [inner, respell(value[inner], inner)] }
      when Array then (key == 'preferredSpotSizes' ? value : value.reverse).map { |item| respell(item, key) }
      else key.end_with?('Sizes') ? value.downcase : value
      end
    end
  end
end
