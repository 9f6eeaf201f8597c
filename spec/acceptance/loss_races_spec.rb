# frozen_string_literal: true

RSpec.describe 'a run that meets another, or dies', :aggregate_failures do
  include_context 'with things to lose'
  include_context 'with two nodes'

  describe 'between two removals' do
    # Removes the objects `first` and `name` of a kind in that order, and calls the block when the first has gone.
    def remove_in_turn(kind, &meanwhile)
      proxy_cluster do |request|
        meanwhile if request.verb == 'DELETE' && request.write? && request.path.match?(%r{/first\b})
      end
      first, second = ['first', name].map { |object| "#{kind}/#{namespace}/#{object}" }
      absent = { ensure: 'absent', timeout: 2 }
      tautline_apply({ kubernetes_object: { first => absent,
                                            second => absent.merge(require: "Kubernetes_object[#{first}]") } })
    end

    it 'sees that an operator has adopted a bound claim' do
      install_definition
      cluster.create(path(:widgets, nil), widget({}).merge(metadata: { name: 'first' }))
      adoption = { metadata: { ownerReferences: [reference_to(cluster.create(path(:widgets, nil), widget({})))] } }
      create_bound_claim
      expect_kept(path(:widgets), path(:persistentvolumeclaims)) do
        run = remove_in_turn("Widget.#{group}") { edit(:persistentvolumeclaims, adoption, manager: 'an-operator') }
        expect(run).to exit_with(6, 'refusing to remove it', 'claim')
      end
    end

    it 'sees that a pod has begun to use a claim' do
      ['first', name].each do |claim|
        create_as('someone', :persistentvolumeclaims, metadata: { name: claim },
                                                      spec: claim_spec(storageClassName: name))
      end
      expect_kept(path(:persistentvolumeclaims)) do
        run = remove_in_turn('PersistentVolumeClaim') { create_pod_with(persistentVolumeClaim: { claimName: name }) }
        expect(run).to exit_with(6, 'refusing to remove it', 'pod')
      end
    end
  end

  describe 'while it replaces a Secret' do
    def typed(type, objects = [name], **attributes)
      { kubernetes_secret: objects.to_h { |object| ["#{namespace}/#{object}", { type: type, **attributes }] } }
    end

    def kill_once_replaced
      old = create_as('someone', :secrets, data: password)['metadata']['uid']
      killed = run_killable('apply', catalog_file(typed('example.com/other', replace: true))) do |request, kill|
        -> { kill.call unless [nil, old].include?(live(:secrets)&.dig('metadata', 'uid')) } if request.write?
      end
      expect(killed).to be(true)
    end

    def expect_secret(type)
      expect(live(:secrets)).to include('type' => type, 'data' => password)
      expect(names(:secrets)).to eq([name])
    end

    it 'is finished, and then replaced back, by a reverted manifest that allows it' do
      kill_once_replaced
      reverted = typed('Opaque', replace: true)
      expect([tautline_apply(reverted, '--noop'), tautline_apply(reverted)]).to all(exit_with(2))
      expect_secret('Opaque')
      expect_quiet { tautline_apply(reverted) }
    end

    it "is finished by a reverted manifest that doesn't, which fails as its noop does" do
      kill_once_replaced
      expect([tautline_apply(typed('Opaque'), '--noop'), tautline_apply(typed('Opaque'))])
        .to all(fail_with("can't change"))
      expect_secret('example.com/other')
    end

    it "doesn't fail or leave a record when another node does the same" do
      objects = %w[a b c d]
      objects.each { |object| create_as('someone', :secrets, metadata: { name: object }) }
      rounds.times do |round|
        data = { 'password' => ["round #{round}"].pack('m0') }
        objects.each { |object| cluster.patch("#{path(:secrets, object)}?fieldManager=someone", data: data) }
        resources = typed("example.com/round-#{round}", objects, replace: true, timeout: 20)
        expect(apply_at_once(resources, resources)).to all(succeed)
        expect(names(:secrets)).to eq(objects)
        expect(objects.map { |object| live(:secrets, object) })
          .to all(include('type' => "example.com/round-#{round}", 'data' => data))
      end
    end
  end

  describe 'with a Job that deletes itself' do
    def members(job)
      pod = pod_spec({}, restartPolicy: 'Never')
      [config("#{job}-settings"),
       document('Job', job, api: 'batch/v1', spec: { ttlSecondsAfterFinished: 0, template: { spec: pod } })]
    end

    # Does what the cluster would once the Job has finished, and returns the Job's uid.
    def finish(job)
      found = live(:jobs, job) or return
      cluster.delete("#{path(:jobs, job)}?propagationPolicy=Background") if found['spec']['ttlSecondsAfterFinished']
      found['metadata']['uid']
    end

    it 'runs it once, after whichever write it is killed' do
      kills = (1..).take_while do |step|
        job = "#{name}-#{step}"
        writes = 0
        command = ['apply', write_file('job.yaml', yaml(members(job))), '--bundle', job, '--prune', '-n', namespace]
        killed = run_killable(*command, '--concurrency=1') do |request, kill|
          kill if request.write? && (writes += 1) == step
        end
        uids = [finish(job)]
        expect(roll_out(members(job), as: job)).to succeed
        expect((uids << finish(job)).compact.uniq.size).to eq(1)
        expect_quiet { roll_out(members(job), as: job) }
        expect(live(:jobs, job)).to be_nil
        killed
      end
      expect(kills.size).to be >= 3
    end

    it "doesn't run it again under the bundle's new name" do
      expect(roll_out(members(name))).to exit_with(2)
      expect(finish(name)).not_to be_nil
      expect(roll_out(members(name), as: "#{bundle}-2")).to succeed
      expect(delete_bundle).to exit_with(2)
      expect_quiet { roll_out(members(name), as: "#{bundle}-2") }
      expect(names(:jobs)).to be_empty
    end
  end
end
