# frozen_string_literal: true

RSpec.describe 'faults on Nomad' do
  before(:context) { @server = FaultSweep::Nomad.new(NomadLab.instance.tap(&:await_plugin)) }

  it_behaves_like 'a back end under faults', {
    FaultSweep::HostVolume => %i[create_and_wait create update replace remove],
    FaultSweep::HostRegistration => %i[create update remove],
    FaultSweep::CsiVolume => %i[create update replace remove],
    FaultSweep::CsiRegistration => %i[create update replace remove],
  }, [FaultSweep::CsiVolume, :replace]

  # A volume may have taken its trial's disk, but no disk may be left without a volume.
  after(:context) do
    nomad = NomadLab.instance
    disks = Dir[nomad.disk('tautline-trial*')].grep_v(/\.secrets\z/).map { |path| File.basename(path) }
    volumes = nomad.get('volumes', type: 'csi', namespace: '*')
    volumes.reject! { |stub| stub['ID'].start_with?('tautline-trial') }
    expect(disks - volumes.map { |stub| stub['ExternalID'] }).to be_empty
  end
end
