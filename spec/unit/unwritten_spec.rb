# frozen_string_literal: true

require_relative 'unit_helper'

RSpec.describe 'the files that a plan calls unwritten' do
  include_context 'with a scripted child'

  let(:folder) { "#{home}/bundle" }
  let(:path) { "#{folder}/a.yaml" }
  let(:settings) { "#{home}/tautline.yaml" }
  let(:bundle) { "tautline_bundle { 'b': source => '#{folder}', tag => 'wanted' }\n" }
  let(:after_it) { "require => Tautline_bundle['b']" }

  before do
    FileUtils.mkdir_p([folder, "#{home}/origin"])
    File.write(path, 'old')
    File.write("#{home}/origin/a.yaml", 'new')
    script(declare: { order: [], files: [[0, "#{folder}/"]] })
  end

  after { FileUtils.rm_rf([folder, settings, "#{home}/origin"]) }

  def unwritten(site, settings = {})
    apply(bundle + site, settings)
    requests('plan').last['unwritten_sources']
  end

  it 'are omitted once Puppet has written them' do
    apply("#{bundle} file { '#{path}': content => 'new'; '#{settings}': content => '' }")
    expect(requests('plan').first.keys.grep(/unwritten/)).to be_empty
  end

  {
    'under --noop' => ['', { noop: true }],
    'with its own noop' => ['noop => true', {}],
    'skipped by tags' => ['', { tags: 'wanted' }],
    'skipped by its schedule' => ['schedule => never', {}],
    'ordered later' => ["require => Tautline_bundle['b']", {}],
  }.each do |how, (more, settings)|
    def site(content, more)
      "schedule { 'never': period => never } file { '#{path}': content => #{content}, #{more} }"
    end

    it "include a source #{how}" do
      expect(unwritten(site('new', more), settings)).to eq(["File[#{path}]"])
    end

    it "leave out a source #{how} that is in sync" do
      expect(unwritten(site('old', more), settings)).to be_nil
    end
  end

  it "include another bundle's source that failed" do
    apply("#{bundle} file { '#{path}': source => '#{home}/none' } kubernetes_config_map { 'a': }")
    expect(requests('plan')).to match([include('title' => 'a', 'unwritten_sources' => ["File[#{path}]"])])
  end

  it 'list the settings apart, if no real run would write them' do
    apply("#{bundle} file { '#{settings}': content => '', noop => true }", noop: true)
    expect(requests('plan')).to match([include('unwritten_settings' => ["File[#{settings}]"])])
      .and all(not_include('unwritten_sources')).and all(not_include('settings'))
  end

  it 'make way for the content of the settings, in the plans that no write follows' do
    apply("#{bundle} kubernetes_config_map { 'a': noop => false }
           file { '#{settings}': content => Sensitive('owner: new') }", noop: true)
    expect(requests('plan')).to match([include('settings' => 'owner: new', 'unwritten_settings' => []),
                                       not_include('settings')])
  end

  it 'leave out a file that only another type needs' do
    apply("kubernetes_config_map { 'a': } file { '#{path}': content => 'new' }", noop: true)
    expect(requests('plan')).to match([not_include('unwritten_sources')])
  end

  it 'lose a file when it is written, and look at it only once before' do
    expect_any_instance_of(PuppetX::Tautline::Unwritten).to receive(:copy_of).once.and_call_original
    apply("#{bundle} -> kubernetes_config_map { 'a': } -> file { '#{path}': content => 'new', #{after_it} }
           -> kubernetes_config_map { 'c': }")
    expect(requests('plan').map { |request| request['unwritten_sources']&.size }).to eq([1, 1, nil])
  end

  it 'are found without a trace in the log, or in what the File then does' do
    Puppet[:show_diff] = true
    site = "file { '#{path}': source => '#{home}/origin/a.yaml', #{after_it} }
            exec { '/bin/sh -c \"printf newer >#{home}/origin/a.yaml\"': #{after_it}, before => File['#{path}'] }"
    expect(unwritten(site)).to eq(["File[#{path}]"])
    expect([File.read(path), log.grep(/^-old/).size]).to eq(['newer', 1])
  ensure
    Puppet[:show_diff] = false
  end

  it 'leave out a copy that is in sync, and a file that is rightly absent' do
    FileUtils.cp("#{home}/origin/a.yaml", path)
    expect(unwritten("file { default: #{after_it}; '#{path}': source => '#{home}/origin/a.yaml';
                             '#{folder}/gone': ensure => absent, mode => '0600'; '#{folder}': ensure => directory }"))
      .to be_nil
  end

  it "include one that can't be compared" do
    expect(unwritten("file { '#{path}': source => '#{home}/none', #{after_it} }")).to eq(["File[#{path}]"])
  end

  it 'include Deferred content only while it is unknown' do
    site = "file { '#{path}': content => Deferred('downcase', ['OLD']), #{after_it} }"
    expect(unwritten(site)).to eq(["File[#{path}]"])
    expect(unwritten(site.sub(after_it, ''), tags: 'wanted')).to be_nil
  end

  describe 'include a recursive copy' do
    def copy(more = '')
      "file { '#{folder}': source => '#{home}/origin', recurse => true, #{more} }"
    end

    it 'until all of it is in sync' do
      expect([true, false, true].map { |noop| unwritten(copy, noop: noop) }).to eq([["File[#{folder}]"], nil, nil])
    end

    it 'that is ordered later' do
      expect(unwritten(copy(after_it))).to eq(["File[#{folder}]"])
    end

    it 'whose entries Puppet could not generate' do
      File.write("#{home}/origin/b.yaml", 'new')
      expect(unwritten(copy('max_files => 1'))).to eq(["File[#{folder}]"])
    end
  end
end
