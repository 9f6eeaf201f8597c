# frozen_string_literal: true

module PuppetX
  module Tautline
    # The Resource API provider of every type.
    class Provider
      # @param names [Array<String>, nil] none means all
      # @param query [Hash] attributes that narrow the names or the listing
      # @return [Array<Hash{Symbol => Object}>]
      def get(context, names = nil, query = {})
        result = Child.current.call(:get, type: context.type.name, names: Values.encode(names || []), query: query)
        result['warnings'].each { |warning| context.warning(warning) }
        # A newer executable may know attributes that this module doesn't.
        result['resources'].map { |state| state.transform_keys(&:to_sym).slice(*context.type.attributes.keys) }
      end

      # Applies resources of the current run, whose declarations the executable already holds.
      #
      # @param changes [Hash{String => Hash}] by title
      # @return [Array<Hash>] the executable's reports
      def set(context, changes)
        changes.flat_map do |title, change|
          Child.current.call(:set, type: context.type.name, title: title, refresh: change.fetch(:refresh, false))
        end
      end
    end
  end
end
