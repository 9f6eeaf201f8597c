# frozen_string_literal: true

RSpec.describe 'upgrading' do
  include_context 'with a cluster of its own'

  it 'tells the module of 0.1.0 to upgrade' do
    expect(tautline('serve', stdin: %({"op": "hello"}\n)).json['error'])
      .to include('message' => /module is too old/, 'hint' => /Upgrade the module/)
  end

  describe 'from 0.1.0' do
    let(:release) { Release.new('0.1.0') }
    let(:type) { 'kubernetes_rbd_volume_source' }

    before do
      write_file('tautline.yaml', release.read('tautline.yaml'))
      FileUtils.cp(cluster.file('kubeconfig'), File.join(home, 'admin.conf'))
    end

    describe 'with the objects that it stored' do
      let(:stored) { release.json('objects.json') }

      before { release.restore(cluster, 'objects.json') }

      it 'changes nothing and writes nothing' do
        expect(cluster.writes { expect(puppet_apply(release.read('site.pp'))).to be_quiet }).to be_empty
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

      it 'purges what it created, and not what it adopted, once the catalog has an owner' do
        environment['TAUTLINE_OWNER'] = 'site'
        expect(puppet_apply(release.read('site.pp'))).to exit_with(2)
        # A bound claim or volume goes only by name. So does its Secret, whose entries were written without an owner.
        named = manifest({ kubernetes_persistent_volume_claim: 'shop/db', kubernetes_secret: 'shop/db-ceph',
                           type => 'db' }.transform_values { |title| { title => { ensure: 'absent' } } })
        expect(puppet_apply("resources { '#{type}': purge => true } #{named}"))
          .to exit_with(2, '[shop/deployment/web/pages]/ensure: removed')
        purge = "resources { 'kubernetes_object': purge => true }"
        expect(puppet_apply(purge)).to exit_with(2)
        # Secrets wait for a week, and their namespace with them.
        stored.each_key { |path| Backdating.age(cluster, path) }
        expect(puppet_apply(purge)).to exit_with(2)
        kept = stored.keys.grep(%r{/default/|csidrivers})
        expect(kept).to include(end_with('/adopted'))
        expect(stored.keys.select { |path| cluster.get(path) }).to eq(kept)
      end
    end

    describe 'with a replacement that it left half done' do
      let(:claim_path) { "/api/v1/namespaces/default/persistentvolumeclaims/#{stage}" }
      let(:volume_path) { "/api/v1/persistentvolumes/#{stage}" }
      let(:placeholder_path) { "/api/v1/persistentvolumes/tautline-replacing-#{stage}" }
      let!(:claim_uid) do
        release.restore(cluster, "replacing/#{stage}.json")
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
        expect(volume['metadata']).to include('labels' => include('team' => 'db')).and not_include('deletionTimestamp')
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

  describe 'from 0.2.0' do
    let(:release) { Release.new('0.2.0') }

    before { environment['KUBECONFIG'] = cluster.file('kubeconfig') }

    def as(owner)
      owner ? ['--owner', owner] : []
    end

    def expect_quiet
      expect(cluster.writes { expect(yield).to exit_with(0) }).to be_empty
    end

    def purge(owner, *types)
      puppet_apply("resources { #{puppet_value(types)}: purge => true }", env: { 'TAUTLINE_OWNER' => owner })
    end

    # The names of the fixture's objects that are no longer on the server.
    def gone
      release.json(fixture).keys.reject { |path| cluster.get(path) }.map { |path| path.split('/').last(2).join('/') }
    end

    shared_context 'with the fixture restored' do
      before { release.restore(cluster, fixture) }

      # The namespace stays, as it takes seconds to go.
      after do
        paths = release.json(fixture).keys.drop(1).each { |path| cluster.delete(path) }
        Lab.await('them to go') { paths.none? { |path| cluster.get(path) } }
      end
    end

    describe "with its owners' marks" do
      include_context 'with the fixture restored'

      let(:fixture) { 'owners.json' }

      def apply(owner)
        tautline('apply', release.path("owners/#{owner}.yaml"), '--detailed-exitcodes', *as(owner))
      end

      def data(name)
        cluster.get("/api/v1/namespaces/depot/configmaps/#{name}")['data']
      end

      it 'changes nothing and writes nothing' do
        %w[storage shop].each { |owner| expect_quiet { apply(owner) } }
      end

      it "knows which keys and labels are each owner's" do
        dropped = { kubernetes_rbd_volume_source: { 'depot-data' => { labels: { team: 'storage' } } },
                    kubernetes_config_map: { 'depot/shared' => { data: {} } } }
        changes = tautline_apply(dropped, '--noop', *as('storage')).json.flat_map { |report| report['changes'] }
        expect(changes.map { |change| change.values_at('path', 'to') })
          .to contain_exactly(['labels.tier', nil], ['data.storage', nil])
        absent = { kubernetes_config_map: { 'depot/storage' => { ensure: 'absent' } } }
        expect(tautline_apply(absent, *as('shop'))).to exit_with(4, 'refusing to remove it', 'storage')
      end

      it "purges each owner's own, and a shared object with the last of them" do
        expect(purge('shop', 'kubernetes_object')).to exit_with(2)
        expect([gone, data('shared')]).to eq([%w[configmaps/shop], { 'storage' => '1' }])
        expect_quiet { apply('storage') }

        expect(purge('storage', 'kubernetes_config_map', 'kubernetes_secret', 'kubernetes_rbd_volume_source'))
          .to exit_with(2, '[depot/deployment/web/pages]/ensure: removed')
        Backdating.age(cluster, '/api/v1/namespaces/depot/secrets/login')
        expect(purge('storage', 'kubernetes_secret')).to exit_with(2)
        expect(gone).to match_array(%w[configmaps/shop configmaps/shared configmaps/storage secrets/login
                                       persistentvolumes/depot-data])
        expect(data('amended')).to include('theirs' => 'x')
      end
    end

    describe 'with its bundles' do
      include_context 'with the fixture restored'

      let(:fixture) { 'bundles.json' }
      let(:owners) { { 'tools' => nil, 'agent' => 'storage', 'front' => 'shop' } }

      def apply(bundle, *arguments)
        tautline('apply', release.path("bundles/#{bundle}.yaml"), '--bundle', bundle, '--namespace', 'vendor',
                 '--detailed-exitcodes', *as(owners[bundle]), *arguments)
      end

      def remove(bundle)
        tautline('delete', '--bundle', bundle, '--detailed-exitcodes', *as(owners[bundle]))
      end

      def common
        cluster.get('/api/v1/namespaces/vendor/configmaps/common').then { |it| [it['metadata']['uid'], it['data']] }
      end

      it "changes nothing, writes nothing and doesn't run the Job again" do
        %w[tools agent].each { |bundle| expect_quiet { apply(bundle) } }
        # The release noted only the first bundle on a shared member, so the second may add its mark, and record that.
        before = common
        expect(cluster.writes { expect(apply('front')).to exit_with(2) })
          .to all(match(%r{/configmaps/(common|tautline-bundle-front)}))
        expect(common).to eq(before)
        owners.each_key { |bundle| expect_quiet { apply(bundle) } }
      end

      it 'prunes what each bundle had dropped, and nothing else' do
        expect(apply('tools', '--prune')).to exit_with(2)
        expect(gone).to eq(%w[configmaps/tools-dropped])
        expect(apply('front', '--prune')).to exit_with(2)
        expect(gone).to eq(%w[configmaps/tools-dropped])
        expect(apply('agent', '--prune')).to exit_with(2)
        expect(gone).to eq(%w[configmaps/agent-dropped configmaps/tools-dropped])
      end

      it "removes a bundle's own members, and a shared one with the last bundle" do
        uid, = common
        expect(remove('agent')).to exit_with(2)
        expect(gone).to contain_exactly(/bundle-agent/, 'configmaps/agent', 'configmaps/agent-dropped', 'secrets/agent')
        expect(common).to eq([uid, { 'shop' => '2' }])
        expect(apply('front')).to exit_with(2)
        expect(remove('front')).to exit_with(2)
        expect(gone).to include('configmaps/common', 'configmaps/front').and not_include(/tools|adopted/)
      end
    end

    describe 'with a replacement of a Secret that it left half done' do
      include_context 'with the fixture restored'

      let(:fixture) { "replacing/#{stage}.json" }
      let(:secrets) { "/api/v1/namespaces/secret-#{stage}/secrets" }

      after { cluster.delete(secrets) }

      def expect_to_end_as(expected, **attributes)
        declared = { kubernetes_secret: { "secret-#{stage}/login" => { string_data: { user: 'dummy-user' },
                                                                       owner: 'vault', **attributes } } }
        expect(tautline_apply(declared)).to exit_with(2)
        data = { 'user' => 'dummy-user', 'password' => 'dummy-password' }.transform_values { |it| [it].pack('m0') }
        expect(cluster.get(secrets)['items']).to match([include('type' => expected, 'data' => data)])
        expect_quiet { tautline_apply(declared) }
      end

      %w[marked saved deleted created applied].each do |name|
        context "at the stage '#{name}'" do
          let(:stage) { name }

          it('finishes it') { expect_to_end_as('example.com/new', type: 'example.com/new', replace: true) }

          if %w[marked saved].include?(name)
            it('calls it off once the change is taken back') do
              expect_to_end_as('example.com/old', type: 'example.com/old')
            end
          else
            it('finishes it from the record alone') { expect_to_end_as('example.com/new') }
          end
        end
      end
    end

    describe 'with its Ceph images' do
      include_context 'with Ceph'

      let(:pool) { 'release' }

      it 'knows whose they are and which keys are declared, and discards the draft' do
        release.restore_images(ceph, 'images.json')
        environment['TAUTLINE_OWNER'] = 'storage'
        declared = YAML.safe_load(release.read('images.yaml'))
        expect(writes { expect(tautline_apply(declared, '--noop')).to exit_with(0) }).to be_empty
        expect(writes { expect(tautline_apply(declared)).to exit_with(0) }).to match([/tautline.index \h+ storage db/])
        expect_no_change(declared)
        expect(tautline_apply(images(metadata: { team: 'storage' }), '--noop').json.first['changes'])
          .to match([include('path' => 'metadata.tier', 'to' => nil)])
        expect(tautline_apply(images(ensure: 'absent', owner: 'shop'))).to exit_with(4, "owner 'storage'")

        expect(tautline_apply(images('release/logs', size: '1Mi'))).to exit_with(2)
        expect(puppet_apply("resources { 'ceph_rbd_image': purge => true } ceph_rbd_image { 'release/logs': }"))
          .to exit_with(2, '[release/db]/ensure: removed')
        expect([ceph.query('ls', pool), trash.map { |entry| entry['name'] }]).to eq([%w[logs ownerless], %w[db]])
      end
    end
  end
end
