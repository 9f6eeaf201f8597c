# frozen_string_literal: true

RSpec.describe 'what Nomad volumes are kept from' do
  describe 'a host volume under two titles' do
    include_context 'with a Nomad host volume'

    let(:type) { 'nomad_dynamic_host_volume' }

    it 'is not destroyed while the title that wants it present has a typo' do
      path = put_volume('create', PluginID: 'mkdir')['HostPath']
      expect_refusal({ type => { name => { ensure: 'absent' }, "#{name}@n1" => { capacity_min: '1 Gig' } } },
                     'refusing to remove it', 'capacity_min')
      expect(existing).to eq([name])
      expect(File).to exist(path)
    end

    it 'is not changed back and forth when the two disagree' do
      tautline_apply(declare(capabilities: [NomadLab::WRITER]))
      both = { name => NomadLab::WRITER, "#{name}@n1" => NomadLab::READER }
             .transform_values { |capability| { capabilities: [capability], timeout: 0 } }
      expect_refusal({ type => both }, 'is declared twice')
      expect(live['RequestedCapabilities']).to match([include('AccessMode' => 'single-node-writer')])
    end
  end

  describe "a loss that Nomad's records can't rule out" do
    include_context 'with a Nomad CSI volume'

    let(:type) { 'nomad_csi_volume' }

    def expect_in_plan(resources, step, warning)
      plan = nil
      expect(writes { plan = tautline_apply(resources, '--noop') }).to be_empty
      expect(plan.json).to match([include('steps' => [include(step)], 'warnings' => [include(warning)])])
    end

    # What the command had printed when its first write set out.
    def said_before_writing(runner, resources)
      said = nil
      proxy_nomad do |request|
        said ||= File.read("#{home}/spawned.log") if request.write?
        nil
      end
      command = if runner == 'Puppet'
                  puppet_command('apply', write_file('site.pp', manifest(resources)))
                else
                  [Commands.executable, 'apply', write_file('resources.json', JSON.generate(resources))]
                end
      Process.wait(spawn_command(*command))
      said
    end

    ['the executable', 'Puppet'].each do |runner|
      it "is announced by #{runner} before growth erases undeclared secrets" do
        tautline_apply(declare(capacity_min: '1GiB', secrets: { key: 'k' }))
        grown = declare(capacity_min: '2GiB')
        expect_in_plan(grown, 'erase any secrets', 'erases any secrets')
        expect(nomad.secrets_seen(name)).to eq('key' => 'k')
        expect(said_before_writing(runner, grown)).to include('erases any secrets')
        expect(File.size(nomad.disk(name))).to eq(2 << 30)
      end

      it "is announced by #{runner} before removal destroys storage that was only registered" do
        File.write(nomad.disk(name), 'data')
        register
        removal = declare(ensure: 'absent')
        expect_in_plan(removal, "destroy storage #{name}", 'even if it was only registered')
        expect(File.read(nomad.disk(name))).to eq('data')
        expect(said_before_writing(runner, removal))
          .to include("destroys storage #{name}", 'nomad_csi_volume_registration')
        expect(live).to be_nil
        expect(File).not_to exist(nomad.disk(name))
      end
    end
  end
end
