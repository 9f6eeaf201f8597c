# frozen_string_literal: true

RSpec.describe 'spotinst_stateful_node_azure: identity' do
  include_context 'with a fake Spot'

  it 'matches the name exactly, whatever it holds' do
    %w[db-2 DB].each { |name| add_node(name: name) }
    expect(tautline('get', type, 'db').json).to eq([{ 'name' => 'db', 'ensure' => 'absent' }])
    odd = { type => { 'é & x=1 #?' => essentials } }
    expect([tautline_apply(odd), tautline_apply(odd)]).to match([exit_with(2), exit_with(0)])
  end

  it 'counts a node that is being deallocated as absent' do
    add_node(status: 'Deallocating')
    expect(tautline('get', type).json).to be_empty
    expect(apply_node(ensure: 'absent')).to exit_with(0)
    converge_node(essentials, 'created')
  end

  it 'never removes by its ID a node that is declared present by its name, nor the reverse' do
    ['db', add_node.id].permutation.each do |kept, removed|
      both = { type => { kept => {}, removed => { ensure: 'absent' } } }
      expect([tautline_apply(both, '--noop'), tautline_apply(both), puppet_apply(manifest(both))])
        .to all(exit_with(4, 'it is declared present'))
    end
    expect(sent).to be_empty
  end

  context 'when a status is missing' do
    let(:nothing) { { status: 200, body: { response: { items: [] } } } }

    before { add_node }

    it 'does not count the node as absent' do
      spot.intercept('GET /ID/status', times: 9, **nothing)
      [essentials, { ensure: 'absent' }].each { |declared| expect_refusal(declared, 'Spot has no status for it') }
    end

    it 'does not count the node as removed' do
      spot.intercept('GET /ID/status', status: 200, body: { response: { items: [{ status: 'ACTIVE' }] } })
      spot.intercept('GET /ID/status', **nothing)
      converge_node(ensure: 'absent')
      expect(sent_routes).to eq(['DELETE /ID'])
    end

    it 'counts it as absent once its configuration is gone too' do
      ['GET /ID/status', 'GET /ID'].each { |route| spot.intercept(route, **nothing) }
      expect(apply_node(ensure: 'absent')).to exit_with(0)
    end
  end

  it 'never removes the node of another region' do
    add_node
    expect(apply_node(essentials.merge(ensure: 'absent', region: 'westus'))).to exit_with(0)
    expect(sent).to be_empty
  end

  it 'creates a namesake beside a node that is declared too' do
    add_node
    both = { type => %w[eastus westus].to_h { |region| [region, essentials.merge(name: 'db', region: region)] } }
    expect([tautline_apply(both), tautline_apply(both)]).to match([exit_with(2), exit_with(0)])
    expect(sent_routes).to eq(['POST /'])
  end

  context 'with a lone namesake in another place' do
    let(:moved) { essentials.merge(region: 'westus', replace: true) }

    it 'never takes it for its own, nor removes it' do
      theirs = add_node
      [moved, moved.merge(resource_group_name: 'ours')].each { |it| expect_refusal(it, 'its name is in use by') }
      converge_node(moved.merge(force: true), 'created')
      expect([theirs.status, sent_routes]).to eq(['ACTIVE', ['POST /']])
    end

    it 'replaces it only if its marks show that this catalog made it' do
      converge_node(essentials)
      expect_refusal(moved.merge(resource_group_name: 'ours'), 'its name is in use by')
      converge_node(essentials.merge(owner: 'red'), 'owner')
      converge_node(moved.merge(owner: 'blue'), 'created')
      converge_node(moved.merge(owner: 'red', region: 'uksouth', resource_group_name: 'new', force: true), 'replaced')
      expect(spot.account.live.map { |node| [node.tags['tautline-owner'], node.configuration['region']] })
        .to eq([%w[blue westus], %w[red uksouth]])
    end

    it 'finishes a replacement by ID that was cut off, and then means the new node' do
      declared = moved.merge(id: add_node.id, force: true)
      spot.intercept('POST /', status: 400)
      expect(apply_node(declared)).to exit_with(6, 'the old node is gone')
      expect_refusal(declared.merge(force: false), 'is gone, and a new one would have empty disks')
      converge_node(declared, 'created')
      both = { type => { 'db' => declared.merge(force: false), 'web' => { ensure: 'absent' } } }
      expect(tautline_apply(both)).to exit_with(0)
      expect_refusal(declared.merge(id: 'ssn-0badf00d'), "can't be created with the ID")
      expect(spot.account.live.size).to eq(1)
    end
  end

  context 'with several nodes of one name' do
    let!(:nodes) { [add_node, add_node(region: 'westus'), add_node(region: 'westus', resourceGroupName: 'other')] }

    it 'lists their IDs' do
      expect_refusal({ ensure: 'absent' }, 'several nodes have this name', *nodes.map(&:id))
    end

    it 'picks one by region, resource group or ID' do
      [{ region: 'EastUS' }, { id: nodes[1].id }, { resource_group_name: 'OTHER' }].each do |choice|
        converge_node(description: 'x', **choice)
      end
      expect(spot.writes.map(&:id)).to eq(nodes.map(&:id))
    end

    it 'adds another only with force' do
      expect_refusal(essentials.merge(region: 'uksouth'), 'its name is in use by', 'force')
      converge_node(essentials.merge(region: 'uksouth', force: true), 'created')
    end

    it 'lists each under its ID, which works as a title' do
      listed = tautline('get', type).json
      expect(listed.map { |state| state['name'] }).to eq(nodes.map(&:id))
      expect(tautline_apply({ type => listed.to_h { |state| [state['name'], state] } })).to exit_with(0)
      expect(tautline('get', type, nodes[1].id).json.first).to include('region' => 'westus')
    end
  end

  it 'refuses an ID that is unknown or belongs to another name' do
    other = add_node(name: 'other')
    expect_refusal({ id: other.id, ensure: 'absent' }, "belongs to the node named 'other'")
    expect_refusal(essentials.merge(id: 'ssn-0badf00d'), "can't be created with the ID")
    expect(apply_node(id: 'ssn-0badf00d', ensure: 'absent')).to exit_with(0)
  end

  it 'reads many nodes in two requests' do
    declared = (1..30).to_h { |number| [add_node(name: "n#{number}").name, essentials.merge(state: 'running')] }
    expect(tautline_apply({ type => declared })).to exit_with(0)
    expect(spot.calls.map(&:route)).to contain_exactly('GET /', 'GET /status')
  end
end
