# frozen_string_literal: true

module PuppetX
  module Tautline
    # Prepended to each type. Puppet knows a resource by its title; what its name and attributes
    # mean is for the executable to say.
    #
    # Puppet calls {#retrieve}, which plans. The first property that is out of sync calls {#write},
    # which makes the whole change. From then on, the properties report what the write did.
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

      # The Resource API would replace the title with the name, and lose tags, file and line.
      def initialize(source)
        declared = source if source.is_a?(Puppet::Resource)
        super(declared ? declared.to_hash.merge(name: declared.title, catalog: declared.catalog) : source)
        @marked_sensitive = declared ? declared.sensitive_parameters : []
        adopt(declared) if declared
        properties.each { |property| property.sensitive = true if secret?(property) }
      end

      # The Resource API would read each resource on its own and by name alone, and log its secrets.
      #
      # @return [Puppet::Resource] as much of the live state as the plan shows
      def retrieve
        @written = false
        @desired = nil
        @report = Run.of(catalog).plan(self)
        report.log_problems(self)
        report.log_plan(self) if noop?
        report.check
        @changes = distribute(:ensure, value_properties)
        Puppet::Resource.new(self.class, title, parameters: state_before)
      end

      # The Resource API would write a second time. Puppet calls this once it has recorded the
      # changes, which is the moment to report a failure that came after them.
      def flush
        report&.check
      end

      # Reads the whole resource, where the Resource API would use {#retrieve}, which shows only what
      # differs. Raises after a failed change, or `puppet resource` would exit 0.
      #
      # @return [Export]
      def to_resource
        raise Puppet::Error, "#{ref} failed" if report&.error

        # If the resource came from a listing, the Resource API has cached its state.
        Export.new(self, @rsapi_current_state || my_provider.get(context, [title], declaration(&:resolve)).first)
      end

      # @yield as Values.encode
      # @return [Hash] the declared attributes, as the executable reads them
      def declaration(&resolve)
        own = parameters.slice(*type_definition.attributes.keys).transform_values(&:rs_value)
        own[:name] = @declared_name
        @marked_sensitive.each { |name| own[name] = Values::SENSITIVE.new(own[name]) unless own[name].nil? }
        Values.encode(own, &resolve).compact
      end

      # Adds the resource's own `noop`. Unlike `--noop`, it means that no run will make the change.
      #
      # @yield as Values.encode
      # @return [Hash]
      def declaration_with_noop(&resolve)
        declaration(&resolve).merge(Values.encode({ noop: self[:noop] || nil }, &resolve).compact)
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

      def adopt(declared)
        @declared_name = declared[:name]
        merge_tags_from(declared)
        %i[file line exported virtual].each { |field| public_send("#{field}=", declared.public_send(field)) }
      end

      # Puppet keeps the values of a sensitive property out of its reports and state files.
      def secret?(property)
        @marked_sensitive.include?(property.name) || type_definition.attributes.dig(property.name, :sensitive) ||
          Values.secret?(property.rs_value)
      end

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

      # Assigns each change to the property that it belongs to. If any of those can't get an event, the
      # fallback reports all the changes.
      #
      # @param fallback [Symbol] a property that is certain to get an event
      # @param candidates [Array<Symbol>] the properties that can still get one
      # @return [Hash{Symbol => Array<Hash>}]
      def distribute(fallback, candidates)
        return {} unless report.changed?

        own = report.changes.group_by { |change| Report.attribute(change) }
        fits = own.any? && (own.keys - candidates).empty? && (fallback == :ensure || own.key?(fallback))
        fits ? own : { fallback => report.changes }
      end
    end
  end
end
