# frozen_string_literal: true

require_relative 'history'
Dir[File.join(__dir__, 'ceph_history', '*.rb')].sort.each { |file| require file }

# A short random story on a real Ceph and Kubernetes: two owners and a stranger share two images and their
# volumes. Nobody uses `force` or names a removal, so every planted byte must stay, and stay behind its volume.
class CephHistory
  STEPS = 9
  ODDS = { run: 5, stranger: 4, killed_run: 1, two_runs: 1 }.flat_map { |step, odds| [step] * odds }.freeze

  attr_reader :seed, :faults

  def initialize(seed, ceph:, cluster:, folder:)
    @seed = seed
    @random = Random.new(seed)
    @world = World.new(ceph, cluster)
    @runner = Runner.new(ceph, cluster, folder)
    @catalogs = %w[x y].map { |owner| Catalog.new(owner, @world, Random.new(@random.rand(1 << 32))) }
    @stranger = Stranger.new(@world, Random.new(@random.rand(1 << 32)))
    @faults = []
    @story = []
  end

  def play
    @world.build
    [:run, *Array.new(STEPS - 2) { ODDS.sample(random: @random) }, :run].each { |step| take(step) }
    @world.read_back { |text| fault(text) }
    self
  rescue StandardError => e
    fault("#{e.message} (#{e.backtrace.first})")
    self
  ensure
    @world.clear
  end

  # How many images Tautline has moved to the trash.
  def trashed
    @story.grep(/ceph_rbd_image \S+ (deleted|replaced)/).size
  end

  def to_s
    ["Seed #{seed}:", *@story].join("\n  ")
  end

  private

  def take(step)
    send(step)
    @world.inspect_and_plant { |text| fault(text) }
  end

  def run
    perform(@catalogs.sample(random: @random).edit)
  end

  def killed_run
    perform(@catalogs.sample(random: @random).edit, kill: @random.rand(1..4))
  end

  # The same catalog twice is two nodes that share it.
  def two_runs
    catalogs = Array.new(2) { @catalogs.sample(random: @random) }
    catalogs.uniq.each(&:edit)
    perform(*catalogs)
  end

  def stranger
    @story << "the stranger #{@stranger.act}"
  end

  def perform(*catalogs, kill: nil)
    reports = catalogs.map { |catalog| Thread.new { @runner.call(catalog, kill: kill) } }.map(&:value)
    catalogs.zip(reports) do |catalog, made|
      @story << "#{catalog}#{", killed at write #{kill}" if kill}#{', beside another' if catalogs.size > 1}"
      made.each { |report| note(report) }
    end
  end

  def note(report)
    error = report['error'] || {}
    @story << "    #{report.values_at('type', 'title', 'outcome').join(' ')} #{error['message']}"
    fault('that is no refusal') unless [nil, 'refused', 'skipped'].include?(error['kind'])
  end

  def fault(text)
    faults << text
    @story << "  FAULT: #{text}"
  end
end
