# frozen_string_literal: true

# The numbers that docs/behaviour.md gives for failing servers.
RSpec.describe 'a failing server' do
  include_context 'with a cluster'

  let(:name) { unique('map') }
  let(:path) { "/api/v1/namespaces/default/configmaps/#{name}" }

  def read(*options)
    tautline('get', 'kubernetes_config_map', name, *options)
  end

  it 'is tried four times if it takes no connection' do
    proxy_cluster
    FaultProxy.close_all
    run = read('--debug')
    expect(run).to exit_with(1, "can't connect")
    expect(run.stderr.lines.grep(/#{name}: no reply/).size).to eq(4)
  end

  { too_many: 11, unavailable: 4, reset_after: 4, internal: 1, forbidden: 1 }.each do |fault, times|
    it "gets #{times} of a read that meets #{fault}" do
      proxy = proxy_cluster { fault }
      expect(read).to exit_with(1)
      expect(proxy.requests.map(&:path)).to eq([path] * times)
    end
  end

  it 'gets a request as often as kubectl sends it, after a 5xx that names a pause' do
    proxy = proxy_cluster { |request| [500, { 'Retry-After' => '0' }, ''] if request.path == path }
    expect(run_command('kubectl', '--server', proxy.url, 'get', '--raw', path)).to exit_with(1)
    expect(proxy.requests.map(&:path).count(path)).to eq(11)
    expect(read).to exit_with(1)
    expect(proxy.requests.map(&:path).count(path)).to eq(22)
  end

  it 'is asked whether a write has landed before it gets it again, after such a 5xx' do
    refusals = Array.new(5) { [503, { 'Retry-After' => '0' }, ''] }
    proxy = proxy_cluster { |request| refusals.pop if request.write? }
    expect(tautline_apply({ kubernetes_config_map: { name => { data: { key: 'new' } } } })).to exit_with(2)
    expect(proxy.requests.count(&:write?)).to eq(6)
    expect(proxy.requests.each_cons(2).select { |pair| pair.all?(&:write?) }).to be_empty
  end

  it 'is not asked again after a 429 that asks for more than 65 s' do
    proxy = proxy_cluster { [429, { 'Retry-After' => '66' }, ''] }
    expect(read).to exit_with(1)
    expect(proxy.requests.size).to eq(1)
  end

  it 'gets six writes of an object that changes each time since it was read' do
    cluster.create(File.dirname(path), metadata: { name: name }, data: { key: 'old' })
    proxy = proxy_cluster do |request, number|
      cluster.patch(path, data: { other: number.to_s }) if request.write?
      nil
    end
    expect(tautline_apply({ kubernetes_config_map: { name => { data: { key: 'new' } } } })).to exit_with(4)
    expect(proxy.requests.select(&:write?).map(&:status)).to eq([409] * 6)
  end

  it "fails a Puppet run whose purge can't list" do
    proxy = proxy_cluster { :forbidden }
    environment['TAUTLINE_OWNER'] = 'site'
    expect(puppet_apply("resources { 'kubernetes_config_map': purge => true }")).to exit_with(4, /Error: .*denied/)
    expect(proxy.requests.select(&:write?)).to be_empty
  end
end
