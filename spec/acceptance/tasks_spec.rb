# frozen_string_literal: true

RSpec.describe 'the Bolt tasks' do
  include Tasks

  describe 'for Kubernetes' do
    include_context 'with RBD volumes'

    it 'apply, under noop too, and get' do
      expect(task('apply', resources: declare, _noop: true)).to include('changed' => true)
      expect(task('get', type: type, names: [name])).to eq('resources' => [{ 'name' => name, 'ensure' => 'absent' }])
      expect(task('apply',
                  resources: declare)).to include('changed' => true, 'resources' => [include('outcome' => 'created')])
      expect(task('apply', resources: declare)).to include('changed' => false)
      expect(task('get', type: type)['resources']).to include(include('name' => name, 'pool' => 'kube'))
      expect(task('apply',
                  resources: declare(pool: 'x'))).to error('refused', "can't change pool").and include('resources')
    end

    it "use a remote target's endpoint and token, and never the host's own settings" do
      remote = { name: 'k8s', uri: cluster.url, host: '127.0.0.1', protocol: 'https', 'run-on': 'localhost' }
      expect(task('get', type: type, names: [name],
                         _target: remote.merge(token: cluster.token, ca_file: cluster.file('ca.crt'))))
        .to include('resources')
      limited = { kubernetes: { kubeconfig: cluster.file('kubeconfig.limited') } }
      expect(task('get', type: type, _target: limited)).to error('denied', '403')
      expect(task('get', type: type, _target: { name: 'bare' })).to error('settings', 'the Bolt target')
    end

    it 'turn nodes into targets' do
      cluster.create('/api/v1/nodes', metadata: { name: name, labels: { pool: name } },
                                      status: { addresses: [{ type: 'InternalIP', address: 'fd00::1' }] })
      expect(task('resolve_reference', source: 'kubernetes', filter: "pool=#{name}")['value'])
        .to match([include('name' => name, 'uri' => '[fd00::1]')])
      expect(task('resolve_reference', source: 'kubernetes', filter: 'pool=none')).to eq('value' => [])
    ensure
      cluster.delete("/api/v1/nodes/#{name}")
    end

    it 'say what is wrong with their input, or that the executable is missing or older' do
      expect(task('get', type: type, unknown: 1)).to error('invalid', 'unknown attribute')
      expect(task('get', type: type, env: { 'TAUTLINE_BIN' => '/none' })).to error('not-installed', 'not found')
      expect(tautline('task', 'later', '--module-version', '99.0.0',
                      stdin: '{}')).to exit_with(1, 'upgrade the executable')
    end
  end

  describe 'for Nomad' do
    include_context 'with Nomad'

    it 'list nodes, and turn them into targets' do
      nodes = task('nomad_nodes', filter: 'Name == "n1"', os: true)['nodes']
      expect(nodes).to match([include('id' => nomad.node_id, 'attributes' => include('os.name'))])
      remote = { endpoint: nomad.url, token: nomad.token }
      expect(task('nomad_nodes', prefix: nomad.node_id[0, 8], _target: remote,
                                 env: { 'NOMAD_TOKEN' => nil })['nodes'].size).to eq(1)
      expect(task('resolve_reference', source: 'nomad', filter: 'Name == "n1"')['value'])
        .to match([include('name' => 'n1', 'uri' => '127.0.0.1')])
    end

    it 'wait in one task until a node is ready' do
      early = Array.new(2) { [200, {}, JSON.generate(nomad.get('nodes').map { |it| it.merge('Status' => 'down') })] }
      proxy = FaultProxy.open(nomad.url) { early.shift }
      wait = { node: nomad.node_id, _target: { endpoint: proxy.url, token: nomad.token } }
      expect(task('nomad_ready', timeout: 0, **wait)).to error('timeout', 'it is down')
      expect(task('nomad_ready', timeout: 60, **wait)).to eq({})
      expect(early).to be_empty
    end
  end

  describe "for a remote target that is another back end's" do
    include_context 'with Nomad'
    include_context 'with a cluster'

    def read(type, remote)
      task('get', type: type, names: ['db'], _target: remote)
    end

    it 'send nothing where its settings tell' do
      proxy = FaultProxy.open(nomad.url) { nil }
      loose = { endpoint: proxy.url, token: nomad.token }
      remotes = [loose, { uri: proxy.url, nomad: loose }, { endpoint: proxy.url, 'remote-transport' => 'nomad' }]
      %w[kubernetes_secret kubernetes_rbd_volume_source spotinst_stateful_node_azure].product(remotes) do |type, remote|
        expect(read(type, remote)).to error('settings', 'the Bolt target is for nomad')
      end
      expect(proxy.requests).to be_empty
    end

    it 'ask the server where they do not' do
      expect(read('kubernetes_secret', endpoint: nomad.url)).to error('settings', 'not for kubernetes')
      kubernetes = { endpoint: cluster.url, token: cluster.token, ca_file: cluster.file('ca.crt') }
      expect(read('nomad_csi_volume', kubernetes)).to error('settings', 'not for nomad')
    end
  end

  describe 'for Spot' do
    include_context 'with a fake Spot'

    def act(action, **parameters)
      task('spot_node', action: action, name: 'db', **parameters)
    end

    it 'pause, resume and recycle a node' do
      expect(act('pause')).to error('refused', "no stateful node 'db'")
      add_node(persistence: lasting)
      expect(spot.writes { expect(act('pause', _noop: true)).to include('changed' => true) }).to be_empty
      expect(act('pause')).to include('changed' => true, 'node' => include('state' => 'paused'))
      expect(act('pause')).to include('changed' => false)
      expect(act('recycle')).to error('refused', 'paused')
      disk = { data_disk_name: 'd', data_disk_resource_group_name: 'rg', should_deallocate: false }
      expect(act('detach', disk: disk)).to error('refused', 'db')
      expect([act('resume'), act('recycle')]).to all(include('changed' => true))
      expect(sent.map { |_, body| body[:state] }).to eq(%w[pause resume recycle])
      expect(act('status')['node']).to include('status' => 'ACTIVE')
    end

    it 'lose a disk only with force' do
      add_node
      %w[pause recycle].each { |action| expect(act(action)).to error('refused', "a #{action} would lose its OS disk") }
      expect(sent).to be_empty
      expect(act('recycle', force: true)).to include('changed' => true)
    end

    it 'attach and detach a disk' do
      add_node
      disk = { data_disk_name: 'd', data_disk_resource_group_name: 'rg' }
      expect(act('attach')).to error('invalid', 'disk: is needed')
      attached = Array.new(2) { act('attach', disk: disk.merge(storage_account_type: 'Standard_LRS', size_gb: 1)) }
      expect(attached.map { |result| result['changed'] }).to eq([true, false])
      expect(act('detach', disk: disk.merge(should_deallocate: false))).to include('changed' => true)
    end

    it 'import a VM once' do
      spot.account.vms['old'] = stored.merge(name: 'old', persistence: lasting)
      results = Array.new(2) { act('import', vm: { original_vm_name: 'old', resource_group_name: 'rg' }) }
      expect(results).to match([include('changed' => true), include('changed' => false)])
    end

    it 'follow an import that has begun, fail if it did, and never edit its node' do
      import = { vm: { original_vm_name: 'old', resource_group_name: 'rg' }, attributes: { description: 'x' } }
      node = add_node(status: 'ERROR')
      expect(act('import', **import)).to error('refused', 'is ERROR')
      node.then_becomes(*['IMPORTING'] * 4, 'ACTIVE')
      expect(act('import', **import)).to include('changed' => false, 'node' => include('status' => 'ACTIVE'))
      expect(sent).to be_empty
    end

    it 'import a VM that is stopped' do
      spot.account.vms['old'] = stored.merge(name: 'old', persistence: lasting)
      spot.account.imported_status = 'STOPPED'
      results = Array.new(2) { act('import', vm: { original_vm_name: 'old', resource_group_name: 'rg' }) }
      expect(results).to all(include('node' => include('status' => 'STOPPED')).and(not_include('_error')))
    end

    it 'turn nodes into targets' do
      add_node
      add_node(name: 'web')
      expect(task('resolve_reference', source: 'spot',
                                       filter: '^d')['value']).to match([include('name' => 'db', 'uri' => /\A10\./)])
    end
  end
end
