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

  describe 'a host volume that would not be as declared' do
    include_context 'with a Nomad host volume'

    let(:type) { 'nomad_dynamic_host_volume' }
    let(:elsewhere) { [{ attribute: '${node.unique.name}', value: 'n2' }] }

    it "keeps mkdir's parameters until the directory itself has changed" do
      tautline_apply(declare(parameters: { mode: '0750' }))
      [{ mode: '0700' }, {}, { mode: '0750', uid: '12345' }].each do |parameters|
        expect_refusal(declare(parameters: parameters, replace: true, force: true), 'only on a new directory')
      end
      expect(tautline_apply(declare(parameters: { mode: '750' }))).to exit_with(2)
      File.chmod(0o770, live['HostPath'])
      expect(tautline_apply(declare(parameters: { mode: '0770' }))).to exit_with(2)
    end

    it 'is made with a warning on a node that fails its constraints, and never replaced there' do
      expect(tautline_apply(declare(node_id: 'n1', constraints: elsewhere), '--noop')).to exit_with(2, "doesn't meet")
      expect(tautline_apply(declare(node_id: 'n2', constraints: elsewhere), '--noop')).to exit_with(2).without('meet')
      tautline_apply(declare(node_id: 'n1'))
      expect_refusal(declare(node_id: 'n1', constraints: elsewhere, replace: true), "node n1 doesn't meet")
    end

    it "is told from its namesake in 'default' where the target has another namespace" do
      environment['NOMAD_NAMESPACE'] = nomad.create_namespace(unique)
      both = { type => { name => { node_id: 'n1', timeout: 0 }, "default/#{name}" => { node_id: 'n2', timeout: 0 } },
               nomad_csi_volume: { name => { ensure: 'absent' }, "default/#{name}" => { ensure: 'absent' } } }
      expect(tautline_apply(both)).to exit_with(2)
      expect(nomad.host_volumes(name).map { |it| it['Namespace'] }).to contain_exactly('default', /\At-/)
    end

    it 'is still one volume under both titles where it has not' do
      tautline_apply(declare)
      expect_refusal({ type => { name => { ensure: 'absent' }, "default/#{name}" => {} } }, 'it is declared present')
    end

    it 'needs Nomad 1.10' do
      # These are the answers of 1.9.7.
      proxy_nomad do |request|
        [request.path.include?('type=host') ? 200 : 404, {}, ''] if request.path =~ %r{type=host|/volume/host/}
      end
      expect_refusal(declare, 'need Nomad 1.10')
      expect(tautline('doctor')).to exit_with(0, 'need Nomad 1.10')
      expect(tautline('doctor', write_file('volume.json', JSON.generate(declare)))).to exit_with(1, 'need Nomad 1.10')
    end
  end

  describe 'a node that was rebuilt under its old name' do
    include_context 'with a Nomad host volume'

    let(:nomad) { NomadLab.new(Lab.start('nomad-up', 'LAB_NODES' => 'n1 n1.rebuilt')) }
    let(:type) { 'nomad_dynamic_host_volume_registration' }

    it 'gets its volume anew, with a warning that names the old one' do
      tautline_apply(declare(host_path: directory))
      old = live.values_at('ID', 'NodeID')
      environment['NOMAD_ADDR'] = nomad.url('n1.rebuilt')
      expect(tautline_apply(declare(host_path: directory))).to exit_with(2, 'has the same name', *old)
      expect(tautline('get', type).json.map { |it| it['name'] }).to contain_exactly(name, "#{name}@#{old.last}")
    end

    it 'gets no empty volume in place of one that a job names' do
      created = { nomad_dynamic_host_volume: { name => { node_id: 'local', timeout: 0 } } }
      expect(tautline_apply(created)).to exit_with(2)
      nomad.name_volume(name, name)
      environment['NOMAD_ADDR'] = nomad.url('n1.rebuilt')
      expect_refusal(created, "its data stays in volume #{live['ID']}", "named by the job '#{name}'")
      old = live['NodeID']
      nomad.lose_node('n1', old)
      expect_refusal(created, "its data stays in volume #{live['ID']}")
      nomad.get('vars', prefix: "tautline/volumes/host/#{name}").each { |record| nomad.delete("var/#{record['Path']}") }
      expect_refusal(created, "its data may be in volume #{live['ID']}")
      expect_refusal({ nomad_dynamic_host_volume: { name => {} } }, "no longer knows its node #{old}")
      expect(tautline_apply(created, '--force')).to exit_with(2)
      lost = { nomad_dynamic_host_volume: { name => { node_id: old, ensure: 'absent', force: true } } }
      expect(tautline_apply(lost)).to exit_with(2)
      expect(live['NodeID']).not_to eq(old)
    end

    it 'is listed by its ID, also when a query leaves the other out' do
      id = tautline('get', 'nomad_node').json.first['id']
      expect(tautline('get', 'nomad_node', '--prefix', id[0, 8]).json).to match([include('name' => id)])
    end
  end

  describe 'a CSI volume' do
    include_context 'with a Nomad CSI volume'

    let(:type) { 'nomad_csi_volume' }

    it 'may take as long to make as timeout says' do
      made = tautline_apply(declare(parameters: { seconds: '7' }, timeout: 60), '--request-timeout', '5')
      expect(made).to exit_with(2)
    end

    it 'stays registered while deregister_on_destroy is false' do
      register
      removal = ->(flag) { { "#{type}_registration" => { name => { ensure: 'absent', deregister_on_destroy: flag } } } }
      expect_refusal(removal.call(false), 'deregister_on_destroy is false')
      expect(tautline_apply(removal.call(true))).to exit_with(2)
    end
  end
end
