# frozen_string_literal: true

class History
  # A history's part of the cluster.
  class World
    Seen = Struct.new(:thing, :uid, :data)

    def initialize(cluster, pool, id, home)
      @cluster = cluster
      @pool = pool
      @id = id
      @home = home
    end

    # The objects by Thing. One that is being deleted counts as gone, and so does all in such a namespace.
    def look
      objects = @pool.to_h { |thing| [thing, @cluster.get(thing.path)] }.compact
      going = objects.keys.select { |thing| objects[thing]['metadata']['deletionTimestamp'] }
      @going, staying = objects.keys.partition { |thing| going.include?(thing) || going.include?(thing.space) }
      staying.to_h { |thing| [thing, Seen.new(thing, objects[thing]['metadata']['uid'], thing.values(objects[thing]))] }
    end

    # Lets what the last look found going go, as the finalizers' controller would.
    def finish_deletions
      @going.each { |thing| release(thing) }
      Lab.await('the deletions') { @going.none? { |thing| @cluster.get(thing.path) } }
    end

    def age(things)
      things.each { |thing| Backdating.age(@cluster, thing.path) }
    end

    # The pool's namespace is left to go in its own time.
    def clear
      @pool.reverse_each { |thing| release(thing) if @cluster.delete(thing.path) }
      @cluster.delete("/api/v1/namespaces/#{@home}/configmaps")
      records = '/api/v1/namespaces/kube-system/configmaps'
      names = @cluster.get(records)['items'].map { |item| item['metadata']['name'] }
      names.grep(/#{@id}/).each { |name| @cluster.delete("#{records}/#{name}") }
    end

    private

    def release(thing)
      return unless @cluster.get(thing.path)&.dig('metadata', 'finalizers')

      @cluster.patch(thing.path, metadata: { finalizers: nil })
    end
  end
end
