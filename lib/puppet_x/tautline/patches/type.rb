# frozen_string_literal: true

module PuppetX
  module Tautline
    module Patches
      # Prepended to each type, beside {Resource}. The Resource API defines these methods anew for each
      # type, so they are checked as each is loaded.
      module Type
        # The Resource API would replace the title with the name, and lose tags, file and line.
        def initialize(source)
          declared = source if source.is_a?(Puppet::Resource)
          super(declared ? declared.to_hash.merge(name: declared.title, catalog: declared.catalog) : source)
          @marked_sensitive = declared ? declared.sensitive_parameters : []
          adopt(declared) if declared
          # `audit` adds its properties without a value, and Puppet then gives them no default.
          self[:ensure] = 'present' if parameter(:ensure) && self[:ensure].nil?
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
          Puppet::Resource.new(self.class, title, parameters: state_before.merge(audited))
        end

        # The Resource API would write a second time. Puppet calls this once it has recorded the
        # changes, which is the moment to report a failure that came after them.
        def flush
          report&.check
        end

        # Reads the whole resource, where the Resource API would use {#retrieve}, which shows only what
        # differs. Raises after a failed change, or `puppet resource` would exit 0.
        #
        # @return [ResourceShim]
        def to_resource
          raise Puppet::Error, "#{ref} failed" if report&.error

          # If the resource came from a listing, the Resource API has cached its state.
          state = @rsapi_current_state || my_provider.get(context, [title], declaration(&:resolve)).first
          ResourceShim.new(self, state)
        end

        private

        # A plan shows only what is to change. Puppet stores and logs these values, so none is a secret.
        def audited
          names = Array(self[:audit]).map(&:to_sym).select { |name| property(name) && !property(name).sensitive }
          return {} if names.empty?

          my_provider.get(context, [title], declaration(&:resolve)).first.slice(*names - [:ensure])
        end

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
      end
    end
  end
end
