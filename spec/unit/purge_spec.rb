# frozen_string_literal: true

require_relative 'unit_helper'

RSpec.describe 'a purge' do
  include_context 'with a scripted child'

  let(:purge) { "resources { 'kubernetes_config_map': purge => true }\n" }
  let(:listing) { { resources: [{ name: 'stray', ensure: 'present' }], warnings: [] } }
  let(:refusal) { { error: { kind: 'settings', message: 'purge needs an owner' } } }
  let(:postponed) { /\Anotice: Resources\[kubernetes_config_map\]: .*begins with the next run/ }

  after { FileUtils.rm_f(["#{home}/tautline.yaml", "#{home}/installed"]) }

  it 'lists once if that works' do
    script(get: listing)
    expect(apply(purge).exit_status).to eq(0)
    expect([requests('get').size, requests('plan').size, log]).to eq([1, 1, []])
  end

  [false, true].each do |noop|
    it "fails the run if it can't list, #{noop ? 'with' : 'without'} --noop" do
      script(get: refusal)
      expect(apply("#{purge} -> notify { 'after': }", noop: noop).exit_status).to eq(4)
      expect(log).to match([/\Aerr: Resources.*Nothing was purged.*needs an owner/, /has failures/, /Skipping/])
    end
  end

  it 'begins with the next run if this one installs the executable' do
    script(get: listing)
    ENV['TAUTLINE_BIN'] = "#{home}/installed"
    report = apply("#{purge} exec { '/bin/cp #{ScriptedPuppet::CHILD} #{home}/installed': }")
    expect(report).to have_attributes(exit_status: 2, status: 'changed')
    expect(log).to match([/executed successfully/, postponed])
    expect(requests('plan')).to be_empty
  end

  it 'begins with the next run if this one writes the settings, however late' do
    script(get: refusal, declare: { order: [], preferred: [[0, 1]], files: [] })
    report = apply(<<~PUPPET)
      #{purge} kubernetes_config_map { 'a': ; 'b': }
      file { '#{home}/script.json': content => '#{JSON.generate(get: listing)}', require => Kubernetes_config_map['b'] }
      -> file { '#{home}/tautline.yaml': content => '', require => Kubernetes_config_map['a', 'b'] }
    PUPPET
    expect(report).to have_attributes(exit_status: 2, status: 'changed')
    expect(log.last).to match(postponed)
    expect(requests('get').map { |request| request['purge'] }).to eq([true, true])
  end

  it 'closes no cycle if the manifest puts the settings after it' do
    script(get: refusal)
    apply("#{purge} -> notify { 'between': } -> file { '#{home}/tautline.yaml': content => '' }")
    expect(log.first).to include('Nothing was purged')
  end

  it "of another module's type is left to Puppet" do
    allow(Puppet::Type.type(:schedule)).to receive(:instances).and_raise(Puppet::Error, 'no list')
    allow(Puppet::Type.type(:schedule)).to receive(:validproperty?).and_return(true)
    expect(apply("resources { 'schedule': purge => true }").exit_status).to eq(0)
    expect(log).to match([/Failed to generate additional resources.*no list/])
  end
end
