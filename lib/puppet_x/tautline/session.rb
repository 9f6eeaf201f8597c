# frozen_string_literal: true

module PuppetX
  module Tautline
    # The resources that one child process has been told of, and their IDs.
    #
    # A declaration is a hash of `type`, `title` and `attributes`, perhaps with `purge` and `partial`.
    class Session
      # @return [Child]
      attr_reader :child
      # @return [Array<Array(Integer, Integer)>] pairs of IDs, the first to be applied before the second
      attr_reader :order
      # @return [Array<Array(Integer, Integer)>] further such pairs, which give way to any other order
      attr_reader :preferred
      # @return [Array<Array(Integer, String)>] pairs of an ID and the path of a file that it needs
      attr_reader :files
      # @return [Array<Array(Integer, String)>] further such pairs, which give way to any other order
      attr_reader :preferred_files

      # @param child [Child]
      # @param declarations [Array<Hash>] each one's ID is its position
      # @param memory [Memory]
      # @raise [Puppet::Error]
      def initialize(child, declarations, memory = Memory.new)
        @child = child
        @memory = memory
        reply = child.call(:declare, resources: declarations, sensitive: memory.sensitive)
        @order, @preferred, @files, @preferred_files =
          %w[order preferred files preferred_files].map { |name| reply.fetch(name, []) }
        @known = declarations.each_with_index.to_h { |declaration, id| [key(declaration), [id, declaration]] }
      end

      # @param declaration [Hash]
      # @param noop [Boolean] whether no `set` will follow
      # @param stale [Boolean] whether something else may have changed the servers since the last request
      # @param unwritten [Hash] `unwritten_sources`, `unwritten_settings` and `settings`
      # @return [Report] what would change
      def plan(declaration, noop: false, stale: false, **unwritten)
        request(:plan, declaration, noop: noop, stale: stale, **unwritten)
      end

      # @param declaration [Hash]
      # @param refresh [Boolean] whether the resource was notified
      # @return [Report] what changed
      def set(declaration, refresh: false)
        request(:set, declaration, refresh: refresh)
      end

      private

      def request(operation, declaration, **options)
        reports = child.call(operation, id: identify(declaration), **options, **@memory.recall(key(declaration)))
        @memory.keep(key(declaration), reports.first)
        Report.new(*reports.map { |data| data.merge('error' => data['error'] && child.explain(data['error'])) })
      rescue Puppet::Error => e
        Report.failure(e.message)
      end

      # @return [Integer] the ID, once the child knows the declaration as it is now
      def identify(declaration)
        id, known = @known[key(declaration)]
        current = known ? known.merge(declaration) : declaration
        return id if current == known

        child.call(:redeclare, resource: current).tap { |given| @known[key(current)] = [given, current] }
      end

      def key(declaration)
        declaration.values_at(:type, :title).map(&:to_s)
      end
    end
  end
end
