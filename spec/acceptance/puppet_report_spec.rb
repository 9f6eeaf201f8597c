# frozen_string_literal: true

RSpec.describe "Puppet's account of a run" do
  include_context 'with Kubernetes objects'

  let(:dependent) { "-> notify { 'dependent': }" }

  def config_map(attributes = {}, as = title)
    manifest(kubernetes_config_map: { as => { data: { key: 'new' } }.merge(attributes) })
  end

  def event_statuses
    File.read("#{home}/var/state/last_run_report.yaml").scan(/^      status: (\w+)/).flatten
  end

  # Runs the block after Puppet's plan, just before the first write reaches the server.
  def before_first_write
    done = false
    proxy_cluster do |request|
      yield if request.write? && !done
      done ||= request.write?
      nil
    end
  end

  describe 'when a write fails' do
    it 'has both the creation and the failure of a Deployment that is never ready' do
      site = manifest(kubernetes_deployment: { title => { spec: workload, wait: true, timeout: 1 } })
      expect(puppet_apply(site + dependent)).to exit_with(6, %r{/ensure: created.*Error: .*Skipping}m)
      expect(event_statuses).to eq(%w[success failure])
      expect(live(:deployments)).not_to be_nil
    end

    it 'has no change if the server refused it' do
      proxy_cluster { |request| :unauthorized if request.write? }
      result = puppet_apply(config_map + dependent)
      expect(result).to exit_with(4, '/ensure: change failed: ', 'Skipping')
      expect(event_statuses).to eq(['failure'])
    end
  end

  describe 'when the object changes between the plan and the write' do
    before { apply(:config_map, data: { key: 'old' }) }

    it 'says that the update became a replacement' do
      before_first_write { edit(:configmaps, { immutable: true }) }
      result = nil
      expect { result = puppet_apply(config_map(replace: true)) }.to(change { live(:configmaps)['metadata']['uid'] })
      expect(result).to exit_with(2, /replaced, changing .*'old'.* to .*'new'/)
    end

    it 'has the value that the write found' do
      before_first_write { edit(:configmaps, { data: { key: 'theirs' } }) }
      expect(puppet_apply(config_map)).to exit_with(2, "changed {key => 'theirs'} to {key => 'new'}")
    end

    it 'has no change and no refresh if nothing was left to do' do
      before_first_write { edit(:configmaps, { data: { key: 'new' } }) }
      result = puppet_apply("#{config_map} ~> exec { '/bin/true': refreshonly => true }")
      expect(result).to exit_with(0, 'nothing was left to change')
      expect(result.output).not_to include('Triggered')
    end
  end

  describe 'with an exec among five ConfigMaps' do
    let(:names) { %w[a b c d e] }

    def site(command, more = '')
      maps = names.map { |map| config_map({}, "#{namespace}/#{map}") }
      maps.insert(2, "exec { 'between': command => #{puppet_value(command)}, path => '#{ENV.fetch('PATH')}', #{more} }")
      maps.join
    end

    before do
      tautline_apply({ kubernetes_config_map: names.to_h { |map| ["#{namespace}/#{map}", { data: { key: 'new' } }] } })
    end

    it 'has the repair of the two that it changes' do
      patch = "kubectl --cache-dir #{home}/cache -n #{namespace} patch configmap c e -p '{\"data\":{\"key\":\"bad\"}}'"
      expect(puppet_apply(site(patch))).to exit_with(2, %r{/c\]/data: changed .*'bad'}, %r{/e\]/data: changed .*'bad'})
      expect(names.map { |map| live(:configmaps, map)['data'] }).to all(eq('key' => 'new'))
    end

    it 'comes from one list if it does not run' do
      requests = cluster.requests { expect(puppet_apply(site('false', "unless => 'true'"))).to be_quiet }
      expect(requests.grep(/configmaps/)).to match([start_with('list ')])
    end
  end

  describe 'with a removal that has noop => true' do
    let(:claim) { manifest(kubernetes_persistent_volume_claim: { title => { ensure: 'absent' } }) }

    before do
      cluster.create(path(:persistentvolumeclaims, nil), metadata: { name: name }, spec: claim_spec)
      volumes = [{ name: 'data', persistentVolumeClaim: { claimName: name } }]
      cluster.create(path(:pods, nil), metadata: { name: name }, spec: pod_spec({}, volumes: volumes))
    end

    after { %i[pods persistentvolumeclaims].each { |plural| cluster.delete(path(plural)) } }

    [[], ['--noop']].each do |options|
      it "refuses to remove the claim of the Pod that stays#{' under --noop' if options.any?}" do
        pod = manifest(kubernetes_pod: { title => { ensure: 'absent', noop: true } })
        expect(puppet_apply(pod + claim, *options)).to exit_with(4, /_claim\[#{title}\].*refusing/)
        expect(live(:persistentvolumeclaims)['metadata']).not_to include('deletionTimestamp')
      end
    end

    it 'plans to remove the claim if only --noop keeps the Pod' do
      pod = manifest(kubernetes_pod: { title => { ensure: 'absent' } })
      expect(puppet_apply(pod + claim, '--noop')).to exit_with(0, %r{_claim\[#{title}\]/ensure: .*\(noop\)})
    end
  end
end
