# frozen_string_literal: true

RSpec.describe 'manifests written for garethr/kubernetes' do
  include_context 'with Kubernetes objects'

  let(:legacy) { <<~PUPPET }
    kubernetes_deployment { '#{name}':
      ensure   => 'present',
      provider => 'swagger',
      metadata => { 'namespace' => '#{namespace}' },
      spec     => {
        'replicas' => '2',
        'template' => {
          'metadata' => { 'labels' => { 'app' => 'shop', 'release' => '7' } },
          'spec'     => { 'containers' => [{
            'name'  => 'shop',
            'image' => 'shop:7',
            'env'   => [{ 'name' => 'WORKERS', 'value' => '4' }],
            'ports' => [{ 'containerPort' => '8080' }],
          }] },
        },
      },
    }
    kubernetes_service { '#{name}':
      ensure   => present,
      metadata => { namespace => '#{namespace}' },
      spec     => { ports => [{ port => '80', targetPort => '8080' }], selector => { app => 'shop' } },
      status   => { loadBalancer => {} },
    }
  PUPPET

  def expect_todays_shapes(deployment, service)
    expect(deployment['spec']).to include('replicas' => 2,
                                          'selector' => { 'matchLabels' => { 'app' => 'shop', 'release' => '7' } })
    expect(deployment.dig('spec', 'template', 'spec', 'containers', 0, 'env', 0, 'value')).to eq('4')
    expect(service['spec']['ports']).to match([include('port' => 80, 'targetPort' => 8080)])
  end

  it 'apply unchanged' do
    expect(puppet_apply(legacy)).to exit_with(2)
    expect_todays_shapes(live(:deployments), live(:services))
    expect(puppet_apply(legacy)).to be_quiet
  end

  it 'compile to YAML, with Secrets redacted' do
    secret = "kubernetes_secret { 's': string_data => { key => 'hunter2' } } notify { 'other': }"
    compiled = puppet('kubernetes', 'compile', '--manifest', write_file('site.pp', legacy + secret))
    *objects, secret = YAML.load_stream(compiled.stdout)
    expect(compiled).to exit_with(0)
    expect_todays_shapes(*objects)
    expect(secret).to include('apiVersion' => 'v1', 'kind' => 'Secret', 'data' => { 'key' => '[redacted]' })
  end

  it 'delete by title alone, in the default namespace' do
    expect(apply(:config_map, as: name, data: { a: '1' })).to exit_with(2)
    expect { apply(:config_map, as: name, ensure: 'absent') }
      .to change { cluster.get("/api/v1/namespaces/default/configmaps/#{name}") }.to(nil)
  end

  it 'keep a derived selector while it matches, and name it once it does not' do
    labelled = ->(labels) { { template: template.merge(metadata: { labels: labels }) } }
    apply(:deployment, spec: labelled.call(app: 'web'))
    expect(changed_paths(apply(:deployment, spec: labelled.call(app: 'web', more: 'x'))))
      .to eq(['spec.template.metadata.labels.more'])
    expect(apply(:deployment, spec: labelled.call(app: 'shop'))).to exit_with(4, "can't change spec.selector")
    expect(apply(:deployment, spec: labelled.call(app: 'shop'), replace: true)).to exit_with(2)
  end

  it 'have their Ingress backends translated' do
    paths = [{ path: '/', backend: { serviceName: 'api', servicePort: 'http' } }]
    apply(:ingress, spec: { backend: { serviceName: 'web', servicePort: '80' }, rules: [{ http: { paths: paths } }] })
    expect(live(:ingresses)['spec']).to eq(YAML.safe_load(<<~YAML))
      defaultBackend: {service: {name: web, port: {number: 80}}}
      rules:
      - http: {paths: [{path: /, pathType: ImplementationSpecific, backend: {service: {name: api, port: {name: http}}}}]}
    YAML
  end

  it 'have their autoscalers translated' do
    target = { kind: 'Deployment', name: 'web', apiVersion: 'extensions/v1beta1', subresource: 'scale' }
    apply(:horizontal_pod_autoscaler,
          spec: { scaleRef: target, maxReplicas: 5, cpuUtilization: { targetPercentage: '70' } })
    expect(live(:horizontalpodautoscalers)['spec']).to include(YAML.safe_load(<<~YAML))
      scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
      metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 70}}}]
    YAML
  end

  it 'fail if they name two namespaces' do
    expect(apply(:service, metadata: { namespace: 'other' })).to exit_with(4, "is both '#{namespace}' and 'other'")
  end
end
