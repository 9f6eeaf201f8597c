# frozen_string_literal: true

require 'tsort'

module PuppetX
  module Tautline
    # The Resource API provider of every type.
    class Provider
      ACTIVITIES = { 'created' => :creating, 'deleted' => :deleting, 'failed' => :failing }.freeze
      private_constant :ACTIVITIES

      # Marks the block's listings as a purge's. Otherwise a purge would generate a resource for every
      # object on the server, whoever owns it.
      #
      # @param child [Child] the process to ask
      # @param noop [Boolean] whether the purge is only planned
      # @return [Object] the block's value
      def self.purging(child, noop:)
        Thread.current[:tautline_purge] = [child, noop]
        yield
      ensure
        Thread.current[:tautline_purge] = nil
      end

      # @param session [Session, nil] a catalog's session. Without one, each call of {#set} starts its own.
      def initialize(session = nil)
        @session = session
      end

      # @param context [Puppet::ResourceApi::BaseContext]
      # @param names [Array<String>, nil] none means all
      # @param query [Hash] attributes that narrow the names or the listing
      # @return [Array<Hash{Symbol => Object}>] a name that doesn't exist has `ensure: 'absent'`
      # @raise [Puppet::Error]
      def get(context, names = nil, query = {})
        arguments = { names: Values.encode(names || []), query: Values.encode(query, &:resolve) }
        purger, noop = Thread.current[:tautline_purge]
        arguments.merge!(purge: true, noop: noop) if purger
        result = (purger || Child.current).call(:get, type: context.type.name, **arguments)
        result['warnings'].each { |warning| context.warning(warning) }
        # A newer executable may know attributes that this module doesn't.
        result['resources'].map { |state| state.transform_keys(&:to_sym).slice(*context.type.attributes.keys) }
      end

      # Makes each resource what it `should` be, in the order that they need. No `should` means
      # removal. The executable reads the server again rather than trust `is`.
      #
      # Changes and failures are logged through the context, and a failure sets `context.failed?`.
      # A caller that does its own logging passes a block.
      #
      # @param context [Puppet::ResourceApi::BaseContext]
      # @param changes [Hash{String => Hash}] by title: `is`, `should`, and `refresh: true` if notified
      # @yieldparam report [Report] once for each resource
      # @return [void]
      # @raise [Puppet::Error] if the executable can't be used
      def set(context, changes)
        requests = changes.map { |title, change| [declaration(context, title, change), change[:refresh] == true] }
        each_in_order(requests) do |session, declaration, refresh|
          next yield session.set(declaration, refresh: refresh) if block_given?

          set_and_log(context, session, declaration, refresh)
        end
      end

      private

      def declaration(context, title, change)
        should = change[:should] || (change[:is] || {}).slice(:name).merge(ensure: 'absent')
        attributes = Values.encode(should, &:resolve).compact.reject { |name, _| name == 'title' }
        { type: context.type.name, title: title.to_s, attributes: attributes }
      end

      def each_in_order(requests)
        return requests.each { |request| yield(@session, *request) } if @session

        # Use a separate process, or these declarations would replace those of a catalog that is being
        # applied.
        Child.open do |child|
          session = Session.new(child, requests.map(&:first))
          sort(requests.each_index, session.order).each { |id| yield(session, *requests[id]) }
        end
      end

      def sort(ids, order)
        before = order.group_by(&:last)
        each_prerequisite = ->(id, &block) { before.fetch(id, []).map(&:first).each(&block) }
        TSort.strongly_connected_components(ids.method(:each), each_prerequisite).flatten
      end

      # The plan only chooses the heading under which the context logs what happens.
      def set_and_log(context, session, declaration, refresh)
        plan = session.plan(declaration)
        plan.log_problems(context)
        return unless plan.changed? || plan.error || refresh

        context.public_send(ACTIVITIES.fetch(plan.outcome, :updating), declaration[:title]) do
          plan.check
          session.set(declaration, refresh: refresh).log(context).check
        end
      end
    end
  end
end
