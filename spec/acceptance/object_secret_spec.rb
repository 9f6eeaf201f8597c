# frozen_string_literal: true

RSpec.describe 'the values of a Secret' do
  include_context 'with Kubernetes objects'

  let(:old_value) { unique('old-password') }
  let(:new_value) { unique('new-password') }
  let(:any_value) { Regexp.union([old_value, new_value].flat_map { |text| [text, encode(text)] }) }

  def encode(text)
    [text].pack('m0')
  end

  def content(fields, object = name)
    { apiVersion: 'v1', kind: 'Secret', metadata: { name: object, namespace: namespace } }.merge(fields)
  end

  it 'are compared by key, however they are spelled' do
    expect(changed_paths(apply(:secret, string_data: { a: 'a', b: 'b' }))).to eq(%w[ensure string_data.a string_data.b])
    expect_quiet { apply(:secret, data: { a: "YQ==\n" }, string_data: { b: 'b' }) }
    expect(changed_paths(apply(:secret, string_data: { a: 'c' }))).to eq(%w[string_data.a string_data.b])
    expect(live(:secrets)['data']).to eq('a' => encode('c'))
  end

  it "stay out of Puppet's output and reports, which name the changed keys" do
    [name, 'whole'].each do |each|
      cluster.kubectl('apply', '-f', '-', stdin: content({ stringData: { key: old_value } }, each).to_json)
    end
    declared = manifest(kubernetes_secret: { title => { string_data: { key: new_value } } },
                        kubernetes_object: { whole: { content: content({ data: { key: encode(new_value) } },
                                                                       'whole') } })
    runs = [puppet_apply(declared, '--noop', '--debug'), puppet_apply(declared, '--debug')]
    expect(runs.last).to exit_with(2, '{key => [redacted]}', '{data.key => [redacted]}')
    expect(runs.map(&:output).join + puppet_records).not_to match(any_value)
  end

  it 'are redacted in an export, which overwrites nothing and creates nothing' do
    cluster.kubectl('apply', '-f', '-', stdin: content(stringData: { key: old_value }).to_json)
    shown = puppet('resource', 'kubernetes_secret', title)
    expect(shown).to exit_with(0, "'key' => '[redacted]'")
    whole = tautline('get', 'kubernetes_object', "Secret/#{title}")
    expect(shown.output + whole.output).not_to match(any_value)
    expect_quiet { puppet_apply(shown.stdout) }
    expect_quiet { apply(:object, content: whole.json.first['content']) }

    expect(apply(:secret, data: { key: '[redacted]', more: 'YQ==' })).to exit_with(2)
    expect(live(:secrets)['data']).to eq('key' => encode(old_value), 'more' => 'YQ==')
    cluster.delete(path(:secrets))
    expect(apply(:secret, data: { key: '[redacted]' })).to exit_with(4, 'data.key: is redacted')
  end

  it 'stay out of errors about bad input' do
    results = [apply(:secret, data: { key: new_value }), apply(:object, content: content(stringData: [new_value])),
               apply(:object, content: content(stringData: { key: { nested: new_value } })),
               apply(:object, content: content(stringData: { key: new_value }, immutable: new_value))]
    expect(results).to all(exit_with(4))
    expect(results.first).to exit_with(4, 'data.key: is not base64')
    expect(results.map(&:output).join).not_to match(any_value)
  end

  it 'stay out of an error or warning that echoes them' do
    apply(:secret, string_data: { key: old_value })
    echo = "denied #{[old_value, new_value].flat_map { |text| [text, encode(text)] }.join(' ')}"
    proxy_cluster do |request|
      [400, { 'Warning' => %(299 - "#{echo}") }, { message: echo }.to_json] if request.verb == 'PATCH'
    end
    result = apply(:secret, string_data: { key: new_value })
    expect(result).to exit_with(4, /error: .*denied \[redacted\]/, /warning: .*denied \[redacted\]/)
    expect(result.output).not_to match(any_value)
  end
end
