# frozen_string_literal: true

class History
  # Of the objects that are left once all have pruned and purged, those that should have gone.
  # Where the rules leave room for doubt, an object may stay.
  class Leftovers
    def initialize(entries)
      @entries = entries
    end

    def to_a
      @entries.select { |entry| unneeded?(entry) && !refusable?(entry) && (entry.catalogs & held_back).empty? }
    end

    private

    def unneeded?(entry)
      !entry.strangers_claim && !entry.held_for_good? && entry.catalogs.none? { |each| each.declares?(entry.thing) }
    end

    # One refusal holds back its whole set, and what is ordered after that. So nothing is asked of such a catalog.
    def held_back
      @held_back ||= @entries.select { |entry| refusable?(entry) }.flat_map do |entry|
        entry.catalogs.reject { |catalog| catalog.declares?(entry.thing) }
      end
    end

    # What is the stranger's, or kept, is let go rather than refused.
    def refusable?(entry)
      return false if entry.foreign || entry.kept

      entry.strangers_claim || contents(entry).any? { |inner| !goes_along?(inner, entry) }
    end

    def contents(entry)
      @entries.select { |inner| inner.thing.space == entry.thing }
    end

    def goes_along?(inner, namespace)
      unneeded?(inner) && (inner.places | namespace.places).size == 1
    end
  end
end
