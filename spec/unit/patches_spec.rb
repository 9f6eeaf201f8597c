# frozen_string_literal: true

require_relative 'unit_helper'

RSpec.describe 'the patches to Puppet' do
  include_context 'with a scripted child'

  let(:bridge) { File.join(Lab::ROOT, 'lib/puppet_x') }

  def load_again(pattern)
    verbose = $VERBOSE
    $VERBOSE = nil
    Dir.glob("#{bridge}/#{pattern}").grep_v(/rspec\.rb\z/).sort.each { |file| load(file) }
  ensure
    $VERBOSE = verbose
  end

  def without(original, name)
    allow(original).to receive(:method_defined?).and_call_original
    allow(original).to receive(:method_defined?).with(name).and_return(false)
  end

  {
    event: ['Puppet::Transaction::Event', :status=],
    parameter: ['Puppet::ResourceApi::Parameter', :value=],
    property: ['Puppet::ResourceApi::Property', :def_ensure_insync?],
    ral: ['Puppet::Resource::Ral', :find],
    resource_harness: ['Puppet::Transaction::ResourceHarness', :evaluate],
    resource_shim: ['Puppet::ResourceApi::ResourceShim', :to_hiera_hash],
    resources: ['Puppet::Type::Resources', :generate],
    value_collection: ['Puppet::Parameter::ValueCollection', :doc],
  }.each do |file, (original, name)|
    it "refuse to load without #{original}##{name}" do
      without(Object.const_get(original), name)
      expect { load_again("tautline/patches/#{file}.rb") }
        .to raise_error(Puppet::Error, /Puppet #{Puppet.version} .* #{Regexp.escape("#{original}##{name}")}, /)
    end
  end

  it 'refuse a type that lacks a method' do
    without(type, :flush)
    expect { PuppetX::Tautline.extend_type(type.name) }.to raise_error(Puppet::Error, /#flush, /)
  end

  it 'act once when they are loaded twice, as Puppet Server does for two environments' do
    load_again('**/*.rb')
    script(get: { resources: [{ name: 'a', ensure: 'present' }], warnings: [] }, plan: created, set: created)
    expect(apply("resources { 'kubernetes_config_map': purge => true }").exit_status).to eq(2)
    expect(requests('get', 'plan', 'set').map { |request| request['op'] }).to eq(%w[get plan set])
  end
end
