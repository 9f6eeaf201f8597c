# frozen_string_literal: true

module PuppetX
  module Tautline
    module Patches
      # Extends the event of one property's change, so that what {Tautline::Event} says of it stands.
      module Event
        # Ignores Puppet's message, which holds the planned values and perhaps secrets.
        def message=(_text); end

        # Puppet would ask the property about its last declared value. The executable has compared more than that.
        def calculate_corrective_change(_last_value); end

        # Keeps the status of a write that failed or changed nothing. Puppet would call it a success.
        def status=(status)
          super unless @concluded
        end

        Patches.check(self, Puppet::Transaction::Event)
      end
    end
  end
end
