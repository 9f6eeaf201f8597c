# frozen_string_literal: true

class History
  # A manifest that its author keeps editing. It has each thing once, plain or in a bundle.
  class Catalog
    # `bundle` is nil for a plain resource.
    Declaration = Struct.new(:bundle, :keys)
    EDITS = %i[add add add drop drop drop move move rekey remove_bundle].freeze
    # This lists every kind, which costs as much as several runs. But a custom resource has no other type.
    WIDE_PURGE = %w[kubernetes_object].freeze

    attr_reader :owner

    def initialize(letter, id, home, pool, random)
      @letter = letter
      @owner = letter && "#{id}-#{letter}"
      # The owners use the same names. An owner would take over an ownerless bundle of its name.
      @bundle_names = (letter ? %w[x y] : %w[v w]).map { |name| "#{id}-#{name}" }
      @home = home
      @pool = pool
      @random = random
      @declared = {}
      @bundles = []
      @absent = []
    end

    def started?
      @started
    end

    def declares?(thing)
      @declared.key?(thing)
    end

    def edit
      (@declared.empty? ? %i[add add] : Array.new(@random.rand(1..2)) { pick(EDITS) }).each { |edit| send(edit) }
      @started = true
    end

    # Leaves something to remove, and nothing that fails for want of its namespace.
    def wind_down
      @declared.select! { @random.rand(3).zero? }
      @declared.select! { |thing, _| thing.space.nil? || declares?(thing.space) }
      @absent |= (@bundles - used_bundles).select { @random.rand(3).zero? }
    end

    def run
      purge = owner ? pick([*[[]] * 4, *[typed_purge] * 7, WIDE_PURGE]) : []
      build(prune: @random.rand(5).positive?, purge: purge, served: purge.any? || @random.rand(3).zero?)
    end

    # Prunes and purges all that it can. `plain` is the things that it may hold outside its bundles.
    def thorough_run(plain)
      types = ((plain - @declared.keys).map(&:type) & WIDE_PURGE).any? ? WIDE_PURGE : typed_purge
      build(prune: true, purge: owner ? types : [], served: true)
    end

    # A bundle stays in the manifest, as absent, until its removal has succeeded.
    def note(run)
      @bundles -= run.removed_bundles.select { |bundle| run.succeeded?('tautline_bundle', bundle) }
    end

    # A member outside the pool, so that a bundle can drop all the others and still be pruned.
    def anchor(bundle)
      Thing.new('ConfigMap', "#{bundle}-anchor#{@letter}", @home)
    end

    def to_s
      @letter ? "owner #{@letter}" : 'ownerless'
    end

    private

    def build(**options)
      @bundles |= used_bundles
      @absent = (@absent & @bundles) - used_bundles
      Run.new(catalog: self, declared: @declared.dup, bundles: @bundles, removed_bundles: @absent, **options)
    end

    def typed_purge
      @pool.map(&:type).uniq - WIDE_PURGE
    end

    def used_bundles
      @declared.values.map(&:bundle).compact
    end

    def pick(choices)
      choices.sample(random: @random)
    end

    def add
      thing = pick(@pool - @declared.keys) or return
      [thing, *(thing.space if @random.rand(4).positive?)].each do |each|
        @declared[each] ||= Declaration.new(pick([nil, nil, *@bundle_names, @bundle_names.first]), keys(each))
      end
    end

    def drop
      @declared.delete(pick(@declared.keys))
    end

    def move
      thing, old = pick(@declared.to_a)
      @declared[thing] = Declaration.new(pick([nil, *@bundle_names] - [old.bundle]), old.keys) if thing
    end

    def rekey
      thing, old = pick(@declared.to_a)
      @declared[thing] = Declaration.new(old.bundle, keys(thing)) if thing
    end

    def remove_bundle
      bundle = pick(@bundles) or return
      @absent |= [bundle]
      @declared.reject! { |_, declaration| declaration.bundle == bundle }
    end

    # Without an owner they never change, so that even after a kill it is known what a take-over must declare.
    def keys(thing)
      return pick([[@letter], [@letter], ['common'], [@letter, 'common']]) if owner

      (@fixed_keys ||= {})[thing] ||= pick([%w[ownerless], %w[common], %w[ownerless common]])
    end
  end
end
