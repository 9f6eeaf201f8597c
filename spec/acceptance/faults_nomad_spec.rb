# frozen_string_literal: true

RSpec.describe 'faults on Nomad' do
  before(:context) { @server = FaultSweep::Nomad.new(NomadLab.instance.tap(&:await_plugin)) }

  it_behaves_like 'a back end under faults', {
    FaultSweep::HostVolume => %i[create_and_wait create update replace remove],
    FaultSweep::HostRegistration => %i[create update remove],
    FaultSweep::CsiVolume => %i[create update replace remove],
    FaultSweep::CsiRegistration => %i[create update replace remove],
  }, [FaultSweep::CsiVolume, :replace]
end
