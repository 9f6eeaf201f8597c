# frozen_string_literal: true

module PuppetX
  module Tautline
    module Patches
      # A live resource, as `puppet resource` prints it.
      class ResourceShim < Puppet::ResourceApi::ResourceShim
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

        Patches.check(self, Puppet::ResourceApi::ResourceShim)
      end
    end
  end
end
