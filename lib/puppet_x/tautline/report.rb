# frozen_string_literal: true

module PuppetX
  module Tautline
    # What the executable did to one resource, or plans to do. It holds no secret, and comes
    # with its lines for the log.
    class Report
      CHANGED = %w[created updated replaced deleted].freeze
      # Puppet takes a millisecond to log and store a notice, which is as long as a member's write.
      MOST_NOTICES = 200
      private_constant :CHANGED, :MOST_NOTICES

      # @param error [String]
      # @return [Report] of a resource that the executable could not be asked about
      def self.failure(error)
        new({ 'outcome' => 'failed', 'error' => error })
      end

      # @param change [Hash]
      # @return [Symbol] the attribute that its path starts with
      def self.attribute(change)
        change['path'][/\A[^.\[]*/].to_sym
      end

      # @return [String]
      attr_reader :outcome
      # @return [Array<Hash>] `path`, `from` and `to` of each. A failed write may have made some.
      attr_reader :changes
      # @return [String, nil]
      attr_reader :error

      # @param data [Hash] a report of the protocol, with its error as text
      # @param members [Array<Hash>] the same for each resource that this one expands into
      def initialize(data, *members)
        @outcome, @error = data.values_at('outcome', 'error')
        @changes = data.fetch('changes', [])
        @log = data.fetch('log', {})
        @members = members.map { |member| Report.new(member) }
      end

      # @return [Boolean]
      def changed?
        changes.any? || CHANGED.include?(outcome) || @members.any?(&:changed?)
      end

      # @return [self]
      # @raise [Puppet::Error] if the resource failed
      def check
        error ? raise(Puppet::Error, error) : self
      end

      # Logs all but the error, for a write that has no events to show it.
      #
      # @param logger [#notice, #warning, #err] a resource or a Resource API context
      # @return [self]
      def log(logger)
        log_problems(logger)
        log_members(logger)
        logger.notice(summary) if changed?
        self
      end

      # Logs the warnings, and one line for each member that failed.
      #
      # @param logger [#warning, #err]
      # @return [void]
      def log_problems(logger)
        lines('warnings').each { |line| logger.warning(line) }
        @members.each do |member|
          member.log_problems(logger)
          logger.err(member.labelled_error) if member.error
        end
      end

      # Logs one line for each member that changed.
      #
      # @param logger [#notice]
      # @return [void]
      def log_members(logger)
        log_lines(logger, @members.flat_map { |member| member.lines('made') })
      end

      # Logs what the events of a noop run leave out: the steps, and each member that would change.
      #
      # @param logger [#notice]
      # @return [void]
      def log_plan(logger)
        log_lines(logger, [self, *@members].flat_map { |report| report.lines('planned') })
      end

      # @param selected [Array<Hash>] all the changes, or those of one attribute
      # @param attribute [Symbol] the attribute that the log line names anyway
      # @return [String] the changes, as made
      def summary(selected = changes, attribute = :ensure)
        event(selected, attribute).fetch('made')
      end

      # @param (see #summary)
      # @return [String] the changes, as Puppet words them under noop
      def preview(selected, attribute)
        event(selected, attribute).fetch('planned')
      end

      # @param (see #summary)
      # @return [Boolean] whether any of the changes repairs drift
      def corrective?(selected, attribute)
        event(selected, attribute).fetch('corrective', false)
      end

      protected

      def lines(kind)
        @log.fetch(kind, [])
      end

      def labelled_error
        "#{@log['label']}#{error}"
      end

      private

      def log_lines(logger, lines)
        (lines.size > MOST_NOTICES ? [lines.join("\n")] : lines).each { |text| logger.notice(text) }
      end

      # The lines of `ensure` name all the changes, so they also serve a property that reports others' too.
      def event(selected, attribute)
        own = selected.map { |change| Report.attribute(change) }.uniq - [:ensure] == [attribute]
        @log.fetch('events').fetch(own ? attribute.to_s : 'ensure')
      end
    end
  end
end
