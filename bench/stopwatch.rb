# frozen_string_literal: true

# Times commands, and prints how they compare.
class Stopwatch
  # `silence` is the longest time without output, in seconds.
  Sample = Struct.new(:seconds, :cpu, :megabytes, :silence, :output, :requests) do
    def to_s
      format('%<seconds>.3f s, %<requests>d requests, %<cpu>.2f CPU s, %<megabytes>d MB', to_h)
    end

    # Two commands, one after the other.
    def +(other)
      Sample.new(seconds + other.seconds, cpu + other.cpu, [megabytes, other.megabytes].max, nil, nil,
                 requests + other.requests)
    end
  end

  # @param memory [String] a scratch file
  def initialize(memory)
    @memory = memory
  end

  # @param status [Integer] the exit status that proves the command did what was meant
  # @return [Sample] without its requests
  def run(environment, *command, status: 0, input: File::NULL)
    cpu = children_cpu
    times = [now]
    output = +''
    timed = ['time', '--quiet', '-f', '%M', '-o', @memory, *command]
    IO.popen(environment, timed, unsetenv_others: true, in: input, err: %i[child out]) do |pipe|
      until pipe.eof?
        output << pipe.readpartial(1 << 20)
        times << now
      end
    end
    times << now
    raise "#{command.join(' ')}: #{output[0, 2000]}" unless Process.last_status.exitstatus == status

    silence = times.each_cons(2).map { |from, to| to - from }.max
    Sample.new(times.last - times.first, children_cpu - cpu, File.read(@memory).to_i / 1024, silence, output)
  end

  # Runs the contenders in turn, so that a slow spell hits them alike. Prints each one's median, and how
  # many times as long the first took.
  #
  # @param contenders [Hash{String => Proc}] each returns a Sample
  # @return [Array<Sample>]
  def compare(title, contenders, rounds: 5)
    samples = Array.new(rounds) { contenders.values.map(&:call) }.transpose
    medians = samples.map { |runs| runs.sort_by(&:seconds)[rounds / 2] }
    puts title
    contenders.keys.zip(medians) do |name, median|
      ratio = format(', ratio %.2f', medians.first.seconds / median.seconds) unless median.equal?(medians.first)
      puts "  #{name.ljust(24)} #{median}#{ratio}"
    end
    medians
  end

  # Prints what some work costs, and how that grows with ten times the resources.
  #
  # @yieldparam count [Integer]
  # @yieldparam round [Integer]
  # @yieldreturn [Hash{String => Sample}] by the name of the work
  def grow(count, &work)
    few = medians(count, &work)
    medians(count * 10, &work).each do |title, large|
      small = few.fetch(title)
      puts title, "  #{count.to_s.ljust(24)} #{small}", "  #{(count * 10).to_s.ljust(24)} #{large}"
      puts format('  %<cpu>.1f times the CPU, %<memory>.1f times the memory, %<requests>.1f times the requests',
                  cpu: large.cpu / small.cpu, memory: large.megabytes.fdiv(small.megabytes),
                  requests: large.requests.fdiv(small.requests))
    end
  end

  private

  # Of three rounds, by CPU. One that takes over a minute evens out its own noise, and isn't repeated.
  def medians(count)
    began = now
    rounds = [yield(count, 0)]
    rounds.push(yield(count, 1), yield(count, 2)) if now - began < 60
    rounds.first.keys.to_h { |title| [title, rounds.map { |it| it.fetch(title) }.sort_by(&:cpu)[rounds.size / 2]] }
  end

  def now
    Process.clock_gettime(Process::CLOCK_MONOTONIC)
  end

  def children_cpu
    Process.times.then { |times| times.cutime + times.cstime }
  end
end
