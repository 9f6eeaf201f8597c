# frozen_string_literal: true

RSpec.describe 'spotinst_stateful_node_azure: actions' do
  include_context 'with a fake Spot'

  let(:disk) { { data_disk_name: 'data', data_disk_resource_group_name: 'disks' } }
  let(:attachment) { { storage_account_type: 'Premium_LRS', size_gb: 32, **disk } }
  let(:old_disk) { { 'name' => 'OLD', 'resourceGroupName' => 'DISKS', 'sizeGB' => 8, 'lun' => 0 } }
  let(:import) { { original_vm_name: 'legacy', resource_group_name: 'rg' } }

  describe 'state' do
    it 'pauses and resumes, and waits for each' do
      node = add_node(persistence: lasting)
      converge_node({ state: 'paused' }, 'end the VM, and lose its addresses')
      expect(node.status).to eq('PAUSED')
      expect(tautline('get', type, 'db').json.first).to include('state' => 'paused', 'status' => 'PAUSED')
      converge_node(update_states: [{ state: 'resume' }])
      expect(node.status).to eq('ACTIVE')
      expect(sent).to eq([['PUT /ID/state', { state: 'pause' }], ['PUT /ID/state', { state: 'resume' }]])
    end

    it 'only waits for a node that is on its way' do
      node = add_node(status: 'pausing').then_becomes('pausing', 'pausing', 'pausing', 'paused')
      expect(apply_node(state: 'paused')).to exit_with(0)
      expect([node.status, sent]).to eq(['paused', []])
    end

    it 'lets a busy node settle before it writes' do
      add_node(status: 'PAUSING').then_becomes('PAUSING', 'PAUSING', 'MYSTERY', 'PAUSING', 'PAUSED')
      converge_node(state: 'running', description: 'x')
      expect(sent_routes).to eq(['PUT /ID', 'PUT /ID/state'])
    end

    it 'gives up at the timeout, and does not ask again on the next run' do
      add_node(persistence: lasting).detour = %w[PAUSING]
      [6, 4].each do |status|
        expect(apply_node(state: 'paused', timeout: 0)).to exit_with(status, 'gave up waiting', 'is PAUSING')
      end
      expect(sent_routes).to eq(['PUT /ID/state'])
    end

    it 'reports an action that Spot rolled back' do
      node = add_node(status: 'PAUSED')
      node.detour = %w[RESUMING PAUSED]
      node.reasons = { rollbackReason: 'No capacity' }
      expect(apply_node(state: 'running')).to exit_with(4, 'Spot undid the resume', 'No capacity')
    end

    it 'warns of a failed node, refuses to change it, and can remove it' do
      add_node(status: 'ERROR').reasons = { errorReason: 'Out of quota' }
      expect(apply_node({})).to exit_with(0, 'is ERROR (Out of quota)')
      expect_refusal({ state: 'running' }, 'Out of quota')
      converge_node(ensure: 'absent')
    end

    it 'warns of a schedule that fights it' do
      tasks = [['pause', '0 1 * * *', true], ['pause', '0 2 * * *', false], ['resume', '0 3 * * *', true]]
      add_node(scheduling: { tasks: tasks.map { |task| %i[type cronExpression isEnabled].zip(task).to_h } })
      expect(apply_node(state: 'running').output.scan(/scheduled task at '(.*?)'/).uniq).to eq([['0 1 * * *']])
      expect(tautline('get', type, 'db').json.first).not_to include('state')
    end

    it 'does not recycle without a refresh' do
      add_node
      converge_node(update_states: [{ state: 'recycle' }], description: 'x')
      expect(sent_routes).to eq(['PUT /ID'])
    end
  end

  describe 'data disks' do
    it 'detaches and attaches what is due, once' do
      node = add_node.tap { |added| added.disks << old_disk }
      detachment = disk.merge(data_disk_name: 'old', should_deallocate: true)
      converge_node({ attach_data_disks: [attachment.merge(lun: 0, zone: 1)], detach_data_disks: [detachment] },
                    'disks/old (deleted after 96 h)')
      group = { dataDiskResourceGroupName: 'disks' }
      attached = { dataDiskName: 'data', storageAccountType: 'Premium_LRS', sizeGB: 32, lun: 0, zone: '1', **group }
      expect(sent).to eq([
                           ['PUT /ID/dataDisk/detach',
                            { dataDiskName: 'old', shouldDeallocate: true, ttlInHours: 96, **group }],
                           ['PUT /ID/dataDisk/attach', attached],
                         ])
      expect(node.disks.map { |each| each['name'] }).to eq(['data'])
    end

    it 'refuses a LUN that is taken, and warns of another size' do
      add_node.disks << old_disk
      expect_refusal({ attach_data_disks: attachment.merge(lun: 0) }, 'at lun 0, which OLD has')
      expect(apply_node(attach_data_disks: attachment.merge(data_disk_name: 'old'))).to exit_with(0, 'has 8 GB, not 32')
    end

    it 'does not believe that a paused node has none' do
      add_node(status: 'PAUSED').disks << old_disk
      disks = [attachment, attachment.merge(data_disk_name: 'old', size_gb: 8)]
      expect(apply_node(attach_data_disks: disks)).to exit_with(0, 'only once it runs')
      converge_node({ attach_data_disks: disks, state: 'running' }, 'attach disks/data unless the running node has it')
      expect(sent_routes).to eq(['PUT /ID/state', 'PUT /ID/dataDisk/attach'])
    end

    it 'waits for a node that is resuming, and then changes only what is due' do
      node = add_node(status: 'RESUMING')
      declared = { state: 'running', attach_data_disks: attachment }
      expect(apply_node(declared, '--noop')).to exit_with(2, 'disks/data unless attached')
      [2, 0].each do |status|
        node.then_becomes('RESUMING', 'RESUMING', 'ACTIVE')
        expect(apply_node(declared)).to exit_with(status)
      end
      expect(sent_routes).to eq(['PUT /ID/dataDisk/attach'])
    end

    it 'creates, attaches and pauses in one run' do
      converge_node(essentials.merge(attach_data_disks: attachment, state: 'paused'))
      expect(sent_routes).to eq(['POST /', 'PUT /ID/dataDisk/attach', 'PUT /ID/state'])
    end
  end

  describe 'import' do
    before { spot.account.vms['legacy'] = stored.merge(name: 'legacy', id: 'ssn-0', persistence: lasting) }

    it 'imports once, over what Spot proposes, and follows the import to its end' do
      declared = { import_vms: [import.merge(draining_timeout: 0, resources_retention_time: 24)], description: 'x' }
      expect(apply_node(declared, '--noop')).to exit_with(2, 'import the VM rg/legacy')
      converge_node(declared)
      request = { originalVmName: 'legacy', resourceGroupName: 'rg', drainingTimeout: 0, resourcesRetentionTime: 24 }
      expect(sent).to match([['POST /import', { statefulNodeImport: { node: anything, **request } }]])
      compute = stored[:compute].merge(launchSpecification: stored.dig(:compute, :launchSpecification).slice(:network))
      expect(unmarked(sent.dig(0, 1, :statefulNodeImport, :node)))
        .to eq(JSON.parse(JSON.generate(stored.merge(description: 'x', persistence: lasting, compute: compute))))
      expect(spot.calls.map(&:route).count('GET /import/ID/status')).to eq(4)
    end

    it 'leaves out what persistence forbids' do
      persistent = essentials.merge(should_persist_os_disk: true, should_persist_network: true)
      converge_node(persistent.merge(import_vms: import), 'leaves out image')
      expect(sent.dig(0, 1, :statefulNodeImport, :node, :compute, :launchSpecification).keys).to eq([:tags])
    end

    it 'succeeds for a VM that is stopped, unless the node is to run' do
      spot.account.imported_status = 'STOPPED'
      converge_node({ import_vms: import }, 'is STOPPED, as its VM was')
      expect(apply_node(import_vms: import, state: 'running')).to exit_with(4, 'is STOPPED')
    end

    it 'reports a failed import' do
      spot.account.import_states = %w[ImportStart ImportFailed]
      expect(apply_node(import_vms: import)).to exit_with(6, 'ended as ImportFailed')
    end

    it 'warns that it cannot follow an import whose reply was lost' do
      spot.account.import_states = %w[ImportStart ImportFailed]
      spot.lose_reply('POST /import')
      expect(apply_node(import_vms: import)).to exit_with(2, 'the import of legacy may have failed')
    end

    it 'warns of an import whose state Spot does not show' do
      spot.intercept('GET /import/ID/status', status: 200, body: { response: { items: [] } }, times: 9)
      expect(apply_node(import_vms: import)).to exit_with(2, 'the import of legacy may have failed')
    end

    it 'waits for an import that an earlier run began' do
      node = add_node(status: 'IMPORTING')
      expect(apply_node({ import_vms: import }, '--noop')).to exit_with(0, 'is IMPORTING')
      expect(apply_node(timeout: 0)).to exit_with(4, 'gave up waiting', 'is IMPORTING')
      { 'ERROR' => 4, 'ACTIVE' => 0 }.each do |ending, status|
        node.then_becomes('IMPORTING', 'IMPORTING', ending)
        expect(apply_node(import_vms: import)).to exit_with(status)
        expect([node.status, sent]).to eq([ending, []])
      end
    end

    it 'refuses a VM that Spot does not find' do
      expect_refusal({ import_vms: import.merge(original_vm_name: 'a/b?c') }, 'VM_NOT_FOUND: No VM a%2Fb%3Fc')
    end
  end

  describe 'removal' do
    def deallocation(disk, snapshot, network, public_ip)
      kinds = { disk: disk, snapshot: snapshot, network: network, publicIp: public_ip }
      kinds.to_h { |kind, (gone, hours)| [:"#{kind}DeallocationConfig", { shouldDeallocate: gone, ttlInHours: hours }] }
    end

    it 'ends the VM and keeps all else' do
      add_node
      converge_node(ensure: 'absent')
      config = { shouldTerminateVm: true, **deallocation(*[[false, 96]] * 4) }
      expect(sent).to eq([['DELETE /ID', { deallocationConfig: config }]])
    end

    it "refuses what Spot's console forbids, and warns of it beforehand" do
      add_node
      { 'still hold the address' => { public_ip_should_deallocate: true },
        'deletes.disk_should_deallocate: a VM that' => { should_terminate_vm: false, disk_should_deallocate: true } }
        .each do |reason, deletes|
        expect(apply_node(deletes: deletes)).to exit_with(0, 'would be refused', reason)
        expect_refusal({ ensure: 'absent', force: true, deletes: deletes }, reason)
        expect_refusal(essentials.merge(id: 'ssn-00000001', region: 'westus', replace: true, deletes: deletes), reason)
      end
    end

    it 'leaves the VM running' do
      add_node
      deletes = { should_terminate_vm: false, should_deregister_from_lb: false, should_revert_to_od: true }
      converge_node(ensure: 'absent', deletes: deletes)
      expect(sent.dig(0, 1, :deallocationConfig))
        .to include(shouldTerminateVm: false, shouldDeregisterFromLb: false, shouldRevertToOd: true)
    end

    it 'sends what is to be deallocated, and when' do
      add_node
      deletes = { disk_should_deallocate: true, disk_ttl_in_hours: 0, snapshot_should_deallocate: false,
                  snapshot_ttl_in_hours: 1, network_should_deallocate: true, network_ttl_in_hours: 2,
                  public_ip_should_deallocate: true, public_ip_ttl_in_hours: 3 }
      converge_node(ensure: 'absent', deletes: [deletes])
      expect(sent.dig(0, 1, :deallocationConfig))
        .to eq(shouldTerminateVm: true, **deallocation([true, 0], [false, 1], [true, 2], [true, 3]))
    end

    it 'refuses to remove or replace a stopped node' do
      add_node(status: 'STOPPED')
      [{ ensure: 'absent' }, essentials.merge(id: 'ssn-00000001', region: 'westus', replace: true)].each do |declared|
        expect_refusal(declared, "Spot doesn't remove a stopped node")
      end
    end

    it 'waits for a busy node, and removes it even if it fails' do
      add_node(status: 'IMPORTING').then_becomes('IMPORTING', 'IMPORTING', 'IMPORTING', 'ERROR')
      converge_node(ensure: 'absent')
    end

    it 'is done when the node has just gone' do
      add_node.then_becomes('ACTIVE', 'ACTIVE', 'DEALLOCATED')
      spot.intercept('DELETE /ID', status: 400, body: spot.refusal(400, 'STATEFUL_NODE_DOES_NOT_EXIST', ''))
      converge_node(ensure: 'absent')
      expect(sent_routes).to eq(['DELETE /ID'])
    end

    it 'keeps deallocated disks for 96 hours unless told otherwise' do
      add_node
      converge_node({ ensure: 'absent', deletes: { disk_should_deallocate: true } }, 'delete the disks after 96 h')
      expect(sent.dig(0, 1, :deallocationConfig, :diskDeallocationConfig)).to eq(shouldDeallocate: true, ttlInHours: 96)
    end
  end

  describe 'a write whose outcome is unknown' do
    {
      'POST /' => -> { essentials.merge(state: 'paused') },
      'POST /import' => lambda {
                          (spot.account.vms['legacy'] = stored.merge(persistence: lasting)) && { import_vms: import }
                        },
      'PUT /ID' => -> { add_node && { description: 'x' } },
      'PUT /ID/state' => -> { add_node(persistence: lasting) && { state: 'paused' } },
      'PUT /ID/dataDisk/attach' => -> { add_node && { attach_data_disks: attachment } },
      'DELETE /ID' => -> { add_node && { ensure: 'absent' } },
    }.each do |route, setup|
      it "finds that #{route} took effect" do
        spot.lose_reply(route)
        converge_node(instance_exec(&setup))
        expect(sent_routes.count(route)).to eq(1)
      end

      it "does not repeat #{route} after a 503" do
        spot.intercept(route, status: 503)
        expect(apply_node(instance_exec(&setup).merge(timeout: 0))).to exit_with(4, '503', 'may yet take effect')
        expect(sent_routes).to eq([route])
      end
    end
  end
end
