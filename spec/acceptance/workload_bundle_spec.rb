# frozen_string_literal: true

RSpec.describe 'a bundle among the controllers of workloads', :aggregate_failures do
  include_context 'with things to lose'
  include_context 'with two nodes'

  # These controllers would start pods for all that other examples have left in the suite's cluster.
  attr_reader :cluster

  before(:context) { @cluster = Cluster.new(Lab.start('kube-up', 'TAUTLINE_LAB_WORKLOADS' => '1')) }
  after(:context) { system(File.join(Lab::ROOT, 'scripts/lab/down'), @cluster.file('')) if @cluster }

  let(:namespace) { unique('shop') }

  def release(version)
    settings = { envFrom: [{ configMapRef: { name: "settings-#{version}" } }] }
    volumes = [{ name: 'keys', secret: { secretName: "keys-#{version}" } }]
    [document('Namespace', namespace), config("settings-#{version}"), secret("keys-#{version}"),
     deployment('web', settings, { volumes: volumes }),
     document('Service', 'web', spec: { selector: { app: 'web' }, ports: [{ port: 80 }] })]
  end

  def await_pods(count)
    Lab.await("#{count} pods") { cluster.get(path(:pods, nil))['items'].then { |pods| pods if pods.size == count } }
  end

  def await_derived_objects
    slices = "/apis/discovery.k8s.io/v1/namespaces/#{namespace}/endpointslices"
    Lab.await('what the controllers derive') do
      live(:endpoints, 'web') && live(:serviceaccounts, 'default') && live(:configmaps, 'kube-root-ca.crt') &&
        cluster.get(slices)['items'].any?
    end
  end

  # Reports the new pod as ready, as a kubelet would, whereupon the Deployment drops the old one.
  def finish_rollout(old)
    pod = (await_pods(2).map { |it| it['metadata']['name'] } - [old['metadata']['name']]).first
    cluster.patch("#{path(:pods, pod)}/status",
                  status: { phase: 'Running', conditions: [{ type: 'Ready', status: 'True' }] })
    await_pods(1)
  end

  # Kills a replacement once it has deleted one of a kind. The controller gets to answer each write before that.
  def kill_after_deleting(kind, members)
    command = ['apply', write_file('web.yaml', yaml(members)), '--bundle', bundle, '-n', namespace, '--replace']
    killed = run_killable(*command) do |request, kill|
      next unless request.verb == 'DELETE' && request.path.include?("/#{kind}/") && !request.body.include?('dryRun')

      Lab.await('the controller') { settled?(live(:deployments, 'web')) }
      FaultProxy::Afterwards.new(-> { kill if request.accepted? })
    end
    expect(killed).to be(true)
  end

  def settled?(deployment)
    deployment.nil? || deployment.dig('status', 'observedGeneration') == deployment['metadata']['generation']
  end

  def await_images(*images)
    pods = -> { cluster.get(path(:pods, nil))['items'].map { |pod| pod.dig('spec', 'containers', 0, 'image') } }
    Lab.await("only the pods of #{images}", seconds: 30) { pods.call.sort == images }
  end

  it 'is installed, upgraded and removed without force, and leaves nothing' do
    expect(roll_out(release(1))).to exit_with(2)
    old = await_pods(1).first
    await_derived_objects
    expect_quiet { roll_out(release(1)) }

    expect_kept(path(:configmaps, 'settings-1'), path(:secrets, 'keys-1')) do
      expect(roll_out(release(2))).to exit_with(2)
      await_pods(2)
      expect(roll_out(release(2))).to succeed
    end

    finish_rollout(old)
    expect(roll_out(release(2))).to exit_with(2)
    expect(names(:configmaps)).to eq(%w[kube-root-ca.crt settings-2])
    expect(dropped('keys-1')).not_to be_nil
    expect_quiet { roll_out(release(2)) }

    expect([delete_bundle('--noop'), delete_bundle]).to all(exit_with(2))
    expect([cluster.get("/api/v1/namespaces/#{namespace}"), records]).to eq([nil, []])
  end

  it 'leaves no pod of a replaced workload that its successor would not adopt' do
    members = lambda do |version|
      pod = template({ image: "app:#{version}" }).merge(metadata: { labels: { app: "web-#{version}" } })
      once = pod[:spec].merge(restartPolicy: 'Never')
      [document('Namespace', namespace),
       document('Deployment', 'web', api: 'apps/v1',
                                     spec: { selector: { matchLabels: pod[:metadata][:labels] }, template: pod }),
       document('Job', 'migrate', api: 'batch/v1', spec: { template: { spec: once } })]
    end
    [1, 2].each do |version|
      expect(roll_out(members.call(version), '--replace')).to exit_with(2)
      await_images("app:#{version}", "app:#{version}")
    end

    # The orphaned ReplicaSet makes a pod that the first killed run never saw.
    kill_after_deleting(:deployments, members.call(3).take(2))
    cluster.delete(path(:pods, await_pods(2).map { |it| it['metadata']['name'] }.grep(/\Aweb/).first))
    await_pods(2)
    expect(roll_out(members.call(3).take(2), '--noop')).to exit_with(2, /take along ReplicaSet.*Pod/)
    kill_after_deleting(:replicasets, members.call(3).take(2))
    expect(roll_out(members.call(3), '--replace')).to exit_with(2)
    await_images('app:3', 'app:3')

    kill_after_deleting(:deployments, members.call(4).take(2))
    expect(tautline_apply({ kubernetes_deployment: { "#{namespace}/web" => { ensure: 'absent' } } })).to exit_with(2)
    await_images('app:3')

    # What another Deployment adopts meanwhile is no longer abandoned.
    expect(roll_out(members.call(5).take(2))).to exit_with(2)
    await_images('app:5')
    kill_after_deleting(:deployments, members.call(6).take(2))
    adopted = await_pods(1).first['metadata']
    cluster.create(path(:deployments, nil), members.call(5)[1].merge(metadata: { name: 'heir' }))
    set = adopted['ownerReferences'].first['name']
    Lab.await('the adoption') { live(:replicasets, set).dig('metadata', 'ownerReferences', 0, 'name') == 'heir' }
    expect(roll_out(members.call(6).take(2))).to exit_with(2)
    expect(live(:pods, adopted['name'])).not_to be_nil
    cluster.delete(path(:deployments, 'heir'))
    await_images('app:6')
    expect(delete_bundle).to exit_with(2)
  end

  it 'takes along what is derived from any member, if its namespace goes too' do
    expect(roll_out([document('Namespace', namespace), document('ServiceAccount', name)])).to exit_with(2)
    owner = reference_to(live(:serviceaccounts)).merge(controller: true)
    create_as('a-controller', :services, metadata: { ownerReferences: [owner] }, spec: { ports: [{ port: 80 }] })
    expect([delete_bundle('--noop'), delete_bundle]).to all(exit_with(2))
  end
end
