# frozen_string_literal: true

RSpec.describe 'upgrading from 0.1.0' do
  # Puppet fails on a state with an attribute that its type lacks, so the released module would too.
  def expect_released_attributes(type, states)
    expect(states).not_to be_empty
    expect(states.flat_map(&:keys).uniq - Release.json('attributes.json').fetch(type)).to be_empty
  end

  # The replies of one `tautline serve` process.
  def serve(requests)
    result = tautline('serve', stdin: requests.map { |request| "#{JSON.generate(request)}\n" }.join)
    replies = result.stdout.lines.map { |line| JSON.parse(line) }.reject { |reply| reply['working'] }
    expect(replies.map(&:keys)).to eq([['result']] * requests.size), result.output
    replies.map { |reply| reply['result'] }
  end

  def expect_readable(type, *names)
    states = serve([{ op: 'hello' }, { op: 'get', type: type, names: names, query: {} }]).last['resources']
    expect(states).to all(include('ensure' => 'present'))
    expect_released_attributes(type, states)
  end

  describe 'on Kubernetes' do
    include_context 'with a cluster of its own'

    let(:type) { 'kubernetes_rbd_volume_source' }

    before do
      write_file('tautline.yaml', Release.read('tautline.yaml'))
      FileUtils.cp(cluster.file('kubeconfig'), File.join(home, 'admin.conf'))
    end

    describe 'with the objects that it stored' do
      let(:stored) { Release.json('objects.json') }

      before { Release.restore(cluster, 'objects.json') }

      # A reply may gain keys and reword its messages.
      def expect_same_reply(request, recorded, reply)
        case request['op']
        when 'hello' then expect(reply).to include('protocol' => 1, 'version' => be_a(String))
        when 'declare' then expect(reply).to include('order' => include(*recorded['order']), 'files' => [])
        when 'plan', 'set' then expect_same_report(recorded, reply)
        when 'get'
          expect(reply).to include('resources' => recorded['resources'].map { |it| include(it) }, 'warnings' => [])
          expect_released_attributes(request['type'], reply['resources'])
        else expect(reply).to eq(recorded)
        end
      end

      def expect_same_report(recorded, reply)
        expect(reply).to include(recorded.slice('type', 'title', 'outcome', 'noop', 'changes'))
        expect(reply['error']).to match(recorded['error'] && include(recorded['error'].merge('message' => String)))
        expect(reply.values_at('steps', 'warnings').compact).to all(all(be_a(String)))
      end

      it 'changes nothing and writes nothing' do
        expect(cluster.writes { expect(puppet_apply(Release.read('site.pp'))).to be_quiet }).to be_empty
      end

      it 'knows which keys and labels were its own' do
        cluster.patch('/api/v1/persistentvolumes/in-tree', metadata: { labels: { theirs: 'kept' } })
        dropped = { type => { 'in-tree' => { labels: { team: 'shop' } } },
                    'kubernetes_config_map' => { 'shop/settings' => { data: { workers: '4' } } } }
        changes = tautline_apply(dropped, '--noop').json.flat_map { |report| report['changes'] }
        expect(changes).to match([include('path' => 'labels.tier', 'to' => nil),
                                  include('path' => 'data.motd', 'to' => nil)])
      ensure
        cluster.patch('/api/v1/persistentvolumes/in-tree', metadata: { labels: { theirs: nil } })
      end

      it "answers the released module's requests as it did" do
        operations = Release.conversations.flat_map do |exchanges|
          requests = exchanges.map { |exchange| exchange['request'] }
          recorded = exchanges.map { |exchange| exchange['reply']['result'] }
          requests.zip(recorded, serve(requests)) { |exchange| expect_same_reply(*exchange) }
          requests.map { |request| request['op'] }
        end
        expect(operations.uniq).to match_array(%w[hello declare redeclare plan set get render])
      end

      it 'shows the released module only attributes that its types have' do
        %w[namespace config_map secret deployment service custom_resource_definition persistent_volume
           persistent_volume_claim csi_driver object].each { |kind| expect_readable("kubernetes_#{kind}") }
      end

      it 'purges what it created, and not what it adopted' do
        kept = stored.keys.grep(%r{/default/|csidrivers})
        expect(kept).to include(end_with('/adopted'))
        # Purge takes a bound claim only if its volume is declared absent.
        volumes = "resources { ['#{type}', 'kubernetes_persistent_volume_claim']: purge => true }
                   #{type} { 'db': ensure => absent }"
        expect(puppet_apply(volumes)).to exit_with(2, '[shop/deployment/web/pages]/ensure: removed')
        expect(puppet_apply("resources { 'kubernetes_object': purge => true }")).to exit_with(2)
        expect(stored.keys.select { |path| cluster.get(path) }).to eq(kept)
      end
    end

    describe 'with a replacement that it left half done' do
      let(:claim_path) { "/api/v1/namespaces/default/persistentvolumeclaims/#{stage}" }
      let(:volume_path) { "/api/v1/persistentvolumes/#{stage}" }
      let(:placeholder_path) { "/api/v1/persistentvolumes/tautline-replacing-#{stage}" }
      let!(:claim_uid) do
        Release.restore(cluster, "replacing/#{stage}.json")
        cluster.get(claim_path)['metadata']['uid']
      end

      after do
        paths = [claim_path, volume_path, placeholder_path].each { |path| cluster.delete(path) }
        Lab.await('them to go') { paths.none? { |path| cluster.get(path) } }
      end

      def expect_to_end_on(monitor, **attributes)
        declared = { type => { stage => attributes } }
        expect(tautline_apply(declared)).to exit_with(2)
        expect(cluster.get(placeholder_path)).to be_nil
        expect_bound(cluster.get(claim_path))
        expect_intact(cluster.get(volume_path), monitor)
        expect(cluster.writes { expect(tautline_apply(declared)).to exit_with(0) }).to be_empty
      end

      def expect_bound(claim)
        expect(claim).to include('metadata' => include('uid' => claim_uid), 'status' => include('phase' => 'Bound'))
      end

      def expect_intact(volume, monitor)
        expect(volume['metadata']).to include('labels' => { 'team' => 'db' }).and not_include('deletionTimestamp')
        expect(volume['metadata']['annotations']).to include('tautline/created' => "PersistentVolume #{stage}")
        expect(volume['spec']).to include('rbd' => include('monitors' => [monitor], 'image' => stage),
                                          'claimRef' => include('uid' => claim_uid), 'mountOptions' => ['noatime'],
                                          'persistentVolumeReclaimPolicy' => 'Delete')
      end

      %w[saved retained terminating deleted created restored].each do |name|
        context "at the stage '#{name}'" do
          let(:stage) { name }

          before { expect_readable(type, stage) }

          it('finishes it') { expect_to_end_on('ceph-new', monitors: ['ceph-new'], replace: true) }

          if %w[saved retained].include?(name)
            it('calls it off once the change is taken back') { expect_to_end_on('ceph-old', monitors: ['ceph-old']) }
          else
            it('finishes it from the placeholder alone') { expect_to_end_on('ceph-new') }
          end
        end
      end
    end
  end

  describe 'on Nomad' do
    include_context 'with a Nomad CSI volume'

    it 'shows the released module only attributes that its types have' do
      declared = { 'nomad_dynamic_host_volume' => { plugin_id: 'mkdir', timeout: 0 },
                   'nomad_dynamic_host_volume_registration' => { host_path: home, timeout: 0 },
                   'nomad_csi_volume' => required,
                   'nomad_csi_volume_registration' => { external_id: name, **required } }
      declared.each do |type, attributes|
        title = unique
        expect(tautline_apply({ type => { title => attributes } })).to exit_with(2)
        expect_readable(type, title)
      end
      expect_readable('nomad_node')
    end
  end

  describe 'on Spot' do
    include_context 'with a fake Spot'

    it 'shows the released module only attributes that its type has' do
      add_node
      expect_readable(type, 'db')
    end
  end
end
