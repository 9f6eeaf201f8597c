# frozen_string_literal: true

require_relative 'fault_subject'

module FaultSweep
  # The sweep's view of a cluster.
  Kubernetes = Struct.new(:cluster) do
    def url
      cluster.url
    end

    def ca_file
      cluster.file('ca.crt')
    end

    def target(proxy)
      { kubernetes: { server: proxy, token: cluster.token } }
    end

    def batches_at_once
      8
    end

    def conditional_writes?
      true
    end

    # The server turns a repeat down, and undoing a step may look like one.
    def repeats?(_writes)
      false
    end

    # What was sent for objects other than Secrets.
    def exposed(requests)
      requests.reject { |request| request.path.match?(%r{/secrets\b}) }.map(&:body).join
    end
  end

  # Each resource has a namespace of its own name, where a replacement's record can only be its own.
  class KubernetesSubject < Subject
    def title(name)
      "#{name}/#{name}"
    end

    def surround(name)
      cluster.create('/api/v1/namespaces', metadata: { name: name })
    end

    private

    def cluster
      server.cluster
    end

    def path(plural, name, object = name)
      api = plural == 'deployments' ? 'apis/apps/v1' : 'api/v1'
      ["/#{api}/namespaces/#{name}/#{plural}", object].compact.join('/')
    end

    def create_in(plural, name, metadata: {}, **fields)
      cluster.create(path(plural, name, nil), metadata: { name: name, **metadata }, **fields)
    end

    # An object is marked before its record is saved, and until after that is removed.
    def record(name, object)
      names = cluster.get(path('secrets', name, nil))['items'].map { |secret| secret['metadata']['name'] }
      marks = object&.dig('metadata', 'annotations')&.keys || []
      (names + marks).grep(%r{\Atautline[-/]replac}).first
    end

    def state_of(object, attributes, **fields)
      metadata = object ? object['metadata'].reject { |key| %w[resourceVersion managedFields].include?(key) } : {}
      State.new(id: metadata['uid'], attributes: attributes, copies: 1, terminating: metadata['deletionTimestamp'],
                whole: object&.merge('metadata' => metadata, 'status' => nil), **fields)
    end

    def workload(app)
      { selector: { matchLabels: { app: app } },
        template: { metadata: { labels: { app: app } }, spec: { containers: [{ name: 'app', image: 'app' }] } } }
    end
  end

  # An RBD PersistentVolume.
  class Volume < KubernetesSubject
    def type
      'kubernetes_rbd_volume_source'
    end

    def title(name)
      name
    end

    def create(name)
      [nil, source(name)]
    end

    def update(name)
      [source(name), source(name).merge(capacity: '2Gi', labels: { team: 'web' })]
    end

    def replace(name)
      [source(name), source(name).merge(monitors: ['ceph-new:6789'], replace: true)]
    end

    def remove(name)
      [source(name), ABSENT]
    end

    def remove_bound(name)
      [source(name), ABSENT.merge(force: true)]
    end

    # The policy Delete takes the most writes to replace, and has the most to lose.
    def settle(name)
      return if %i[create remove].include?(move)

      create_in('persistentvolumeclaims', name, spec: { accessModes: ['ReadWriteOnce'], volumeName: name,
                                                        resources: { requests: { storage: '1Gi' } } })
      Lab.await('the claim to bind') { claim(name)['status']['phase'] == 'Bound' }
      cluster.patch(volume_path(name), metadata: { annotations: { note: 'keep' } },
                                       spec: { persistentVolumeReclaimPolicy: 'Delete', mountOptions: ['noatime'] })
    end

    # Tautline and a controller race to lift an unbound volume's finalizer. The controller is let
    # win, so that every run makes the same writes. On a bound volume, Tautline always does it.
    def landed(request, _fault)
      return unless request.verb == 'DELETE'

      Lab.await('the controller') do
        volume = cluster.get(request.path[/[^?]+/])
        volume.nil? || volume['status']['phase'] == 'Bound'
      end
    end

    def state(name)
      volume = cluster.get(volume_path(name))
      placeholder = cluster.get(volume_path("tautline-replacing-#{name}"))
      kept = survivors(name, volume || {}) if %i[update replace].include?(move)
      state_of(volume, attributes(name, volume || {}), kept: kept, record: placeholder&.dig('metadata', 'name'))
    end

    # Every run lists the cluster's volumes.
    def discard(name)
      [path('persistentvolumeclaims', name), volume_path(name)].each { |it| cluster.delete(it) }
    end

    private

    def source(name)
      { monitors: ['ceph-old:6789'], image: name, pool: 'kube', secret_ref: "#{name}/ceph", capacity: '1Gi',
        labels: { team: 'db' }, claim: "#{name}/#{name}", timeout: PATIENCE }
    end

    def volume_path(name)
      "/api/v1/persistentvolumes/#{name}"
    end

    def claim(name)
      cluster.get(path('persistentvolumeclaims', name))
    end

    def attributes(_name, volume)
      { 'monitors' => volume.dig('spec', 'rbd', 'monitors'), 'image' => volume.dig('spec', 'rbd', 'image'),
        'capacity' => volume.dig('spec', 'capacity', 'storage'), 'labels' => volume.dig('metadata', 'labels') }
    end

    def survivors(name, volume)
      { claim: claim(name).then { |it| [it['metadata']['uid'], it['status']['phase']] },
        bound_to: volume.dig('spec', 'claimRef', 'uid'), note: volume.dig('metadata', 'annotations', 'note'),
        spec: volume['spec']&.slice('persistentVolumeReclaimPolicy', 'mountOptions') }
    end
  end

  # One that also keeps its key in a Secret. Removing it is no different.
  class VolumeWithKey < Volume
    def create(name)
      with_keys(*super)
    end

    def update(name)
      with_keys(*super)
    end

    def replace(name)
      with_keys(*super)
    end

    def separate
      %w[key]
    end

    private

    def with_keys(initial, declared)
      [initial&.merge(key: KEYS.first), declared.merge(key: KEYS.last)]
    end

    def attributes(name, volume)
      super.merge('key' => cluster.get(path('secrets', name, 'ceph'))&.dig('data', 'key')&.unpack1('m'))
    end
  end

  # An RBD volume in someone else's Deployment.
  class InlineVolume < KubernetesSubject
    def type
      'kubernetes_rbd_volume_source'
    end

    def title(name)
      "#{name}/deployment/#{name}/data"
    end

    def create(name)
      [nil, { monitors: ['ceph-old:6789'], image: name, secret_ref: 'ceph', mount_path: '/old' }]
    end

    def update(name)
      [create(name).last, { monitors: ['ceph-new:6789'], mount_path: '/new' }]
    end

    def remove(name)
      [create(name).last, ABSENT]
    end

    def surround(name)
      super
      create_in('deployments', name, spec: workload('web'))
    end

    def state(name)
      deployment = cluster.get(path('deployments', name))
      pod = deployment['spec']['template']['spec']
      volumes = pod.fetch('volumes', [])
      mounts = pod['containers'].first.fetch('volumeMounts', [])
      attributes = { 'monitors' => volumes.dig(0, 'rbd', 'monitors'), 'mount_path' => mounts.dig(0, 'mountPath') }
      state_of(deployment, attributes, id: (volumes + mounts).dig(0, 'name'), copies: [volumes.size, mounts.size].max,
                                       kept: [deployment['metadata']['uid'], pod['containers'].first['image']])
    end

    def discard(name)
      cluster.delete(path('deployments', name))
    end
  end

  # The plainest object.
  class ConfigMap < KubernetesSubject
    def type
      'kubernetes_config_map'
    end

    def create(_name)
      [nil, { data: { version: '1' } }]
    end

    def update(name)
      [create(name).last, { data: { version: '2' } }]
    end

    def remove(name)
      [create(name).last, ABSENT]
    end

    def state(name)
      map = cluster.get(path('configmaps', name))
      state_of(map, { 'data' => map&.fetch('data') }, record: record(name, map))
    end
  end

  # One that kubectl made, which takes more writes to take over.
  class AdoptedConfigMap < ConfigMap
    def update(_name)
      [nil, { data: { version: '2' } }]
    end

    def surround(name)
      super
      cluster.create("#{path('configmaps', name, nil)}?fieldManager=kubectl-client-side-apply",
                     metadata: { name: name }, data: { version: '1' })
    end
  end

  # While it is replaced, its data is in no manifest.
  class Secret < KubernetesSubject
    def type
      'kubernetes_secret'
    end

    def replace(_name)
      [{ type: 'Opaque', string_data: { password: SECRET } },
       { type: 'example.com/new', replace: true, timeout: PATIENCE }]
    end

    def state(name)
      secret = cluster.get(path('secrets', name))
      state_of(secret, { 'type' => secret&.fetch('type') },
               kept: secret&.fetch('data', nil), record: record(name, secret))
    end
  end

  # It owns a ConfigMap, which its replacement must leave.
  class Deployment < KubernetesSubject
    def type
      'kubernetes_deployment'
    end

    def replace(_name)
      [{ metadata: { labels: { team: 'db' } }, spec: workload('old') },
       { spec: workload('new'), replace: true, timeout: PATIENCE }]
    end

    def settle(name)
      uid = cluster.get(path('deployments', name))['metadata']['uid']
      owner = { apiVersion: 'apps/v1', kind: 'Deployment', name: name, uid: uid, controller: true }
      create_in('configmaps', name, metadata: { ownerReferences: [owner] }, data: { state: 'old' })
    end

    def state(name)
      deployment = cluster.get(path('deployments', name))
      owned = cluster.get(path('configmaps', name))&.fetch('metadata')&.slice('uid', 'deletionTimestamp')
      state_of(deployment, { 'spec' => deployment&.fetch('spec') },
               kept: [deployment&.dig('metadata', 'labels'), owned], record: record(name, deployment))
    end

    def discard(name)
      %w[deployments configmaps].each { |plural| cluster.delete(path(plural, name)) }
    end
  end
end
