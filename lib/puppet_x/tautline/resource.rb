# frozen_string_literal: true

module PuppetX
  module Tautline
    # Prepended to each type. Puppet knows a resource by its title; what its name and attributes
    # mean is for the executable to say.
    #
    # Puppet calls {Patches::Type#retrieve}, which plans. The first property that is out of sync calls
    # {#write}, which makes the whole change. From then on, the properties report what the write did.
    module Resource
      # Included in the types that act on a notification.
      module Refresh
        # @return [void]
        def refresh
          set(refresh: true) { |report| report.log(self).check }
        end
      end

      # @return [Report, nil] the plan, until the write's report takes its place
      attr_reader :report

      # @yield as Values.encode
      # @return [Hash] the declared attributes, as the executable reads them
      def declaration(&resolve)
        own = parameters.slice(*type_definition.attributes.keys).transform_values(&:rs_value)
        own[:name] = @declared_name
        @marked_sensitive.each { |name| own[name] = Values::SENSITIVE.new(own[name]) unless own[name].nil? }
        Values.encode(own, &resolve).compact
      end

      # Adds the resource's own `noop`. Unlike `--noop`, it means that no other resource may count on its change.
      # That is also so if the run's tags leave it out.
      #
      # @yield as Values.encode
      # @return [Hash]
      def declaration_with_noop(&resolve)
        declaration(&resolve).merge(Values.encode({ noop: self[:noop] || left_out? || nil }, &resolve).compact)
      end

      # @return [Boolean] whether `--tags` or `--skip_tags` will have Puppet skip it
      def left_out?
        wanted, unwanted = %i[tags skip_tags].map { |name| Puppet[name].to_s.strip.split(/\s*,\s*/) }
        return false unless catalog&.host_config?

        (wanted.any? && !tagged?(*wanted)) || (unwanted.any? && tagged?(*unwanted))
      end

      # @return [Hash] what to plan and to write, with each Deferred value resolved once for both
      def desired
        @desired ||= declaration_with_noop(&:resolve)
      end

      # @param name [Symbol] a property
      # @return [Array<Hash>, nil] the changes that it reports, or nil if it is in sync
      def changes_for(name)
        @changes && @changes[name]
      end

      # Makes the whole change, unless an earlier property has.
      #
      # @param asker [Symbol] the property that Puppet is syncing
      # @return [Report]
      def write(asker)
        return report if @written

        @written = true
        # Should the call raise, no later property may report its planned change as made.
        @changes = {}
        set { |result| @report = result }
        report.log_problems(self)
        report.log_members(self)
        # Puppet doesn't go back to a property that it has passed, and asks none after `ensure`.
        @changes = distribute(asker, value_properties.drop_while { |name| name != asker })
        report
      end

      private

      def set(refresh: false, &block)
        provider = my_provider.class.new(Run.of(catalog).session)
        provider.set(context, { title => { is: state_before, should: desired, refresh: refresh } }, &block)
      end

      def state_before
        before = report.changes.to_h { |change| [change['path'].to_sym, change['from']] }
        before.select { |name, _| parameter(name) }.merge(ensure: (before[:ensure] || self[:ensure]).to_s.to_sym)
      end

      # @return [Array<Symbol>] the properties that Puppet asks, in order, if `ensure` is in sync
      def value_properties
        deleting? ? [] : properties.select(&:should).map(&:name) - [:ensure]
      end

      # Assigns each change to the property that it belongs to. If any of those can't get an event, the one
      # that can, or else the fallback, reports all the changes.
      #
      # @param fallback [Symbol] a property that is certain to get an event
      # @param candidates [Array<Symbol>] the properties that can still get one
      # @return [Hash{Symbol => Array<Hash>}]
      def distribute(fallback, candidates)
        return {} unless report.changed?

        own = report.changes.group_by { |change| Report.attribute(change) }
        declared = own.keys & candidates
        has_choice = own.any? && !own.key?(:ensure) && (fallback == :ensure || own.key?(fallback))
        return own if has_choice && declared == own.keys

        { (has_choice && declared.one? ? declared.first : fallback) => report.changes }
      end
    end
  end
end
