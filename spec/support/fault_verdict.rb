# frozen_string_literal: true

module FaultSweep
  # Holds what a run said against what the server shows. Each public method gives a list of problems.
  class Verdict
    def initialize(trial, now)
      @subject = trial.subject
      @injection = trial.injection
      @declared = JSON.parse(JSON.generate(@subject.declared(trial.name)))
      @before = trial.before
      @now = now
      @problems = []
    end

    def of_report(report, status)
      error = report['error']
      error ? check_failure(error['kind'], report['changes']) : check_success(report['outcome'])
      expected = (error ? 4 : 0) | (error && report['changes'].empty? ? 0 : 2)
      demand(status == expected, "the exit status is #{status}, not #{expected}")
      of_any_run
    end

    def of_puppet(status)
      if status.anybits?(4)
        check_failure_is_due
        expected = @now == @before ? 4 : 6
      else
        check_declared
        expected = 2
      end
      demand(status == expected, "Puppet's exit status is #{status}, not #{expected}")
      of_any_run
    end

    def of_convergence
      check_declared
      of_any_run
    end

    def of_any_run
      demand(@now.copies <= 1, "there are #{@now.copies} of it")
      @problems
    end

    private

    def demand(condition, problem)
      @problems << problem unless condition
    end

    def fault
      @injection.fault
    end

    def check_success(outcome)
      demand(outcome == @subject.outcome, "the outcome is #{outcome}, not #{@subject.outcome}")
      check_declared
    end

    def check_declared
      demand(!@now.record, "the replacement's record is left behind")
      demand(!@now.terminating, 'it is left terminating')
      demand(@now.kept == @before.kept, 'something that had to survive is lost')
      return demand(@now.id.nil?, 'it still exists') if @subject.outcome == 'deleted'

      demand(@now.id && another? == (@subject.outcome != 'updated'), "it wasn't #{@subject.outcome}")
      check_attributes
    end

    def check_attributes
      wanted = (@before.id ? @before.attributes : {}).merge(@declared).slice(*@now.attributes.keys)
      wrong = wanted.reject { |key, value| covers?(@now.attributes[key], value) }
      demand(wrong.empty?, "#{wrong.keys.join(', ')} isn't as declared")
    end

    def check_failure(kind, changes)
      check_failure_is_due
      check_kind(kind)
      untrue = changes.reject { |change| happened?(change, kind) }
      demand(untrue.empty?, "it reports what didn't happen: #{untrue.map { |change| change['path'] }.join(', ')}")
      return if kind == 'uncertain'
      return demand(@now == @before, 'it reports no change, but the state has changed') if changes.empty?

      missing = unreported(changes.map { |change| attribute(change) })
      demand(missing.empty?, "it doesn't report: #{missing.join(', ')}")
    end

    # One lost reply is looked up and one 429 waited out. Kubernetes is also sent what didn't arrive.
    def check_failure_is_due
      survivable = [nil, :too_many, *Injection::LOST, *(Injection::PASSING if @subject.server.conditional_writes?)]
      demand(!survivable.include?(fault), 'it failed, though it could have finished')
    end

    def check_kind(kind)
      # A write that got no answer may land later, unless a repeat of it has landed and so outdated it.
      unanswered = fault == :unavailable ||
                   (%i[reset_before internal].include?(fault) && !@subject.server.conditional_writes?)
      blind = @injection.landed.any? && (Injection::OUTAGES.key?(fault) || Injection::ON_READS.include?(fault))
      demand(unanswered || blind, "the kind is 'uncertain', though the outcome was known") if kind == 'uncertain'
      return unless kind == 'unreachable'

      demand(!unanswered && @injection.landed.empty?, "the kind is 'unreachable', though a write may have landed")
    end

    def attribute(change)
      change['path'][/\A[^.\[]+/]
    end

    def happened?(change, kind)
      key = attribute(change)
      case key
      # The write that it couldn't look up may be the one that removed the record.
      when 'replacement' then change['to'] == 'interrupted' && (@now.record || (kind == 'uncertain' && another?))
      # The cluster may have finished the deletion since.
      when 'deletion' then @now.terminating || @now.id.nil?
      when 'ensure' then existence_changed?(change['to'], kind)
      else @now.attributes.key?(key) && @declared.key?(key) ? reached?(key) : another?
      end
    end

    def existence_changed?(to, kind)
      return @now.id && @before.id.nil? if to == 'present'

      @before.id && (@now.id.nil? || (kind == 'uncertain' && another?))
    end

    def unreported(reported)
      attributes = @now.attributes.keys.select { |key| @declared.key?(key) && reached?(key) }
      implied = (reported & %w[ensure replacement deletion]).any?
      events = { 'replacement' => @now.record, 'deletion' => @now.terminating && !@now.record,
                 'ensure' => @now.id.nil? != @before.id.nil? && !implied,
                 'the loss of what had to survive' => @now.kept != @before.kept && !implied }
      events.select { |_, happened| happened }.keys + (implied ? attributes & @subject.separate : attributes) - reported
    end

    def another?
      !@now.id.nil? && @now.id != @before.id
    end

    # Whether the attribute has come to be as declared.
    def reached?(key)
      covers?(@now.attributes[key], @declared[key]) && !covers?(@before.attributes[key], @declared[key])
    end

    # Servers add defaults to what is declared.
    def covers?(live, declared)
      case declared
      when Hash then live.is_a?(Hash) && declared.all? { |key, value| covers?(live[key], value) }
      when Array then live.is_a?(Array) && live.size == declared.size && live.zip(declared).all? { |it| covers?(*it) }
      else live == declared
      end
    end
  end
end
