# frozen_string_literal: true

RSpec.describe "the data on a volume's image", :aggregate_failures do
  include_context 'with RBD volumes'
  include_context 'with ceph-csi'
  include_context 'with two nodes'

  # The example's volumes that aren't going.
  def volumes(prefix = name)
    cluster.get('/api/v1/persistentvolumes')['items']
           .select { |it| it['metadata']['name'].start_with?(prefix) && !it['metadata']['deletionTimestamp'] }
  end

  def volume_names(*prefix)
    volumes(*prefix).map { |it| it['metadata']['name'] }
  end

  def writer(volume, image = name, **attributes)
    { type => { volume => source(image).merge(attributes) } }
  end

  describe 'that is declared with no claim and no class' do
    let(:namespace) { unique('ns').tap { |it| cluster.create('/api/v1/namespaces', metadata: { name: it }) } }
    let(:claims) { "/api/v1/namespaces/#{namespace}/persistentvolumeclaims" }

    after { cluster.delete(claims) }

    def create_claim(claim, **more)
      spec = { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Mi' } }, storageClassName: '' }
      cluster.create(claims, metadata: { name: claim }, spec: spec.merge(more))
    end

    def reservation(volume = name)
      live(volume).dig('spec', 'claimRef')&.values_at('namespace', 'name')
    end

    it "is reserved for a claim of its own name, and not for a stranger's" do
      create_claim('stranger')
      expect([tautline_apply(declare(capacity: '100Gi')),
              tautline_apply(writer("#{name}-2", "#{name}-2", secret_ref: "#{namespace}/ceph"))]).to all(exit_with(2))
      expect([reservation, reservation("#{name}-2")]).to eq([['default', name], [namespace, "#{name}-2"]])
      expect(tautline_apply(declare(capacity: '100Gi'))).to exit_with(0)
    end

    it "is quiet with claim => '' once a claim has taken it" do
      open = declare(claim: '', storage_class: name)
      expect(tautline_apply(open)).to exit_with(2)
      create_claim('any', storageClassName: name)
      Lab.await('the claim to bind') { reservation }
      expect(tautline_apply(open)).to exit_with(0)
      expect(reservation).to eq([namespace, 'any'])
    end

    it 'goes to a claim that names it, made before it or after' do
      create_claim('stranger')
      create_claim('early', volumeName: name)
      both = { type => { name => source, "#{name}-2" => source("#{name}-2") } }
      expect(tautline_apply(both)).to exit_with(2)
      create_claim('late', volumeName: "#{name}-2")
      expect(tautline_apply(both)).to exit_with(2)
      expect([reservation, reservation("#{name}-2")]).to eq([[namespace, 'early'], [namespace, 'late']])
      phases = -> { cluster.get(claims)['items'].to_h { |it| [it['metadata']['name'], it.dig('status', 'phase')] } }
      Lab.await('the claims to bind') { phases.call.values.count('Bound') == 2 }
      expect(phases.call).to eq('early' => 'Bound', 'late' => 'Bound', 'stranger' => 'Pending')
    end
  end

  describe 'gets no second writer' do
    # Applies `ours`, while another node applies `theirs` between our last look and our first write.
    def overtake(ours, theirs, fault = nil)
      other = nil
      proxy_cluster do |request|
        next if other || !request.write? || !request.path.include?('/persistentvolumes')

        other = apply_elsewhere(theirs)
        fault
      end
      tautline_apply(ours).tap { expect(other).to exit_with(2) }
    end

    it 'from a run that another overtakes' do
      expect(overtake(writer("#{name}-a"), writer("#{name}-b"))).to fail_with('already writes')
      expect(volume_names).to eq(["#{name}-b"])
    end

    it 'from such a run whose reply is lost' do
      expect(overtake(writer("#{name}-a"), writer("#{name}-b"), :reset_after)).to fail_with('already writes')
      expect(volume_names).to eq(["#{name}-b"])
    end

    it 'from a replacement that another run overtakes' do
      expect(tautline_apply(writer("#{name}-a", "#{name}-old"))).to exit_with(2)
      old = live("#{name}-a")
      expect(overtake(writer("#{name}-a", replace: true), writer("#{name}-b"))).to fail_with('already writes')
      expect(live("#{name}-a")['spec']).to eq(old['spec'])
      expect(volume_names("tautline-replacing-#{name}")).to be_empty
    end

    it "beside a workload's inline volume, while that workload is being replaced" do
      job = lambda do |*volumes|
        pod = { restartPolicy: 'Never', containers: [{ name: 'app', image: 'app' }], volumes: volumes }
        { kubernetes_job: { "default/#{name}" => { spec: { template: { spec: pod } }, replace: true } } }
      end
      other = nil
      expect(tautline_apply(job.call)).to exit_with(2)
      proxy_cluster do |request|
        next [200, {}, '{"gitVersion": "v1.30.9"}'] if request.path == '/version'

        is_deletion = request.verb == 'DELETE' && request.path.include?('/jobs/') && !request.body.include?('dryRun')
        other = pretend_in_tree_works && tautline_apply(writer(name)) if is_deletion
        nil
      end
      inline = { name: 'data', rbd: source(name).slice(:monitors, :image, :pool) }
      expect(tautline_apply(job.call(inline))).to exit_with(2)
      expect(other).to fail_with('already writes')
    ensure
      cluster.delete("/apis/batch/v1/namespaces/default/jobs/#{name}?propagationPolicy=Background")
    end

    { 'that another run overtakes' => nil, 'whose reply is lost as well' => :reset_after }.each do |what, fault|
      it "from an update #{what}" do
        expect(tautline_apply(writer("#{name}-a", mount_options: ['ro']))).to exit_with(2)
        expect(overtake(writer("#{name}-a", mount_options: []), writer("#{name}-b"), fault))
          .to fail_with('already writes')
        expect(live("#{name}-a").dig('spec', 'mountOptions')).to eq(['ro'])
      end
    end

    it "from such an update unnoticed, where taking it back would undo someone else's write" do
      expect(tautline_apply(writer("#{name}-a", mount_options: ['ro']))).to exit_with(2)
      label = -> { :reset_after.tap { cluster.patch(volume_path("#{name}-a"), metadata: { labels: { by: 'hand' } }) } }
      expect(overtake(writer("#{name}-a", mount_options: []), writer("#{name}-b"), FaultProxy::Afterwards.new(label)))
        .to exit_with(6, 'made at the same time', 'Remove one of the two')
    end

    it 'from such a creation unnoticed, where someone has marked the new volume to be kept' do
      mark = { metadata: { annotations: { 'helm.sh/resource-policy': 'keep' } } }
      keep = -> { :reset_after.tap { cluster.patch(volume_path("#{name}-a"), mark) } }
      expect(overtake(writer("#{name}-a"), writer("#{name}-b"), FaultProxy::Afterwards.new(keep)))
        .to exit_with(6, 'Remove one of the two')
    end

    it 'nor, under ceph-csi, a reader beside its writer, from a run that another overtakes' do
      install_ceph_csi
      reader = writer("#{name}-a", driver: 'csi', read_only: true)
      expect(overtake(reader, writer("#{name}-b", driver: 'in-tree'))).to fail_with('already writes')
      expect(volume_names).to eq(["#{name}-b"])
    end

    it 'nor a second volume of its handle, from a run that another overtakes' do
      install_ceph_csi
      overtake(writer("#{name}-a", driver: 'csi'), writer("#{name}-b", driver: 'csi', pool: 'other'))
      handles = volumes.map { |it| it['spec']['csi']['volumeHandle'] }
      expect(handles).to eq(handles.uniq)
      expect(volume_names).to include("#{name}-b")
    end

    it 'from two runs at once' do
      rounds.times do |round|
        image = "#{name}-#{round}-"
        runs = apply_at_once(writer("#{image}a", "#{image}i"), writer("#{image}b", "#{image}i"))
        expect(volume_names(image).size).to be <= 1
        expect(volume_names(image).size).to eq(runs.count { |run| run.status == 2 })
      end
    end

    it 'through two targets that are one cluster' do
      write_targets(one: { kubernetes: { kubeconfig: cluster.file('kubeconfig') } },
                    two: { kubernetes: { server: FaultProxy.open(cluster.url, ca_file: cluster.file('ca.crt')).url,
                                         token: cluster.token } })
      rounds.times do |round|
        image = "#{name}-#{round}-"
        both = %w[one two].to_h { |target| ["#{image}#{target}", source("#{image}i").merge(target: target)] }
        expect(tautline_apply({ type => both })).to fail_with
        expect(volume_names(image).size).to be <= 1
      end
    end

    it 'without a warning from each later run' do
      expect(tautline_apply(declare)).to exit_with(2)
      create_volume({ rbd: source.slice(:monitors, :pool, :image) }, volume: "#{name}-theirs")
      expect(tautline_apply(declare)).to exit_with(0, 'both write to the image', "#{name}-theirs")
    end
  end

  describe 'is known however its monitors are spelled' do
    let(:monitors) { %w[192.0.2.1:6789 192.0.2.2:6789] }
    let(:spellings) { ['192.0.2.1:6789,192.0.2.2:6789', '[v2:192.0.2.1:3300/0,v1:192.0.2.1:6789/0]'] }

    def expect_one_writer(volume)
      expect(tautline_apply(writer("#{volume}-2", volume, monitors: monitors, driver: 'in-tree'), '--force'))
        .to exit_with(4, volume)
      expect(live("#{volume}-2")).to be_nil
    end

    def expect_export(volume)
      exported = tautline('get', type, volume, '--output', 'puppet')
      expect(exported).to exit_with(0, '192.0.2.1')
      expect(puppet_apply(exported.stdout)).to exit_with(0)
    end

    it 'in a volume, which can be exported too' do
      spellings.each_with_index do |spelling, index|
        volume = "#{name}-#{index}"
        create_volume({ rbd: { monitors: [spelling], pool: 'kube', image: volume } }, volume: volume)
        expect_one_writer(volume)
        expect_export(volume)
      end
    end

    it "in ceph-csi's ConfigMap" do
      install_ceph_csi(spellings.each_with_index.to_h { |spelling, index| ["ceph-#{index}", [spelling]] })
      spellings.each_index do |index|
        volume = "#{name}-#{index}"
        create_volume({ csi: static_csi(volume, clusterID: "ceph-#{index}") }, volume: volume)
        expect_one_writer(volume)
      end
    end

    it 'and counts as the same image, unless the clusters are known to differ' do
      create_volume({ rbd: { monitors: monitors, pool: 'kube', image: name } })
      by_name = writer("#{name}-named", monitors: ['ceph-a:6789'])
      expect(tautline_apply(by_name)).to exit_with(4, 'force')
      expect(volume_names).to eq([name])
      expect([tautline_apply(by_name, '--force', '--noop'),
              tautline_apply(writer("#{name}-apart", monitors: ['192.0.2.9:6789']))]).to all(exit_with(2))
    end
  end

  describe 'stays with its claim when a node with the old catalog calls off a replacement' do
    let(:moved) { declare(monitors: ['ceph-new'], replace: true, timeout: 20) }
    let!(:claim) do
      rbd = { **source.slice(:monitors, :pool, :image), secretRef: { name: 'ceph' } }
      create_volume({ rbd: rbd }, labels: { team: 'db' })
      bind
    end
    let(:mended) do
      [include('labels' => include('team' => 'db')).and(not_include('deletionTimestamp')),
       include('claimRef' => include(claim['metadata'].slice('uid')), 'rbd' => include('monitors' => ['ceph-new']))]
    end

    # The other node runs just before the deletion. The replacing one dies once the block says so.
    def call_off_and_die
      other = nil
      run_killable('apply', catalog_file(moved)) do |request, kill|
        deletes = request.verb == 'DELETE' && request.write? && request.path.start_with?(volume_path)
        other ||= apply_elsewhere(declare(timeout: 2)) if deletes
        -> { kill.call if yield } if other
      end
      expect(other).not_to be_nil
    end

    def expect_next_run_to_mend
      expect(tautline_apply(moved)).to exit_with(2)
      expect(live.values_at('metadata', 'spec')).to match(mended)
      expect(cluster.get(claim_path).dig('status', 'phase')).to eq('Bound')
      expect(volume_names("tautline-replacing-#{name}")).to be_empty
    end

    it 'whose run dies right after the deletion' do
      call_off_and_die { true }
      expect_next_run_to_mend
    end

    it 'whose run dies once the old volume is gone' do
      call_off_and_die { live.nil? }
      expect_next_run_to_mend
    end
  end
end
