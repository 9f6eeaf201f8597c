# frozen_string_literal: true

require 'puppet/indirector/resource/ral'

module PuppetX
  module Tautline
    # A live resource, as `puppet resource` prints it.
    class Export < Puppet::ResourceApi::ResourceShim
      # Prepended to the terminus through which `puppet resource` reads. Other types pass through.
      module Lookup
        # Puppet would list every resource of the type to find one by name.
        def find(request)
          found = type(request)
          found < Resource ? found.new(name: resource_name(request)).to_resource : super
        end

        Puppet::Resource::Ral.prepend(self)
      end

      # @param resource [Puppet::Type]
      # @param state [Hash{Symbol => Object}] as {Provider#get} returns it
      def initialize(resource, state)
        type = resource.type_definition
        super(state.merge(title: resource.title), type.name, type.namevars, type.attributes, resource.catalog)
        @state = state
      end

      # The Resource API comments out only the first line of a read-only hash, which doesn't parse.
      def to_manifest
        Child.current.call(:render, type: typename, state: @state).chomp
      end

      # The Resource API returns a string, so `--to_yaml` fails on two resources and garbles one.
      def to_hiera_hash
        { title => values.slice(*filtered_keys).transform_keys(&:to_s) }
      end
    end
  end
end
