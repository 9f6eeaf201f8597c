# frozen_string_literal: true

require 'pty'

RSpec.describe 'what a person reads' do
  include_context 'with bundles'

  # What the executable draws on a terminal.
  def on_terminal(*arguments)
    drawn = String.new
    PTY.spawn(environment.merge('TERM' => 'xterm'), Commands.executable, *arguments,
              unsetenv_others: true) do |screen, _, pid|
      loop { drawn << screen.readpartial(4096) }
    rescue Errno::EIO, EOFError
      Process.wait(pid)
    end
    drawn.force_encoding('UTF-8').gsub(/\e\[[\d;]*[A-Za-z]/, '')
  end

  def file(*documents)
    write_file('objects.yaml', yaml(documents))
  end

  it 'has the changed leaf of a large list, while JSON keeps the whole change' do
    large = lambda do |limit|
      definition.tap do |it|
        properties = (1..500).to_h { |number| ["field#{number}", { type: 'integer', description: 'text ' * 50 }] }
        properties['field9'][:maximum] = limit
        it[:spec][:versions][0][:schema][:openAPIV3Schema][:properties][:spec][:properties] = properties
      end
    end
    expect(on_terminal('apply', file(large.call(1))).size).to be < 3000
    leaf = 'versions[v1].schema.openAPIV3Schema.properties.spec.properties.field9.maximum'
    expect(on_terminal('apply', '--noop', file(large.call(2)))).to include("content.spec.#{leaf}: 1 -> 2")
    expect(tautline('apply', '--noop', 'objects.yaml').json.first['changes'])
      .to match([include('path' => 'content.spec.versions', 'to' => [include('name' => 'v1')])])
    run = puppet_apply(manifest(kubernetes_object: { name => { content: large.call(2) } }))
    expect([run, run.output.size]).to match([exit_with(2, "{spec.#{leaf} => 2}"), be < 1000])
  end

  it 'has no character that could steer the terminal or reorder the text' do
    text = "a\u009Bb\u007Fc\u202Ed\ee"
    object = document('ConfigMap', name, metadata: { namespace: namespace }, data: { key: text })
    write_file('object.json', JSON.generate(object))
    shown = [on_terminal('apply', "#{home}/object.json"),
             *%w[json yaml puppet].map { |it| on_terminal('get', 'kubernetes_config_map', title, '-o', it) },
             puppet_apply(manifest(kubernetes_config_map: { title => { data: { key: 'plain' } } })).output]
    expect(shown).to all(match(/a\\.*b\\.*c\\.*d\\.*e/).and(satisfy { |it| it.count("\u009B\u007F\u202E\e").zero? }))
    expect(tautline('apply', 'object.json').json.first['changes'].first['to']).to eq(text)
  end

  it 'has tables with the columns that matter' do
    volume = { kubernetes_rbd_volume_source: { name => { monitors: ['a'], image: name, claim: 'shop/db' } } }
    expect(roll_out([document('Deployment', name, api: 'apps/v1', spec: workload), volume],
                    '--owner=shop')).to exit_with(2)
    expect(on_terminal('get', 'kubernetes_deployment', '-n', namespace))
      .to match(/NAME +REPLICAS +IMAGES +STATUS +OWNER +BUNDLE +AGE/)
      .and match(/#{title} +1 +app:1 +its controller.* shop +#{bundle} /)
    expect(on_terminal('get', 'kubernetes_rbd_volume_source', name)).to match(%r{NAME +PHASE +CLAIM .* shop/db +1Gi}m)
    expect(delete_bundle('--owner=shop')).to exit_with(2)
  end

  it 'has a progress bar that says what it waits for' do
    expect(on_terminal('apply', '-n', namespace, '--wait', '--timeout=2',
                       file(document('Deployment', name, api: 'apps/v1', spec: workload))))
      .to match(/waiting for kubernetes_object\[Deployment.apps.#{name}\]: its controller hasn't/)
  end

  it 'has no markup in `puppet describe`' do
    expect(puppet('describe', 'kubernetes_secret')).to exit_with(0, 'A Kubernetes Secret', 'Example:')
      .and(satisfy { |run| !run.output.match?(/@summary|@example|Values can match/) })
  end
end
