# frozen_string_literal: true

RSpec.describe 'tautline_bundle under Puppet' do
  include_context 'with bundles'

  before { namespace }

  it_behaves_like 'a managed resource' do
    let(:resources) do
      { tautline_bundle: { bundle => { namespace: namespace, content: yaml(definition, widget({ size: 1 })),
                                       resources: { kubernetes_config_map: { a: { data: { k: 'v' } } } } } } }
    end

    def drift
      cluster.patch(path(:configmaps, 'a'), data: { k: 'other' })
    end

    def existing
      records.any? || names(:configmaps).any? || cluster.get(path(:widgets)) ? [bundle] : []
    end

    def writes(&block)
      cluster.writes(&block)
    end
  end

  it 'applies the example, and finds it in sync' do
    example = File.read("#{Lab::ROOT}/examples/bundle.pp").gsub('guestbook', bundle)
    expect(puppet_apply(example)).to exit_with(2, 'ConfigMap/settings]: created')
    expect(puppet_apply(example)).to be_quiet
  end

  it 'logs a short line for each member that changes or fails, and fails as a whole' do
    text = (1..3000).map { |number| "line #{number}\n" }.join
    expect(puppet_apply(declare_bundle(content: yaml(config('a', { text: text }), config('b'))))).to exit_with(2)
    changed = yaml(config('a', { text: text.sub("line 7\n", "seven\n") }), config('b'), config('c', { key: 7 }))
    site = "#{declare_bundle(content: changed)} -> notify { 'later': }"
    expect(puppet_apply(site, '--noop')).to exit_with(4, %r{ConfigMap/a\]: would be changed .*line 7.*\(noop\)})
    run = puppet_apply(site)
    expect(run).to exit_with(6, "{content.data.text[line 7] => 'line 7'} to {content.data.text[line 7] => 'seven'}",
                             %r{^Error: .*ConfigMap/c\]: content:\d+: .*must be text}, 'Notify[later]: Skipping')
    expect(run.output).not_to include('ConfigMap/b')
    expect(run.output.lines.map(&:size).max).to be < 300
  end

  it "follows Puppet's tags and its own noop" do
    site = declare_bundle(content: yaml(config('a')), tag: 'vendor')
    expect(cluster.writes { puppet_apply(site, '--skip_tags', 'vendor') }).to be_empty
    expect(cluster.writes { puppet_apply(declare_bundle(content: yaml(config('a')), noop: true)) }).to be_empty
    expect(puppet_apply(site, '--tags', 'vendor')).to exit_with(2)
  end

  it 'counts its members as declared, for order, duplicates and purge' do
    own = unique('vendor')
    environment['TAUTLINE_OWNER'] = own
    user = document('ServiceAccount', 'app', metadata: { namespace: own }, imagePullSecrets: [{ name: 'registry' }])
    site = "kubernetes_secret { '#{own}/registry': } resources { 'kubernetes_config_map': purge => true }\n" +
           declare_bundle(content: yaml(config('a'), user, document('Namespace', own)))
    expect(puppet_apply(site)).to exit_with(2)
    expect(puppet_apply(site)).to be_quiet
    expect(puppet_apply("#{site} kubernetes_config_map { '#{namespace}/a': }"))
      .to exit_with(4, "declared twice, also as kubernetes_object[ConfigMap/a] in tautline_bundle[#{bundle}]")
    expect(puppet_apply("resources { 'kubernetes_config_map': purge => true }")).to be_quiet
    expect(names(:configmaps)).to eq(['a'])
  end

  it 'leaves purge no member that it has dropped, or has let go of' do
    environment['TAUTLINE_OWNER'] = unique
    kept = document('ConfigMap', 'kept', metadata: { annotations: { 'helm.sh/resource-policy' => 'keep' } })
    expect(puppet_apply(declare_bundle(content: yaml(config('a'), config('b'), kept)))).to exit_with(2)
    purge = "resources { 'kubernetes_config_map': purge => true }"
    expect(puppet_apply(declare_bundle(content: yaml(config('a')), prune: false) + purge)).to be_quiet
    site = declare_bundle(content: yaml(config('a'))) + purge
    expect([puppet_apply(site), puppet_apply(site)]).to match([exit_with(2), be_quiet])
    expect(names(:configmaps)).to eq(%w[a kept])
  end

  context 'with sources that the same run writes' do
    def site(first, second)
      bundles = declare_bundle(source: "#{home}/one.yaml") + declare_bundle("#{bundle}-2", source: "#{home}/two")
      bundles + manifest(file: { "#{home}/one.yaml" => { content: yaml(first) },
                                 "#{home}/two" => { ensure: 'directory' },
                                 "#{home}/two/all.yaml" => { content: yaml(second) } })
    end

    it 'waits for them, and lets a member move to a later bundle or out of all' do
      expect(puppet_apply(site([config('a'), config('b'), config('d')], [config('c')]))).to exit_with(2)
      moved = site([config('a')], [config('b'), config('c')]) + "kubernetes_config_map { '#{namespace}/d': }"
      expect(cluster.writes { expect(puppet_apply(moved)).to exit_with(2) }.grep(/\Adelete/)).to be_empty
      expect(puppet_apply(moved)).to be_quiet
      expect(puppet_apply(site([config('a')], [config('b'), config('c')]))).to be_quiet
      expect(names(:configmaps)).to eq(%w[a b c d])
    end
  end

  it "prunes and purges nothing while another bundle's members can't be read" do
    environment['TAUTLINE_OWNER'] = unique
    expect(puppet_apply(declare_bundle(content: yaml(config('a'), config('b'))))).to exit_with(2)
    expect(apply(:secret)).to exit_with(2)
    site = declare_bundle(content: yaml(config('a'))) + declare_bundle('other', source: "#{home}/missing.yaml")
    expect(puppet_apply("#{site} resources { 'kubernetes_secret': purge => true }"))
      .to exit_with(4, 'not pruned, as it may be', 'not purged, as it may be', "can't be read")
    expect([names(:configmaps), names(:secrets)]).to eq([%w[a b], [name]])
  end

  it 'keeps Sensitive and Deferred values out of the log and the reports' do
    site = lambda do |version|
      <<~PUPPET
        tautline_bundle { '#{bundle}':
          namespace => '#{namespace}',
          content   => Sensitive(#{puppet_value(yaml(config('a', { key: "hidden-a#{version}" })))}),
          resources => { kubernetes_config_map => {
            b => { data => { key => Sensitive('hidden-b#{version}') } },
            c => { data => { key => Deferred('join', [['shown', '#{version}']]) } },
          } },
        }
      PUPPET
    end
    runs = [puppet_apply(site.call(1)), puppet_apply(site.call(2), '--noop'), puppet_apply(site.call(2))]
    expect(runs.map(&:status)).to eq([2, 0, 2])
    expect(%w[a b c].map { |it| live(:configmaps, it)['data']['key'] }).to eq(%w[hidden-a2 hidden-b2 shown2])
    expect(runs.map(&:output).join + puppet_records).not_to include('hidden-')
  end

  it 'needs no cluster for members of another back end' do
    environment.delete('KUBECONFIG')
    environment['CEPH_CONF'] = Ceph.instance.file('ceph.conf')
    declared = { resources: { ceph_client: { name => { caps: { mon: 'allow r' } } } }, prune: true }
    expect(puppet_apply(manifest(tautline_bundle: { bundle => declared })))
      .to exit_with(2, "Ceph_client[#{name}]: created")
    expect(puppet_apply(manifest(tautline_bundle: { bundle => declared.merge(ensure: 'absent') }))).to exit_with(2)
    expect(Ceph.instance.user(name)).to be_nil
  end
end
