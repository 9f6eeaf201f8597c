# frozen_string_literal: true

require_relative 'unit_helper'

RSpec.describe 'the provider, called as the Resource API calls any' do
  include_context 'with a scripted child'

  let(:provider) { type.my_provider }
  let(:context) { Puppet::ResourceApi::PuppetContext.new(type.type_definition) }

  def declared
    requests('declare').last['resources'].to_h { |resource| resource.values_at('title', 'attributes') }
  end

  describe 'get' do
    before { script(get: { resources: [{ name: 'a', ensure: 'present', newer: 1 }], warnings: ['careful'] }) }

    it "returns the type's attributes by symbol, and logs warnings" do
      expect(provider.get(context, ['a'])).to eq([{ name: 'a', ensure: 'present' }])
      expect(log).to eq(['warning: Puppet: kubernetes_config_map: careful'])
    end

    it "lists everything for each Resource API's way to ask" do
      [[], [nil], [[]]].each { |names| provider.get(context, *names) }
      expect(requests('get').map { |request| request['names'] }).to eq([[], [], []])
    end

    it 'raises when it cannot see, so that nothing counts as absent' do
      script(get: 'die')
      expect { provider.get(context, ['a']) }.to raise_error(Puppet::Error, /ended unexpectedly/)
    end
  end

  describe 'set' do
    it 'declares what should be, with symbols and Sensitive values' do
      script(plan: created, set: created)
      should = { title: 'a', name: 'a', ensure: :present, data: { key: PuppetX::Tautline::Values::SENSITIVE.new('x') },
                 immutable: false, metadata: nil }
      provider.set(context, 'a' => { is: { name: 'a', ensure: 'absent' }, should: should })
      expect(declared).to eq('a' => { 'name' => 'a', 'ensure' => 'present', 'immutable' => false,
                                      'data' => { 'key' => { '__ptype' => 'Sensitive', '__pvalue' => 'x' } } })
      expect(log).to match([/\[a\]: Creating: created/, /\[a\]: Creating: Finished/])
      expect(context).not_to be_failed
    end

    it 'takes a missing should for a removal' do
      provider.set(context, 'a' => { is: { name: 'ns/a', data: { 'k' => 'v' } }, should: nil }, 'b' => {})
      expect(declared).to eq('a' => { 'name' => 'ns/a', 'ensure' => 'absent' }, 'b' => { 'ensure' => 'absent' })
    end

    it 'writes and logs nothing for what is in sync, whatever is says' do
      provider.set(context, 'a' => { is: { ensure: 'absent' }, should: { ensure: 'present' } })
      expect([requests('set'), log]).to all(be_empty)
    end

    it 'goes in the order that the executable gives' do
      script(declare: { order: [[2, 0], [1, 2]], files: [] }, plan: created)
      provider.set(context, %w[a b c].to_h { |title| [title, { should: {} }] })
      expect(requests('set').map { |request| request['title'] }).to eq(%w[b c a])
    end

    it 'fails the context after logging what changed, and goes on to the next' do
      script('plan' => created, 'set a' => failed('not ready', 'ensure' => %w[absent present]), 'set' => created,
             'plan b' => failed('invalid'))
      provider.set(context, %w[a b c].to_h { |title| [title, { should: {} }] })
      expect(context).to be_failed
      expect(log).to match([/\[a\].*failed/, /\Aerr.*\[a\].*not ready/, /\Aerr.*\[b\].*invalid/, /\[c\].*created/,
                            /\[c\].*Finished/])
    end

    it 'raises without an executable' do
      ENV['TAUTLINE_BIN'] = "#{home}/missing"
      expect { provider.set(context, 'a' => { should: {} }) }.to raise_error(Puppet::Error, /not an executable/)
    end

    it "leaves the run's own process alone" do
      expect(PuppetX::Tautline::Child.current).not_to receive(:call)
      provider.set(context, 'a' => { should: {} })
    end

    it 'carries the writes of a catalog too' do
      script(plan: created, set: created)
      change = include(is: { ensure: :absent }, should: include('ensure' => 'present', 'data' => { 'k' => 'v' }))
      expect_any_instance_of(provider.class).to receive(:set).with(anything, { 'a' => change }).and_call_original
      expect(apply("kubernetes_config_map { 'a': data => { k => v } }").exit_status).to eq(2)
      expect(requests('hello', 'redeclare', 'set').map { |request| request['op'] }).to eq(%w[hello set])
    end
  end
end
