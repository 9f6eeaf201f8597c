# frozen_string_literal: true

class NomadHistory
  # Someone who works on the same volumes by hand.
  class Stranger
    ACTS = %i[create_host create_csi share share run_job run_job stop_job delete remake remake].freeze
    CAPABILITIES = [{ AccessMode: 'single-node-writer', AttachmentMode: 'file-system' }].freeze

    def initialize(world, random)
      @world = world
      @random = random
    end

    # Says what was done.
    def act
      act = ACTS.sample(random: @random)
      volume = @world.volumes.sort_by(&:name).then { |all| all[@random.rand * all.size] }
      "does #{act}: #{send(act, volume) || 'nothing'}"
    rescue NomadLab::Refusal => e
      "fails to #{act}: #{e.message}"
    end

    private

    def free_name(names)
      (names.map { |short| @world.name(short) } - @world.volumes.map(&:name)).sample(random: @random)
    end

    def put_host(verb, name, **fields)
      @world.nomad.put("volume/host/#{verb}", Volume: { Name: name, Namespace: @world.id, **fields })
      name
    end

    def put_csi(name, disk)
      volume = { ID: name, Name: "#{name}-by-hand", Namespace: @world.id, ExternalID: disk, PluginID: 'lab',
                 RequestedCapabilities: CAPABILITIES }
      @world.nomad.put("volume/csi/#{name}", Volumes: [volume])
      name
    end

    def create_host(_, name = free_name(Catalog::NAMES[HOST]))
      name && put_host('create', name, NodeID: @world.nomad.node_id, PluginID: 'mkdir', Parameters: { mode: '0755' })
    end

    def create_csi(_, name = free_name(Catalog::NAMES[CSI]))
      name && put_csi(name, @world.disk("#{name}-#{SecureRandom.hex(2)}"))
    end

    def share(volume)
      return unless volume && (name = free_name(%w[x1 x2]))
      return put_csi(name, volume.place) if volume.kind == CSI

      put_host('register', name, NodeID: volume.node, HostPath: "#{volume.place}/")
    end

    def run_job(volume)
      return unless volume

      @world.nomad.name_volume('job', volume.name, type: volume.kind == CSI ? 'csi' : 'host', namespace: @world.id)
      volume.name
    end

    def stop_job(_)
      'job' if @world.nomad.get('job/job', namespace: @world.id) && @world.nomad.delete('job/job', namespace: @world.id)
    end

    def delete(volume)
      volume&.tap { @world.delete(volume) }&.name
    end

    # The record of the old volume stays behind.
    def remake(volume)
      return unless volume && Catalog::NAMES[volume.kind].map { |it| @world.name(it) }.include?(volume.name)

      delete(volume)
      volume.kind == HOST ? create_host(nil, volume.name) : create_csi(nil, volume.name)
    end
  end
end
