# frozen_string_literal: true

RSpec.describe 'spotinst_stateful_node_azure: loss and owners' do
  include_context 'with a fake Spot'

  let(:disk) { { 'name' => 'data', 'resourceGroupName' => 'rg' } }
  let(:detachment) { { data_disk_name: 'data', data_disk_resource_group_name: 'rg', should_deallocate: true } }
  let(:fleeting_data) { lasting.merge(shouldPersistDataDisks: false) }

  describe 'an update' do
    it 'gives up persistence or a disk only with force' do
      node = add_node(persistence: lasting, launch: { dataDisks: [{ lun: 0, sizeGB: 8, type: 'Premium_LRS' }] })
      expect_refusal({ should_persist_data_disks: false }, 'would lose its data disks', 'force => true')
      expect_refusal({ data_disks: [] }, 'would lack the data disk at lun 0')
      expect(apply_node(login: { user_name: 'other' })).to exit_with(4, "can't change").without('=> false')
      converge_node(data_disks: [], should_persist_os_disk: false, force: true)
      expect(node.configuration['persistence']).to include('shouldPersistOsDisk' => false)
    end

    it 'ends a VM whose disks go with it only with force, now or by schedule' do
      node = add_node
      expect_refusal({ state: 'paused' }, 'a pause would lose its OS disk', 'should_persist_os_disk => true')
      expect_refusal({ scheduling_tasks: { type: 'recycle', cron_expression: '0 1 * * *', is_enabled: true } },
                     'a scheduled recycle would lose')
      converge_node({ state: 'paused', force: true }, 'lose its OS disk')
      expect(node.status).to eq('PAUSED')
    end

    it 'looks whether there are data disks to lose' do
      node = add_node(persistence: fleeting_data).tap { |it| it.disks << disk }
      expect_refusal({ state: 'paused' }, 'would lose its data disks')
      converge_node(state: 'paused', detach_data_disks: detachment.merge(should_deallocate: false))
      expect(node.status).to eq('PAUSED')
    end

    it 'pauses once Spot shows the persistence that the same run turns on' do
      node = add_node
      declared = { state: 'paused', should_persist_os_disk: true }
      spot.intercept('PUT /ID', status: 200, body: { response: {} })
      expect(apply_node(declared)).to exit_with(4, 'so the VM stays')
      expect(node.status).to eq('ACTIVE')
      converge_node(declared)
    end

    it 'deletes a disk within a day only with force, also one that a paused node hides' do
      node = add_node.tap { |it| it.disks << disk }
      hasty = { state: 'running', detach_data_disks: detachment.merge(ttl_in_hours: 23) }
      %w[PAUSED ACTIVE].each do |status|
        node.status = status
        expect_refusal(hasty, 'Spot would delete the disk rg/data', 'at least 24')
      end
      converge_node(detach_data_disks: detachment.merge(ttl_in_hours: 24))
      expect(apply_node(hasty)).to exit_with(0)
    end
  end

  it "imports a VM only with force if that would lose the VM's disks" do
    spot.account.vms['old'] = stored
    vm = { original_vm_name: 'old', resource_group_name: 'rg' }
    expect_refusal({ import_vms: vm }, 'would lose its OS disk')
    expect_refusal({ import_vms: vm.merge(resources_retention_time: 0), should_persist_os_disk: true }, 'within a day')
    converge_node(import_vms: vm, force: true)
  end

  describe 'the marks' do
    let(:red) { essentials.merge(owner: 'red', tags: [{ tag_key: 'team', tag_value: 'a' }]) }

    it 'are in no change or export, and outlast any update' do
      expect(apply_node(red)).to exit_with(2, 'team').without('tautline-')
      node = spot.account.live.first
      marks = node.tags.except('team')
      expect(marks).to match('tautline-created' => String, 'tautline-owner' => 'red')
      expect(tautline('get', type)).to exit_with(0, 'team').without('tautline-')
      expect(apply_node(red.merge(tags: []))).to exit_with(2, 'team').without('tautline-')
      expect(node.tags).to eq(marks)
      expect(apply_node(red.merge(tags: []))).to exit_with(0)
    end

    it 'are never added to a node that lacks them' do
      node = add_node
      expect(apply_node(essentials.merge(owner: 'red'))).to exit_with(0)
      converge_node(red)
      expect(node.tags).to eq('team' => 'a')
    end

    it 'give way to a full list of tags' do
      converge_node(red.merge(tags: (1..44).map { |number| { tag_key: "k#{number}" } }), 'gets no owner')
      expect(spot.account.live.first.tags.size).to eq(44)
    end

    it "keep others from changing, replacing or removing an owner's node" do
      converge_node(essentials)
      converge_node(red.merge(update_states: [{ state: 'recycle' }]), 'owner')
      expect(sent_routes).to eq(['POST /', 'PUT /ID'])
      moved = essentials.merge(id: 'ssn-00000001', region: 'westus', replace: true)
      [{ ensure: 'absent' }, { owner: 'blue', description: 'x' }, moved.merge(owner: 'blue')].each do |declared|
        expect_refusal(declared, "declared by the owner 'red'")
      end
      converge_node(ensure: 'absent', owner: 'blue', force: true)
    end

    context 'with nodes of several origins' do
      before do
        tautline_apply({ type => { 'kept' => red, 'dropped' => red, 'blue' => red.merge(owner: 'blue'),
                                   'nobodys' => essentials } })
        spot.account.add(spot.account.live.find { |node| node.name == 'kept' }.configuration.merge('name' => 'copy'))
        add_node(name: 'older')
        environment['TAUTLINE_OWNER'] = 'red'
      end

      it "let a purge consider only this owner's dropped nodes, whose data it doesn't take" do
        site = "#{manifest(type => { 'kept' => red })}resources { '#{type}': purge => true }"
        result = nil
        expect(spot.writes { result = puppet_apply(site) }).to be_empty
        expect(result).to exit_with(4, 'the data on its disks', 'absent first')
        expect(result.output.scan(/_azure\[(\w+)\]/).uniq).to eq([['dropped']])
      end

      it "let a bundle's removal take only this owner's nodes, even with force" do
        members = { type => %w[dropped blue nobodys copy older].to_h { |name| [name, {}] } }
        bundle = { ensure: 'absent', force: true, resources: members }
        expect(tautline_apply({ tautline_bundle: { 'app' => bundle } })).to exit_with(2, /older.* stays/)
        expect(spot.account.live.map(&:name)).to match_array(%w[kept blue nobodys copy older])
      end
    end
  end
end
