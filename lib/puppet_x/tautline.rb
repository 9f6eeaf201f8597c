# frozen_string_literal: true

require 'puppet/resource_api'

module PuppetX
  # The bridge between Puppet and the tautline executable. It carries values and knows no API.
  # Puppet Server loads it under JRuby, so it keeps to Ruby 2.6.
  module Tautline
    # Connects a type that was just registered with the Resource API to the executable.
    #
    # @param name [Symbol]
    # @param refreshable [Boolean] whether a notification does something
    # @return [void]
    def self.extend_type(name, refreshable: false)
      type = Puppet::Type.type(name)
      Patches.apply(Patches::Type, type)
      type.prepend(Resource)
      type.include(Resource::Refresh) if refreshable
      # Two resources may share a name across namespaces or targets. The executable finds real duplicates.
      type.instance_variable_set(:@isomorphic, false)
      # The block may return resources of any type, whichever one is named here.
      type.autorequire(:file) { Run.of(catalog).prerequisites(self) }

      # Strip the YARD tags, which puppet-strings needs but `puppet describe` would print.
      type.instance_variable_set(:@doc, type.doc.sub('@summary ', '').sub(/^@example.*/, 'Example:'))

      type.type_definition.attributes.each_key do |attribute|
        attribute_class = type.attrclass(attribute)
        attribute_class.prepend(attribute_class < Puppet::Property ? Patches::Property : Patches::Parameter)
        attribute_class.value_collection.extend(Patches::ValueCollection)
      end

      type.provide(:swagger) do
        desc 'Calls the tautline executable.'
        define_singleton_method(:post_resource_eval) { Run.finish }
      end
    end
  end
end

require_relative 'tautline/child'
require_relative 'tautline/event'
require_relative 'tautline/executable'
require_relative 'tautline/files'
require_relative 'tautline/memory'
require_relative 'tautline/patches'
require_relative 'tautline/progress'
require_relative 'tautline/provider'
require_relative 'tautline/report'
require_relative 'tautline/resource'
require_relative 'tautline/run'
require_relative 'tautline/session'
require_relative 'tautline/unwritten'
require_relative 'tautline/values'
require_relative 'tautline/version'
