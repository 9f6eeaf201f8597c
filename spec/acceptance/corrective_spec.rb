# frozen_string_literal: true

RSpec.describe "an agent's report" do
  include_context 'with bundles'
  include_context 'with ceph-csi'

  let(:key) { Ceph.key_for('one') }
  let(:volume) { "/api/v1/persistentvolumes/#{name}" }

  after { [path(:persistentvolumeclaims), volume].each { |object| cluster.delete(object) } }

  def site(version, user: 'kube', members: %w[a b], fixed: 'x', **bundle)
    object = config('whole', { fixed: fixed, version: "v#{version}" })
    bundled = members.map { |member| config(member, { key: member == 'a' ? "v#{version}" : 'x' }) }
    write_file('bundle.yaml', yaml(bundled))
    declare_bundle(source: "#{home}/bundle.yaml", **bundle) + <<~PUPPET
      kubernetes_object { 'whole': namespace => '#{namespace}', content => #{puppet_value(object)} }
      kubernetes_config_map { '#{namespace}/found': data => { fixed => x, version => 'v#{[version, 2].max}' } }
      kubernetes_secret { '#{namespace}/login':
        string_data => { fixed => Sensitive('MARKER'), password => Sensitive('MARKER-#{version}') },
      }
      tautline::rbd_volume { '#{name}':
        monitors => ['ceph-a'], namespace => '#{namespace}', user => '#{user}', key => Sensitive('#{key}'),
        capacity => '#{version}Gi', labels => { tier => gold },
      }
    PUPPET
  end

  # Whether each event is corrective, by its type and property.
  def run(manifest, *options)
    result = puppet_apply(as_agent(manifest), *options)
    expect(result.status).to eq(0).or(eq(2)), result.output
    events = result.output.scan(%r{/(?:Kubernetes_|Tautline_)(\w+)\[[^\]]*\]/(\w+): (.*)})
    events.to_h { |type, property, text| ["#{type} #{property}", text.end_with?(' (corrective)')] }.tap do |found|
      expect(File.read("#{home}/var/state/last_run_report.yaml")).to match(/^corrective_change: #{found.value?(true)}/)
    end
  end

  def tamper
    { 'b' => :key, 'whole' => :fixed, 'found' => :fixed }
      .each { |map, it| cluster.patch(path(:configmaps, map), data: { it => 'bad' }) }
    cluster.patch(path(:secrets, 'login'), stringData: { fixed: 'bad' })
    cluster.patch(volume, metadata: { labels: { tier: 'bad' } })
  end

  it 'calls repaired drift corrective, and a changed manifest intentional' do
    install_ceph_csi
    cluster.create(path(:configmaps, nil), config('found', { fixed: 'x', version: 'v2' }))
    shared = ['bundle ensure', 'object content', 'secret string_data']
    all = ->(events, value) { events.to_h { |event| [event, value] } }
    expect(run(site(1)).values.tally).to eq(false => 5)

    deploy = all[[*shared, 'rbd_volume_source capacity'], false]
    expect(run(site(2), '--noop')).to eq(deploy)
    proxy_cluster { :forbidden }
    expect(puppet_apply(as_agent(site(2)))).to exit_with(4)
    File.delete("#{home}/tautline.yaml")
    expect(run(site(2, user: 'other'))).to eq(deploy.merge('rbd_volume_source user' => false))

    tamper
    repair = all[[*shared, 'config_map data', 'rbd_volume_source labels'], true]
    expect(run(site(2, user: 'other'), '--noop')).to eq(repair)
    expect(run(site(3, user: 'other'))).to eq(repair.merge('rbd_volume_source capacity' => false))

    cluster.delete(path(:secrets, "#{name}-ceph"))
    expect(run(site(3, user: 'other', members: %w[a c]))).to eq('bundle ensure' => false,
                                                                'rbd_volume_source key' => true)

    cluster.patch(path(:configmaps, 'whole'), data: { fixed: 'hotfix' })
    expect(run(site(4, user: 'other', members: %w[a c], fixed: 'hotfix', name: "#{name}-2"), '--noop'))
      .to eq(deploy.merge('config_map data' => false))
    expect(puppet_records).not_to include('MARKER', key)
  end
end
