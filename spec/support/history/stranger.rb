# frozen_string_literal: true

class History
  # Someone who uses the cluster without Tautline, and tells the ledger what is theirs.
  class Stranger
    KEEP_MARKS = [%w[helm.sh/resource-policy keep], %w[helm.sh/resource-policy Keep],
                  %w[argocd.argoproj.io/sync-options Prune=false,Delete=false],
                  %w[kustomize.toolkit.fluxcd.io/prune disabled]].freeze

    def initialize(cluster, pool, ledger, random)
      @cluster = cluster
      @pool = pool
      @ledger = ledger
      @random = random
    end

    # Does one thing, and says what.
    def act(seen)
      thing = pick(@pool.select { |each| each.space.nil? || seen[each.space] })
      return create(thing) unless seen[thing]

      # A namespace's labels are metadata, whose loss is none.
      send(thing.namespace? ? :keep : pick(%i[add_key add_key keep finalize]), thing, @ledger[seen[thing]])
    end

    private

    def pick(choices)
      choices.sample(random: @random)
    end

    def create(thing)
      document = thing.document(%w[theirs])
      manager = pick(thing.namespace? ? %w[stranger] : %w[stranger kubectl-client-side-apply])
      applied = { 'kubectl.kubernetes.io/last-applied-configuration' => JSON.generate(document) }
      document['metadata']['annotations'] = applied unless manager == 'stranger'
      object = @cluster.create("#{File.dirname(thing.path)}?fieldManager=#{manager}", document)
      entry = @ledger[World::Seen.new(thing, object['metadata']['uid'])]
      entry.foreign = true
      entry.foreign_data.merge!(thing.values(document)) unless thing.namespace?
      "creates #{thing} as #{manager}"
    end

    def add_key(thing, entry)
      patch(thing, thing.fields(%w[added]))
      entry.foreign_data.merge!(thing.values(thing.fields(%w[added])))
      "adds a key to #{thing}"
    end

    def keep(thing, entry)
      mark = pick(KEEP_MARKS)
      patch(thing, metadata: { annotations: [mark].to_h })
      entry.kept = true
      "marks #{thing} with #{mark.join(': ')}"
    end

    def finalize(thing, entry)
      patch(thing, metadata: { finalizers: ['example.com/operator'] })
      entry.finalized = true
      "puts a finalizer on #{thing}"
    end

    def patch(thing, change)
      @cluster.patch("#{thing.path}?fieldManager=stranger", change)
    end
  end
end
