# frozen_string_literal: true

require 'set'

class History
  # What the story says of one object. None of it is read from Tautline's marks.
  class Entry
    attr_reader :thing
    # The stranger's doing: it made the object, marked it to keep, or put a finalizer on it.
    attr_accessor :foreign, :kept, :finalized
    # The stranger's keys and values.
    attr_reader :foreign_data
    # The catalogs that certainly hold it: a run went through, and none has dropped it since.
    attr_reader :holders
    # Each catalog and bundle that may ever have held it, as even a killed run may have got that far.
    attr_reader :places
    # Whether a week has passed in which nobody held it.
    attr_accessor :waited

    def initialize(thing)
      @thing = thing
      @foreign_data = {}
      @holders = Set.new
      @places = []
    end

    def declare(catalog, declaration)
      places << [catalog, declaration.bundle]
      return if catalog.owner

      @ownerless_keys = declaration.keys
      @held_for_good = true if declaration.bundle.nil? || @taken_over
    end

    # An owner may take it from the ownerless catalog, by declaring all that that does.
    def take_over(keys)
      return unless @ownerless_keys && (@ownerless_keys - keys).empty?

      holders.select!(&:owner)
      @taken_over = true
    end

    def catalogs
      places.map(&:first).uniq
    end

    # On a built-in kind, a finalizer only delays.
    def operated?
      finalized && thing.kind == 'Widget'
    end

    # Why it must stay for the stranger's sake, if it must.
    def strangers_claim
      { strangers_object: foreign, kept: kept, finalizer: operated?, strangers_key: foreign_data.any? }
        .find { |_, applies| applies }&.first
    end

    # Nothing ends an ownerless catalog's plain hold, nor one that it takes again after a take-over.
    def held_for_good?
      @held_for_good
    end
  end
end
