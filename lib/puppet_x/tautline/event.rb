# frozen_string_literal: true

module PuppetX
  module Tautline
    # Extends the event of one property's change. Puppet creates an event before the write, from
    # what it expects to happen, and offers no way to say that something else did.
    module Event
      # @param text [String]
      # @param corrective [Boolean] whether the change repairs drift
      # @return [self]
      def describe(text, corrective: corrective_change)
        self.corrective_change = corrective
        # Puppet may append to it.
        @message = text.dup
        self
      end

      # @param text [String]
      # @param change [Hash, nil] the property's value before and after, if known
      # @param corrective (see #describe)
      # @return [void]
      def changed(text, change, corrective:)
        self.previous_value = change && change['from'] unless redacted
        self.desired_value = change['to'] if change
        self.name = :"#{resource[/\A\w+/].downcase}_#{verb_for(change)}" if property == 'ensure'
        conclude('success', text, corrective: corrective)
      end

      # @param error [String]
      # @return [void]
      def failed(error)
        conclude('failure', "change failed: #{error}")
      end

      # Marks a write that changed nothing. An audit is the only event that Puppet counts as neither
      # change, failure nor noop, and an event named NONE notifies no subscriber.
      #
      # @return [void]
      def unchanged
        self.name = :NONE
        conclude('audit', 'nothing was left to change', corrective: false)
      end

      private

      def verb_for(change)
        { 'present' => 'created', 'absent' => 'removed' }.fetch(change && change['to'], 'changed')
      end

      def conclude(status, text, **options)
        describe(text, **options).status = status
        @concluded = true
      end
    end
  end
end
