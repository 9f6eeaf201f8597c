# frozen_string_literal: true

require 'base64'

# A marker is planted in every secret attribute, and each credential is its own marker.
RSpec.describe 'secrets, on the back ends that speak HTTP' do
  include_context 'with a cluster'
  include_context 'with Nomad'
  include_context 'with a fake Spot'

  let(:name) { unique }
  let(:upstreams) { { kubernetes: cluster.url, nomad: nomad.url, spot: spot.url } }
  let(:tokens) { { kubernetes: cluster.token, nomad: nomad.token, spot: FakeSpot::TOKEN } }

  before { nomad.await_plugin }

  after { tautline_apply(planted(1).transform_values { |named| named.transform_values { { ensure: 'absent' } } }) }

  def marker(version)
    "MARKER-#{version}-0123456789"
  end

  def planted(version)
    secret = marker(version)
    encoded = Base64.strict_encode64(secret)
    extension = { name: 'e', type: 't', publisher: 'p', api_version: '1', minor_version_auto_upgrade: true,
                  protected_settings: { script: secret } }
    object = { apiVersion: 'v1', kind: 'Secret', metadata: { name: "#{name}-object" }, stringData: { a: secret } }
    {
      'kubernetes_secret' => { name => { data: { a: encoded }, string_data: { b: secret } } },
      'kubernetes_object' => { "Secret/default/#{name}-object" => { content: object } },
      'nomad_csi_volume' => { name => { plugin_id: 'lab', capabilities: [NomadLab::WRITER], secrets: { a: secret },
                                        mount_options: { fs_type: 'ext4', mount_flags: [secret] } } },
      type => { name => essentials.merge(login: { user_name: 'admin', password: secret }, custom_data: encoded,
                                         user_data: encoded, shutdown_script: encoded, extensions: [extension]) },
    }
  end

  def through_proxies(&plan)
    address_keys = { kubernetes: :server, nomad: :address, spot: :url }
    sections = upstreams.to_h do |backend, url|
      proxy = FaultProxy.open(url, ca_file: (cluster.file('ca.crt') if backend == :kubernetes), &plan)
      [backend, { address_keys[backend] => proxy.url, token: tokens[backend] }]
    end
    write_targets(default: sections.merge(spot: sections[:spot].merge(account: FakeSpot::ACCOUNT)))
  end

  def expect_hidden(*texts)
    markers = [1, 2].flat_map { |version| [marker(version), Base64.strict_encode64(marker(version))] }
    leaks = texts.join.scrub.lines.select { |line| (markers + tokens.values).any? { |secret| line.include?(secret) } }
    expect(leaks).to be_empty
  end

  it 'appear in no output, report or argument list, at any debug level' do
    arguments = []
    through_proxies do |request|
      arguments << `ps -ww -o args= --ppid #{Process.pid} -C tautline` if request.write?
      nil
    end
    results = [tautline_apply(planted(1), '--debug', '-o', 'table'),
               puppet_apply(manifest(planted(2)), '--debug', '--noop'),
               puppet_apply(manifest(planted(2)), '--debug', '--trace', '--show_diff')]
    expect(results.map(&:status)).to eq([2, 0, 2]), results.map(&:stderr).join[-3000..]
    results += planted(2).map { |kind, named| tautline('get', kind, named.keys.first, '--debug') }
    results += [puppet('resource', 'kubernetes_secret', name, '--debug'), tautline('doctor', '--debug')]
    expect(results.last(6)).to all(exit_with(0))
    expect(arguments.join).to include('tautline')
    expect_hidden(*results.map(&:output), puppet_records, *arguments)
  end

  it 'are cut from an error that echoes the request' do
    through_proxies do |request|
      echo = "#{request.headers.values.join(' ')} #{request.body}".force_encoding('UTF-8')
      if request.verb != 'GET'
        [400, {},
         JSON.generate(message: echo, response: { errors: [{ code: 'ECHO', message: echo }] })]
      end
    end
    result = tautline_apply(planted(1), '--debug')
    FileUtils.rm(File.join(home, 'tautline.yaml'))
    expect(result.json.map { |report| report.dig('error', 'message') }).to all(include('application/'))
    expect_hidden(result.output)
  end

  it 'are not quoted from invalid input' do
    broken = { 'kubernetes_secret' => { a: { data: { a: marker(1) } }, b: { string_data: [marker(1)] } },
               'kubernetes_object' => { c: { content: "kind: Secret\nstringData: {a: #{marker(1)}" } },
               'nomad_csi_volume' => { d: { secrets: marker(1) } }, type => { e: { login: marker(1) } } }
    result = tautline_apply(broken)
    expect(result.json.map { |report| report['outcome'] }).to all(eq('failed'))
    expect_hidden(result.output)
  end

  it 'are cut from an error that echoes them with escapes, as a webhook in Go or Python does' do
    secret = 'hunter<é>horse&😀battery'
    spellings = [JSON.generate(secret, ascii_only: true), secret.gsub(/[<&>]/) { |it| format('\\u%04x', it.ord) }]
    through_proxies do |request|
      [400, {}, JSON.generate(kind: 'Status', message: "denied: #{spellings.join(' ')}")] if request.verb != 'GET'
    end
    result = puppet_apply("kubernetes_config_map { '#{name}': data => { a => Sensitive('#{secret}') } }")
    FileUtils.rm(File.join(home, 'tautline.yaml'))
    expect(result).to exit_with(4, 'denied')
    expect(result.output + puppet_records).not_to match(/hunter|horse|battery/)
  end

  it 'are not shown of a Secret with a slip' do
    right = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: #{name}\nstringData:\n  a: #{marker(1)}\n"
    slips = [%w[stringData stringdata], %w[Secret secret], %w[Secret Secrets], %w[v1 V1], ['  a:', 'a:'],
             ["\nstringData:\n", "\n  stringData:\n  "], ['  a: ', '  a:']]
    slips.each do |slip|
      file = write_file('secret.yaml', right.sub(*slip))
      results = [tautline('compile', file), tautline('validate', file), tautline('apply', '--noop', file)]
      expect_hidden(*results.map(&:output))
    end
  end

  it 'are not quoted from a target with a slip' do
    ["{token:#{marker(1)}}", "{token=#{marker(1)}}", "{tokn:#{marker(1)}}", "{#{marker(1)}}"].each do |section|
      write_file('tautline.yaml', "targets:\n  default:\n    nomad: #{section}\n")
      result = tautline('get', 'nomad_node')
      expect(result).to exit_with(1, 'unknown attribute')
      expect_hidden(result.output)
    end
    FileUtils.rm(File.join(home, 'tautline.yaml'))
  end

  it 'never follow a redirect' do
    elsewhere = FaultProxy.open(spot.url)
    through_proxies { |request| [307, { 'Location' => elsewhere.url + request.path }, ''] }
    result = tautline_apply(planted(1))
    FileUtils.rm(File.join(home, 'tautline.yaml'))
    expect(result.json.map { |report| report.dig('error', 'message') }).to all(include('307'))
    expect(elsewhere.requests).to be_empty
  end
end
