# frozen_string_literal: true

module FaultSweep
  # Spoils one place in a run, as the plan of a FaultProxy. A place is found by the number of writes
  # that the server has accepted, because conflicts and polling make the number of requests vary.
  class Injection
    # The server never sees the write. The lasting ones meet each retry too.
    PASSING = %i[reset_before internal too_many].freeze
    LASTING = %i[unavailable forbidden invalid].freeze
    # The write lands and its reply is lost. A stall takes a whole deadline, so Rust's tests cover it with paused time.
    BROKEN = %i[reset_after truncate bad_gateway_after].freeze
    STALL = :stall_after
    LOST = [*BROKEN, STALL].freeze
    # The write lands. Then come what happens to its reply, and to each later request.
    OUTAGES = { outage: [nil, :unavailable], lost_in_outage: %i[reset_after reset_before] }.freeze

    ON_WRITES = [*PASSING, *LASTING, *BROKEN, *OUTAGES.keys, :kill].freeze
    ON_READS = %i[html html_not_found empty_object unauthorized].freeze

    # The faults for one of a change's writes. The transport turns each lost reply into the same error, and waits out
    # a 429 by itself. So the writes share those among them, though each has a reply lost.
    def self.faults_at(write, writes)
      broken = BROKEN.select.with_index { |_, index| index % writes == write % BROKEN.size }
      ON_WRITES - BROKEN + broken - (write.zero? ? [] : [:too_many])
    end

    attr_reader :fault, :after_writes, :requests, :spoiled

    # With `read`, it spoils the read of that index among those that follow the writes; else the next write.
    def initialize(fault = nil, after_writes: 0, read: nil)
      @fault = fault
      @after_writes = after_writes
      @read = read
      @requests = []
    end

    # `on_landing` gets each accepted write, and the run's fault, before the client hears of it.
    # The block is called as the fault strikes.
    def plan(on_landing, &on_strike)
      @on_landing = on_landing
      @on_strike = on_strike
      lambda do |request, _number|
        requests << request
        next aftermath(request) if spoiled

        due?(request) ? attempt(request) : forward(request)
      end
    end

    def landed
      requests.select { |request| write?(request) && request.accepted? }
    end

    # The places for a fault on a read that every such run has: all before the first write, and the
    # first after each write.
    def read_places
      stretches.each_with_index.flat_map do |stretch, writes|
        reads = stretch.count { |request| request.verb == 'GET' }
        Array.new(writes.zero? ? reads : [reads, 1].min) { |read| { after_writes: writes, read: read } }
      end
    end

    def to_s
      return 'no fault' unless fault

      @read ? "#{fault} at read #{@read + 1} after #{after_writes} writes" : "#{fault} at write #{after_writes + 1}"
    end

    # The requests, with repeats folded.
    def transcript
      lines = requests.map { |it| "#{it.verb} #{it.path} #{it.status || '-'}#{" <= #{fault}" if it.equal?(spoiled)}" }
      lines.chunk(&:itself).map { |line, repeats| repeats.one? ? line : "#{line} (#{repeats.size} times)" }
    end

    private

    # Nomad's locks and records are spoiled only by what follows a fault, as each place costs a batch of runs.
    def write?(request)
      request.change?
    end

    def stretches
      requests.slice_after { |request| write?(request) && request.accepted? }.to_a
    end

    def due?(request)
      # A run whose shared answers stayed fresh makes fewer reads, and meets the fault at its next.
      return request.verb == 'GET' if @read && landed.size > after_writes
      return false unless fault && landed.size == after_writes
      return write?(request) unless @read

      request.verb == 'GET' && stretches.last.count { |it| it.verb == 'GET' } == @read + 1
    end

    def attempt(request)
      return strike(request, fault) if @read || (PASSING + LASTING).include?(fault)

      reply = LOST.include?(fault) ? fault : OUTAGES[fault]&.first
      forward(request) { strike(request, reply) }
    end

    # The block gives the fault for a write that is accepted.
    def forward(request)
      choice = lambda do
        next unless write?(request) && request.accepted?

        @on_landing.call(request, fault)
        yield if block_given?
      end
      FaultProxy::Afterwards.new(choice)
    end

    def strike(request, effect)
      @spoiled = request
      @on_strike.call
      effect
    end

    def aftermath(request)
      return OUTAGES[fault].last if OUTAGES.key?(fault)

      fault if LASTING.include?(fault) && [request.verb, request.path] == [spoiled.verb, spoiled.path]
    end
  end
end
