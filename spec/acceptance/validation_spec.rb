# frozen_string_literal: true

RSpec.describe 'catching mistakes before a node sees them' do
  let(:valid) { <<~PUPPET }
    tautline::rbd_volume { 'db': monitors => ['a'], namespace => 'team', key => Deferred('upcase', ['a']) }
    kubernetes_secret { 'team/other': data => { 'a' => Sensitive('YQ==') }, require => [[File['/a']]] }
    tautline_bundle { 'vendor': source => '/on/the/node', prune => true, alias => 'v' }
    kubernetes_config_map { 'team/late': ensure => Deferred('downcase', ['PRESENT']) }
    file { '/a': content => Binary('YQ==') }
  PUPPET
  let(:typos) { <<~PUPPET }
    kubernetes_rbd_volume_source { 'x': monitors => ['a'], ensure => 'presnet' }
    kubernetes_rbd_volume_source { 'y': monitors => 42 }
    kubernetes_rbd_volume_source { 'z': capacity => Sensitive('marker') }
  PUPPET
  let(:cycle) { <<~PUPPET }
    class first { kubernetes_secret { 'team/a': } }
    class second { kubernetes_namespace { 'team': } }
    include first, second
    Class['first'] -> Class['second']
  PUPPET

  def validate(site)
    path = write_file('code/environments/production/manifests/site.pp', site)
    compiled = puppet('catalog', 'compile', 'lab', '--render-as', 'json', '--manifest', path, '--strict=warning')
    expect(compiled).to exit_with(0)
    tautline('validate', '-', stdin: compiled.stdout)
  end

  [false, true].each do |puppet8|
    context "with Puppet #{puppet8 ? 8 : 7}", puppet8: puppet8 do
      it 'has validate read what Puppet compiles' do
        expect(validate(valid).json).to eq('valid' => true, 'resources' => 6, 'errors' => [])
        result = validate(typos + cycle)
        expect(result).to exit_with(1, 'site.pp:1: ensure', 'site.pp:2: monitors', 'site.pp:3: capacity',
                                    'cycle: kubernetes_secret[team/a], class[first], class[second]')
        expect(result.output).not_to include('marker')
      end

      it "makes rspec-puppet fail with the manual's line" do
        line = File.read(File.join(Lab::ROOT, 'docs/checking.md'))[/^require_relative .*/]
        { valid: valid, typos: typos, foreign: "notify { 'a': }" }.each do |name, body|
          write_file("spec/fixtures/modules/profile/manifests/#{name}.pp", "class profile::#{name} {\n#{body}}")
        end
        File.symlink(Lab::ROOT, "#{home}/spec/fixtures/modules/tautline")
        helper = write_file('spec/profile_spec.rb', <<~RUBY)
          %w[puppet puppet/resource_api rspec-puppet].each { |library| require library }
          #{line}
          RSpec.configure { |config| config.module_path = config.environmentpath = "\#{__dir__}/fixtures/modules" }
          %w[valid typos foreign].each { |name| describe("profile::\#{name}", type: :class) { it { should compile } } }
        RUBY
        # rspec-puppet asks Facter.
        rspec = [File.join(Lab::ROOT, 'scripts/lab/offline'), *puppet_program[0...-1], 'rspec', helper]
        expect(run_command(*rspec)).to exit_with(1, '3 examples, 1 failure', 'typos.pp:2: ensure',
                                                 'typos.pp:3: monitors')
        expect(run_command(*rspec, env: { 'TAUTLINE_BIN' => '/none' })).to exit_with(1, '2 failures', 'names /none')
      end
    end
  end

  it 'judges the defined types in Hiera as it does the parts that Puppet makes of them' do
    both = [{}, { capacity: 'big' }, { namespace: 'A B' }, { pool: 'a@b' }, { features: ['layring'] },
            { snapshots: { every: 'often' } }, { read_only: true, volume_mode: 'Block' }, { metadata: { a: 1 } }]
    types = { 'tautline::rbd_volume' => [{ monitors: %w[a] }, { claim: false }, { secret: '_' }, { monitors: ['a b'] }],
              'tautline::nomad_rbd_volume' => [{ cluster_id: 'c' }, { access_modes: ['ReadWriteOnce'] }] }
    numbers = (1..).each
    resources = types.transform_values do |base, *own|
      (both + own).to_h { |it| ["v#{numbers.next}", { pool: 'p', key_from: 'u', manage_image: true, **base, **it }] }
    end
    data = JSON.generate('tautline::resources' => resources)
    write_file('code/environments/production/hiera.yaml', 'version: 5')
    results = [tautline('validate', write_file('code/environments/production/data/common.yaml', data)),
               validate("class { 'tautline': manage_install => false }")]
    blamed = results.map { |result| result.json['errors'].map { |error| error['title'][/v\d+/] }.uniq }
    expect(blamed).to all(match_array([*2..6, 10, 11, *13..17].map { |number| "v#{number}" }))
  end

  it 'is right about the cycle' do
    expect(puppet_apply(cycle, '--noop')).to exit_with(1, 'Found 1 dependency cycle')
  end

  it 'leaves applying Hiera data to Puppet' do
    data = write_file('data/common.yaml', "tautline::resources:\n  kubernetes_namespace: {a: {}}\n")
    expect(tautline('validate', 'data').json).to include('valid' => true, 'resources' => 1)
    expect(tautline('apply', data)).to exit_with(1, 'Only `tautline validate` reads it')
  end
end
