# frozen_string_literal: true

require_relative 'lab'

# What reading a file costs, as it grows and once it is past a limit. It needs no server.
class Files < Lab
  VOLUME = "type = \"csi\"\nid = \"a\"\nplugin_id = \"p\"\n"
  MAP = "kind: ConfigMap\napiVersion: v1\nmetadata:\n  name: a\n"
  OBJECT = '{"kind": "ConfigMap", "apiVersion": "v1", "metadata": {"name": "a%<n>d"}}'

  # Each is a head, a part that is repeated with its number, a tail, and the exit status of `validate`.
  SHAPES = {
    'YAML keys' => ["#{MAP}data:\n", "  k%<n>d: v\n", '', 0],
    'YAML keys on one line' => ["#{MAP}data: {", 'k%<n>d: v, ', '}', 0],
    'YAML anchors' => ["#{MAP}data:\n", "  k%<n>d: &a%<n>d v\n", '', 0],
    'YAML aliases' => ["#{MAP}data:\n  k: &a v\n", "  k%<n>d: *a\n", '', 0],
    'YAML merges' => ["kubernetes_config_map:\n  a: &a {namespace: a}\n", "  a%<n>d: {<<: *a}\n", '', 0],
    'YAML documents with anchors' => ['', "---\nkubernetes_namespace: {a%<n>d: &a {}}\n", '', 0],
    'YAML lines of text' => ["#{MAP}data:\n  k: |\n", "    n\u00a0: %<n>d#{' word' * 20}\n", '', 0],
    'YAML errors' => ["kubernetes_namespace:\n", "  a%<n>d: {wiat: true}\n", '', 1],
    'YAML errors after comments' => ['', "# %<n>d\n---\n# a\nkubernetes_namespace: {a%<n>d: {x: 1}}\n", '', 1],
    'YAML unknown keys' => ["kubernetes_namespace:\n  a:\n", "    k%<n>d: v\n", '', 1],
    'Hiera errors' => ["tautline::resources:\n  kubernetes_namespace:\n", "    a%<n>d: {wiat: true}\n", '', 1],
    'JSON keys' => ['{"kubernetes_config_map": {"a": {"data": {', '"k%<n>d": "v", ', '"k": "v"}}}}', 0],
    'JSON documents' => ['', "#{OBJECT}\n", '', 0],
    'JSON list' => ['{"kind": "List", "items": [', "#{OBJECT},", "#{format(OBJECT, n: -1)}]}", 0],
    'JSON errors on one line' => ['{"kubernetes_namespace": {', '"a%<n>d": {"wiat": true}, ', '"a": {}}}', 1],
    'HCL keys' => ["#{VOLUME}parameters {\n", "k%<n>d = \"v\"\n", '}', 0],
    'HCL heredocs' => ["#{VOLUME}parameters {\n", "k%<n>d = <<E\nv\nE\n", '}', 0],
    'HCL blocks' => [VOLUME, "parameters { k%<n>d = \"v\" }\n", '', 0],
    'HCL unknown keys' => [VOLUME, "k%<n>d = 1\n", '', 0],
    'HCL text on one line' => ["#{VOLUME}parameters { k = \"", "${%<n>d}\\n#{'$ ' * 50}", '" }', 0],
  }.freeze

  # Each is a head, a part that fills 60 MiB, a tail, and the limit that the error must name.
  EXCESSES = {
    'YAML hashes' => ['', "- a: {b: {c: {}}}\n", '', '2000000'],
    'YAML on one line' => ['a: [', 'b,', ']', '2000000'],
    'YAML documents' => ['', "--- &a b\n", '', '2000000'],
    'YAML anchors in anchors' => ["a: #{'&a [' * 99}", 'b,', ']' * 99, '2000000'],
    'YAML aliases of a list' => ["- &a [#{'{a: {}},' * 1000}]\n", "- *a\n", '', '2000000'],
    'YAML aliases of text' => ["- &a #{'b' * 1_000_000}\n", "- *a\n", '', '64 MiB'],
    'YAML depth' => ['', '- ', '', '100 deep'],
    'JSON hashes' => ['[', '{"a":{"b":{}}},', '1]', '2000000'],
    'JSON that is cut short' => ['[', '[1],', '', '2000000'],
    'JSON documents' => ['', '{}', '', '2000000'],
    'JSON depth' => ['', '[', '', '100 deep'],
    'HCL blocks' => ['', "a { b { c {} } }\n", '', '2000000'],
    'HCL depth' => ['', 'a {', '', '100 deep'],
  }.freeze

  comparison 'files growth' do
    grow(10_000) do |count|
      SHAPES.transform_values do |head, part, tail, status|
        validate(head + Array.new(count) { |number| format(part, n: number) }.join + tail, status)
      end
    end
  end

  comparison 'files limits' do
    EXCESSES.each do |name, (head, part, tail, limit)|
      sample = validate(head + (part * ((60 << 20) / part.size)) + tail, 1)
      raise "#{name}: #{sample.output[0, 200]}" unless sample.output.include?(limit)

      puts "Refusing #{name.ljust(24)} #{sample}"
    end
  end

  private

  def validate(text, status)
    tautline('validate', file('input', text), status: status)
  end

  def start; end

  def environment
    {}
  end

  def requests
    0
  end
end
