# frozen_string_literal: true

# What a released version stored, as recorded in its folder under spec/fixtures/release.
class Release
  SERVER_MADE = %w[uid resourceVersion creationTimestamp generation deletionTimestamp deletionGracePeriodSeconds].freeze

  def initialize(version)
    @folder = File.expand_path("../fixtures/release/#{version}", __dir__)
  end

  def path(name)
    File.join(@folder, name)
  end

  def read(name)
    File.read(path(name))
  end

  def json(name)
    JSON.parse(read(name))
  end

  # Puts those of a file's objects on the server that it lacks. The server picks new uids, so each
  # object comes after those that it refers to, and its references are rewritten.
  def restore(cluster, file)
    uids = {}
    objects = json(file).each do |path, recorded|
      object = with_uids(recorded, uids)
      uids[recorded.dig('metadata', 'uid')] = (cluster.get(path) || create(cluster, path, object))['metadata']['uid']
    end
    objects.each { |path, recorded| settle(cluster, path, recorded) }
  end

  # Ceph picks new IDs too, and a record counts only on the image whose ID it has.
  def restore_images(ceph, file)
    json(file).each do |image, recorded|
      ceph.rbd('create', "--size=#{recorded['info']['size']}B", image)
      id = ceph.query('info', image)['id']
      recorded['metadata'].each do |key, value|
        ceph.rbd('image-meta', 'set', image, key, value.sub(recorded['info']['id'], id))
      end
    end
  end

  private

  def with_uids(recorded, uids)
    rewrite = ->(text) { text.gsub(Regexp.union(uids.keys), uids) }
    JSON.parse(rewrite.call(JSON.generate(recorded))).tap do |object|
      next unless object['kind'] == 'Secret'

      object['data']&.transform_values! { |value| [rewrite.call(value.unpack1('m'))].pack('m0') }
    end
  end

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
