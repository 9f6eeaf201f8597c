# frozen_string_literal: true

require 'puppet/indirector/resource/ral'

module PuppetX
  module Tautline
    module Patches
      # Prepended to the terminus through which `puppet resource` reads. Other types pass through.
      module Ral
        # Puppet would list every resource of the type to find one by name.
        def find(request)
          found = type(request)
          found < Resource ? found.new(name: resource_name(request)).to_resource : super
        end

        Patches.apply(self, Puppet::Resource::Ral)
      end
    end
  end
end
