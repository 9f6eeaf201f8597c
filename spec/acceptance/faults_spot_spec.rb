# frozen_string_literal: true

RSpec.describe 'faults on the fake Spot' do
  before(:context) { @server = FaultSweep::Spot.new(FakeSpot.new) }
  after(:context) { @server.fake.stop }

  it_behaves_like 'a back end under faults', {
    FaultSweep::SpotNode => %i[create create_by_import update update_by_resuming replace remove],
  }, [FaultSweep::SpotNode, :replace]
end
