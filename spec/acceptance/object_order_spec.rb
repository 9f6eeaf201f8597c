# frozen_string_literal: true

RSpec.describe 'ordering and waiting for Kubernetes objects' do
  include_context 'with Kubernetes objects'

  def report_status(plural, status)
    cluster.patch("#{path(plural)}/status", status: status)
  end

  context 'with a namespace that is yet to be made' do
    let(:namespace) { unique('ns') }

    it 'converges a custom resource, its definition and its namespace in one run, and removes them' do
      declared = manifest(kubernetes_object: { widget: { content: widget({ size: '3', note: '3' }) } },
                          kubernetes_config_map: { title => {} },
                          kubernetes_custom_resource_definition: { "widgets.#{group}" => { spec: definition_spec } },
                          kubernetes_namespace: { namespace => {} })
      expect(puppet_apply(declared, '--noop').stdout.scan(/Kubernetes_\w+\[.*ensure: .*noop/).size).to eq(4)
      expect(puppet_apply(declared)).to exit_with(2)
      expect(live(:widgets)['spec']).to eq('size' => 3, 'note' => '3')
      # The server may take a while to publish a new schema.
      proxy_cluster { |request| [404, {}, ''] if request.path.start_with?('/openapi/') }
      expect(puppet_apply(declared)).to be_quiet

      gone = { ensure: 'absent' }
      removals = { kubernetes_custom_resource_definition: { "widgets.#{group}" => gone },
                   kubernetes_object: { "Widget.#{group}/#{title}" => gone } }
      expect(tautline_apply(removals, '--noop')).to exit_with(2)
      expect(cluster.writes { expect(tautline_apply(removals)).to exit_with(2) })
        .to match([%r{/widgets/}, /customresourcedefinitions/])
    end

    it 'says so when nothing makes it' do
      [[], ['--noop']].each { |mode| expect(apply(:config_map, *mode)).to exit_with(4, 'Declare the namespace') }
    end
  end

  it 'applies the examples, and finds them in sync' do
    examples = %w[application custom_resource].map { |each| File.read("#{Lab::ROOT}/examples/kubernetes_#{each}.pp") }
    declared = examples.join.gsub('shop', unique('shop')).gsub('example.com', group)
    expect(puppet_apply(declared)).to exit_with(2)
    expect(puppet_apply(declared)).to be_quiet
  end

  it 'creates what an object names before the object' do
    volumes = [{ name: 'data', persistentVolumeClaim: { claimName: name } }]
    resources = {
      kubernetes_deployment: { title => { spec: workload({}, volumes: volumes) } },
      kubernetes_persistent_volume_claim: { title => { spec: claim_spec(volumeName: name), wait: true } },
      kubernetes_rbd_volume_source: { name => { monitors: ['ceph-a'], image: name, secret_ref: title } },
      kubernetes_secret: { title => { string_data: { key: Ceph.key_for('k') } } },
    }
    expect(cluster.writes { expect(tautline_apply(resources)).to exit_with(2) })
      .to match([/secrets/, /persistentvolumes/, /persistentvolumeclaims/, /deployments/])
    expect(live(:persistentvolumeclaims)['status']['phase']).to eq('Bound')
  ensure
    [path(:persistentvolumeclaims), "/api/v1/persistentvolumes/#{name}"].each { |each| cluster.delete(each) }
  end

  # No workload controller runs here, so these examples write the status that one would.
  describe 'wait' do
    it 'follows a rollout' do
      deploy = -> { apply(:deployment, spec: workload.merge(replicas: 2), wait: true, timeout: 0) }
      expect(deploy.call).to exit_with(6, "controller hasn't seen")
      { [2, 1, 1] => '1 of 2 pods are updated', [3, 2, 2] => '1 old pods', [2, 2, 1] => '1 of 2 pods are available' }
        .each do |(all, updated, ready), reason|
          report_status(:deployments, observedGeneration: 1, replicas: all, updatedReplicas: updated,
                                      readyReplicas: ready, availableReplicas: ready)
          expect(deploy.call).to exit_with(4, reason)
        end
      report_status(:deployments, readyReplicas: 2, availableReplicas: 2)
      expect(deploy.call).to exit_with(0)
    end

    it 'stops at once for a Job that failed' do
      spec = { template: template({}, restartPolicy: 'Never') }
      expect(apply(:job, spec: spec, wait: true, timeout: 0)).to exit_with(6, 'no Complete condition')
      conditions = %w[FailureTarget Failed].map do |type|
        { type: type, status: 'True', reason: 'BackoffLimitExceeded' }
      end
      report_status(:jobs, startTime: '2020-01-01T00:00:00Z', conditions: conditions)
      expect(apply(:job, spec: spec, wait: true)).to exit_with(4, 'the Job failed: BackoffLimitExceeded')
    end

    it 'names the phase of a claim that nothing binds' do
      expect(apply(:persistent_volume_claim, spec: claim_spec(storageClassName: name), wait: true, timeout: 0))
        .to exit_with(6, 'it is Pending')
    end

    it 'keeps looking until a custom resource is Ready' do
      define_widgets
      content = widget({ size: 1 })
      looks = 0
      proxy_cluster do |request|
        ready = -> { report_status(:widgets, conditions: [{ type: 'Ready', status: 'True' }]) }
        ready if request.verb == 'GET' && request.path.include?('/widgets/') && (looks += 1) == 3
      end
      expect(apply(:object, content: content, wait: true)).to exit_with(2)
      expect(looks).to eq(4)
    end
  end
end
