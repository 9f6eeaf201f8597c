# frozen_string_literal: true

module PuppetX
  module Tautline
    module Patches
      # Extends the allowed values of each attribute.
      module ValueCollection
        # `puppet describe` would list the patterns that the Resource API derives from the data type.
        def doc; end

        Patches.check(self, Puppet::Parameter::ValueCollection)
      end
    end
  end
end
