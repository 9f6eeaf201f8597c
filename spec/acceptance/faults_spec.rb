# frozen_string_literal: true

RSpec.describe 'seeded fault schedules' do
  describe 'on Kubernetes' do
    let!(:cluster) { Cluster.instance }

    it_behaves_like 'a back end under faults' do
      let(:seeds) { 1..70 }
      let(:kinds) { %w[volume replaced map] }
      let(:patience) { 60 }

      def declaration(kind, title, version)
        return ['kubernetes_config_map', { data: { version: version.to_s } }] if kind == 'map'

        monitor = kind == 'replaced' ? "ceph-#{version}" : 'ceph'
        ['kubernetes_rbd_volume_source', { monitors: [monitor], image: title, capacity: "#{version}Gi", replace: true }]
      end

      def versions(title)
        map = cluster.get("/api/v1/namespaces/default/configmaps/#{title}")
        return [map&.dig('data', 'version')].compact.map(&:to_i) if title.include?('-map-')

        # Between deletion and recreation, a volume is in its replacement's record.
        record = cluster.get("/api/v1/persistentvolumes/tautline-replacing-#{title}")
        saved = record && JSON.parse(record.dig('metadata', 'annotations', 'tautline/replacement'))['volume']
        [cluster.get("/api/v1/persistentvolumes/#{title}") || saved].compact
                                                                    .map do |it|
          it.dig('spec', 'capacity',
                 'storage').to_i
        end
      end

      def with_server
        ca_file = cluster.file('ca.crt')
        section = ->(url) { { kubernetes: { server: url, token: cluster.token, ca_file: ca_file } } }
        yield(url: cluster.url, ca_file: ca_file, section: section, lookup: method(:versions))
      end
    end
  end

  describe 'on Nomad' do
    let!(:nomad) { NomadLab.instance }

    it_behaves_like 'a back end under faults' do
      let(:seeds) { 71..140 }
      let(:kinds) { %w[registered] }
      let(:patience) { 0 }

      def declaration(_kind, _title, version)
        ['nomad_dynamic_host_volume_registration', { host_path: home, parameters: { version: version.to_s } }]
      end

      def with_server
        lookup = ->(title) { nomad.host_volumes(title).map { |volume| volume.dig('Parameters', 'version').to_i } }
        yield(url: nomad.url, section: ->(url) { { nomad: { address: url, token: nomad.token } } }, lookup: lookup)
      end
    end
  end

  describe 'on the fake Spot' do
    include_context 'with a fake Spot'

    it_behaves_like 'a back end under faults' do
      let(:seeds) { 141..200 }
      let(:kinds) { %w[node] }
      let(:patience) { 60 }

      before { essentials }

      def declaration(_kind, _title, version)
        ['spotinst_stateful_node_azure', essentials.merge(description: version.to_s)]
      end

      def with_server
        fake = FakeSpot.new
        section = ->(url) { { spot: { url: url, token: FakeSpot::TOKEN, account: FakeSpot::ACCOUNT } } }
        lookup = lambda do |title|
          fake.account.live.select { |node| node.name == title }.map { |node| node.configuration['description'].to_i }
        end
        yield(url: fake.url, section: section, lookup: lookup)
      ensure
        fake.stop
      end
    end
  end
end
