# frozen_string_literal: true

class NomadHistory
  # A volume in Nomad. `file` holds the bytes of its storage, which several volumes may share.
  Volume = Struct.new(:kind, :name, :instance, :node, :file, :place, keyword_init: true)

  # One history's namespace, as it is found without Tautline.
  class World
    attr_reader :nomad, :id, :folder

    def initialize(nomad, id, folder)
      @nomad = nomad
      @id = nomad.create_namespace(id)
      @folder = File.join(folder, id).tap { |path| FileUtils.mkdir_p(path) }
    end

    # Names are unique on a node and in the storage system, whatever the namespace.
    def name(short)
      "#{id}-#{short}"
    end

    def volumes
      (stubs('host').map { |stub| host(stub) } + stubs('csi').map { |stub| csi(stub) })
        .reject { |volume| volume.name.start_with?('tautline-trial') }
    end

    # The names of the volumes that jobs name, unless those are stopped.
    def named_by_jobs
      jobs = nomad.get('jobs', namespace: id).reject { |job| job['Stop'] }
      jobs.map { |job| nomad.get("job/#{job['ID']}", namespace: id).dig('TaskGroups', 0, 'Volumes', 'data', 'Source') }
    end

    # A directory that no plugin made.
    def directory(name)
      File.join(folder, name).tap { |path| FileUtils.mkdir_p(path) }
    end

    # A disk that the plugin didn't make.
    def disk(name)
      FileUtils.touch(nomad.disk(name))
      name
    end

    def delete(volume)
      nomad.delete(volume.kind == HOST ? "volume/host/#{volume.instance}" : "volume/csi/#{volume.name}", namespace: id)
    end

    def clear
      nomad.get('jobs', namespace: id).each { |job| nomad.delete("job/#{job['ID']}", namespace: id, purge: true) }
      volumes.each { |volume| delete(volume) }
    end

    private

    def stubs(type)
      nomad.get('volumes', type: type, namespace: id)
    end

    def host(stub)
      path = File.expand_path(nomad.get("volume/host/#{stub['ID']}", namespace: id).fetch('HostPath'))
      Volume.new(kind: HOST, name: stub['Name'], instance: stub['ID'], node: stub['NodeID'],
                 file: File.join(path, 'bytes'), place: path)
    end

    def csi(stub)
      Volume.new(kind: CSI, name: stub['ID'], instance: stub['CreateIndex'], file: nomad.disk(stub['ExternalID']),
                 place: stub['ExternalID'])
    end
  end
end
