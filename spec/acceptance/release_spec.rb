# frozen_string_literal: true

RSpec.describe 'upgrading from 0.1.0' do
  it 'tells its module to upgrade' do
    expect(tautline('serve', stdin: %({"op": "hello"}\n)).json['error'])
      .to include('message' => /module is too old/, 'hint' => /Upgrade the module/)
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

          before { expect(tautline('get', type, stage).json).to match([include('ensure' => 'present')]) }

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
end
