# frozen_string_literal: true

RSpec.describe 'tautline check' do
  include Tasks
  include_context 'with RBD volumes'
  include_context 'with ceph-csi'
  include_context 'with a cluster of its own'
  include_context 'with Ceph'

  let(:user) { unique('kube') }
  let(:key) { ceph.create_user(user, pool: pool) }
  let(:guide) { Page.new('docs/monitoring.md', 'kube' => pool, 'client.kube' => "client.#{user}") }

  # A volume with a Secret of its own, on the image of its name.
  def create_static(volume, image: volume, login: { userID: user, userKey: key }, csi: {}, **spec)
    install_secret(volume, login) if login
    source = static_csi(image, pool: pool).merge(nodeStageSecretRef: { name: volume, namespace: 'default' }, **csi)
    create_volume({ csi: source, claimRef: { namespace: 'default', name: volume }, **spec }, volume: volume)
  end

  def create_images(*names, size: '1G')
    names.each { |image| ceph.rbd('create', "--size=#{size}", "#{pool}/#{image}") }
  end

  # Other examples leave images and records behind.
  def found(run)
    run.json.map { |finding| finding.values_at('code', 'subject').join(' ') }.grep_v(%r{ (image|pool) (?!#{pool})})
  end

  def use_documented_rights
    role = YAML.safe_load(guide.block('yaml', 'ClusterRole'))
    rbac = '/apis/rbac.authorization.k8s.io/v1'
    install("#{rbac}/clusterroles", name, rules: role['rules'])
    install("#{rbac}/clusterrolebindings", name, roleRef: { kind: 'ClusterRole', name: name },
                                                 subjects: [{ kind: 'User', name: 'limited' }])
    mon = guide.block('sh', 'auth get')[/mon "(.*)"/, 1]
    reader = ceph.ceph('auth', 'get-or-create-key', "client.#{name}", 'mon', mon,
                       'osd', "profile rbd-read-only pool=#{pool}").strip
    access = { conf: ceph.file('ceph.conf'), user: name, key: reader }
    write_targets(default: { kubernetes: { kubeconfig: cluster.file('kubeconfig.limited') } },
                  storage: { ceph: access }, twin: { ceph: access })
    environment['CEPH_CONF'] = nil
  end

  before { install_ceph_csi({ 'main' => [ceph.monitor] }) }

  it 'passes sound volumes with a few reads, and then names all that is wrong, the same in each form' do
    sound = %w[a b c d e]
    create_images(*sound)
    sound.each { |volume| create_static(volume) }
    run = requests = nil
    made = calls { requests = cluster.requests { run = tautline('check') } }
    expect([run.status, found(run)]).to eq([0, []])
    expect(requests).to all(start_with('get ').or(start_with('list '))).and have_attributes(size: be <= 16)
    expect(requests.grep(%r{/secrets/})).to be_empty
    expect(made.grep(%r{#{pool}/[a-e]\b}).size).to be_between(1, 3)

    stranger = "#{user}-2"
    create_images('wrong-key', 'no-caps', 'junk-key', 'no-secret', 'lost-id', 'stray', 'tautline-draft.x', 'in-tree')
    create_images('small', size: '1M')
    ceph.rbd('feature', 'enable', "#{pool}/e", 'journaling')
    ceph.rbd('snap', 'create', "#{pool}/stray@base")
    ceph.rbd('clone', '--rbd-default-clone-format=2', "#{pool}/stray@base", "#{pool}/spare")
    %w[gone small].each { |volume| create_static(volume) }
    create_static('wrong-key', login: { userID: user, userKey: Ceph.new_key })
    create_static('junk-key', login: { userID: user, userKey: 'changeme' })
    create_static('no-caps', login: { userID: stranger, userKey: ceph.create_user(stranger, pool: 'rbd') })
    create_static('no-secret', login: nil)
    create_static('lost-id', csi: static_csi('lost-id', pool: pool, clusterID: 'old').slice(:volumeAttributes))
    create_static('twin', image: 'a')
    create_volume({ rbd: { monitors: [ceph.monitor], pool: pool, image: 'in-tree' } }, volume: 'in-tree')
    create_pod(rbd: { monitors: ['192.0.2.1'], pool: 'far', image: 'far' })
    %w[b c].each { |volume| bind(volume) }
    claim = cluster.get(claim_path('b'))['spec']
    cluster.delete(claim_path('b'))
    Lab.await('the release') { live('b').dig('status', 'phase') == 'Released' }
    cluster.create(File.dirname(claim_path), metadata: { name: 'b' }, spec: claim)
    cluster.delete(volume_path('c'))
    cluster.patch(volume_path('c'), metadata: { finalizers: nil })
    Lab.await('the loss') { cluster.get(claim_path('c')).dig('status', 'phase') == 'Lost' }

    use_documented_rights
    Lab.await('the role to take effect') { tautline('get', type, '--target=default').status.zero? }
    expect(writes { run = tautline('check', '--textfile', "#{home}/tautline.prom", '--debug') }).to be_empty
    expect(run).to exit_with(2)
    expect(run.output).to not_include(key).and not_include('changeme')
    expect(run.json.map(&:keys).uniq).to eq([%w[code severity target subject message hint]])
    expect(found(run)).to contain_exactly(
      'two-writers volume a', 'two-writers volume twin', 'shared-handle volume a', 'shared-handle volume twin',
      'image-missing volume gone', 'image-unmappable volume e', 'image-too-small volume small',
      'credentials-rejected volume wrong-key', 'credentials-rejected volume junk-key', "unseen pool #{pool}",
      'secret-missing volume no-secret', 'cluster-unknown volume lost-id', 'driver-missing volume in-tree',
      "driver-missing inline volume default/pod/#{name}/data", 'volume-unreserved volume in-tree',
      'volume-released volume b', 'claim-pending claim default/b', 'claim-lost claim default/c',
      'ceph-unconfigured kubernetes', 'unchecked kubernetes', "interrupted image #{pool}/tautline-draft.x",
      "orphan-image image #{pool}/c", "orphan-image image #{pool}/spare"
    )
    metrics = File.read("#{home}/tautline.prom")
    expect(metrics).to include('tautline_check_findings{code="two-writers",severity="critical"} 2')
    expect(run_command('promtool', 'check', 'metrics', stdin: metrics)).to exit_with(0)
    expect(task('check', target: 'twin')).to error('critical', 'volume a: it writes to the image')

    # To sign in with a pending key would make Ceph drop the former one.
    expect(File.readlines("#{home}/calls").grep(/#{stranger}/)).to all(include("'auth' 'get'")).and be_any
    cap = run.output[/allow command [^:]*#{stranger}'/]
    ceph.ceph('auth', 'caps', "client.#{name}", 'osd', 'profile rbd-read-only', 'mon', "profile rbd, #{cap}")
    expect(found(tautline('check'))).to include('access-denied volume no-caps')
  end

  it 'prints what the guide shows, reports drift with no write and no value, and is never healthy while it is blind' do
    create_static('db')
    command, shown = guide.console.first
    expect(tautline(*command.drop(1), '--output=table')).to exit_with(2, *shown.split("\n"))

    create_images('db')
    secret = { kubernetes_secret: { db: { string_data: { userKey: 'hunter2' } } } }
    declared = { type => { db: { capacity: '512Mi' } }, **images("#{pool}/new", size: '1Mi'), **secret }
    site = write_file('site.yaml', JSON.generate(declared))
    run = nil
    expect(cluster.requests { run = tautline('check', site) }.grep(/^(?!get|list).*persistentvolumes/)).to be_empty
    expect(run).to exit_with(1, 'in the attribute capacity', "it is declared, but doesn't exist")
    expect(found(run).grep(/\Adrift/).size).to eq(3)
    expect(run.output).to not_include('hunter2').and not_include(key)
    expect(ceph.query('ls', pool)).to eq(['db'])

    expect(tautline('check', env: { 'CEPH_CONF' => nil })).to exit_with(3, 'ceph-unconfigured')
    expect(tautline('check', site, env: { 'KUBECONFIG' => nil })).to exit_with(3, 'no volume was checked')
    expect(tautline('check', 'missing.yaml')).to exit_with(3, 'missing.yaml')
    expect([tautline('check', '--tagret=a'), tautline('check', '--target=a')]).to all(exit_with(3))
    expect(tautline('check', '--textfile=/nonexistent/a.prom')).to exit_with(4, "can't be written")
    bare = tautline('check', '-o', 'prometheus', env: { 'KUBECONFIG' => nil, 'CEPH_CONF' => nil })
    expect(bare).to exit_with(3, 'tautline_check_complete 0')
    expect(run_command('promtool', 'check', 'metrics', stdin: bare.stdout)).to exit_with(0)

    intercept('echo "[errno 110] error connecting to the cluster" >&2; exit 1')
    expect(found(tautline('check'))).to eq(['unseen ceph'])
    intercept('')
    denied = nil
    proxy_cluster { |request| :forbidden if request.path.include?("/#{denied}") }
    %w[persistentvolumes persistentvolumeclaims cronjobs secrets configmaps csidrivers].each do |plural|
      denied = plural
      run = tautline('check', env: { 'CEPH_CONF' => nil })
      expect(found(run)).to include(/\Aunseen /), plural
    end
  end
end
