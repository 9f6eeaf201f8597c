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

  # Its orphaned ReplicaSet then makes a pod that the killed run never saw.
  def kill_after_deleting_deployment(members)
    command = ['apply', write_file('web.yaml', yaml(members.take(2))), '--bundle', bundle, '-n', namespace, '--replace']
    killed = run_killable(*command) do |request, kill|
      kill if request.verb == 'DELETE' && request.path.include?('/deployments/') && !request.body.include?('dryRun')
    end
    expect(killed).to be(true)
    pod = await_pods(2).map { |it| it['metadata']['name'] }.grep(/\Aweb/).first
    cluster.delete(path(:pods, pod))
    await_pods(2)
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
    [1, 2, 3].each do |version|
      kill_after_deleting_deployment(members.call(version)) if version == 3
      expect(roll_out(members.call(version), '--replace')).to exit_with(2)
      images = -> { cluster.get(path(:pods, nil))['items'].map { |pod| pod.dig('spec', 'containers', 0, 'image') } }
      Lab.await('only the new pods', seconds: 20) { images.call == ["app:#{version}"] * 2 }
    end
    expect(delete_bundle).to exit_with(2)
  end

  it 'takes along what is derived from any member, if its namespace goes too' do
    expect(roll_out([document('Namespace', namespace), document('ServiceAccount', name)])).to exit_with(2)
    owner = reference_to(live(:serviceaccounts)).merge(controller: true)
    create_as('a-controller', :services, metadata: { ownerReferences: [owner] }, spec: { ports: [{ port: 80 }] })
    expect([delete_bundle('--noop'), delete_bundle]).to all(exit_with(2))
  end
end
