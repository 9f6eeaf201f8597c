# frozen_string_literal: true

module PuppetX
  module Tautline
    # What Puppet has evaluated so far. It gives a resource no view of its transaction. But the
    # transaction's report is a log destination, and gains each status in the order of evaluation.
    class Progress
      def initialize
        @seen = 0
      end

      # @return [Array<Puppet::Resource::Status>, nil] those since the last call, or nil outside a transaction
      def advance
        @report = Puppet::Util::Log.destinations.keys.grep(Puppet::Transaction::Report).last
        return unless @report

        recent = @report.resource_statuses.values.drop(@seen)
        # The last one is still being evaluated, so it is read again.
        @seen += recent.size - 1 if recent.any?
        recent
      end

      # @param resource [Puppet::Type]
      # @return [Puppet::Resource::Status, nil] nil until its turn
      def status(resource)
        @report && @report.resource_statuses[resource.ref]
      end

      # @param resource [Puppet::Type]
      # @return [Boolean] whether it has logged an error, which its status need not show
      def error_from?(resource)
        @report.logs.any? { |entry| entry.level == :err && entry.source == resource.path }
      end
    end
  end
end
