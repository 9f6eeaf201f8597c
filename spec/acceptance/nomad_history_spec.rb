# frozen_string_literal: true

# TAUTLINE_TEST_HISTORIES is how many to play, and TAUTLINE_TEST_SEED the first seed. Given alone, it replays one.
RSpec.describe 'random histories of two owners and a stranger on Nomad' do
  include_context 'with Nomad'

  let(:seeds) do
    first = ENV.fetch('TAUTLINE_TEST_SEED', nil)
    Array.new(Integer(ENV.fetch('TAUTLINE_TEST_HISTORIES', first ? 1 : 6))) { |index| Integer(first || 1) + index }
  end

  def play(seeds, threads: 3)
    place = { nomad: nomad, folder: home }
    shares = seeds.group_by { |seed| seed % threads }.values
    shares.map { |share| Thread.new { share.map { |seed| NomadHistory.new(seed, **place).play } } }.flat_map(&:value)
  end

  it 'lose no bytes without consent, and make no volume twice' do
    nomad.await_plugin
    histories = play(seeds)
    faulty = histories.select { |history| history.faults.any? }
    removed = histories.flat_map(&:removed)
    summary = "#{faulty.size} of #{histories.size} histories have faults #{faulty.flat_map(&:faults).tally}. " \
              "Rightly destroyed: #{removed.tally}"
    RSpec.configuration.reporter.message(summary) if ENV.key?('TAUTLINE_TEST_HISTORIES')
    expect(faulty).to be_empty, [*faulty, summary, 'Replay one with TAUTLINE_TEST_SEED.'].join("\n\n")
    # An engine that refused everything would lose nothing either.
    expect(removed.size).to be >= histories.size / 3
  end
end
