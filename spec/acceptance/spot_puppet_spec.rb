# frozen_string_literal: true

RSpec.describe 'spotinst_stateful_node_azure under Puppet' do
  include_context 'with a fake Spot'

  it_behaves_like 'a managed resource', puppet8: true do
    let(:resources) { { type => { 'db' => essentials.merge(state: 'running', tags: [{ tag_key: 'team' }]) } } }

    def drift
      node = spot.account.live.first
      node.update('compute' => { 'launchSpecification' => { 'tags' => [] } })
      node.status = 'PAUSED'
    end

    def existing
      spot.account.live.map(&:name)
    end

    def writes(&block)
      spot.writes(&block)
    end
  end

  it 'applies the example, and then is quiet' do
    example = File.read(File.join(Lab::ROOT, 'examples/spot_stateful_node.pp'))
    expect(puppet_apply(example)).to exit_with(2, 'created')
    expect(puppet_apply(example)).to be_quiet
    expect(sent_routes).to eq(['POST /', 'PUT /ID/dataDisk/attach'])
  end

  it 'lists nodes as a manifest that changes nothing, with every attribute and with shared names' do
    spot.account.add(YAML.safe_load(File.read(File.join(Lab::ROOT, 'spec/fixtures/spot_every_attribute.yaml')))['wire'])
    add_node
    listing = puppet('resource', type)
    expect(listing).to exit_with(0, "'ssn-00000001':", "'ssn-00000002':", 'crg_name')
    expect(puppet_apply(listing.stdout)).to be_quiet
  end

  it 'logs the deletion of a disk that a paused node hides' do
    add_node(status: 'PAUSED').disks << { 'name' => 'old', 'resourceGroupName' => 'rg' }
    disk = { data_disk_name: 'old', data_disk_resource_group_name: 'rg', should_deallocate: true, ttl_in_hours: 0 }
    expect(puppet_apply(manifest(type => { 'db' => { state: 'running', detach_data_disks: [disk], force: true } })))
      .to exit_with(2, 'rg/old (deleted at once)')
    expect(sent_routes).to eq(['PUT /ID/state', 'PUT /ID/dataDisk/detach'])
  end

  describe 'a refresh' do
    let(:login) { { user_name: 'admin', password: 'marker-password' } }
    let(:recycle) { { update_states: [{ state: 'recycle' }] } }

    it 'sends the write-only values, shows none, and does not recycle unasked' do
      add_node
      common = { name: 'e', type: 't', publisher: 'p', api_version: '1', minor_version_auto_upgrade: true }
      secrets = { login: login, shutdown_script: 'marker-script', user_data: 'marker-data',
                  extensions: [common.merge(protected_settings: { key: 'marker-setting' })] }
      result = puppet_apply(notified(secrets), '--debug')
      expect(result).to exit_with(2, "Triggered 'refresh'")
      expect(result.output + puppet_records).not_to match(/marker-|bWFya2Vy/)
      expect(sent_routes).to eq(['PUT /ID'] * 2)
      expect(sent.dig(1, 1, :statefulNode, :compute, :launchSpecification)).to match(
        login: include(password: 'marker-password'), shutdownScript: ['marker-script'].pack('m0'),
        extensions: [include(protectedSettings: { key: 'marker-setting' })]
      )
    end

    it 'recycles once though the reply is lost, and sends nothing that persistence forbids' do
      node = add_node(persistence: lasting)
      spot.lose_reply('PUT /ID/state')
      expect(puppet_apply(notified(recycle.merge(login: login)))).to exit_with(2, "doesn't send login")
      expect([node.status, sent]).to eq(['ACTIVE', [['PUT /ID/state', { state: 'recycle' }]]])
    end

    it 'does not repeat a recycle after a 503' do
      add_node(persistence: lasting)
      spot.intercept('PUT /ID/state', status: 503)
      expect(puppet_apply(notified(recycle.merge(timeout: 0)))).to exit_with(6, '503')
      expect(sent_routes).to eq(['PUT /ID/state'])
    end

    it 'leaves a paused node alone' do
      add_node(status: 'PAUSED')
      expect(puppet_apply(notified(recycle))).to exit_with(2, 'is not recycled while paused')
      expect(sent).to be_empty
    end
  end
end
