# frozen_string_literal: true

require_relative 'kubernetes_lab'

# RBD volumes, as PersistentVolumes.
class Volumes < KubernetesLab
  TYPE = 'kubernetes_rbd_volume_source'
  SOURCE = { monitors: ['ceph-a:6789', 'ceph-b:6789'], pool: 'kube' }.freeze

  comparison 'startup' do
    one = file('one.yaml', yaml(volumes(1)))
    compare('tautline --version', { 'tautline' => -> { tautline('--version') } }, rounds: 21)
    compare('Validating one resource', { 'tautline' => -> { tautline('validate', one) } }, rounds: 21)
  end

  comparison 'volumes quiet' do
    apply(volumes(1000))
    settle
    ours = file('quiet.yaml', yaml(volumes(1000)))
    quiet = { 'tautline' => -> { tautline('apply', ours, '--detailed-exitcodes') } }
    compare('Quiet run, 1,000 volumes', quiet.merge('one list by curl' => -> { curl('/api/v1/persistentvolumes') }),
            rounds: 41)
    kubectl_apply(1000)
    compare('The same, beside kubectl', quiet.merge('kubectl' => -> { kubectl_apply(1000) }), rounds: 3)
    compare('The same, under Puppet', { 'as resources' => -> { puppet_resources(volumes(1000), status: 0) },
                                        '1,000 absent files' => -> { puppet_floor(1000) },
                                        'an empty catalog' => -> { puppet('') } }, rounds: 3)
  end

  comparison 'volumes create' do
    compare('Creating 1,000 volumes',
            { 'a bundle under Puppet' => -> { and_clear { puppet_bundle(volumes(1000)) } },
              'tautline + empty Puppet' => -> { and_clear { puppet('') + apply(volumes(1000)) } } })
    compare('The same, beside kubectl', { 'tautline' => -> { and_clear { apply(volumes(1000)) } },
                                          'kubectl' => -> { and_clear { kubectl_apply(1000) } } }, rounds: 3)
  end

  comparison 'volumes growth' do
    grow(1000) do |count|
      created = apply(volumes(count)).tap { settle }
      { 'Creating volumes' => created,
        'Quiet run of volumes' => apply(volumes(count), status: 0),
        'Quiet run of one volume among them' => apply(volumes(1), status: 0),
        'Removing volumes' => apply(volumes(count, ensure: 'absent')) }
    end
  end

  comparison 'volumes keys' do
    login = { key: [[1, 0, 16].pack('vQv') + ('k' * 16)].pack('m0'), secret_ref: 'default/ceph' }
    grow(300) do |count|
      created = apply(volumes(count, **login)).tap { settle }
      and_clear do
        { 'Creating volumes that write one Secret' => created,
          'Their quiet run' => apply(volumes(count, **login), status: 0) }
      end
    end
  end

  comparison 'volumes dependents' do
    grow(200) do |count|
      kept = volumes(count * 5 / 2)
      removed = once(count) { apply(kept).then { settle }.then { owners_and_dependents(count) } }
      absent = removed.to_h { |name| ["default/#{name}", { ensure: 'absent' }] }
      { 'Noop of removals with dependents, beside 2.5 times as many volumes' =>
          apply(kept.merge(kubernetes_config_map: absent), '--noop') }
    end
  end

  comparison 'volumes bundle' do
    grow(1000) do |count|
      created = puppet_bundle(volumes(count)).tap { settle }
      samples = { 'Creating volumes as a bundle under Puppet' => created,
                  'Quiet run of that bundle' => puppet_bundle(volumes(count), status: 0) }
      samples.tap { tautline('delete', '--bundle', 'all') }
    end
  end

  comparison 'volumes resources' do
    grow(100) do |count|
      { 'Creating volumes as Puppet resources' => and_clear { puppet_resources(volumes(count)) } }
    end
  end

  comparison 'volumes distant' do
    changes = { 'Creating' => {}, 'Updating' => { labels: { tier: 'gold' } }, 'Removing' => { ensure: 'absent' } }
    with_round_trip(0.05) do
      { 'tautline' => :apply, 'Puppet resources' => :puppet_resources, 'a bundle' => :puppet_bundle }.each do |way, run|
        changes.each do |verb, attributes|
          change = -> { send(run, volumes(100, **attributes)).tap { settle } }
          compare("#{verb} 100 volumes at 50 ms a round trip", { way => change }, rounds: 1)
        end
      end
    end
  end

  private

  def volumes(count, **more)
    attributes = SOURCE.merge(secret_ref: { name: 'ceph' }, **more)
    { TYPE => names(count, 'volume').to_h { |name| [name, attributes.merge(image: name)] } }
  end

  # Creates that many ConfigMaps, each the owner of another, and returns the names of all.
  def owners_and_dependents(count)
    owners = names(count, "owner-of-#{count}")
    uids = create(owners.map { |name| object('ConfigMap', name) }, '-o', 'jsonpath={.metadata.uid} ').output.split
    dependents = owners.zip(uids).map do |name, uid|
      owner = { apiVersion: 'v1', kind: 'ConfigMap', name: name, uid: uid }
      object('ConfigMap', "under-#{name}").tap { |it| it[:metadata][:ownerReferences] = [owner] }
    end
    create(dependents)
    owners + dependents.map { |it| it[:metadata][:name] }
  end

  # Its check of each object against the schema would take it several times longer still.
  def kubectl_apply(count)
    objects = names(count, 'volume').map do |name|
      rbd = SOURCE.merge(image: name, secretRef: { name: 'ceph' })
      { apiVersion: 'v1', kind: 'PersistentVolume', metadata: { name: name },
        spec: { capacity: { storage: '1Gi' }, accessModes: ['ReadWriteOnce'], rbd: rbd } }
    end
    path = file('objects.yaml', yaml(*objects))
    kubectl('apply', '--server-side', '--force-conflicts', '--validate=false', '-f', path)
  end

  # What Puppet spends on that many resources of its own that have nothing to do.
  def puppet_floor(count)
    puppet(names(count, "#{@folder}/absent").map { |path| "file { '#{path}': ensure => absent }\n" }.join)
  end
end
