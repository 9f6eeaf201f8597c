# frozen_string_literal: true

RSpec.describe "Nomad's volume specifications" do
  include_context 'with Nomad'

  let(:name) { unique('db') }
  let(:capability) { "capability {\n  access_mode = \"single-node-writer\"\n  attachment_mode = \"file-system\"\n}" }

  def cli(*arguments)
    run_command('nomad', 'volume', *arguments).tap { |result| expect(result).to exit_with(0) }
  end

  # What `nomad volume init` writes, for this example's volume and the lab's plugins.
  def example_file(kind, *flags)
    path = File.join(home, "#{kind}#{flags.join}.spec")
    cli('init', *(%w[-type host] if kind == 'host'), *flags, path)
    text = File.read(path).gsub(/ebs_prod_db1|database/, "#{name}#{flags.join}")
    text = text.gsub(/(= |: )"plugin_id"/, "\\1\"#{kind == 'csi' ? 'lab' : 'mkdir'}\"")
    path.tap { File.write(path, block_given? ? yield(text) : text) }
  end

  def without(*keys)
    ->(text) { text.gsub(/^ *"?(#{keys.join('|')})"? *[=:].*\n/, '') }
  end

  def expect_nothing_to_change(*files)
    converted = tautline('convert', *files)
    expect(converted).to exit_with(0)
    sent = writes do
      expect(puppet_apply(converted.stdout)).to be_quiet
      expect(tautline('apply', '--detailed-exitcodes', *files)).to exit_with(0)
    end
    # A volume with secrets is adopted by recording their hash.
    expect(sent.grep_v(%r{/v1/var/.*cas=0})).to be_empty
    expect(tautline('validate', *files)).to exit_with(0)
    converted
  end

  it 'convert, as init writes them, to CSI volumes that are as the CLI made them' do
    nomad.await_plugin
    registered = [[], ['-json']].map { |flags| example_file('csi', *flags) { |it| it.gsub(name, "#{name}-old") } }
    registered.each { |file| cli('register', file) }
    registration = expect_nothing_to_change(*registered)
    expect(registration).to exit_with(0, 'nomad_csi_volume_registration {', 'left out snapshot_id')

    FileUtils.rm(registered)
    created = [[], ['-json']].map { |flags| example_file('csi', *flags, &without('external_id', 'snapshot_id')) }
    created.each { |file| cli('create', file) }
    expect(expect_nothing_to_change(*created).stdout)
      .to include("nomad_csi_volume { '#{name}':").and match(/secrets +=> Sensitive\(/)
  end

  it 'keep the values that Nomad makes of what is not text' do
    nomad.await_plugin
    segments = write_file('segments.hcl', <<~HCL)
      type = "csi"
      id = "#{name}"
      name = "#{name}"
      volume_id = "ignored"
      plugin_id = "lab"
      #{capability}
      topology_request { required { topology { segments { ssd = true, rack = 1 } } } }
      parameters {
        kept = <<END
        END\s
        END
        cut = <<-END
      END
        END
      }
    HCL
    json = { Type: 'csi', ID: "#{name}-2", name: "#{name}-2", plugin_id: 'lab', capability: [NomadLab::WRITER],
             parameters: { a: 1.0, z: nil } }
    files = [segments, write_file('volume.json', JSON.generate(json))].each { |file| cli('create', file) }
    expect(expect_nothing_to_change(*files)).to exit_with(0, 'left out volume_id')
  end

  it 'convert to host volumes that are as the CLI made them' do
    placed = write_file('placed.hcl', <<~HCL)
      type = "host"
      name = "#{name}-placed"
      plugin_id = "mkdir"
      capacity_min = 1048576
      capacity_max = "1.5 GiB"
      constraint { attribute = "${node.unique.name}" regexp = "^n1$" }
      constraint {
        attribute = "${attr.cpu.numcores}"
        operator  = ">"
        value     = 0
      }
      parameters = { mode = "0750", uid = #{Process.uid} }
    HCL
    registered = write_file('registered.hcl', <<~HCL.gsub("\n", "\r\n"))
      type      = "host" // The directory exists.
      name      = "#{name}-registered"
      namespace = "#{nomad.create_namespace(unique)}"
      node_id   = "#{nomad.node_id('n2')}"
      host_path = "#{home}"
      capacity  = "10G"
      #{capability}
      parameters { "example.com/fast" = true, mode = 0700, note = "${literal}" }
    HCL
    initial = example_file('host') { |it| without('id', 'skuname').call(it) + "node_id = \"#{nomad.node_id}\"\n" }
    [placed, initial].each { |file| cli('create', '-detach', file) }
    cli('register', registered)
    expect(expect_nothing_to_change(placed, initial, registered).stdout).to match(/'mode' +=> '448'/)
  end

  it 'are applied as they are' do
    file = write_file('volume.hcl', "type = \"host\"\nname = \"#{name}\"\nforce = true\n#{capability}\n")
    expect(tautline('apply', file, '--noop')).to exit_with(0, '"created"', 'left out force')
  end

  it 'are told from other HCL, and from mistakes' do
    { "type = \"csi\"\nid = \"a\"\nsecrets { key = marker }" => 'volume.hcl:3: is not valid HCL',
      "resource \"nomad_csi_volume\" \"db\" {\n}" => 'terraform show -json',
      '{"type": "cis", "id": "db"}' => 'no Nomad volume specification',
      'name = "db"' => 'no Nomad volume specification',
      "type = \"csi\"\nid = \"a\"\ncapacity_min = \"big\"" => 'is not a size' }.each do |text, message|
      result = tautline('validate', write_file('volume.hcl', text))
      expect(result).to exit_with(1, message).without('marker')
    end
  end
end
