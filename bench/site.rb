# frozen_string_literal: true

require_relative 'kubernetes_lab'

# Bound ceph-csi volumes, each with a Secret and a claim of its own, on images in a real Ceph. The requests that
# are counted are those to Kubernetes.
class Site < KubernetesLab
  COUNT = Integer(ENV.fetch('TAUTLINE_BENCH_VOLUMES', 1000))
  USERS = 3

  comparison 'site' do
    populate
    rbd = -> { run('rbd', 'ls', '-l', 'rbd') + run('rbd', 'du', '--pool', 'rbd') }
    compare("Checking #{COUNT} volumes", { 'tautline check' => -> { tautline('check') }, 'rbd ls -l, rbd du' => rbd },
            rounds: 3)
    compare("Listing #{COUNT} volumes",
            { 'tautline volumes' => -> { tautline('volumes') }, 'rbd ls -l, rbd du' => rbd }, rounds: 3)
  end

  def open
    super
  ensure
    system('scripts/lab/down', ceph, exception: true)
    FileUtils.rm_rf(ceph)
  end

  private

  def ceph
    File.join(@folder, 'ceph')
  end

  def start
    system('scripts/lab/ceph-up', ceph, exception: true)
    super
  end

  def environment
    super.merge('CEPH_CONF' => "#{ceph}/ceph.conf")
  end

  def populate
    titles = names(COUNT, 'db')
    run('xargs', '-P', '4', '-n', '1', 'rbd', 'create', '--size=1G', input: file('titles', titles.join("\n")))
    logins = names(USERS, 'kube').map do |user|
      caps = ['mon', 'profile rbd', 'osd', 'profile rbd pool=rbd']
      made = run('ceph', 'auth', 'get-or-create-key', "client.#{user}", *caps)
      { userID: user, userKey: made.output.strip }
    end
    create(ceph_csi + titles.zip(logins.cycle).flat_map { |title, login| volume(title, login) })
    sleep 2 until kubectl('get', 'pvc', '-o', 'jsonpath={.items[*].status.phase}').output.split.uniq == ['Bound']
  end

  def ceph_csi
    clusters = [{ clusterID: 'main', monitors: [File.read("#{ceph}/monitor").strip] }]
    [object('CSIDriver', 'rbd.csi.ceph.com').merge(apiVersion: 'storage.k8s.io/v1', spec: {}),
     object('ConfigMap', 'ceph-csi-config', 'default').merge(data: { 'config.json' => clusters.to_json })]
  end

  def volume(name, login)
    place = { namespace: 'default', name: name }
    csi = { driver: 'rbd.csi.ceph.com', volumeHandle: name, nodeStageSecretRef: place,
            volumeAttributes: { clusterID: 'main', pool: 'rbd', staticVolume: 'true', imageFeatures: 'layering' } }
    size = { storage: '1Gi' }
    shared = { accessModes: ['ReadWriteOnce'], storageClassName: '' }
    [object('Secret', name, 'default').merge(stringData: login),
     object('PersistentVolume', name).merge(spec: { **shared, capacity: size, claimRef: place, csi: csi }),
     object('PersistentVolumeClaim', name, 'default')
       .merge(spec: { **shared, resources: { requests: size }, volumeName: name })]
  end
end
