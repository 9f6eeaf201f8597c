# frozen_string_literal: true

require_relative 'fault_subject'

module FaultSweep
  # The sweep's view of a NomadLab.
  Nomad = Struct.new(:lab) do
    include Unconditional

    def url
      lab.url
    end

    # An agent takes 100 connections from one address.
    def batches_at_once
      4
    end

    def target(proxy)
      { nomad: { address: proxy, token: lab.token } }
    end
  end

  # A host volume that a plugin makes. Its node takes seconds to report it, so few moves wait.
  class HostVolume < Subject
    ON_N1 = [{ attribute: '${node.unique.name}', value: 'n1' }].freeze
    ON_N2 = [{ attribute: '${node.unique.name}', value: 'n2' }].freeze
    LINUX = [{ attribute: '${attr.kernel.name}', value: 'linux' }].freeze

    def type
      'nomad_dynamic_host_volume'
    end

    # A namespace each, or a killed run's lock would hold up the others.
    def title(name)
      "#{name}/#{name}"
    end

    def surround(name)
      server.lab.create_namespace(name)
    end

    def ended(name)
      server.lab.free_locks(name)
    end

    def create(name)
      [nil, volume(name)]
    end

    # Nomad places it, so a second creation could make a second volume.
    def create_and_wait(name)
      [nil, volume(name).merge(constraints: LINUX, timeout: PATIENCE)]
    end

    def update(name)
      [volume(name), volume(name).merge(capabilities: [NomadLab::READER])]
    end

    def replace(name)
      [volume(name), volume(name).merge(constraints: ON_N2, replace: true, force: true)]
    end

    def remove(name)
      [volume(name), ABSENT]
    end

    def settle(name)
      server.lab.host_volumes(name).each { |live| File.write(File.join(live['HostPath'], name), 'data') }
    end

    def state(name)
      volumes = server.lab.host_volumes(name)
      live = volumes.first || {}
      constraints = live['Constraints']&.map { |it| { 'attribute' => it['LTarget'], 'value' => it['RTarget'] } }
      attributes = { 'parameters' => live['Parameters'], 'constraints' => constraints,
                     'capabilities' => live['RequestedCapabilities']&.map { |it| capability(it) } }
      State.new(id: live['ID'], attributes: attributes, kept: data(name, live), copies: volumes.size,
                whole: live.reject { |key| %w[State ModifyIndex ModifyTime].include?(key) })
    end

    # Every run lists the host volumes.
    def discard(name)
      left = server.lab.get('volumes', type: 'host', namespace: name)
      left.each { |live| server.lab.delete("volume/host/#{live['ID']}", namespace: name) }
      raise "a trial volume is left in #{name}" if left.any? { |live| live['Name'] != name }
    end

    private

    def capability(live)
      { 'access_mode' => live['AccessMode'], 'attachment_mode' => live['AttachmentMode'] }
    end

    def volume(_name)
      { plugin_id: 'mkdir', parameters: { mode: '0750' }, capabilities: [NomadLab::WRITER], constraints: ON_N1,
        timeout: 0 }
    end

    def data(name, live)
      File.exist?(File.join(live['HostPath'].to_s, name)) if move == :update
    end
  end

  # A registered directory. Nothing in it takes a replacement.
  class HostRegistration < HostVolume
    def type
      'nomad_dynamic_host_volume_registration'
    end

    def surround(name)
      super
      FileUtils.mkdir_p(server.lab.disk(name))
      File.write(File.join(server.lab.disk(name), name), 'data')
    end

    private

    def volume(name)
      { host_path: server.lab.disk(name), parameters: { mode: '0750' }, capabilities: [NomadLab::WRITER], timeout: 0 }
    end

    def data(name, _live)
      File.exist?(File.join(server.lab.disk(name), name))
    end
  end

  # A volume that the CSI plugin makes, as a file.
  class CsiVolume < Subject
    def type
      'nomad_csi_volume'
    end

    def create(name)
      [nil, volume(name)]
    end

    def update(name)
      [volume(name), volume(name).merge(capacity_min: '2MiB')]
    end

    def replace(name)
      [volume(name), volume(name).merge(parameters: { tier: 'new' }, replace: true, force: true)]
    end

    def remove(name)
      [volume(name), ABSENT]
    end

    def settle(name)
      File.write(server.lab.disk(name), 'data', 0) if initial(name)
    end

    def state(name)
      live = server.lab.csi_volume(name) || {}
      disks = Dir["#{server.lab.disk(name)}*"].grep_v(/\.secrets\z/)
      State.new(id: live['CreateIndex'] || stray(disks), attributes: attributes(live), kept: data(disks),
                copies: disks.size, whole: live.slice('ModifyIndex'), record: journal(name, live))
    end

    private

    def volume(_name)
      { plugin_id: 'lab', capabilities: [NomadLab::WRITER], capacity_min: '1MiB', parameters: { tier: 'old' },
        secrets: { key: SECRET }, timeout: PATIENCE }
    end

    def attributes(live)
      { 'parameters' => live['Parameters'], 'capacity_min' => live['Capacity']&.then { |it| "#{it >> 20}MiB" } }
    end

    # That of a replacement which has yet to touch the volume.
    def journal(name, live)
      journal = JSON.parse(server.lab.csi_record(name) || '{}').dig('intent', 'journal')
      journal if journal && journal.dig('old', 'CreateIndex') == live['CreateIndex']
    end

    # A disk that outlives its volume is not absent.
    def stray(disks)
      disks.first
    end

    def data(disks)
      disks.map { |disk| File.read(disk, 4) } if move == :update
    end
  end

  # Storage that exists already, and survives every move.
  class CsiRegistration < CsiVolume
    def type
      'nomad_csi_volume_registration'
    end

    def update(name)
      [volume(name), volume(name).merge(context: { share: 'new' })]
    end

    def surround(name)
      File.write(server.lab.disk(name), 'data')
    end

    private

    def volume(name)
      super.merge(external_id: name, context: { share: 'old' }, capacity_min: nil).compact
    end

    def attributes(live)
      { 'parameters' => live['Parameters'], 'context' => live['Context'] }
    end

    def stray(_disks); end

    def data(disks)
      disks.map { |disk| File.read(disk) }
    end
  end
end
