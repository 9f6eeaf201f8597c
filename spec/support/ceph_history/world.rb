# frozen_string_literal: true

class CephHistory
  # A history's pool and volumes, with a workload that binds each volume and writes to each new image.
  class World
    NAMES = %w[a b].freeze
    VOLUMES = '/api/v1/persistentvolumes'
    CLAIMS = '/api/v1/namespaces/default/persistentvolumeclaims'
    LENGTH = 64

    attr_reader :ceph, :pool, :migrations

    def initialize(ceph, cluster)
      @ceph = ceph
      @cluster = cluster
      @pool = "h#{SecureRandom.hex(4)}"
      @planted = []
      @expected = {}
      @migrations = []
    end

    def build
      ceph.create_pool(pool)
    end

    def clear
      NAMES.each { |name| [CLAIMS, VOLUMES].each { |kind| @cluster.delete("#{kind}/#{volume(name)}") } }
      ceph.delete_pool(pool)
    end

    def image(name)
      "#{pool}/#{name}"
    end

    def volume(name)
      "#{pool}-#{name}"
    end

    def names
      ceph.query('ls', pool).grep_v(/\Atautline-draft/)
    end

    def abort_migration
      migrations.pop.tap { |destination| ceph.rbd('migration', 'abort', destination) }
    end

    # Yields a fault for each volume that has other bytes behind it than its workload left there.
    def inspect_and_plant
      Lab.await("a killed run's last program") { ceph.lock_holders(pool).empty? }
      contents = (names & NAMES).to_h { |name| [name, plant(name)] }
      NAMES.each do |name|
        bytes = contents[@cluster.get("#{VOLUMES}/#{volume(name)}")&.dig('spec', 'rbd', 'image')] or next
        @expected[name] ||= bind(name) && bytes
        yield "the volume #{name} has another image behind it" unless bytes == @expected[name]
      end
    end

    # Yields a fault if any planted bytes are in no image, once a person has emptied the trash of what has expired.
    def read_back
      abort_migration while migrations.any?
      ceph.rbd('trash', 'purge', pool)
      ceph.query('trash', 'ls', pool).each { |it| ceph.rbd('trash', 'restore', "--image=#{it['id']}", image(it['id'])) }
      lost = @planted - names.map { |name| head(name) }
      yield "#{lost.size} of #{@planted.size} images' bytes are gone" if lost.any?
    end

    private

    def head(name)
      ceph.export(image(name))[0, LENGTH]
    end

    def plant(name)
      bytes = head(name)
      return bytes if bytes.count("\0") < LENGTH

      SecureRandom.bytes(LENGTH).tap do |new|
        ceph.write(image(name), new)
        @planted << new
      end
    end

    def bind(name)
      spec = { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1' } }, volumeName: volume(name) }
      @cluster.create(CLAIMS, metadata: { name: volume(name) }, spec: spec.merge(storageClassName: ''))
      Lab.await('the claim to bind') { @cluster.get("#{VOLUMES}/#{volume(name)}").dig('status', 'phase') == 'Bound' }
    end
  end
end
