# frozen_string_literal: true

RSpec.describe 'kubernetes_object and every alias' do
  include_context 'with Kubernetes objects'

  let(:metadata) { { labels: { lifecycle: name } } }
  let(:job) { { template: template({}, restartPolicy: 'Never') } }
  let(:rules) { [{ apiGroups: [''], resources: ['pods'], verbs: ['get'] }] }
  let(:namespaced) do
    {
      config_map: { data: { port: '80' }, binary_data: { blob: 'AAE=' } },
      cron_job: { spec: { schedule: '0 0 * * *', jobTemplate: { spec: job } } },
      daemon_set: { spec: workload },
      deployment: { spec: workload(resources: { limits: { cpu: 0.5, memory: '1024Mi' } }).merge(replicas: '2') },
      endpoints: { subsets: [{ addresses: [{ ip: '192.0.2.1' }], ports: [{ port: '80' }] }] },
      event: { involved_object: { kind: 'Pod', namespace: namespace, name: 'x' }, reason: 'Tested', message: 'm',
               type: 'Normal', count: '1', source: { component: 'spec' } },
      horizontal_pod_autoscaler: { spec: { scaleRef: { kind: 'Deployment', name: name }, maxReplicas: '3' } },
      ingress: { spec: { backend: { serviceName: 'web', servicePort: '80' } } },
      job: { spec: job },
      limit_range: { spec: { limits: [{ type: 'PersistentVolumeClaim', max: { storage: '10240Mi' } }] } },
      network_policy: { spec: { podSelector: {}, ingress: [{ ports: [{ port: '80' }] }] } },
      persistent_volume_claim: { spec: claim_spec(storageClassName: 'none') },
      pod: { spec: pod_spec },
      pod_template: { template: template },
      replica_set: { spec: workload },
      replication_controller: { spec: { replicas: '1', template: template } },
      resource_quota: { spec: { hard: { 'count/leases.coordination.k8s.io' => 10 } } },
      role: { rules: rules },
      role_binding: binding_to('Role'),
      secret: { type: 'Opaque', data: { a: 'YQ==' }, string_data: { b: 'b' } },
      service: { spec: { ports: [{ port: '80', targetPort: '8080' }], selector: { app: 'web' } } },
      service_account: { automount_service_account_token: false, image_pull_secrets: [{ name: name }] },
      stateful_set: { spec: workload.merge(volumeClaimTemplates: [{ metadata: { name: 'data' }, spec: claim_spec }]) },
    }
  end
  let(:cluster_wide) do
    {
      cluster_role: { rules: rules },
      cluster_role_binding: binding_to('ClusterRole'),
      csi_driver: { spec: { attachRequired: false } },
      namespace: {},
      node: { spec: { unschedulable: true } },
      persistent_volume: { spec: volume_spec },
      storage_class: { provisioner: 'disk.example.com', parameters: { replicas: '3' }, reclaim_policy: 'Retain' },
    }
  end
  let(:resources) do
    budget = { apiVersion: 'policy/v1', kind: 'PodDisruptionBudget', spec: { minAvailable: '1' },
               metadata: metadata.merge(name: name, namespace: namespace) }
    definition = { custom_resource_definition: { spec: definition_spec } }
    aliases = { title => namespaced, name => cluster_wide, "widgets.#{group}" => definition }.flat_map do |title, kinds|
      kinds.map { |kind, attributes| ["kubernetes_#{kind}", { title => attributes.merge(metadata: metadata) }] }
    end
    aliases.to_h.merge('kubernetes_object' => { "PodDisruptionBudget.policy/#{title}" => { content: budget } })
  end

  def binding_to(kind)
    { role_ref: { apiGroup: 'rbac.authorization.k8s.io', kind: kind, name: name },
      subjects: [{ kind: 'User', name: name }] }
  end

  it 'has a case for each type' do
    types = tautline('types').json.map { |type| type['name'] }.grep(/\Akubernetes_/)
    expect(resources.keys).to match_array(types - ['kubernetes_rbd_volume_source'])
  end

  it_behaves_like 'a managed resource' do
    def kinds
      [*namespaced.keys, *cluster_wide.keys, 'crd', 'pdb'].join(',').delete('_')
    end

    def drift
      cluster.kubectl('label', '-n', namespace, kinds, '-l', "lifecycle=#{name}", '--overwrite', 'lifecycle=edited')
    end

    def existing
      listed = cluster.kubectl('get', '-n', namespace, kinds, '-l', "lifecycle=#{name}", '-o', 'json')
      JSON.parse(listed[/^\{.*^\}/m])['items'].map do |object|
        prefix = 'PodDisruptionBudget.policy' if object['kind'] == 'PodDisruptionBudget'
        [prefix, *object['metadata'].values_at('namespace', 'name')].compact.join('/')
      end
    end

    def writes(&block)
      cluster.writes(&block)
    end
  end
end
