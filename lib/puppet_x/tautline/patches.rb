# frozen_string_literal: true

module PuppetX
  module Tautline
    # Every override of a method of Puppet or the Resource API, in one file for each class. A patch's
    # public methods are all overrides. Were the original renamed, nothing would call ours, and Puppet
    # would silently do what the patch is there to prevent.
    module Patches
      # @param patch [Module]
      # @param original [Class]
      # @return [void]
      # @raise [Puppet::Error] unless the original has each method that the patch overrides
      def self.check(patch, original)
        missing = patch.public_instance_methods(false).reject { |name| original.method_defined?(name) }
        return if missing.empty?

        raise Puppet::Error,
              "Tautline can't work with Puppet #{Puppet.version} and Resource API #{Puppet::ResourceApi::VERSION}: " \
              "it overrides #{missing.sort.map { |name| "#{original}##{name}" }.join(' and ')}, which they lack. " \
              'Upgrade the module, or use a version of Puppet that its metadata.json lists'
      end

      # Checks a patch, and prepends it. A second time changes nothing.
      #
      # @param (see check)
      # @return [void]
      def self.apply(patch, original)
        check(patch, original)
        original.prepend(patch)
      end
    end
  end
end

require_relative 'patches/event'
require_relative 'patches/parameter'
require_relative 'patches/property'
require_relative 'patches/ral'
require_relative 'patches/resource_harness'
require_relative 'patches/resource_shim'
require_relative 'patches/resources'
require_relative 'patches/type'
require_relative 'patches/value_collection'
