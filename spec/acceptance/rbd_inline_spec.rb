# frozen_string_literal: true

RSpec.describe 'an inline RBD volume' do
  include_context 'with RBD volumes'

  let(:pod) { { containers: [{ name: 'app', image: 'app' }], volumes: [{ name: 'tmp', emptyDir: {} }] } }
  let(:created) { [] }
  let(:title) { "default/deployment/#{name}/data" }

  after { created.each { |kind| cluster.kubectl('delete', kind, name, '--wait=false') } }

  def workload(kind)
    template = { metadata: { labels: { app: name } }, spec: pod }
    case kind
    when 'CronJob'
      job = { spec: { template: { spec: pod.merge(restartPolicy: 'Never') } } }
      { apiVersion: 'batch/v1', spec: { schedule: '@daily', jobTemplate: job } }
    when 'ReplicationController' then { apiVersion: 'v1', spec: { template: template } }
    else { apiVersion: 'apps/v1', spec: { selector: { matchLabels: { app: name } }, template: template } }
    end.merge(kind: kind, metadata: { name: name, namespace: 'default' })
  end

  def apply_workload(kind = 'Deployment')
    cluster.kubectl('apply', '--server-side', '-f', '-', stdin: JSON.generate(workload(kind)))
    created << kind unless created.include?(kind)
  end

  def deployment_path
    "/apis/apps/v1/namespaces/default/deployments/#{name}"
  end

  def pod_spec
    cluster.get(deployment_path).dig('spec', 'template', 'spec')
  end

  def inline(attributes = {}, at: title)
    { type => { at => source(at).merge(attributes) } }
  end

  it_behaves_like 'a managed resource' do
    let(:kinds) { %w[Deployment StatefulSet DaemonSet ReplicaSet ReplicationController CronJob] }
    let(:resources) do
      { type => kinds.to_h do |kind|
                  ["default/#{kind.downcase}/#{name}/data", source(kind).merge(mount_path: '/data')]
                end }
    end

    before { kinds.each { |kind| apply_workload(kind) } }

    def drift
      listed = cluster.kubectl('get', kinds.join(','), name, '-o', 'json')
      cluster.kubectl('replace', '-f', '-', stdin: listed.gsub('"pool": "kube"', '"pool": "other"'))
    end

    def existing
      found = JSON.parse(cluster.kubectl('get', kinds.join(','), name, '-o', 'json'))['items']
      found.select { |item| item['spec'].to_json.include?('"rbd"') }
           .map { |item| "default/#{item['kind'].downcase}/#{name}/data" }
    end

    def writes(&block)
      cluster.writes(&block)
    end
  end

  it "shares a workload with others, survives its owner's apply, and leaves no trace" do
    apply_workload
    before = pod_spec
    titles = %w[a b c d].map { |volume| "default/deployment/#{name}/#{volume}" }
    expect(tautline_apply({ type => titles.to_h { |each| [each, source(each).merge(mount_path: "/#{each[-1]}")] } }))
      .to exit_with(2)
    apply_workload
    expect(pod_spec['volumes'].map { |volume| volume['name'] }).to match_array(%w[tmp a b c d])
    expect(pod_spec['containers'].first['volumeMounts'].size).to eq(4)
    expect(tautline_apply({ type => titles.to_h { |each| [each, { ensure: 'absent' }] } })).to exit_with(2)
    expect(pod_spec).to eq(before)
  end

  it 'has its workload remember what was Sensitive' do
    apply_workload
    secret = inline({ pool: { __ptype: 'Sensitive', __pvalue: 'marker' } })
    expect([tautline_apply(secret), tautline_apply(secret)]).to match([exit_with(2), exit_with(0)])
    expect(tautline_apply(inline({ pool: 'plain' }))).to exit_with(2, 'plain').without('marker')
  end

  it 'moves its mount between paths and containers' do
    pod[:containers] << { name: 'side', image: 'side' }
    apply_workload
    expect(tautline_apply(inline({ mount_path: '/a' }))).to exit_with(4, /container: is needed.* app, side/)
    [{ mount_path: '/a', container: 'app' }, { mount_path: '/b' },
     { mount_path: '/b', container: 'side' }].each do |mount|
      expect(tautline_apply(inline(mount))).to exit_with(2)
    end
    mounts = pod_spec['containers'].map { |container| container['volumeMounts'] }
    expect(mounts).to eq([nil, [{ 'name' => 'data', 'mountPath' => '/b' }]])
  end

  it "is not removed from under someone else's mount, unless forced" do
    pod[:volumes] << { name: 'data', rbd: { monitors: ['a'], image: name } }
    pod[:containers].first[:volumeMounts] = [{ name: 'data', mountPath: '/theirs' }]
    apply_workload
    expect(tautline_apply(inline({ ensure: 'absent' }))).to exit_with(4, "container 'app' uses it at /theirs")
    expect(tautline_apply(inline({ ensure: 'absent', force: true }))).to exit_with(2)
    expect(pod_spec.to_json).not_to include('data')
  end

  it 'never makes a workload, nor takes over another kind of volume' do
    expect(tautline_apply(inline)).to exit_with(4, "default/#{name} doesn't exist")
    apply_workload
    expect(tautline_apply(inline({ ensure: 'absent' }, at: title.sub(/data\z/, 'tmp')))).to exit_with(4, 'not an RBD')
  end

  it 'is listed in a bare Pod, and by doctor, but not changed there' do
    create_pod(rbd: { monitors: ['a'], image: name })
    create_volume({ rbd: { monitors: ['a'], image: 'other' } })
    in_pod = "default/pod/#{name}/data"
    state = tautline('get', type).json.find { |found| found['name'] == in_pod }
    expect(tautline_apply({ type => { in_pod => state } })).to exit_with(0)
    expect(tautline_apply({ type => { in_pod => { pool: 'x' } } })).to exit_with(4, "a Pod's volumes are fixed")
    expect(tautline('doctor')).to exit_with(0, "driver-missing: inline volume #{in_pod}", "volume #{name}: it can't be")
  end
end
