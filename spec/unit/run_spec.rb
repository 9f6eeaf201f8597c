# frozen_string_literal: true

require_relative 'unit_helper'

RSpec.describe 'a Puppet run' do
  include_context 'with a scripted child'

  def maps(*titles)
    titles.map { |title| "kubernetes_config_map { '#{title}': }\n" }.join
  end

  def planned
    requests('plan').map { |request| request['title'] }
  end

  def declared
    requests('declare').last['resources'].to_h { |resource| resource.values_at('title', 'attributes') }
  end

  it 'speaks protocol 2, and names each resource by its position' do
    apply("#{maps('a')} notify { 'n': } kubernetes_secret { 'a': }")
    expect(requests('hello')).to eq([{ 'op' => 'hello', 'protocol' => 2 }])
    expect(requests('plan')).to match([include('id' => 0), include('id' => 1)]).and all(not_include('type'))
  end

  it 'says to upgrade an executable that sends no lines for the log' do
    script(hello: { protocol: 2, version: '0.2.0' })
    expect(apply(maps('a')).exit_status).to eq(4)
    expect([log, requests('declare')]).to match([[/too old for this module.*upgrade the executable/], []])
  end

  it 'keeps titles, tags and lines, and lets two resources share a name' do
    site = "class one { kubernetes_config_map { 'a': name => 'x' } }\ninclude one\n" \
           "kubernetes_config_map { 'b': name => 'x' }"
    report = apply(site, tags: 'one')
    expect(declared.transform_values { |attributes| attributes['name'] }).to eq('a' => 'x', 'b' => 'x')
    expect(planned).to eq(['a'])
    expect(report.resource_statuses['Kubernetes_config_map[b]'].line).to eq(3)
  end

  it 'leaves a wrong property to the executable' do
    apply("kubernetes_config_map { 'a': immutable => 7 }")
    expect(declared['a']).to include('immutable' => 7)
  end

  it 'leaves a wrong parameter to the executable' do
    apply("kubernetes_config_map { 'a': timeout => 'soon' }")
    expect(declared['a']).to include('timeout' => 'soon')
  end

  it 'resolves a Deferred value in its turn, once for the plan and the write' do
    script(plan: created, set: created)
    expect_any_instance_of(Puppet::Pops::Evaluator::DeferredValue).to receive(:resolve).once.and_call_original
    apply("kubernetes_config_map { 'a': data => { k => Deferred('upcase', ['v']) } }")
    expect(requests('declare').first['resources']).to match([include('partial' => true)])
    expect(requests('redeclare').map { |request| request['resource'] })
      .to match([include('partial' => false, 'attributes' => include('data' => { 'k' => 'V' }))])
  end

  it 'marks the place of each Deferred value until then' do
    later = "Deferred('upcase', ['v'])"
    apply("kubernetes_config_map { 'a': name => #{later}, data => { j => 'now', k => #{later} },
                                        metadata => { finalizers => ['now', #{later}] } }")
    marker = { '__ptype' => 'Deferred' }
    expect(declared['a']).to include('name' => marker, 'data' => { 'j' => 'now', 'k' => marker },
                                     'metadata' => { 'finalizers' => ['now', marker] })
  end

  it 'plans a resource that is in no catalog, and does not write' do
    script(plan: created)
    expect(type.new(name: 'a').retrieve[:ensure]).to eq(:absent)
    expect(requests('redeclare', 'set').map { |request| request['op'] }).to eq(['redeclare'])
  end

  it 'tells a listing for purge from any other' do
    script(get: { resources: [], warnings: [] })
    apply("resources { 'kubernetes_config_map': purge => true }")
    type.instances
    expect(requests('get').map { |request| request['purge'] }).to match([true, be_falsey])
  end

  describe 'with noop' do
    let(:site) { <<~PUPPET }
      kubernetes_config_map { 'own': noop => true; 'forced': noop => false; 'plain': }
      define whole { kubernetes_config_map { $title: } }
      whole { 'inner': noop => true }
      class defaults { Kubernetes_config_map { noop => true } kubernetes_config_map { 'default': } }
      include defaults
    PUPPET

    [false, true].each do |noop|
      it "declares it only where it is the resource's own, #{noop ? 'with' : 'without'} --noop" do
        apply(site, noop: noop)
        expect(declared.select { |_, attributes| attributes['noop'] }.keys).to match_array(%w[own inner default])
        expect(requests('plan').to_h { |request| request.values_at('title', 'noop') })
          .to eq('own' => true, 'forced' => false, 'plain' => noop, 'inner' => true, 'default' => true)
      end
    end

    it 'declares it for what a noop purge finds' do
      script(get: { resources: [{ name: 'stray', ensure: 'present' }], warnings: [] })
      apply("resources { 'kubernetes_config_map': purge => true, noop => true }")
      expect(requests('declare').first['resources'])
        .to match([include('purge' => true, 'attributes' => { 'ensure' => 'absent', 'noop' => true })])
    end
  end

  describe 'says that what was read ahead is stale' do
    def stale
      requests('plan').select { |request| request['stale'] }.map { |request| request['title'] }
    end

    {
      'changed' => "exec { '/bin/true': }",
      'failed' => "exec { '/bin/false': }",
      'changed without a word' => "exec { '/bin/true': loglevel => debug }",
      'been refreshed' => "exec { '/bin/true': refreshonly => true, subscribe => Kubernetes_config_map['a'] }",
    }.each do |what, other|
      it "once, after another module's resource has #{what}" do
        script('plan a' => created, 'set a' => created)
        apply("#{maps('a', 'b')} #{other} #{maps('c', 'd')}")
        expect(stale).to eq(['c'])
      end
    end

    it 'never for its own changes, or for resources that did nothing' do
      script(plan: created, set: created)
      apply("class one { #{maps('a')} } include one exec { '/bin/true': refreshonly => true }
             exec { '/bin/false': noop => true } #{maps('b')}")
      expect([planned, stale]).to eq([%w[a b], []])
    end
  end

  shared_examples 'an ordered run' do
    before { script(declare: { order: [[2, 0], [1, 2]], files: [] }) }

    it "follows the executable's order" do
      expect(apply(maps('a', 'b', 'c') + installer).resource_statuses.values).to all(have_attributes(failed: false))
      expect(planned).to eq(%w[b c a])
    end

    it 'skips what autorequires a failed resource' do
      script(declare: { order: [[1, 0]], files: [] }, 'plan b': failed('refused'))
      apply(maps('a', 'b', 'c') + installer)
      expect(planned).to eq(%w[b c])
    end

    it "lets the manifest's own order win" do
      apply("#{maps('a', 'b', 'c')} #{installer} Kubernetes_config_map['a'] -> Kubernetes_config_map['c']")
      expect(planned).to eq(%w[a b c])
    end

    it 'follows a preferred order, unless that would close a cycle' do
      script(declare: { order: [], preferred: [[1, 0], [3, 2]], files: [] })
      chain = "Kubernetes_config_map['c'] -> notify { 'between': } -> Kubernetes_config_map['d']"
      apply("#{maps('a', 'b', 'c', 'd')} #{installer} #{chain}")
      expect([planned & %w[a b], planned & %w[c d]]).to eq([%w[b a], %w[c d]])
    end

    it 'waits for a file that a resource names' do
      script(declare: { order: [], files: [[0, "#{home}/needed"]] })
      apply("#{maps('a', 'b')} file { '#{home}/needed': require => Kubernetes_config_map['b'] } #{installer}")
      expect(planned).to eq(%w[b a])
    end

    it 'waits for each kubeconfig of a list' do
      ENV['KUBECONFIG'] = "#{home}/first:#{home}/second"
      report = apply("#{maps('a', 'b', 'c')} file { '#{home}/second': source => '#{home}/none' } #{installer}")
      expect(report.resource_statuses['Kubernetes_config_map[a]']).to have_attributes(skipped: true)
    end

    it 'waits for the files in a folder that a resource names, but not for one whose name only starts alike' do
      script(declare: { order: [], files: [[0, "#{home}/code/"], [1, "#{home}/co/"]] })
      apply("#{maps('a', 'b', 'c')} file { '#{home}/code/one': require => Kubernetes_config_map['c'] } #{installer}")
      expect(planned).to eq(%w[b c a])
    end
  end

  context 'with the executable installed' do
    let(:installer) { '' }

    it_behaves_like 'an ordered run'
  end

  context 'that installs the executable' do
    let(:path) { "#{home}/installed" }
    let(:installer) { "exec { '/bin/cp #{ScriptedPuppet::CHILD} #{path}': }" }

    before { ENV['TAUTLINE_BIN'] = path }
    after { FileUtils.rm_f(path) }

    it_behaves_like 'an ordered run'

    it 'waits for an upgrade too' do
      File.write(path, %(#!/bin/sh\nread -r line; echo '{"result": {"protocol": 1, "version": "0.1.0"}}'), perm: 0o755)
      expect(apply(maps('a') + installer).exit_status).to eq(2)
      expect(planned).to eq(['a'])
    end

    it "shows nothing of the wait in Puppet's report" do
      expect(apply(maps('a') + installer).to_yaml).not_to include('the tautline executable')
    end

    it 'tells each resource why, if it is never installed' do
      expect(apply(maps('a', 'b')).exit_status).to eq(4)
      expect(log).to match([/\[a\].*not an executable file/, /\[b\].*not an executable file/])
    end
  end
end
