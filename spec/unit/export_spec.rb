# frozen_string_literal: true

require_relative 'unit_helper'

RSpec.describe 'what puppet resource asks for' do
  include_context 'with a scripted child'

  let(:ral) { Puppet::Resource.indirection }
  let(:state) { { name: 'ns/a', ensure: 'present', data: { k: 'v' } } }

  before { script(get: { resources: [state], warnings: [] }, render: "the manifest\n") }

  def names_asked
    requests('get').map { |request| request['names'] }
  end

  it 'is found by name, without a listing' do
    expect(ral.find('kubernetes_config_map/ns/a').to_hash).to include(data: { 'k' => 'v' })
    expect(names_asked).to eq([['ns/a']])
  end

  it 'is listed with one request' do
    expect(ral.search('kubernetes_config_map/').map(&:title)).to eq(['ns/a'])
    expect([names_asked, requests('plan')]).to eq([[[]], []])
  end

  it 'is still found for any other type' do
    expect(ral.find('schedule/daily')).to be_a(Puppet::Resource)
  end

  it 'is printed by the executable' do
    expect(ral.find('kubernetes_config_map/ns/a').to_manifest).to eq('the manifest')
  end

  it 'is a hash for Hiera' do
    expect(ral.find('kubernetes_config_map/ns/a').to_hiera_hash)
      .to eq('ns/a' => { 'ensure' => 'present', 'data' => { 'k' => 'v' } })
  end

  it 'raises after a failed change' do
    script(plan: created, set: failed('refused'))
    resource = Puppet::Resource.new(:kubernetes_config_map, 'ns/a', parameters: { ensure: 'present' })
    expect { ral.save(resource, 'kubernetes_config_map/ns/a') }.to raise_error(Puppet::Error, %r{\[ns/a\] failed})
  end
end
