# frozen_string_literal: true

require 'digest'
require 'etc'

RSpec.describe 'picking the executable' do
  include_context 'with RBD volumes'

  let(:native) { Etc.uname[:machine] }
  let(:installed) { "#{home}/bin/tautline" }
  let(:root) { "#{home}/code/modules/tautline" }

  # A copy of the module, whose files an example may add to.
  before do
    parts = %w[lib manifests functions types tasks files data hiera.yaml metadata.json]
    FileUtils.rm(root)
    FileUtils.cp_r(parts.map { |part| File.join(Lab::ROOT, part) }, FileUtils.mkdir_p([root, "#{home}/bin"]).first)
    environment.merge!('TAUTLINE_BIN' => nil, 'PATH' => "#{home}/bin:#{environment['PATH']}")
  end

  def bundle(*architectures)
    architectures.each { |name| write_file("code/modules/tautline/files/tautline-#{name}", name, mode: 0o755) }
  end

  def bundle_release
    bundle('x86_64', 'aarch64')
    write_file('code/modules/tautline/files/tautline', '', mode: 0o755)
  end

  def pose_as(hardware)
    facts = "#{home}/var/facts/lab.yaml"
    File.write(facts, File.read(facts).sub(/hardware: \w+/, "hardware: #{hardware}"))
    write_file('bin/uname', "#!/bin/sh\n[ $1 = -s ] && echo Linux || echo #{hardware}\n", mode: 0o755)
  end

  def install(parameters = {}, more = {})
    puppet_apply(manifest(class: { tautline: { executable_path: installed, **parameters } }) + manifest(more))
  end

  def task
    run_command("#{root}/tasks/get.sh", stdin: JSON.generate(type: type, names: [name]))
  end

  it "runs the module's own for this machine, in Puppet and in a task" do
    expect(task).to exit_with(1, 'tautline/not-installed', 'Install its .deb or RPM')
    bundle_release
    FileUtils.cp(Commands.executable, "#{root}/files/tautline-#{native}")
    expect(puppet_apply(manifest(declare))).to exit_with(2, 'created')
    expect(task).to exit_with(0, 'present')
  end

  # The files that Bolt uploads: those of the first implementation whose requirements the target has. It picks a
  # folder's files from those of all implementations, so that some may come twice.
  def uploads(metadata, features, remote)
    offered = metadata['implementations']
    listed = offered.flat_map { |it| it['files'] }.uniq
    known = listed.flat_map { |file| Dir.glob(file.sub(%r{/\z}, '/*'), base: "#{home}/code/modules") }
    expect(known).to include(*listed.grep_v(%r{/\z}))
    chosen = offered.find { |it| it['remote'] == remote && (it['requirements'] - features).empty? }
    chosen['files'].flat_map { |file| file.end_with?('/') ? known : file }.map { |file| File.basename(file) }
  end

  def expect_uploads(by_features)
    tasks = (Dir["#{root}/tasks/*.json"] - ["#{root}/tasks/probe.json"]).map { |path| JSON.parse(File.read(path)) }
    expect(tasks).not_to be_empty
    tasks.product(by_features.to_a, [false, true]) do |metadata, (features, executables), remote|
      files = uploads(metadata, features, remote)
      expect(files).to include('task.sh')
      expect(files - ['task.sh']).to match_array(executables)
    end
  end

  it 'lets Bolt upload none where it is installed, and else only that of a probed host' do
    probe = -> { run_command("#{root}/tasks/probe.sh").json }
    pose_as('aarch64')
    expect(probe.call).to eq('installed' => false, 'platform' => 'aarch64')
    write_file('bin/tautline', 'installed', mode: 0o755)
    expect(probe.call).to include('installed' => true)
    expect(JSON.parse(File.read("#{root}/tasks/probe.json"))['files']).to eq(['tautline/files/task.sh'])

    expect_uploads([] => [], %w[tautline-aarch64] => [])
    bundle('aarch64')
    expect_uploads([] => %w[tautline-aarch64], %w[tautline] => [])
    bundle_release
    expect(tautline('generate', root)).to exit_with(0)
    expect_uploads([] => %w[tautline tautline-aarch64 tautline-x86_64], %w[tautline-aarch64 tautline] => [],
                   %w[tautline-aarch64] => %w[tautline-aarch64], %w[tautline-x86_64] => %w[tautline-x86_64])
  end

  it "installs the node's from the module, or says that there is none" do
    bundle_release
    pose_as('aarch64')
    expect([install.status, File.read(installed)]).to eq([2, 'aarch64'])
    FileUtils.rm(installed)
    pose_as('s390x')
    expect(install).to exit_with(1, 'has no executable for s390x', 'cargo install')
    expect(task).to exit_with(1, 'tautline/not-installed', 'x86_64 and aarch64, and this is s390x')
  end

  it "takes the user's own build on any machine" do
    FileUtils.cp(Commands.executable, "#{root}/files/tautline")
    pose_as('s390x')
    expect(task).to exit_with(0, 'absent')
    expect(install({}, declare)).to exit_with(2, "[#{name}]/ensure: created")
  end

  it 'downloads it once, and only with the right checksum' do
    script = "#!/bin/sh\nexec #{Commands.executable.shellescape} \"$@\"\n"
    server = FaultProxy.open(cluster.url, ca_file: cluster.file('ca.crt')) do |request|
      [200, { 'Connection' => 'close' }, request.verb == 'GET' ? script : '']
    end
    download = ->(text) { { url: "#{server.url}/tautline", sha256: Digest::SHA256.hexdigest(text) } }
    expect(install(downloads: { other: download.call(script) })).to exit_with(1, "has no executable for #{native}")
    expect(install(downloads: { native => download.call('other') })).to exit_with(4, 'did not match desired checksum')
    with_login = install(downloads: { native => download.call(script).merge(url: 'http://u:marker@127.0.0.1/t') })
    expect(with_login).to exit_with(1, 'would log a login').without('marker')
    expect(File).not_to exist(installed)

    right = { downloads: { native => download.call(script) } }
    expect(install(right, declare)).to exit_with(2, "[#{name}]/ensure: created")
    server.requests.clear
    expect(install(right, declare)).to be_quiet
    expect(server.requests.map(&:verb)).not_to include('GET')
  end
end
