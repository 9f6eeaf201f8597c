# frozen_string_literal: true

module PuppetX
  module Tautline
    # Prepended to Puppet's `resources` type. Puppet lists a type in the same way for purge as for
    # `puppet resource`, and would make a resource of every object that anyone has.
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
