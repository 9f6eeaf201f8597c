# frozen_string_literal: true

RSpec.describe 'faults on Kubernetes' do
  include_context 'with a cluster of its own'

  before(:context) { @server = FaultSweep::Kubernetes.new(cluster) }

  # Removing a volume lists the whole cluster, so that comes while it is small.
  it_behaves_like 'a back end under faults', {
    FaultSweep::Volume => %i[remove remove_bound replace create update],
    FaultSweep::VolumeWithKey => %i[replace create update],
    FaultSweep::InlineVolume => %i[create update remove],
    FaultSweep::Deployment => %i[replace],
    FaultSweep::Secret => %i[replace],
    FaultSweep::ConfigMap => %i[create update remove],
    FaultSweep::AdoptedConfigMap => %i[update],
  }, [FaultSweep::Secret, :replace]

  describe 'a page token that has expired' do
    let(:namespace) { unique('ns') }
    let(:titles) { Array.new(12) { |index| "#{namespace}/map-#{index}" } }
    let(:resources) { { 'kubernetes_config_map' => titles.to_h { |title| [title, { data: { a: 'b' } }] } } }

    before do
      cluster.create('/api/v1/namespaces', metadata: { name: namespace })
      expect(tautline_apply(resources, env: { 'KUBECONFIG' => cluster.file('kubeconfig') })).to exit_with(2)
    end

    # Small pages make a list long enough to have tokens. Returns the requests.
    def expire_tokens(times)
      proxy = FaultProxy.open(@server.url, ca_file: @server.ca_file) do |request|
        request.path = request.path.sub(/limit=\d+/, 'limit=5')
        :expired_page if request.path.include?('continue=') && (times -= 1) >= 0
      end
      write_targets(default: @server.target(proxy.url))
      yield
      expect(proxy.requests.reject(&:status).map(&:path)).to include(/continue=/)
      proxy.requests
    end

    it 'starts the listing again' do
      requests = expire_tokens(1) { expect(tautline_apply(resources)).to exit_with(0) }
      expect(requests.select(&:write?)).to be_empty
    end

    it 'never passes the first page off as the whole list' do
      expire_tokens(1000) do
        expect(tautline('get', 'kubernetes_config_map', '--namespace', namespace)).to exit_with(1)
      end
    end
  end
end
