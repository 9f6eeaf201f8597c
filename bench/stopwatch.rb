# frozen_string_literal: true

# Times commands, and counts their requests in the API server's audit log.
class Stopwatch
  Sample = Struct.new(:seconds, :requests, :megabytes) do
    def to_s
      format('%<seconds>.3f s, %<requests>d requests, %<megabytes>d MB', to_h)
    end
  end

  # @param lab [String] the folder that holds the cluster and scratch files
  def initialize(lab)
    @audit_log = File.join(lab, 'kube/audit.log')
    @log = File.join(lab, 'output')
    @memory = File.join(lab, 'memory')
  end

  # @param status [Integer] the exit status that proves the command did what was meant
  # @return [Sample]
  def run(*command, status: 0)
    logged = File.size(@audit_log)
    start = Process.clock_gettime(Process::CLOCK_MONOTONIC)
    system('time', '--quiet', '-f', '%M', '-o', @memory, *command, %i[out err] => @log)
    seconds = Process.clock_gettime(Process::CLOCK_MONOTONIC) - start
    raise "#{command.join(' ')}: #{File.read(@log)[0, 2000]}" unless Process.last_status.exitstatus == status

    sleep 0.1
    Sample.new(seconds, File.binread(@audit_log, nil, logged).count("\n"), File.read(@memory).to_i / 1024)
  end

  # Runs the contenders in turn, so that a slow spell hits them alike, and prints each one's median.
  #
  # @param contenders [Hash{String => Proc}] each returns a Sample
  # @return [Array<Sample>]
  def compare(title, contenders, rounds: 5)
    samples = Array.new(rounds) { contenders.values.map(&:call) }.transpose
    medians = samples.map { |runs| runs.sort_by(&:seconds)[rounds / 2] }
    puts title
    contenders.keys.zip(medians) { |name, median| puts "  #{name.ljust(10)} #{median}" }
    puts format('  ratio      %.2f', medians[0].seconds / medians[1].seconds) if medians.size == 2
    medians
  end
end
