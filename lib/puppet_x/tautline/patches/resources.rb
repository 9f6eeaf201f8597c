# frozen_string_literal: true

module PuppetX
  module Tautline
    module Patches
      # Prepended to Puppet's `resources` type. A purge of any other module's type passes through.
      module Resources
        # Puppet lists before it applies anything, and exits 0 if that fails. This run may yet install
        # the executable or write its settings, so {#retrieve} decides whether the purge has failed.
        def generate
          return super unless purge? && resource_type < Resource

          begin
            Provider.purging(Child.current, noop: noop? == true) { super }
          rescue StandardError => e
            debug("The listing failed, and will be tried again: #{e.message}")
            @unlisted = true
            []
          end
        end

        # Waits for the executable and its settings, if the listing failed.
        def autorequire(*)
          return super unless @unlisted

          super + [Puppet::Relationship.new(Run.of(catalog).postpone(self), self)]
        end

        # Lists again, in a new process that reads the settings as they are now. It is too late to purge:
        # the guards and the order of this run were settled without what it finds.
        def retrieve
          return super unless @unlisted

          begin
            Child.open { |child| Provider.purging(child, noop: true) { resource_type.instances } }
          rescue StandardError => e
            raise Puppet::Error, "Nothing was purged: #{e.message}"
          end
          notice('The listing failed at the start of this run and works now, so the purge begins with the next run')
          super
        end

        Patches.apply(self, Puppet::Type.type(:resources))
      end
    end
  end
end
