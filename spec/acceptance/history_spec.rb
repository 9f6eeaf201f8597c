# frozen_string_literal: true

# TAUTLINE_TEST_HISTORIES is how many to play, and TAUTLINE_TEST_SEED the first seed. Given alone, it replays one.
RSpec.describe 'random histories of several catalogs and a stranger' do
  include_context 'with Kubernetes objects'
  include_context 'with a cluster of its own'

  let(:group) { History::Thing::GROUP }
  let(:seeds) { History.seeds(8) }

  # More threads than cores, as a history waits for finalizers and namespaces. Each reuses a namespace.
  def play(seeds, threads: 6)
    queue = Queue.new.tap { |all| seeds.each { |seed| all << seed } }.close
    workers = Array.new(threads) do |index|
      place = { cluster: cluster, namespace: "home-#{index}", folder: File.dirname(write_file("#{index}/.keep", '')) }
      cluster.create('/api/v1/namespaces', metadata: { name: place[:namespace] })
      Thread.new { play_queue(queue, place) }
    end
    workers.flat_map(&:value).sort_by(&:seed)
  end

  def play_queue(queue, place)
    played = []
    while (seed = queue.pop)
      played << History.new(seed, **place).play
    end
    played
  end

  def summary(histories)
    faulty = histories.select { |history| history.faults.any? }
    kinds = faulty.flat_map { |history| history.faults.uniq }.tally
    "#{faulty.size} of #{histories.size} histories have faults #{kinds}. " \
      "Rightly removed: #{histories.flat_map(&:removed).tally}"
  end

  it 'lose nothing, and leave nothing that nobody needs' do
    define_widgets
    histories = play(seeds)
    RSpec.configuration.reporter.message(summary(histories)) if ENV.key?('TAUTLINE_TEST_HISTORIES')
    faulty = histories.select { |history| history.faults.any? }
    expect(faulty).to be_empty, [*faulty, summary(histories), 'Replay one with TAUTLINE_TEST_SEED.'].join("\n\n")
    # An engine that refused everything would lose nothing either.
    expect(histories.flat_map(&:removed).size).to be >= histories.size / 3
  end
end
