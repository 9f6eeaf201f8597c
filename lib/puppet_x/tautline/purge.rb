# frozen_string_literal: true

module PuppetX
  module Tautline
    # Prepended to Puppet's `resources` type, to tell a purge's listing from that of `puppet resource`.
    # Otherwise a purge would generate a resource for every object on the server, whoever owns it.
    module Purge
      # @return [Boolean] whether the listing at hand is for a purge
      def self.listing?
        Thread.current[name] == true
      end

      def generate
        Thread.current[Purge.name] = true
        super
      ensure
        Thread.current[Purge.name] = nil
      end

      Puppet::Type.type(:resources).prepend(self)
    end
  end
end
