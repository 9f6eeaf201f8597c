# frozen_string_literal: true

module FaultSweep
  # One resource, changed by a process of its own under one fault.
  class Trial
    # Seconds. A stalled reply costs one whole deadline, so only there is it short.
    STALLED_DEADLINE = 15
    HUNG = 300

    attr_reader :subject, :injection, :name, :before, :problems

    def initialize(subject, injection, puppet: false)
      @subject = subject
      @injection = injection
      @puppet = puppet
      @name = "f#{SecureRandom.hex(5)}"
      @problems = []
    end

    def title
      subject.title(name)
    end

    # Yields when the fault strikes.
    def run(shell, &on_strike)
      @before = subject.state(name)
      @result = execute(@puppet ? Shell.new : shell, &on_strike)
      subject.ended(name)
      @after = subject.state(name)
      problems << 'the run never came to the fault' if injection.fault && !injection.spoiled
      problems.concat(judge(Verdict.new(self, @after)), leaks)
      problems << 'a write was repeated' if subject.server.repeats?(injection.landed)
    end

    # Takes the report of a run without faults. It must finish the job, and the one after do nothing.
    def check_later_run(report, quiet:)
      now = subject.state(name)
      found = report['error'] ? ['it failed'] : Verdict.new(self, now).of_convergence
      found << "the outcome is #{report['outcome']}" if quiet && report['outcome'] != 'unchanged'
      return if found.empty? || @later

      @later = "#{JSON.generate(report)}\n    then: #{summary(now)}"
      problems.concat(found.map { |problem| "in the #{quiet ? 'second' : 'first'} run after it, #{problem}" })
    end

    def to_s
      details = { before: summary(before), requests: injection.transcript.join("\n      "), status: @result.status,
                  output: @result.output.gsub(/\s+/, ' '), after: summary(@after), 'later run': @later }
      ["#{injection}#{' under Puppet' if @puppet}: #{problems.join('; ')}",
       *details.compact.map { |label, text| "    #{label}: #{text}" }].join("\n")
    end

    private

    def execute(shell)
      process = Queue.new
      plan = injection.plan(subject.method(:landed)) do
        yield
        Process.kill('KILL', -process.pop) if injection.fault == :kill
      end
      shell.through_proxy(subject.server, plan) do |variables|
        variables['TAUTLINE_REQUEST_TIMEOUT'] = STALLED_DEADLINE.to_s if injection.fault == Injection::STALL
        shell.capture(command(shell), variables, HUNG) { |id| process << id }
      end
    ensure
      shell.remove_home if @puppet
    end

    def command(shell)
      resources = { subject.type => { title => subject.declared(name) } }
      file = shell.write_file(@puppet ? 'site.pp' : "#{name}.json",
                              @puppet ? shell.manifest(resources) : JSON.generate(resources))
      [*(@puppet ? shell.puppet_command('apply') : [Commands.executable, 'apply']), '--detailed-exitcodes', file]
    end

    def judge(verdict)
      return verdict.of_any_run if injection.fault == :kill && @result.status.nil?
      return ['it hung or crashed'] unless [0, 2, 4, 6].include?(@result.status)

      @puppet ? verdict.of_puppet(@result.status) : verdict.of_report(@result.json.first, @result.status)
    end

    def leaks
      places = { 'the output' => @result.output, 'what is no Secret' => subject.server.exposed(injection.requests) }
      places.select { |_, text| SECRETS.any? { |secret| text.include?(secret) } }
            .map { |place, _| "a secret is in #{place}" }
    end

    def summary(state)
      JSON.generate(state.to_h.merge(whole: (state.whole == before.whole ? nil : 'changed')).compact)
    end
  end
end
