# frozen_string_literal: true

require_relative 'kubernetes_lab'

# Kubernetes objects of other kinds.
class Objects < KubernetesLab
  comparison 'objects quiet' do
    path = file('workloads.yaml', yaml(*names(500, 'app').flat_map { |name| workload(name) }))
    tautline('apply', path)
    compare('Quiet run, 500 Deployments and 500 ConfigMaps',
            { 'tautline' => -> { tautline('apply', path, '--detailed-exitcodes') } })
  end

  comparison 'objects update' do
    grow(100) do |count|
      apply(config_maps(count, 'first'))
      { 'Updating ConfigMaps as Puppet resources' => puppet_resources(config_maps(count, 'second')) }
    end
    grow(1000) do |count|
      apply(config_maps(count, 'third'))
      { 'Updating ConfigMaps' => apply(config_maps(count, 'fourth')),
        'Updating ConfigMaps as a bundle under Puppet' => puppet_bundle(config_maps(count, 'fifth')) }
    end
  end

  comparison 'objects secrets' do
    spaces = %w[default kube-public]
    others = names(70, 'a-release').zip(spaces.cycle).map do |name, namespace|
      object('Secret', name, namespace).merge(data: { release: [Random.bytes(750_000)].pack('m0') })
    end
    create(others)
    grow(6) do |count|
      titles = names(count, 'ours').zip(spaces.cycle).map { |name, namespace| "#{namespace}/#{name}" }
      secrets = { kubernetes_secret: titles.to_h { |title| [title, { string_data: { key: title }, owner: 'bench' }] } }
      once(count) { apply(secrets) }
      purge = list_for_purge('kubernetes_secret', titles)
      puts format('Longest silence while listing %<count>d Secrets: %<silence>.2f s', count: count, **purge.to_h)
      { 'Quiet run of Secrets beside 70 MB of others' => apply(secrets, status: 0),
        'Listing them for a purge' => purge }
    end
  end

  comparison 'objects claims' do
    grow(200) do |count|
      namespace = "claims-#{count}"
      pods = names(count, 'app').map { |name| pod(name, namespace) }
      once(count) { create([object('Namespace', namespace), *pods]) }
      titles = names(count, "#{namespace}/claim")
      spec = { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Gi' } } }
      apply({ kubernetes_persistent_volume_claim: titles.to_h { |title| [title, { spec: spec }] } })
      absent = titles.to_h { |title| [title, { ensure: 'absent' }] }
      removed = apply({ kubernetes_persistent_volume_claim: absent }, '--debug')
      puts "Pages of pods read for #{count} claims: #{removed.output.scan(%r{GET \S*/pods\b}).size}"
      { 'Removing claims beside as many pods' => removed }
    end
  end

  private

  def config_maps(count, value)
    { kubernetes_config_map: names(count, 'default/map').to_h { |title| [title, { data: { key: value } }] } }
  end

  def container
    { name: 'app', image: 'app:1', ports: [{ containerPort: 80 }], resources: { limits: { cpu: '0.5' } } }
  end

  def pod(name, namespace)
    volumes = [{ name: 'data', persistentVolumeClaim: { claimName: "data-#{name}" } }]
    object('Pod', name, namespace).merge(spec: { containers: [container], volumes: volumes })
  end

  def workload(name)
    template = { metadata: { labels: { app: name } }, spec: { containers: [container] } }
    spec = { replicas: 2, selector: { matchLabels: { app: name } }, template: template }
    [object('ConfigMap', name).merge(data: { key: name }),
     object('Deployment', name).merge(apiVersion: 'apps/v1', spec: spec)]
  end

  # Asks as Puppet does, but without it, so that the memory is the executable's.
  def list_for_purge(type, expected)
    lines = [{ op: 'hello', protocol: 2 }, { op: 'get', type: type, purge: true }].map { |it| "#{it.to_json}\n" }
    sample = tautline('serve', '--owner=bench', input: file('requests', lines.join))
    listed = JSON.parse(sample.output.lines.last).fetch('result').fetch('resources').map { |it| it['name'] }
    listed.sort == expected.sort ? sample : raise("purge would take #{listed}")
  end
end
