# frozen_string_literal: true

require 'set'

module PuppetX
  module Tautline
    # One catalog's resources. The executable is told of them all at once, so that it can read them
    # in batches, order them, and keep purge away from them.
    class Run
      class << self
        # @param catalog [Puppet::Resource::Catalog]
        # @return [Run]
        def of(catalog)
          @current = new(catalog) unless @current&.catalog.equal?(catalog)
          @current
        end

        # @return [void]
        def finish
          @current = nil
          Child.stop
        end
      end

      attr_reader :catalog

      def initialize(catalog)
        @catalog = catalog
        @before = {}.compare_by_identity
        @complete, @postponed, @started = Array.new(3) { Set.new.compare_by_identity }
        paths = %w[tautline.yaml kubernetes.conf].map { |name| File.join(Puppet[:confdir], name) }
        paths += ENV.values_at('TAUTLINE_CONFIG', 'KUBECONFIG').compact
        @settings = paths.map { |path| catalog.resource(:file, path) }.compact
      end

      # @return [Array<Puppet::Type>] what the resource autorequires
      def prerequisites(resource)
        @ordered = declare if @ordered.nil?
        @settings + @before.fetch(resource, [])
      end

      # Whether the resource should wait for others. Each waits once for an executable that this run
      # may install. Its autorequires then come too late for Puppet's graph, so it waits for them here.
      #
      # @return [Boolean]
      def postpone?(resource)
        waits = declare ? !@ordered && waits_for_prerequisite?(resource) : !@postponed.add?(resource).nil?
        @started << resource unless waits
        waits
      end

      # @return [Hash] the executable's report of what would change
      def plan(resource)
        declare
        unless @complete.include?(resource)
          Child.current.call(:redeclare, resource: entry(resource, resource.declaration(&:resolve)))
        end
        Child.current.call(:plan, type: resource.type, title: resource.title, noop: resource.noop? == true).first
      end

      private

      # @return [Boolean] whether the executable knows the catalog. If not, each resource reports why.
      def declare
        child = Child.current
        return !child.failure if child.equal?(@child)

        @child = child
        resources = catalog.resources.grep(Resource)
        learn_order(resources, child.call(:declare, resources: resources.map { |resource| early_entry(resource) }))
        true
      rescue Puppet::Error
        @complete.clear
        false
      end

      def learn_order(resources, result)
        pairs = result['order'].map { |first, second| resources.values_at(first, second) }
        pairs += result['files'].map { |index, path| [catalog.resource(:file, path), resources[index]] }
        pairs.each { |first, second| (@before[second] ||= []) << first if first }
      end

      # A declaration before its turn: a Deferred value may depend on resources that are yet to run.
      def early_entry(resource)
        complete = true
        attributes = resource.declaration { (complete = nil) }
        @complete << resource if complete
        entry(resource, attributes).merge(partial: !complete)
      rescue Puppet::Error
        entry(resource, {}).merge(partial: true)
      end

      def entry(resource, attributes)
        { type: resource.type, title: resource.title, attributes: attributes, purge: resource.purging? == true }
      end

      def waits_for_prerequisite?(resource)
        waiting = @before.fetch(resource, []).grep(Resource).reject { |other| @started.include?(other) }
        waiting.any? && (waiting - catalog.relationship_graph.dependents(resource)).any?
      end
    end
  end
end
