# frozen_string_literal: true

# TAUTLINE_TEST_HISTORIES is how many to play, and TAUTLINE_TEST_SEED the first seed. Given alone, it replays one.
RSpec.describe 'random histories of images and their volumes' do
  include_context 'with a cluster'

  it 'lose no planted byte, and leave no volume on a blank image' do
    # One at a time, as each purge lists every pool, and fails on one that is being deleted.
    histories = History.seeds(2).map do |seed|
      CephHistory.new(seed, ceph: Ceph.instance, cluster: cluster, folder: home).play
    end
    faulty = histories.select { |history| history.faults.any? }
    summary = "#{faulty.size} of #{histories.size} have faults. Rightly trashed: #{histories.sum(&:trashed)}"
    RSpec.configuration.reporter.message(summary) if ENV.key?('TAUTLINE_TEST_HISTORIES')
    expect(faulty).to be_empty, [*faulty, summary, 'Replay one with TAUTLINE_TEST_SEED.'].join("\n\n")
    # An engine that refused everything would lose nothing either.
    expect(histories.sum(&:trashed)).to be >= (histories.size + 3) / 5
  end
end
