# frozen_string_literal: true

module PuppetX
  module Tautline
    module Patches
      # Prepended to each parameter.
      module Parameter
        # The Resource API would fail the whole catalog for a wrong, Deferred or read-only value. The
        # executable checks it against the schema that the data type came from, and fails one resource.
        def value=(value)
          @value = value
        end

        Patches.check(self, Puppet::ResourceApi::Parameter)
      end
    end
  end
end
