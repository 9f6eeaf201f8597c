# frozen_string_literal: true

RSpec.describe "Terraform's and Pulumi's states" do
  def convert(document, file = 'state.json')
    tautline('convert', write_file(file, JSON.generate(document)))
  end

  # The one manifest that all three formats give.
  def manifest_of(resources, *warnings)
    results = States.all(resources).map { |file, document| convert(document, file) }
    expect(results).to all(exit_with(0, *warnings))
    expect(results.map(&:stdout)).to all(eq(results.first.stdout))
    results.first.stdout
  end

  describe 'of Nomad' do
    include_context 'with a Nomad CSI volume'

    let(:type) { 'nomad_csi_volume' }
    let(:csi) do
      { id: name, volume_id: name, name: 'Orders', namespace: 'default', plugin_id: 'lab', snapshot_id: '',
        clone_id: nil, capacity_min: '1.0 GiB', capacity_min_bytes: 1_073_741_825, capacity_max: '',
        capacity_max_bytes: 0, capacity: 1_073_741_825, capability: [NomadLab::WRITER], secrets: { user_key: 'marker' },
        mount_options: [{ fs_type: 'ext4', mount_flags: [] }], parameters: { image_features: '' }, timeouts: nil,
        topology_request: [{ required: [{ topology: [{ segments: { zone: 'a' } }] }], preferred: [] }],
        external_id: 'Orders', schedulable: true, topologies: [{ segments: { zone: 'a' } }], context: {} }
    end

    def host(node, verb, **fields)
      made = nomad.put("volume/host/#{verb}", Volume: { Name: name, NodeID: nomad.node_id(node), **fields })['Volume']
      { id: made['ID'], name: name, namespace: 'default', node_id: made['NodeID'], node_pool: 'default', constraint: [],
        plugin_id: made['PluginID'], host_path: made['HostPath'], capability: [NomadLab::WRITER], state: 'pending',
        capacity: '1.0 kB', capacity_bytes: made['CapacityBytes'], capacity_min_bytes: 0, parameters: nil }
    end

    it 'become a manifest whose first run changes nothing' do
      tautline_apply(declare(display_name: 'Orders', capacity_min: 1_073_741_825, parameters: { image_features: '' },
                             mount_options: { fs_type: 'ext4' }, secrets: { user_key: 'marker' },
                             topology_request: { required: { topologies: [{ segments: { zone: 'a' } }] } }))
      registration = { volume_id: "#{name}-2", name: 'old', plugin_id: 'lab', external_id: 'e', type: 'csi' }
      nomad.put("volume/csi/#{name}-2", Volumes: [volume_body(ID: "#{name}-2", Name: 'old', ExternalID: 'e')])
      declared = manifest_of(
        [{ type: 'nomad_csi_volume', values: csi, sensitive: %i[secrets parameters] },
         { type: 'nomad_volume', values: { **registration, **NomadLab::WRITER, deregister_on_destroy: true } },
         { type: 'nomad_dynamic_host_volume', values: host('n1', 'create', PluginID: 'mkdir') },
         { type: 'nomad_dynamic_host_volume_registration',
           values: host('n2', 'register', HostPath: home, CapacityBytes: 1001) },
         { type: 'nomad_job', values: { id: 'web' } }],
        /left out \S+(nomad_job.it\[4\]|it-4): Tautline has no such type/,
      )
      expect(declared).to match(/secrets +=> Sensitive\(\{\s+'user_key'/).and match(/parameters +=> Sensitive/)
      expect(writes { expect(puppet_apply(declared)).to be_quiet }).to match([%r{\APUT /v1/var/tautline/disks/e~}])
    end

    it 'leave out what is encrypted, and say so' do
      converted = convert(States.pulumi([{ type: type, values: csi, sensitive: [:secrets] }], encrypted: true))
      expect(converted).to exit_with(0, 'left out secrets', '--show-secrets')
      expect(converted.stdout).to include(name).and not_include('secrets')
    end

    it 'never declare one volume twice' do
      twice = States.state_file([{ type: type, values: csi }] * 2)
      expect(convert(twice)).to exit_with(0, 'names the same thing as module.a.module.b.nomad_csi_volume.it[0]')
      twice[:resources].last[:provider] += '.dr'
      expect(convert(twice).stdout.scan(/^nomad_csi_volume|target +=> 'dr'/).size).to eq(3)
      twice[:resources].last[:instances].first[:deposed] = '1'
      expect(convert(twice)).to exit_with(0, 'waits to be destroyed')
    end
  end

  describe 'of Spot' do
    include_context 'with a fake Spot'

    let(:values) do
      { id: 'ssn-00000001', name: 'db', **essentials.slice(:region, :resource_group_name, :os), description: '',
        strategy: [{ fallback_to_on_demand: true, draining_timeout: 0, availability_vs_cost: -1, vm_admins: [] }],
        vm_sizes: [essentials[:vm_sizes]],
        image: [{ marketplace_image: [essentials.dig(:image, :marketplace_images)] }],
        login: [{ user_name: 'admin', password: 'marker', ssh_public_key: '' }], custom_data: '', zones: [],
        network: [{ virtual_network_name: 'net', network_interface: [{ is_primary: true, subnet_name: 'a' }] }],
        data_disk: [{ lun: 0, size_gb: 8, type: 'Premium_LRS' }], tag: [{ tag_key: 'a', tag_value: 'b' }],
        health: [{ unhealthy_duration: 5, auto_healing: true }], should_persist_vm: false, future: 'x',
        should_persist_os_disk: false, update_state: [{ state: 'pause' }],
        attach_data_disk: [{ data_disk_name: 'd', data_disk_resource_group_name: 'rg', size_gb: 1,
                             storage_account_type: 'Premium_LRS' }],
        delete: [{ should_terminate_vm: true, disk_should_deallocate: false, disk_ttl_in_hours: 0 }] }
    end

    it 'become a manifest that repeats no past action' do
      add_node(launch: { dataDisks: [{ lun: 0, sizeGB: 8, type: 'Premium_LRS' }],
                         tags: [{ tagKey: 'a', tagValue: 'b' }] })
      declared = manifest_of([{ type: type, values: values }], 'left out update_state, a past action',
                             'left out attach_data_disk', 'left out future', 'health.unhealthy_duration')
      expect(declared).to match(/login +=> Sensitive\(/).and match(/'vm_admins' +=> 'everyone'/)
      expect(declared).to include('data_disks', 'deletes', 'auto_healing')
      expect(puppet_apply(declared)).to be_quiet
      expect(sent).to be_empty
    end
  end

  describe 'of Kubernetes' do
    include_context 'with Kubernetes objects'

    def fixture(file)
      JSON.parse(File.read(File.join(Lab::ROOT, 'spec/fixtures/terraform', file)).gsub('shop', name))
    end

    it 'become objects that the server takes, from both of the files of a real Terraform' do
      shown, stored = %w[kubernetes.json kubernetes.tfstate].map { |file| convert(fixture(file)) }
      expect([shown, stored]).to all(exit_with(0, 'is a data source', 'tautline get kubernetes_service default/web'))
      expect(stored.stdout.sub("  target => 'dr',\n", '')).to eq(shown.stdout)
      expect(shown.stdout.scan(/Sensitive\(\{\s+'(\w+)'/).flatten).to contain_exactly('api_token', 'key', 'raw_bytes')
      declared = shown.stdout.gsub(%r{'(default/|db-|rbd' *:)}) { |it| it.sub(/default|db|rbd/, name) }
      expect(puppet_apply(declared.gsub(%r{policy/default|'default'}) { |it| it.sub('default', name) })).to exit_with(2)
      expect(cluster.get("/api/v1/namespaces/#{name}/secrets/ceph")['data'])
        .to eq('key' => ['AQAAAAAAAAAAABAAmarkerkeymarkerkeymarA=='].pack('m0'), 'raw_bytes' => 'AAEC')
      expect(cluster.get("/api/v1/persistentvolumes/#{name}-eu-0").dig('spec', 'rbd'))
        .to include('monitors' => ['10.0.0.1:6789'], 'image' => 'db', 'pool' => 'kube', 'user' => 'kube')
    ensure
      2.times { |index| cluster.kubectl('delete', 'pv', "#{name}-eu-#{index}", '--wait=false', '--ignore-not-found') }
    end

    it "take an object from Pulumi's inputs, with the name that it was given" do
      inputs = { apiVersion: 'v1', kind: 'ConfigMap', data: { key: States.secret('marker', false) },
                 metadata: { annotations: { 'pulumi.com/autonamed': 'true' } } }
      made = { urn: 'a', custom: true, type: 'kubernetes:core/v1:ConfigMap', inputs: inputs,
               outputs: { metadata: { name: 'app-1f2e', namespace: 'shop', uid: 'u' } } }
      patch = made.merge(urn: 'b', type: 'kubernetes:core/v1:ConfigMapPatch')
      converted = convert({ version: 3, deployment: { resources: [made, patch] } })
      expect(converted).to exit_with(0, "kubernetes_config_map { 'shop/app-1f2e':", /data +=> Sensitive/, 'left out b:')
      expect(converted.stdout).not_to include('pulumi', 'uid')
    end
  end

  it 'keep every value that is marked inside Sensitive' do
    secret = { apiVersion: 'v1', kind: 'Secret', metadata: { name: 'a', annotations: { a: 'marker' } } }
    resources = [secret, secret.merge(apiVersion: 'example.com/v1', spec: { a: 'marker' })]
                .map { |object| { type: 'kubernetes_manifest', values: { manifest: object }, sensitive: [:manifest] } }
    resources << { type: 'nomad_csi_volume', values: { volume_id: 'db', name: 'marker' }, sensitive: [:name] }
    declared = convert(States.state_file(resources)).stdout
    expect([declared.scan('marker').size, declared.gsub(/Sensitive\(.*?\)/m, '')]).to match([4, not_include('marker')])
  end

  it 'say so if they hold nothing' do
    expect([convert(States.show([])), tautline('convert', '-')]).to all(exit_with(0, 'found nothing to convert'))
  end

  it 'are refused where they are no record of what exists, and by every command but convert' do
    expect(convert({ format_version: '1.2', planned_values: {} })).to exit_with(1, 'is a plan')
    expect(convert({ version: 3, terraform_version: '0.11.0' })).to exit_with(1, 'another version')
    expect(convert({ lineage: 'l', encrypted_data: 'AAAA' })).to exit_with(1, 'encrypted')
    expect(convert({ version: 4, lineage: 'l', resources: [{ type: 'marker' }] })).to exit_with(1, 'unexpected shape')
    %w[apply delete validate].each do |command|
      expect(tautline(command, '-', stdin: JSON.generate(States.show([])))).to exit_with(1, 'tautline convert')
    end
  end
end
