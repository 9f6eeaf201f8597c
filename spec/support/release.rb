# frozen_string_literal: true

# What version 0.1.0 stored, as recorded in spec/fixtures/release.
module Release
  FOLDER = File.expand_path('../fixtures/release', __dir__)
  SERVER_MADE = %w[uid resourceVersion creationTimestamp generation deletionTimestamp deletionGracePeriodSeconds].freeze

  class << self
    def read(name)
      File.read(File.join(FOLDER, name))
    end

    def json(name)
      JSON.parse(read(name))
    end

    # Puts those of a file's objects on the server that it lacks. The server picks new uids, so each
    # object comes after those that it refers to, and its references are rewritten.
    def restore(cluster, file)
      uids = {}
      objects = json(file).each do |path, recorded|
        object = JSON.parse(JSON.generate(recorded).gsub(Regexp.union(uids.keys), uids))
        uids[recorded.dig('metadata', 'uid')] = (cluster.get(path) || create(cluster, path, object))['metadata']['uid']
      end
      objects.each { |path, recorded| settle(cluster, path, recorded) }
    end

    private

    def create(cluster, path, object)
      metadata = object['metadata'].reject { |key| SERVER_MADE.include?(key) }
      Lab.await("the kind of #{path}") { cluster.get(File.dirname(path)) }
      cluster.create(File.dirname(path), object.merge('metadata' => metadata))
      # A creation gives every field to its own manager.
      restored = cluster.patch(path, metadata: { managedFields: metadata['managedFields'] })
      owners(restored) == owners(object) ? restored : raise("#{path} lost its managed fields")
    end

    # The status is the controllers' to write.
    def settle(cluster, path, recorded)
      phase = recorded.dig('status', 'phase')
      Lab.await("#{path} to be #{phase}") { cluster.get(path).dig('status', 'phase') == phase }
      cluster.delete(path) if recorded['metadata']['deletionTimestamp']
    end

    def owners(object)
      object['metadata']['managedFields'].to_h { |entry| [entry.values_at('manager', 'subresource'), entry] }
    end
  end
end
