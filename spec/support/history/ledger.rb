# frozen_string_literal: true

class History
  # Knows who made and who declares each object, and so whether a step lost something.
  class Ledger
    # The kind of each object that rightly went.
    attr_reader :removed

    def initialize
      @entries = {}
      @removed = []
    end

    def [](object)
      @entries[object.uid] ||= Entry.new(object.thing)
    end

    def pass_week
      @entries.each_value { |entry| entry.waited = entry.holders.empty? }
    end

    # Takes in runs that were made at once, with the objects before and after. Yields each loss's kind and text.
    def enter(runs, before, after, &loss)
      before.each_value do |old|
        lapse(self[old], runs)
        new = after[old.thing]
        new&.uid == old.uid ? check_data(old, new, runs, &loss) : check_removal(old, runs, &loss)
      end
      check_presence(runs, before, after, &loss)
      after.each_value { |object| hold(self[object], runs) }
    end

    private

    # A hold ends as soon as a run starts that drops the thing, or that may take it over.
    def lapse(entry, runs)
      runs.each do |run|
        declaration = run.declared[entry.thing]
        next entry.holders.delete(run.catalog) unless declaration

        entry.take_over(declaration.keys) if run.catalog.owner
      end
    end

    def hold(entry, runs)
      runs.each do |run|
        declaration = run.declared[entry.thing] or next
        entry.declare(run.catalog, declaration)
        next unless run.completed.include?(entry.thing)

        entry.holders << run.catalog
        entry.waited = false
      end
      # Of two runs at once, the take-over may have come last.
      lapse(entry, runs)
    end

    def check_removal(old, runs)
      entry = self[old]
      kind = entry.strangers_claim || catalogs_claim(entry, runs) || (:secret_wait if too_early?(old, runs))
      return removed << old.thing.kind unless kind

      holders = entry.holders.map { |catalog| ", and #{catalog} declares it" }
      yield kind, "#{old.thing} has gone#{holders.join}"
    end

    def catalogs_claim(entry, runs)
      return :declared_by_another if (entry.holders - runs.map(&:catalog)).any?

      :declared_by_the_run if entry.holders.any? || runs.all? { |run| run.declared.key?(entry.thing) }
    end

    # Only a bundle's removal takes a Secret at once.
    def too_early?(old, runs)
      return false unless old.thing.secret? && old.data.any? && !self[old].waited

      runs.none? { |run| run.removed_bundles.any? { |bundle| self[old].places.include?([run.catalog, bundle]) } }
    end

    def check_data(old, new, runs)
      entry = self[old]
      lost = entry.foreign_data.reject { |key, value| new.data[key] == value }.keys
      lost.each { |key| entry.foreign_data.delete(key) }
      yield :strangers_key, "#{old.thing} has lost #{lost.join(', ')}" if lost.any?
      changed = (old.data.to_a - new.data.to_a).any?
      yield :secret_wait, "#{old.thing} has lost a value" if changed && unshared_secret?(entry, runs)
    end

    # A catalog may drop a key that it declared, and takes its keys out of what another still holds.
    def unshared_secret?(entry, runs)
      entry.thing.secret? && entry.catalogs.size <= 1 && runs.none? { |run| run.declared.key?(entry.thing) }
    end

    # A run that went through has its objects, even if another was removing them. But no precondition
    # ties a namespace to what is made in it, and a deletion that a finalizer holds can't be undone.
    def check_presence(runs, before, after)
      (runs.flat_map(&:completed).uniq - after.keys).each do |thing|
        next if runs.size > 1 && (thing.namespace? || thing.space || (before[thing] && self[before[thing]].finalized))

        yield :missing, "#{thing} is missing after a run that declares it"
      end
    end
  end
end
