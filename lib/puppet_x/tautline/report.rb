# frozen_string_literal: true

module PuppetX
  module Tautline
    # What the executable did to one resource, or plans to do. It holds no secret.
    class Report
      # The word for a change to `ensure`, by its new value.
      EXISTENCE = { 'present' => 'created', 'absent' => 'removed' }.freeze
      CHANGED = %w[created updated replaced deleted].freeze
      # Control and bidirectional characters, which could drive a terminal or disguise text.
      TREACHEROUS = /[[:cntrl:]\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/.freeze
      # Puppet takes a millisecond to log and store a notice, which is as long as a member's write.
      MOST_NOTICES = 200
      private_constant :CHANGED, :TREACHEROUS, :MOST_NOTICES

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
        @ref = "#{data['type'].to_s.capitalize}[#{data['title']}]"
        @outcome, @error, @omitted = data.values_at('outcome', 'error', 'omitted')
        @changes, @steps, @warnings = %w[changes steps warnings].map { |key| data.fetch(key, []) }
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
        warnings.each { |warning| logger.warning(warning) }
        @members.each do |member|
          member.warnings.each { |warning| logger.warning("#{member.ref}: #{warning}") }
          logger.err("#{member.ref}: #{member.error}") if member.error
        end
      end

      # Logs one line for each member that changed.
      #
      # @param logger [#notice]
      # @return [void]
      def log_members(logger)
        log_lines(logger, @members.select(&:changed?).map { |member| "#{member.ref}: #{member.summary}" })
      end

      # Logs what the events of a noop run leave out: the steps, and each member that would change.
      #
      # @param logger [#notice]
      # @return [void]
      def log_plan(logger)
        members = @members.select(&:changed?).flat_map do |member|
          [*member.numbered_steps, "would be #{member.summary} (noop)"].map { |line| "#{member.ref}: #{line}" }
        end
        log_lines(logger, numbered_steps + members)
      end

      # @param selected [Array<Hash>] some of the changes
      # @param attribute [Symbol, nil] the attribute that the log line names anyway
      # @return [String] the changes, as made
      def summary(selected = changes, attribute = nil)
        fields = selected.reject { |change| change['path'] == 'ensure' }
        return verb if fields.empty? || existence_only?

        "#{verb == 'changed' ? verb : "#{verb}, changing"} #{sides(fields, attribute).join(' to ')}"
      end

      # @param (see #summary)
      # @return [String] the changes, as Puppet words them under noop
      def preview(selected, attribute)
        return "would be #{verb} (noop)" if selected.empty?

        from, to = sides(existence_only? ? [existence] : selected, attribute)
        "current_value #{from}, should be #{to}#{', by replacing it' if outcome == 'replaced'} (noop)"
      end

      protected

      attr_reader :ref, :warnings

      def numbered_steps
        @steps.map.with_index(1) { |step, number| "Step #{number}: #{step}" }
      end

      def verb
        return 'replaced' if outcome == 'replaced'

        EXISTENCE.fetch(existence && existence['to'], 'changed')
      end

      private

      def log_lines(logger, lines)
        (lines.size > MOST_NOTICES ? [lines.join("\n")] : lines).each { |text| logger.notice(text) }
      end

      def existence
        changes.find { |change| change['path'] == 'ensure' }
      end

      def existence_only?
        existence && %w[created deleted failed].include?(outcome)
      end

      # @return [Array(String, String)] the values before and after
      def sides(selected, attribute)
        paths = selected.map { |change| change['path'] }
        return selected.first.values_at('from', 'to').map { |value| show(value) } if paths == [attribute.to_s]

        prefix = "#{attribute}."
        paths.map! { |path| path.delete_prefix(prefix) } if paths.all? { |path| path.start_with?(prefix) }
        %w[from to].map do |side|
          pairs = paths.zip(selected).map { |path, change| "#{printable(path)} => #{show(change[side])}" }
          "{#{[*pairs, *("and #{@omitted} more" if @omitted)].join(', ')}}"
        end
      end

      def printable(text)
        text.gsub(TREACHEROUS) { |character| format('\u{%X}', character.ord) }
      end

      def show(value)
        return 'undef' if value.nil?

        value == '[redacted]' ? value : printable(Puppet::Pops::Types::StringConverter.convert(value, '%p'))
      end
    end
  end
end
