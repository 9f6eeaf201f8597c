# frozen_string_literal: true

module PuppetX
  module Tautline
    # Keeps a parameter's value as given. The executable checks it against the schema that the data
    # type came from, so that a wrong value fails its own resource and not the whole catalog.
    module Parameter
      def value=(value)
        @value = value
      end

      # @return [Object] the value, wrapped if the manifest marked it Sensitive
      def declared
        @sensitive ? Values::SENSITIVE.new(rs_value) : rs_value
      end
    end

    # As Parameter, and answers Puppet's questions from the executable's plan.
    module Property
      def should=(value)
        @should = [value.is_a?(Symbol) ? value.to_s : value]
      end

      # (see Parameter#declared)
      def declared
        @sensitive ? Values::SENSITIVE.new(rs_value) : rs_value
      end

      # Keeps values out of reports and out of Puppet's own state files.
      def sensitive
        super || resource.type_definition.attributes.dig(name, :sensitive) || Values.secret?(@should)
      end

      def insync?(_current)
        changes.empty? || resource.write_failed?
      end

      # The Resource API calls this to put its own `insync?` in front of the one above.
      def def_ensure_insync?; end

      # Puppet asks this to tell a corrective change from an intended one.
      def insync_values?(previously_declared, _current)
        previously_declared != @should
      end

      # Writing here, and not in `flush`, keeps Puppet from reporting a change that then fails.
      def sync
        resource.write
      end

      def is_to_s(_current) # rubocop:disable Naming/PredicateName
        side('from')
      end

      def should_to_s(_desired)
        side('to')
      end

      def change_to_s(current, desired)
        return { 'present' => 'created', 'absent' => 'removed' }.fetch(rs_value) if resource.existence_changes?

        "#{resource.replaced? ? 'replaced, changing' : 'changed'} #{is_to_s(current)} to #{should_to_s(desired)}"
      end

      # The executable has already hidden what is secret, and left the keys readable.
      def format(template, *arguments)
        template % arguments
      end

      private

      def changes
        resource.changes_to(name)
      end

      def side(key)
        whole = changes.find { |change| change['path'] == name.to_s }
        return show(whole[key]) if whole

        "{#{changes.map { |change| "#{change['path'].delete_prefix("#{name}.")} => #{show(change[key])}" }.join(', ')}}"
      end

      def show(value)
        return 'undef' if value.nil?

        value == '[redacted]' ? value : Puppet::Pops::Types::StringConverter.convert(value, '%p')
      end
    end
  end
end
