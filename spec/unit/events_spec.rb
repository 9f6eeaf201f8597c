# frozen_string_literal: true

require_relative 'unit_helper'

RSpec.describe "Puppet's log and report" do
  include_context 'with a scripted child'

  let(:map) { "kubernetes_config_map { 'a': metadata => {}, data => { k => new }, immutable => true }\n" }
  let(:subscriber) { "exec { '/bin/true': refreshonly => true, subscribe => Kubernetes_config_map['a'] }\n" }
  let(:update) { reported('updated', 'data.k' => %w[old new]) }

  def lines
    log.map { |line| line.sub('Kubernetes_config_map[a]', 'a') }
  end

  it 'are quiet when the plan is, though Puppet was shown no value' do
    expect(apply(map).exit_status).to eq(0)
    expect([log, requests('get', 'set')]).to all(be_empty)
  end

  it 'have an event for each changed property, from one write' do
    both = reported('updated', 'data.k' => %w[old new], 'immutable' => [false, true])
    script(plan: both, set: both)
    report = apply(map)
    expect(lines).to eq(['notice: a/data: updated data.k', 'notice: a/immutable: updated immutable'])
    expect(events(report).last).to have_attributes(previous_value: false, desired_value: true, status: 'success')
    expect(requests('get', 'set').size).to eq(1)
  end

  it 'put a change that belongs to no declared property under ensure' do
    mark = reported('updated', 'owner' => [nil, 'web'])
    script(plan: mark, set: mark)
    expect(events(apply(map)).map(&:name)).to eq([:kubernetes_config_map_changed])
    expect(lines).to eq(['notice: a/ensure: updated all'])
  end

  it 'show the plan under noop, and nothing is written' do
    update.first[:log].merge!(planned: ['a step'], warnings: ['careful'])
    script(plan: update)
    expect(events(apply(map, noop: true)).map(&:status)).to eq(['noop'])
    expect(lines.first(3)).to eq(['warning: a: careful', 'notice: a: a step', 'notice: a/data: data.k to be updated'])
    expect(requests('set')).to be_empty
  end

  it 'call corrective what the executable does, also of a secret, under noop and in a failed repair' do
    plan, set = %w[data immutable].map do |drifted|
      reported('updated', 'data.k' => %w[old new], 'immutable' => [false, true])
        .each { |it| it[:log][:events][drifted][:corrective] = true }
    end
    corrective = [[set, false], [failed('refused'), false], [reported('unchanged'), false], [set, true]]
                 .map do |result, noop|
      script(plan: plan, set: result)
      events(apply(map.sub('new', "Sensitive('new')"), noop: noop)).map(&:corrective_change)
    end
    expect(corrective).to eq([[false, true], [true], [false], [true, false]])
    expect(lines).to include('notice: a/data: data.k to be updated (corrective)')
  end

  it 'put what follows from the change of one property under that' do
    both = reported('updated', 'data.k' => %w[old new], 'owner' => [nil, 'web'])
    script(plan: both, set: both)
    apply(map)
    expect(lines).to eq(['notice: a/data: updated all'])
  end

  describe 'of a write that fails' do
    it 'show the changes before the failure, and skip dependents' do
      script(plan: created, set: failed('not ready', 'ensure' => %w[absent present]))
      report = apply(map + subscriber)
      expect(events(report).map(&:status)).to eq(%w[success failure])
      expect(lines).to match(['notice: a/ensure: failed all', /\Aerr: a: .*not ready/, /has failures/, /Skipping/])
      expect(report.exit_status).to eq(6)
    end

    it 'show no change if there was none' do
      script(plan: reported('updated', 'data.k' => %w[old new], 'immutable' => [false, true]), set: failed('refused'))
      expect(apply(map).exit_status).to eq(4)
      expect(lines).to eq(['err: a/data: change failed: refused'])
    end

    it 'show a removal when only half of a replacement was made' do
      script(plan: update, set: failed('refused', 'ensure' => %w[present absent]))
      expect(apply(map).exit_status).to eq(6)
      expect(lines).to match(['notice: a/data: failed all', /refused/])
    end

    it 'show an interrupted replacement, and none of the planned values' do
      script(plan: update, set: failed('refused', 'replacement' => [nil, 'interrupted']))
      expect(apply(map).exit_status).to eq(6)
      expect(lines).to match(['notice: a/data: failed all', /refused/])
    end

    it 'show no planned change if the provider raised' do
      script(plan: reported('updated', 'data.k' => %w[old new], 'immutable' => [false, true]))
      allow_any_instance_of(type.my_provider.class).to receive(:set).and_raise('a bug')
      expect(events(apply(map)).map(&:status)).to eq(['failure'])
    end

    it 'show that the child died' do
      script(plan: update, set: 'die')
      expect(apply(map).exit_status).to eq(4)
      expect(lines).to match([%r{\Aerr: a/data: change failed: .*ended unexpectedly}])
    end
  end

  describe 'of a write that differs from its plan' do
    it 'say that it was a replacement, also of something secret' do
      script(plan: update, set: reported('replaced', 'data.k' => ['[redacted]', '[redacted]']))
      apply(map.sub('new', "Sensitive('new')"))
      expect(lines).to eq(['notice: a/data: replaced data.k'])
    end

    it 'say that it was a creation' do
      script(plan: update, set: created)
      apply(map)
      expect(lines).to eq(['notice: a/data: created all'])
    end

    it 'say that a creation was an update' do
      script(plan: created, set: update)
      expect(events(apply(map))).to match([have_attributes(name: :kubernetes_config_map_changed, previous_value: nil)])
      expect(lines).to eq(['notice: a/ensure: updated all'])
    end

    it 'hold the values that the write found' do
      script(plan: reported('updated', 'immutable' => [nil, true]),
             set: reported('updated', 'immutable' => [false, true]))
      expect(events(apply(map)).map(&:previous_value)).to eq([false])
    end

    it 'name a property that Puppet had already passed' do
      script(plan: update, set: reported('updated', 'metadata.labels.x' => %w[1 2], 'data.k' => %w[old new]))
      apply(map)
      expect(lines).to eq(['notice: a/data: updated all'])
    end

    it 'leave out a planned change that was not needed' do
      script(plan: reported('updated', 'data.k' => %w[old new], 'immutable' => [false, true]), set: update)
      expect(events(apply(map)).map(&:property)).to eq(['data'])
    end

    it 'count no change and notify nobody when nothing was left to do' do
      script(plan: update)
      expect(apply(map + subscriber).exit_status).to eq(0)
      expect(lines).to eq(['notice: a/data: nothing was left to change'])
    end
  end

  it 'have one event for a creation, though the resource then fails' do
    script(plan: created, set: failed('not ready', 'ensure' => %w[absent present], 'data.k' => [nil, 'new']))
    apply(map)
    expect(lines).to match(['notice: a/ensure: failed all', /not ready/])
  end

  describe 'of a resource with members' do
    let(:members) do
      created(type: 'kubernetes_secret', title: 'x') + reported('unchanged') +
        failed('refused', {}, type: 'kubernetes_pod', title: 'y')
    end

    it 'have a line for each that changed or failed' do
      script(plan: reported('updated') + members.first(2), set: failed('1 of 3 failed') + members)
      expect(apply(map).exit_status).to eq(6)
      expect(lines).to match(['err: a: y: refused', 'notice: a: x created', 'notice: a/ensure: failed all',
                              /1 of 3 failed/])
    end

    it 'put the lines of very many into one notice' do
      many = (1..201).flat_map { |number| created(type: 'kubernetes_secret', title: "x#{number}") }
      script(plan: reported('updated') + many.first(1), set: reported('updated') + many)
      apply(map)
      expect(lines.first).to eq("notice: a: #{(1..201).map { |it| "x#{it} created" }.join("\n")}")
    end

    it "have a member's warnings" do
      members.first[:log][:warnings] = ['x: careful']
      script(plan: reported('unchanged') + members.first(1))
      apply(map)
      expect(lines.first).to eq('warning: a: x: careful')
    end

    it 'have the same lines under noop' do
      script(plan: reported('updated') + members.first(2))
      apply(map, noop: true)
      expect(lines.first(2)).to eq(['notice: a: x to be created', 'notice: a/ensure: all to be updated'])
    end
  end

  it 'show what a failed refresh changed' do
    script(set: failed('not ready', 'state' => %w[running recycling]))
    report = apply("notify { 'n': } ~> spotinst_stateful_node_azure { 'a': }")
    expect(requests('set')).to match([include('refresh' => true)])
    expect(log).to include(/\[a\]: failed all/, /Failed to call refresh: not ready/)
    expect(report.exit_status).to eq(6)
  end

  {
    'marked Sensitive' => "kubernetes_config_map { 'a': data => Sensitive({ k => 'marker' }) }",
    'Sensitive within' => "kubernetes_config_map { 'a': data => { j => 'marker', k => Sensitive('marker') } }",
    'Deferred within' => "kubernetes_config_map { 'a': data => { k => Deferred('downcase', ['MARKER']) } }",
    'secret by its schema' => "kubernetes_secret { 'a': data => { k => 'marker' } }",
  }.each do |kind, site|
    it "hold no value that is #{kind}, and neither does Puppet's state" do
      hidden = reported('updated', 'data.k' => ['[redacted]', '[redacted]'])
      reports = [hidden, failed('refused')].map do |result|
        script(plan: hidden, set: result)
        apply(site).to_yaml + File.read(Puppet[:transactionstorefile])
      end
      expect(requests('declare', 'redeclare').to_s).to include('marker')
      expect(reports.join).to include('updated data.k').and not_include('marker', 'DeferredValue')
    end
  end
end
