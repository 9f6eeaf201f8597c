# frozen_string_literal: true

require_relative 'commands'

# Puts each kind of fault at every write of a change. A run without faults finds the writes, so a
# new one is covered by itself. Trial is one run, Injection its fault, and Verdict the check.
module FaultSweep
  # Runs commands side by side, each through a proxy of its own.
  class Shell
    include Commands

    # Yields the variables that point the executable at the proxy.
    def through_proxy(server, plan)
      proxy = FaultProxy.new(URI(server.url), server.ca_file, plan)
      config = write_file("#{unique}.yaml", JSON.generate(targets: { default: server.target(proxy.url) }))
      # Each request in flight costs the proxy a connection.
      yield('TAUTLINE_CONFIG' => config, 'TAUTLINE_CONCURRENCY' => '2')
    ensure
      proxy&.close
    end

    # Yields the id of the command's process group. A command that was killed has no status.
    def capture(command, variables, seconds)
      out, err = Array.new(2) { File.join(home, unique('log')) }
      id = spawn(environment.merge(variables), *command, unsetenv_others: true, chdir: home, pgroup: true,
                                                         in: File::NULL, out: out, err: err)
      waiter = Process.detach(id)
      yield id
      Process.kill('KILL', -id) unless waiter.join(seconds)
      Result.new(waiter.value.exitstatus, File.read(out), File.read(err))
    end
  end

  # Sweeps the subjects of one server. The trials of one write share a process for all that isn't
  # under a fault: setting up, converging afterwards, and the quiet run.
  class Runner
    # Processes that are yet to meet a fault. From then on, they mostly wait.
    BUSY_AT_ONCE = 6
    UNDER_PUPPET = %i[reset_after forbidden kill].freeze

    # `puppet` are those of the subjects that also meet a stall, and some faults under Puppet.
    def initialize(subjects, puppet)
      @subjects = subjects
      @puppet = puppet
      @width = subjects.first.server.batches_at_once
      @shell = Shell.new.tap(&:environment)
      @busy = SizedQueue.new(BUSY_AT_ONCE)
    end

    # The trials of each subject.
    def run
      clean = @subjects.map { |subject| Trial.new(subject, Injection.new) }
      side_by_side(clean, @width) { |trial| run_batch([trial]) }
      batches = clean.flat_map { |trial| batches_after(trial) }
      side_by_side(batches, @width) { |batch| run_batch(batch) }
      (clean + batches.flatten).group_by(&:subject)
    ensure
      @shell.remove_home
    end

    private

    def batches_after(clean)
      subject = clean.subject
      writes = clean.injection.landed.size
      batches = Array.new(writes) do |write|
        Injection.faults_at(write, writes).map { |fault| Trial.new(subject, Injection.new(fault, after_writes: write)) }
      end
      return [] if batches.empty?

      batches.first.concat(read_trials(clean))
      batches.last.concat(slow_trials(subject, batches.size - 1)) if @puppet.include?(subject)
      batches
    end

    # The last reads, as they are the subject's own. Subjects differ in which fault meets which.
    def read_trials(clean)
      faults = Injection::ON_READS.rotate(@subjects.index(clean.subject))
      faults.zip(clean.injection.read_places.reverse.cycle).map do |fault, place|
        Trial.new(clean.subject, Injection.new(fault, **place))
      end
    end

    def slow_trials(subject, writes)
      [Injection::STALL, *UNDER_PUPPET].map do |fault|
        Trial.new(subject, Injection.new(fault, after_writes: writes), puppet: fault != Injection::STALL)
      end
    end

    def run_batch(trials)
      prepare(trials.first.subject, trials.map(&:name))
      side_by_side(trials, trials.size) { |trial| while_busy { |done| trial.run(@shell, &done) } }
      converge(trials, quiet: false)
      writes = converge(trials, quiet: true).select(&:write?).map { |request| "#{request.verb} #{request.path}" }
      trials.first.problems << "its batch's second run wrote: #{writes.join(', ')}" if writes.any?
      trials.each { |trial| trial.subject.discard(trial.name) }
    end

    def prepare(subject, names)
      names.each { |name| subject.surround(name) }
      initial = names.to_h { |name| [name, subject.initial(name)] }.compact
      failures = initial.any? ? apply(subject, initial).select { |report| report['error'] } : []
      raise "can't set up #{subject.type} for #{subject.move}: #{failures.first}" if failures.any?

      side_by_side(names, names.size) { |name| subject.settle(name) }
    end

    # Returns the run's requests.
    def converge(trials, quiet:)
      subject = trials.first.subject
      requests = []
      reports = apply(subject, trials.to_h { |trial| [trial.name, subject.declared(trial.name)] }, requests)
      trials.zip(reports) { |trial, report| trial.check_later_run(report, quiet: quiet) }
      requests
    end

    def apply(subject, attributes, requests = [])
      resources = { subject.type => attributes.transform_keys { |name| subject.title(name) } }
      @shell.through_proxy(subject.server, ->(request, _) { nil.tap { requests << request } }) do |variables|
        result = while_busy { @shell.tautline_apply(resources, '--concurrency', '7', env: variables) }
        raise "a secret is in the output: #{result.output}" if SECRETS.any? { |it| result.output.include?(it) }

        result.stdout.empty? ? raise(result.stderr) : result.json
      end
    end

    # Yields a proc that gives the place up early.
    def while_busy
      @busy << (held = true)
      done = -> { held &&= !@busy.pop }
      yield done
    ensure
      done&.call
    end

    def side_by_side(items, width, &block)
      queue = items.each_with_object(Queue.new) { |item, all| all << item }.close
      workers = Array.new(width) { Thread.new { work(queue, &block) } }
      errors = workers.map(&:value).compact
      raise errors.first if errors.any?
    end

    # Returns its error, so that no other worker is cut off with a process running.
    def work(queue)
      while (item = queue.pop) do yield item end
    rescue StandardError => e
      queue.clear
      e
    end
  end
end

# Takes `{Subject class => moves}`, and the class and move to try under Puppet. The including group
# sets @server before its examples. They share one sweep, since most of its time is spent waiting.
RSpec.shared_examples 'a back end under faults' do |moves, under_puppet|
  before(:context) do
    wanted = RSpec.world.filtered_examples[self.class].map { |example| example.metadata[:sweep] }
    @subjects = wanted.to_h { |kind, move| [[kind, move], kind.new(@server, move)] }
    @trials = FaultSweep::Runner.new(@subjects.values, @subjects.values_at(under_puppet)).run
  end

  moves.each do |kind, names|
    names.each do |move|
      it "loses, doubles and misreports nothing: #{kind.name.split('::').last}, #{move}", sweep: [kind, move] do
        trials = @trials.fetch(@subjects.fetch([kind, move]))
        failed = trials.select { |trial| trial.problems.any? }
        expect(failed).to be_empty, "#{failed.size} of #{trials.size} cases failed:\n\n#{failed.join("\n\n")}"
        expect(trials.map { |trial| trial.injection.fault }).to include(*FaultSweep::Injection::ON_WRITES)
      end
    end
  end
end
