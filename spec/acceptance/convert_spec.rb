# frozen_string_literal: true

RSpec.describe 'plain Kubernetes YAML' do
  include_context 'with Kubernetes objects'

  let(:documents) { <<~YAML }
    ---
    apiVersion: v1
    kind: Secret
    metadata: {name: #{name}, namespace: #{namespace}}
    stringData: {key: hunter2}
    ---
    apiVersion: v1
    kind: List
    items:
    - apiVersion: extensions/v1beta1
      kind: Deployment
      metadata: {name: #{name}, namespace: #{namespace}, creationTimestamp: null}
      spec:
        template:
          metadata: {labels: {app: web}}
          spec:
            containers: [{name: app, image: app}]
            volumes: [{name: key, secret: {secretName: #{name}, defaultMode: 0440}}]
      status: {replicas: 1}
    - apiVersion: policy/v1
      kind: PodDisruptionBudget
      metadata: {name: #{name}, namespace: #{namespace}}
      spec: {minAvailable: 1}
  YAML

  def expect_clean(manifest)
    expect(run_command('puppet-lint', '--fail-on-warnings', write_file('lint.pp', manifest))).to exit_with(0)
  end

  it 'is applied from folders and stdin, with several documents and lists' do
    write_file('app/all.yaml', documents)
    expect(tautline('apply', 'app', '--detailed-exitcodes')).to exit_with(2, "Deployment.apps/#{title}")
    expect(live(:deployments).dig('spec', 'template', 'spec', 'volumes', 0, 'secret', 'defaultMode')).to eq(0o440)
    [documents, cluster.kubectl('get', 'deploy,secret', '-n', namespace, '-o', 'yaml'), live(:secrets, nil).to_json]
      .each { |text| expect_quiet { tautline('apply', '-', '--detailed-exitcodes', stdin: text) } }
  end

  it 'has its errors placed by file and line, and then converts to nothing' do
    file = write_file('bad.yaml', "kind: List\nitems:\n- apiVersion: v1\n  kind: Pod\n  metadata:\n    name: 7\n")
    expect(tautline('convert', file)).to exit_with(1, 'bad.yaml:6: content.metadata.name: must be text')
      .and have_attributes(stdout: '')
  end

  it 'converts to a manifest that passes puppet-lint and applies to the same objects' do
    converted = puppet('kubernetes', 'convert', write_file('all.yaml', documents))
    expect(converted).to exit_with(0, "kubernetes_deployment { '#{title}':", 'string_data => Sensitive({',
                                   "kubernetes_object { 'PodDisruptionBudget.policy/#{title}':")
    expect_clean(converted.stdout)
    expect(puppet_apply(converted.stdout)).to exit_with(2)
    expect_quiet { tautline('apply', 'all.yaml', '--detailed-exitcodes') }
  end

  it "converts Hiera's shape too, with its relationships" do
    hiera = { kubernetes_namespace: { a: nil }, kubernetes_secret: { 'a/b' => { require: 'Kubernetes_namespace[a]' } } }
    expect(tautline('convert', '-', stdin: hiera.to_json)).to exit_with(0, "require => [Kubernetes_namespace['a']],")
  end

  describe 'with any strings' do
    let(:strings) do
      random = Random.new(1)
      pieces = ["'", '"', '\\', '$', '${', '}', '{', '$x', "\n", "\r", "\t", ' ', "\0", "\e", "\x7f", "\u0085",
                "\u00a0", "\u2028", "\ufeff", "\uffff", 'é', '😀', 'u', 'n', '#', '/*', '@(END)', '=>', '%', '<%=',
                'puppet://', ':', '- ', 'x' * 69]
      ['', 'true', 'no', 'y', 'null', '~', 'undef', '0644', '1e3', '1_000', '0x1f', '1:30', '2020-01-01', '=', '<<'] +
        pieces + Array.new(300) { Array.new(random.rand(1..8)) { pieces.sample(random: random) }.join }
    end

    it 'round-trips them as values and as keys, through puppet-lint, Puppet and compile' do
      define_widgets
      spec = { 'values' => strings, 'keys' => strings.to_h { |text| ["k#{text}", text] }, 'numbers' => [-1, 0.5, 1e-7] }
      converted = tautline('convert', '-', stdin: widget(spec).to_json)
      expect_clean(converted.stdout)
      expect(puppet_apply(converted.stdout)).to exit_with(2)
      expect(live(:widgets)['spec']).to eq(spec)
      expect(tautline('get', 'kubernetes_object', "Widget.#{group}/#{title}").json.first['content']['spec']).to eq(spec)

      compiled = tautline('compile', '-', stdin: widget(spec).to_json).printed
      expect(JSON.parse(cluster.kubectl('create', '--dry-run=client', '-o', 'json', '-f', '-',
                                        stdin: compiled))['spec'])
        .to eq(spec)
    end
  end
end
