# frozen_string_literal: true

# A short random story on a real Nomad: two owners and a stranger share a few names, in a namespace of their
# own. Every volume gets bytes planted in it, and the Ledger says whether they might go. The seed decides
# every choice, though not who wins a race.
class NomadHistory
  HOST = 'nomad_dynamic_host_volume'
  CSI = 'nomad_csi_volume'
  STEPS = 12
  ODDS = { run: 6, stranger: 6, killed_run: 3, two_runs: 1 }.flat_map { |step, odds| [step] * odds }.freeze

  attr_reader :seed, :faults

  def initialize(seed, nomad:, folder:)
    @seed = seed
    @random = Random.new(seed)
    @world = World.new(nomad, "h#{SecureRandom.hex(4)}", folder)
    @catalogs = %w[a b].map { |owner| Catalog.new(owner, @world, Random.new(@random.rand(1 << 32))) }
    @stranger = Stranger.new(@world, Random.new(@random.rand(1 << 32)))
    @ledger = Ledger.new(@world) { |kind, text| fault(kind, text) }
    @story = []
    @faults = []
  end

  def play
    run
    (STEPS - 1).times { send(ODDS.sample(random: @random)) }
    self
  rescue StandardError => e
    fault(:broken, "#{e.message} (#{e.backtrace.first})")
    self
  ensure
    @world.clear
  end

  # The kind of each volume whose bytes rightly went.
  def removed
    @ledger.removed
  end

  def to_s
    ["Seed #{seed}:", *@story].join("\n  ").gsub("#{@world.id}-", '')
  end

  private

  def run
    perform(@catalogs.sample(random: @random).next_run)
  end

  def killed_run
    perform(@catalogs.sample(random: @random).next_run, kill: @random.rand(1..9))
  end

  # The same run twice is two nodes that share a catalog.
  def two_runs
    first = @catalogs.sample(random: @random).next_run
    perform(first, @random.rand(2).zero? ? first.dup : @catalogs.sample(random: @random).next_run)
  end

  def stranger
    @story << "the stranger #{@stranger.act}"
    @ledger.enter_stranger
  end

  def perform(*runs, kill: nil)
    runs.map { |each| Thread.new { each.perform(@world, kill) } }.each(&:join)
    @story.concat(runs.each_with_index.map { |each, index| "#{'meanwhile ' if index.positive?}#{each}" })
    @world.nomad.free_locks(@world.id) if kill
    @ledger.enter(runs)
  end

  def fault(kind, text)
    faults << kind
    @story << "  FAULT (#{kind}): #{text}"
  end
end

Dir[File.join(__dir__, 'nomad_history', '*.rb')].sort.each { |file| require file }
