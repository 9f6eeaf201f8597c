# frozen_string_literal: true

# The plan tautline::restore_volume is one call of this task. With no kubelet, the controllers' pods stay Pending.
RSpec.describe 'restoring a claim', :aggregate_failures do
  include_context 'with a cluster'
  include_context 'with Ceph'
  include Tasks

  before(:context) { @cluster = Cluster.new(Lab.start('kube-up', 'TAUTLINE_LAB_WORKLOADS' => '1')) }
  after(:context) { system(File.join(Lab::ROOT, 'scripts/lab/down'), @cluster.file('')) if @cluster }

  let(:cluster) { @cluster }
  let(:namespace) { unique('shop') }
  let(:claim) { 'data-db-0' }
  let(:newer) { SecureRandom.bytes(2 << 20) }
  let(:restored) { data.ljust(newer.size, "\0") }
  let(:parameters) do
    guide = Page.new('docs/restoring.md', 'shop/db' => "#{namespace}/#{claim}", 'before-upgrade' => 'monday')
    words = guide.arguments('bolt plan run tautline::restore_volume --targets localhost')
    words.to_h { |word| word.split('=') }.transform_keys(&:to_sym)
  end
  let(:pod) do
    { containers: [{ name: 'app', image: 'app' }],
      volumes: [{ name: 'data', persistentVolumeClaim: { claimName: claim } }] }
  end
  let(:web) { { kubernetes_deployment: { "#{namespace}/web" => { spec: scaled('web', 2), owner: 'shop' } } } }

  before do
    ceph.import(image, data)
    ceph.rbd('snap', 'create', "#{image}@monday")
    ceph.rbd('resize', '--size=2M', image)
    ceph.write(image, newer)
    shared = { accessModes: ['ReadWriteOnce'], storageClassName: '' }
    volume = { rbd: { monitors: [ceph.monitor], pool: pool, image: 'db' }, capacity: { storage: '2Mi' } }
    cluster.create('/api/v1/namespaces', metadata: { name: namespace })
    cluster.create('/api/v1/persistentvolumes', metadata: { name: namespace }, spec: shared.merge(volume))
    create(:persistentvolumeclaims, claim, **shared, volumeName: namespace, resources: { requests: { storage: '1' } })
    expect(tautline_apply(web)).to exit_with(2)
    Lab.await('the claim') { live(:persistentvolumeclaims, claim).dig('status', 'phase') == 'Bound' }
  end

  def path(kind, name = nil)
    group = { deployments: 'apis/apps', statefulsets: 'apis/apps', cronjobs: 'apis/batch', jobs: 'apis/batch' }
    ["/#{group.fetch(kind, 'api')}/v1/namespaces", namespace, kind, name].compact.join('/')
  end

  def create(kind, name, **spec)
    cluster.create(path(kind), metadata: { name: name }, spec: spec)
  end

  def live(kind, name = nil)
    cluster.get(path(kind, name))
  end

  def scaled(name, replicas, spec = pod)
    labels = { app: name }
    { replicas: replicas, selector: { matchLabels: labels }, template: { metadata: { labels: labels }, spec: spec } }
  end

  def create_set(**spec)
    claims = [{ metadata: { name: 'data' },
                spec: { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1' } } } }]
    create(:statefulsets, 'db', **scaled('db', 1, pod.except(:volumes)), volumeClaimTemplates: claims, **spec)
  end

  def job
    { template: { spec: pod.merge(restartPolicy: 'Never') } }
  end

  def await_pods(count)
    Lab.await("#{count} pods") { live(:pods)['items'].size == count }
  end

  def restore(**more)
    task('rbd_restore', **parameters, **more)
  end

  def expect_data(bytes, name = image)
    expect(Digest::SHA256.hexdigest(ceph.export(name))).to eq(Digest::SHA256.hexdigest(bytes)), "#{name} has other data"
  end

  # The kubelet grows the filesystem if this is less than the volume's capacity.
  def shown_capacity
    live(:persistentvolumeclaims, claim).dig('status', 'capacity', 'storage')
  end

  def remove_last_snapshot
    ceph.rbd('snap', 'rm', "#{image}@#{ceph.query('snap', 'ls', image).last['name']}")
  end

  def interrupted
    findings = tautline('check').json.select { |it| it['code'].match?(/interrupted|half-written/) }
    findings.map { |it| it['subject'] }.grep(/#{namespace}|#{pool}/)
  end

  # Runs the task, and kills it once it has made the write to Kubernetes or the call to Ceph that the text is in.
  def kill_restore_after(text, **more)
    pid = nil
    proxy_cluster do |request|
      -> { Process.kill('KILL', pid) } if request.write? && "#{request.path} #{request.body}".match?(text)
    end
    input = write_file('input', JSON.generate(parameters.merge(more)))
    killing_after(".*#{text}.*") do
      pid = spawn_command('sh', '-c', 'exec "$0" task rbd_restore <"$1"', Commands.executable, input)
      expect(Process.wait2(pid).last).to be_signaled, "it never got to #{text}: #{File.read("#{home}/spawned.log")}"
    end
    proxy_cluster
  end

  it 'goes on after a kill at each step, holds off Puppet, and rolls back once' do
    create_set
    create(:cronjobs, 'report', schedule: '0 0 1 1 *', jobTemplate: { spec: job })
    await_pods(3)
    preview = nil
    expect(cluster.writes { expect(writes { preview = restore(_noop: true) }).to be_empty }).to be_empty
    expect(preview['steps']).to include("stop the StatefulSet #{namespace}/db", /roll the image back to .*@monday/,
                                        "start the Deployment #{namespace}/web with replicas 2")

    %w[persistentvolumeclaims deployments cronjobs].each { |step| kill_restore_after(step) }
    await_pods(0)
    expect(live(:cronjobs, 'report')['spec']).to include('suspend' => true)
    expect(tautline_apply(web)).to exit_with(4, "it is stopped while its claim #{claim} is restored")
    expect_data(newer)

    %w[snap.create snap.rollback].each { |step| kill_restore_after(step) }
    expect(interrupted).to contain_exactly("claim #{namespace}/#{claim}", "image #{image}")
    expect(restore(abort: true)).to error('refused', 'half written')
    %w[is_written..true resize deployments.*resume-with..null].each { |step| kill_restore_after(step) }
    expect_data(restored)

    ceph.write(image, 'since')
    %w[underway...null rmomapkey.*tautline.index].each { |step| kill_restore_after(step) }
    done = restore
    expect(done).to include('changed' => false, 'warnings' => [/again=true/])
    expect_data("since#{restored[5..]}")
    expect_data(newer, "#{image}@#{done['undo']}")
    workloads = [live(:deployments, 'web'), live(:statefulsets, 'db'), live(:cronjobs, 'report')]
    expect(workloads.map { |it| it['spec'].slice('replicas', 'suspend').values }).to eq([[2], [1], [false]])
    expect(JSON.generate(workloads)).not_to include('tautline/stopped-for')
    expect(shown_capacity).to eq('1Mi')
    expect(interrupted).to be_empty
    expect_no_change(web)

    kill_restore_after('is_written..true', again: true)
    expect_data(data, ceph.alias_of(image))
    expect(tautline('rollback', "#{image}@#{done['undo']}")).to exit_with(0, 'abort=true')
    expect(restore).to error('refused', 'another rollback has followed it').and error('refused', 'again=true')
    expect_data(newer)
  end

  it "refuses whatever it can't stop before any change, and can be given up while the image stays open" do
    create_set(persistentVolumeClaimRetentionPolicy: { whenScaled: 'Delete' })
    create(:jobs, 'import', **job)
    create(:pods, 'shell', **pod)
    await_pods(5)
    made = cluster.writes do
      expect(restore).to error('refused', 'deletes its claims')
        .and error('refused', "Job #{namespace}/import").and error('refused', "Pod #{namespace}/shell")
      expect(restore(snapshot: "#{pool}/other@monday")).to error('invalid', "the claim's image is #{image}")
      expect(tautline('rollback', "#{image}@monday")).to exit_with(1, 'is used by the workload', 'restore_volume')
    end
    expect(made).to be_empty

    cluster.patch(path(:statefulsets, 'db'), spec: { persistentVolumeClaimRetentionPolicy: { whenScaled: 'Retain' } })
    cluster.patch(path(:jobs, 'import'), spec: { suspend: true })
    cluster.delete(path(:pods, 'shell'))
    proxy_cluster do |request|
      next unless request.write? && request.path.include?('deployments')

      -> { cluster.patch(path(:deployments, 'web'), spec: { replicas: 5 }) }
    end
    expect(restore(timeout: 0)).to error('refused', "something has started the Deployment #{namespace}/web again")
    proxy_cluster
    ceph.watching(image) { expect(restore(timeout: 2)).to error('refused', 'is open').and error('refused', 'abort=') }
    expect(restore(abort: true)).to include('steps' => include("start the StatefulSet #{namespace}/db with replicas 1"))
    await_pods(3)
    expect_data(newer)
  end

  it 'is finished by abort at its last step, and remembered without the snapshots of rollbacks' do
    kill_restore_after('underway...null')
    expect(interrupted).to eq(["image #{image}"])
    expect(restore(abort: true)).to include('changed' => true, 'undo' => /tautline-undo-/)
    expect(interrupted).to be_empty
    expect_data(restored)

    kill_restore_after('is_written..true', again: true)
    expect(restore(again: true)).to include('warnings' => include(/nothing was rolled back anew/))
    kill_restore_after('underway...null', again: true)
    ceph.write(image, 'since')
    expect(restore(again: true)).to include('steps' => include(/roll the image back/))
    expect_data(restored)

    ceph.rbd('snap', 'create', "#{image}@tuesday")
    expect(tautline('rollback', "#{image}@tuesday", '--force')).to exit_with(0)
    remove_last_snapshot
    expect(restore).to error('refused', 'another rollback has followed it')
  end

  it 'has the filesystem grow after a plain rollback too, and after the volume is replaced before any mount' do
    cluster.delete(path(:deployments, 'web'))
    await_pods(0)
    proxy_cluster { |request| :forbidden if request.verb != 'GET' }
    expect(writes { expect(tautline('rollback', "#{image}@monday")).to exit_with(1, 'may stay at', '--force') })
      .to be_empty
    proxy_cluster
    expect(tautline('rollback', "#{image}@monday")).to exit_with(0, "filesystem of the volume '#{namespace}' grow")
    expect(shown_capacity).to eq('1Mi')

    replace = lambda do |**attributes|
      volume = { kubernetes_rbd_volume_source: { namespace => { replace: true, **attributes } } }
      expect(tautline_apply(volume)).to exit_with(2)
    end
    replace.call(monitors: [ceph.monitor, 'other.invalid:6789'])
    expect(shown_capacity).to eq('1Mi')
    cluster.patch("#{path(:persistentvolumeclaims, claim)}/status", status: { capacity: { storage: '2Mi' } })
    replace.call(monitors: [ceph.monitor], capacity: '3Mi')
    expect(shown_capacity).to eq('2Mi')
  end
end
