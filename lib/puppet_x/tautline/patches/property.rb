# frozen_string_literal: true

module PuppetX
  module Tautline
    module Patches
      # Prepended to each property. It answers Puppet's questions from the executable's latest report.
      module Property
        # Leaves validation to the executable, as {Parameter#value=} does.
        def should=(value)
          @should = [value.is_a?(Symbol) ? value.to_s : value]
        end

        # Only the executable knows how the server respells, reorders and defaults a value.
        def insync?(_current)
          changes.nil?
        end

        # The Resource API calls this to override `insync?` for `ensure`. Ours must stay, because `ensure`
        # also reports the changes that belong to no declared property.
        def def_ensure_insync?; end

        # Puppet would print both whole values, or hide even the keys of a secret one. The executable
        # names the fields that differ, and has already hidden what is secret.
        def event(*)
          return super unless changes

          text = noop ? resource.report.preview(changes, name) : 'the change was interrupted'
          @event = super.extend(Event, Tautline::Event).describe(text, corrective: corrective?)
        end

        # Writes here, because the Resource API's `flush` comes after Puppet has logged the changes as made.
        def sync
          report = resource.write(name)
          return @event.changed(report.summary(changes, name), own_change, corrective: corrective?) if changes

          report.error ? @event.failed(report.error) : @event.unchanged
        end

        private

        # @return [Array<Hash>, nil] the changes that this property reports, or nil if it is in sync
        def changes
          resource.changes_for(name)
        end

        def corrective?
          resource.report.corrective?(changes, name)
        end

        # @return [Hash, nil] the change to its whole value, if that may be recorded
        def own_change
          changes.find { |change| change['path'] == name.to_s } unless sensitive
        end

        Patches.check(self, Puppet::ResourceApi::Property)
      end
    end
  end
end
