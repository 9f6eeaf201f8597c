# frozen_string_literal: true

module PuppetX
  module Tautline
    module Patches
      # Prepended to the part of Puppet that applies one resource. Other types pass through.
      module ResourceHarness
        # Puppet tells a corrective change by a property's last declared value. It stores none that is secret, and a
        # bundle has no such property. Only here can a resource reach the store, to keep a baseline instead.
        def evaluate(resource)
          store = transaction.persistence
          catalog = resource.catalog
          Run.of(catalog).memory.carry(resource, store) if resource.is_a?(Resource) && store.enabled?(catalog)
          super
        end

        Patches.apply(self, Puppet::Transaction::ResourceHarness)
      end
    end
  end
end
