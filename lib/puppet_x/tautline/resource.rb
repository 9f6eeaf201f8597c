# frozen_string_literal: true

module PuppetX
  module Tautline
    # Prepended to each type. Puppet knows a resource by its title; what its name and attributes
    # mean is for the executable to say.
    module Resource
      # Prepended to each type's class.
      module Listing
        # `puppet resource TYPE NAME` would list everything just to find one.
        def instances
          asker = caller_locations(1, 1).first
          asker.base_label == 'find' && asker.path.end_with?('resource/ral.rb') ? [] : super
        end
      end

      # Included in the types that act on a notification.
      module Refresh
        def refresh
          accept(my_provider.set(context, title => { refresh: true }).first)
        end
      end

      # The Resource API would replace the title with the name, and lose tags, file and line.
      def initialize(source)
        declared = source if source.is_a?(Puppet::Resource)
        super(declared ? declared.to_hash.merge(name: declared.title, catalog: declared.catalog) : source)
        adopt(declared) if declared
      end

      # @yield as Values.encode
      # @return [Hash] the declared attributes, as the executable reads them
      def declaration(&resolve)
        own = parameters.select { |name, _| type_definition.attributes.key?(name) }
        Values.encode(own.transform_values(&:declared).merge(name: @declared_name), &resolve).compact
      end

      def autorequire(rel_catalog = nil)
        super + Run.of(rel_catalog || catalog).prerequisites(self).map { |other| Puppet::Relationship.new(other, self) }
      end

      def suitable?
        !Run.of(catalog).postpone?(self)
      end

      # Plans, and returns as much of the live state as Puppet's report needs.
      def retrieve
        @plan = accept(Run.of(catalog).plan(self))
        @plan.fetch('steps', []).each.with_index(1) { |step, number| notice("Step #{number}: #{step}") } if noop?
        changed = @plan['changes'].to_h { |change| [change['path'].to_sym, change['from']] }
        state = changed.select { |name, _| parameter(name) }.merge(ensure: (changed[:ensure] || self[:ensure]).to_sym)
        Puppet::Resource.new(self.class, title, parameters: state)
      end

      # @param name [Symbol] a property
      # @return [Array<Hash>] its planned changes
      def changes_to(name)
        changes = @plan ? @plan['changes'] : []
        attribute = ->(change) { change['path'][/\A[^.\[]*/].to_sym }
        return changes.select { |change| attribute.call(change) == name } unless name == :ensure

        # Once `ensure` is out of sync Puppet asks no other property, so it speaks for all.
        changes.all? { |change| attribute.call(change) != :ensure && property(attribute.call(change)) } ? [] : changes
      end

      def existence_changes?
        %w[created deleted].include?(@plan['outcome'])
      end

      def replaced?
        @plan['outcome'] == 'replaced'
      end

      def write_failed?
        @written == false
      end

      # Makes the whole planned change, when the first property asks for its part.
      #
      # @return [void]
      def write
        return if @written

        @written = false
        accept(my_provider.set(context, title => {}).first)
        @written = true
      end

      def flush; end

      def cache_current_state(state)
        @listed = state
      end

      # What `puppet resource` prints. The Resource API's own manifest breaks on a read-only hash,
      # and its YAML is one string.
      def to_resource
        raise Puppet::Error, "#{ref} failed" if @failed || write_failed?

        state = @listed || my_provider.get(context, [title], declaration(&:resolve)).first
        shim = to_resource_shim(Puppet::Resource.new(self.class, title, parameters: state))
        shim.define_singleton_method(:to_manifest) { Child.current.call(:render, type: typename, state: state).chomp }
        shim.define_singleton_method(:to_hiera_hash) do
          { title => filtered_keys.to_h do |key|
                       [key.to_s, values[key]]
                     end }
        end
        shim
      end

      private

      def adopt(declared)
        @declared_name = declared[:name]
        declared.sensitive_parameters.each { |name| parameter(name)&.sensitive = true }
        merge_tags_from(declared)
        %i[file line exported virtual].each { |field| public_send("#{field}=", declared.public_send(field)) }
      end

      def accept(report)
        report.fetch('warnings', []).each { |message| warning(message) }
        @failed = report.key?('error')
        @failed ? raise(Puppet::Error, Child.current.explain(report['error'])) : report
      end
    end
  end
end
