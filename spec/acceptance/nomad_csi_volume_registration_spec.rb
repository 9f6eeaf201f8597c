# frozen_string_literal: true

RSpec.describe 'nomad_csi_volume_registration' do
  include_context 'with a Nomad CSI volume'

  let(:type) { 'nomad_csi_volume_registration' }
  let(:required) { { plugin_id: 'lab', capabilities: [NomadLab::WRITER], external_id: name } }

  it_behaves_like 'a managed resource' do
    let(:resources) { declare(context: { share: '/a' }, parameters: { tier: 'gold' }, secrets: {}) }
  end

  it 'changes its context in place, and leaves the storage when it is replaced or removed' do
    File.write(nomad.disk(name), 'data')
    tautline_apply(declare(context: { share: '/a' }, secrets: { key: 'k' }))
    expect(tautline_apply(declare(context: { share: '/b' }, secrets: { key: 'new' }))).to exit_with(2)
    expect(nomad.secrets_seen(name)).to eq('key' => 'new')
    expect_refusal(declare(context: {}), "Nomad can't empty it")
    expect_refusal(declare(external_id: 'other'), "can't change external_id")
    expect(tautline_apply(declare(external_id: 'other', replace: true, secrets: { key: 'new' }))).to exit_with(2)
    expect(live).to include('ExternalID' => 'other', 'Context' => { 'share' => '/b' })
    tautline_apply(declare(replace: true, secrets: {}))
    expect(tautline_apply(declare(ensure: 'absent'))).to exit_with(2)
    expect(File.read(nomad.disk(name))).to eq('data')
  end

  it 'needs external_id' do
    expect_refusal({ type => { name => required.except(:external_id) } }, 'external_id: is needed')
  end

  it 'updates a claimed volume without sending the claim back, and keeps it registered' do
    allocation = register_claimed
    sent = requests { expect(tautline_apply(declare(context: { share: '/b' }, secrets: {}))).to exit_with(2) }
    expect(sent.select(&:write?).map(&:body).join).not_to include(allocation)
    expect_refusal(declare(mount_options: { fs_type: 'xfs' }), "can't change while it is in use")
    expect_refusal(declare(mount_options: { mount_flags: ['ro'] }), "can't change while it is in use")
    expect_refusal(declare(ensure: 'absent'), "in use by allocation #{allocation}", 'force => true')
    expect(tautline_apply(declare(ensure: 'absent', force: true))).to exit_with(4, 'Stop the jobs')
  end

  it 'lists every page, and passes over an ID that Nomad can never read' do
    namespace = nomad.create_namespace(unique)
    ids = Array.new(501) { |index| "é #{index}" }
    nomad.put('volume/csi/many', Volumes: [*ids, 'a/b'].map { |id| volume_body(ID: id, Namespace: namespace) })
    listing = tautline('get', type, '--namespace', namespace)
    expect(listing).to exit_with(0, "Nomad can't read volume 'a/b'")
    expect(listing.json.map { |state| state['name'] }).to match_array(ids.map { |id| "#{namespace}/#{id}" })
  end
end
