# frozen_string_literal: true

RSpec.describe 'the command line' do
  include_context 'with RBD volumes'

  it 'lists and describes the types' do
    expect(tautline('types').json).to include('name' => type, 'summary' => 'A Ceph RBD image that pods can mount.')
    expect(tautline('describe', type, '-o', 'table')).to exit_with(0, 'monitors (property) Array[String, 1]')
    expect(tautline('describe', type, '--schema').json['properties']['phase']).to include('readOnly' => true)
    expect(tautline('describe', 'kubernetes_rbd_volume')).to exit_with(1, "Did you mean '#{type}'?")
  end

  it 'exits 1 on wrong usage, which Puppet users would not take for a change' do
    expect([tautline, tautline('apply'), tautline('get', type, '--what')]).to all(exit_with(1, 'Usage'))
  end

  it 'sets what get prints, and prints a field-by-field diff' do
    expect(tautline('get', type, name).json).to eq([{ 'name' => name, 'ensure' => 'absent' }])
    set = ->(should, *options) { tautline('set', type, *options, stdin: JSON.generate(name => { should: should })) }
    expect(set.call(source).json).to match([include('title' => name, 'outcome' => 'created', 'noop' => false)])
    state = tautline('get', type, name).json.first
    expect(YAML.safe_load(tautline('get', type, name, '-o', 'yaml').printed))
      .to match(type => { name => include(state.except('name', 'phase')) })
    expect(tautline('apply', '-', stdin: JSON.generate([state])).json).to match([include('outcome' => 'unchanged')])
    expect(set.call(state).json).to match([include('outcome' => 'unchanged', 'changes' => [])])
    expect(set.call(state.merge('capacity' => '2Gi'), '--noop', '-o', 'table').stdout).to eq(<<~DIFF)
      ~ #{type}[#{name}] would be updated
          capacity: "1Gi" -> "2Gi"
      1 to be updated
    DIFF
    expect(tautline('get', type, name, '-o', 'table').printed).to match(/\ANAME +.*CAPACITY.*\n#{name} .* 1Gi/)
  end

  it 'prints a missing resource with the namespace that was asked for, so that applying it removes no namesake' do
    missing = tautline('get', 'kubernetes_object', 'default', '--kind', 'ServiceAccount', '-n', name).printed
    expect(JSON.parse(missing))
      .to eq([{ 'name' => 'default', 'ensure' => 'absent', 'namespace' => name, 'kind' => 'ServiceAccount' }])
    expect(tautline('apply', '-', '--noop', '--type', 'kubernetes_object', stdin: missing).json)
      .to match([include('outcome' => 'unchanged')])
  end

  it 'obeys the metaparameters that Hiera may hold' do
    resources = { type => { bad: { monitors: ['a b'] }, skipped: source.merge(require: "#{type.capitalize}[bad]"),
                            name => source.merge(noop: true, tag: 'x', provider: 'swagger'),
                            a: { before: "#{type}['b']" }, b: { before: "#{type}[a]" } } }
    result = tautline_apply(resources)
    expect(result.json.map { |report| report['outcome'] }).to eq(%w[failed skipped created failed failed])
    expect(result).to exit_with(4, 'dependency cycle')
    expect(live).to be_nil
  end

  it 'reads one volume by its name, and lists only to look for a second writer' do
    reserved = declare(claim: 'default/db')
    tautline_apply(reserved)
    expect(cluster.requests { tautline_apply(reserved) }.grep_v(/\Aget /))
      .to eq(['list /api/v1/persistentvolumes?limit=500'])
  end

  it 'lists the volumes of a large run at once, and again if it writes something before their turn' do
    lists = lambda do |others, **attributes|
      volumes = Array.new(250) { |index| ["#{name}-#{index}", source.merge(image: "#{name}-#{index}", **attributes)] }
      requests = cluster.requests do
        expect(tautline_apply(others.merge(type => volumes.to_h), '--noop')).to exit_with(2)
      end
      requests.grep(%r{\Alist /api/v1/persistentvolumes\?limit=(\d+)\z}) { Regexp.last_match(1) }
    end
    expect(lists.call({})).to eq(%w[2500])
    expect(lists.call({ kubernetes_config_map: { name => {} } }, require: "kubernetes_config_map[#{name}]"))
      .to eq(%w[2500 500])
  end

  it 'exports any volume as a declaration that plans no change' do
    random = Random.new(1)
    maybe = ->(*choices) { [nil, *choices].sample(random: random) }
    volumes = Array.new(60) do |index|
      rbd = { monitors: ['b:1', 'A', '[::1]:2'].sample(random.rand(1..3), random: random), image: "i'#{index}\\ $é",
              pool: maybe['p'], user: maybe['u'], keyring: maybe['/k'], fsType: maybe['xfs', ''],
              readOnly: maybe[true, false], secretRef: maybe[{ name: 's' }, { name: 's', namespace: 'n' }] }
      spec = { rbd: rbd.compact, capacity: maybe[{ storage: '1500m' }, { storage: '1e9' }, { storage: '0.5Ti' }],
               accessModes: maybe[%w[ReadWriteMany ReadOnlyMany]], volumeMode: maybe['Block'],
               mountOptions: maybe[%w[b a]], storageClassName: maybe['c', ''],
               claimRef: maybe[{ namespace: 'n', name: 'c' }] }
      create_volume(spec.compact, volume: "#{name}-#{index}", labels: maybe[{ 'a/b': '' }]).dig('metadata', 'name')
    end
    writes = cluster.writes do
      states = tautline('get', type, *volumes).json
      expect(tautline_apply({ type => volumes.zip(states).to_h })).to exit_with(0)
      expect(puppet_apply(tautline('get', type, *volumes, '-o', 'puppet').printed)).to be_quiet
    end
    expect(writes).to be_empty
  end

  describe 'validate' do
    let(:clean) { "#{type}:\n  db:\n    monitors: [ceph-a]\n    image: café\n    read_only: true\n" }

    def validate(content)
      tautline('validate', write_file('input.yaml', content))
    end

    it 'reads a file the same however it was saved' do
      expected = tautline('convert', write_file('clean.yaml', clean)).printed
      marked = %w[UTF-8 UTF-16LE UTF-16BE].map { |encoding| "\uFEFF#{clean}".encode(encoding) }
      json = JSON.pretty_generate(YAML.safe_load(clean), indent: "\t")
      [*marked, json, clean.gsub("\n", "\r\n"), "---\n---\n#{clean}---\n# nothing\n"].each do |content|
        expect(tautline('convert', write_file('saved.yaml', content)).printed).to eq(expected)
      end
      expect([validate(clean.sub('true', '"true"')), validate(clean.sub('true', 'yes'))]).to all(exit_with(0))
    end

    it 'gives the file, the line, the cause and the nearest name' do
      {
        clean.sub('image', 'imgae') => "input.yaml:4: imgae: unknown attribute. Did you mean 'image'?",
        clean.sub('café', '007') => 'input.yaml:4: image: must be text, not 7. Put it in quotes.',
        "---\n#{clean.sub('rbd', 'rdb')}" => /input.yaml:2: unknown resource type .* Did you mean '#{type}'/,
        "#{clean}  db: {}\n" => 'input.yaml:6: repeats the key db',
        "#{clean}---\n#{clean}" => 'input.yaml:8: this title is declared twice',
        clean.encode('ISO-8859-1') => 'is not UTF-8',
        clean.sub('    image', "\timage") => /input.yaml:4: .*tab/,
      }.each { |content, message| expect(validate(content)).to exit_with(1, message) }
    end

    it 'refuses what is past its limits' do
      expect(tautline('validate', '/dev/zero')).to exit_with(1, 'larger than 64 MiB')
      expect(validate("a: #{'[' * 200}#{']' * 200}")).to exit_with(1, 'nested more than 100')
      bomb = (1..30).map { |level| "a#{level}: &a#{level} [*a#{level - 1}, *a#{level - 1}]\n" }
      expect(validate("a0: &a0 x\n#{bomb.join}")).to exit_with(1, 'aliases')
    end
  end
end
