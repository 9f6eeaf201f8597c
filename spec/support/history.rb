# frozen_string_literal: true

Dir[File.join(__dir__, 'history', '*.rb')].sort.each { |file| require file }

# A short random story on a real cluster: two owners, a catalog without one and a stranger share a few
# names. Nobody uses `force` or names a removal, so nothing may be lost. The seed decides every choice,
# though not who wins a race.
class History
  STEPS = 8
  ODDS = { run: 7, stranger: 5, killed_run: 2, two_runs: 2, week: 1 }.flat_map { |step, odds| [step] * odds }.freeze
  # Each may clear the way for the next: a holder lets go, a Secret waits, a finalizer ends, a namespace empties.
  ROUNDS = 6

  attr_reader :seed

  # The seeds that the environment asks for, or else the first `usual` ones.
  def self.seeds(usual)
    first = ENV.fetch('TAUTLINE_TEST_SEED', nil)
    count = Integer(ENV.fetch('TAUTLINE_TEST_HISTORIES', first ? 1 : usual))
    Array.new(count) { |index| Integer(first || 1) + index }
  end

  # `namespace` is this history's alone while it plays, and `folder` is the executable's home.
  def initialize(seed, cluster:, namespace:, folder:)
    @seed = seed
    @random = Random.new(seed)
    @id = "h#{SecureRandom.hex(4)}"
    @runner = Runner.new(cluster, folder)
    pool = Thing.pool(@random, namespace, "#{@id}-space")
    shared = pool.select(&:shared?)
    @world = World.new(cluster, pool, @id, namespace)
    @catalogs = ['a', 'b', nil].map { |owner| Catalog.new(owner, @id, namespace, shared, fork_random) }
    @ledger = Ledger.new
    @stranger = Stranger.new(cluster, pool, @ledger, fork_random)
    @seen = {}
    @story = []
  end

  def play
    run
    (STEPS - 1).times { send(ODDS.sample(random: @random)) }
    settle
    self
  rescue StandardError => e
    fault(:broken, "#{e.message} (#{e.backtrace.first})")
    self
  ensure
    @world.clear
  end

  # The kind of each fault.
  def faults
    @faults ||= []
  end

  # The kind of each object that rightly went.
  def removed
    @ledger.removed
  end

  def to_s
    ["Seed #{seed}:", *@story].join("\n  ")
  end

  private

  # What one party draws may depend on a race, and shouldn't change what the others do.
  def fork_random
    Random.new(@random.rand(1 << 32))
  end

  def next_run
    @catalogs.sample(random: @random).tap(&:edit).run
  end

  def run
    perform(next_run)
  end

  def killed_run
    perform(next_run, kill: @random.rand(3).zero? ? [:request, @random.rand(2..15)] : [:write, @random.rand(1..3)])
  end

  # The same catalog twice is two nodes that share it.
  def two_runs
    catalogs = Array.new(2) { @catalogs.sample(random: @random) }
    catalogs.uniq.each(&:edit)
    perform(*catalogs.map(&:run))
  end

  def stranger
    @story << "the stranger #{@stranger.act(@seen)}"
    @seen = @world.look
  end

  def week
    @story << 'eight days pass'
    @world.age(@seen.keys)
    @ledger.pass_week
  end

  def perform(*runs, kill: nil)
    runs.map { |each| Thread.new { @runner.call(each, kill: kill) } }.each(&:join)
    runs.each_with_index { |each, index| @story << "#{'meanwhile ' if index.positive?}#{each}".gsub("#{@id}-", '') }
    before = @seen
    @seen = @world.look
    @ledger.enter(runs, before, @seen) { |kind, text| fault(kind, text) }
    runs.each { |each| each.catalog.note(each) }
    @world.finish_deletions
  end

  def settle
    @story << 'all settle'
    catalogs = @catalogs.select(&:started?).each(&:wind_down)
    left = []
    ROUNDS.times do
      catalogs.each { |catalog| perform(catalog.thorough_run(held_plain(catalog))) }
      left = Leftovers.new(entries).to_a
      break if left.empty?

      week if @seen.keys.any?(&:secret?)
      catalogs = @catalogs & left.flat_map(&:catalogs)
    end
    left.each { |entry| fault(:leftover, "#{entry.thing} stays, though nobody needs it") }
  end

  def entries
    @seen.values.map { |object| @ledger[object] }
  end

  def held_plain(catalog)
    entries.select { |entry| entry.places.include?([catalog, nil]) }.map(&:thing)
  end

  def fault(kind, text)
    faults << kind
    @story << "  FAULT (#{kind}): #{text}"
  end
end
