# frozen_string_literal: true

RSpec.describe "tautline::rbd_volume's image" do
  include_context 'with RBD volumes'
  include_context 'with ceph-csi'
  include_context 'with Ceph'

  let(:image) { "#{pool}/#{name}" }
  let(:user) { pool }
  let!(:key) { ceph.create_user(user, pool: pool) }

  before do
    install_ceph_csi({ 'main' => [ceph.monitor] })
    installed << "/api/v1/namespaces/default/secrets/#{name}"
  end

  def volume(title = name, **attributes)
    defaults = { cluster_id: 'main', driver: 'csi', pool: pool, key_from: user, capacity: '8Mi',
                 secret: name, manage_image: true }
    manifest('tautline::rbd_volume' => { title => defaults.merge(attributes) })
  end

  it 'is made as declared, but not for bad input' do
    site = volume(features: ['layering'], metadata: { conf_rbd_qos_iops_limit: 100 }) +
           volume("#{name}-label", labels: { 'no good' => 'a' }) + volume("#{name}-feature", features: ['fast']) +
           volume('Not_A_Name')
    expect(puppet_apply(site)).to exit_with(6, 'no good', 'fast', 'Not_A_Name')
    expect(ceph.query('ls', pool)).to eq([name])
    expect([live("#{name}-label"), live("#{name}-feature")]).to all(be_nil)
    expect(cluster.get(installed.last)['data']).to eq('userID' => [user].pack('m0'), 'userKey' => [key].pack('m0'))
    expect(ceph.query('info', image)['features']).to eq(['layering'])
    expect(ceph.query('image-meta', 'list', image)).to include('conf_rbd_qos_iops_limit' => '100')
  end

  it 'gets no blank successor when its name changes, and each hint works' do
    puppet_apply(volume(wait: true))
    ceph.write(image, 'precious')
    [{ pool: 'rbd' }, { rados_namespace: 'tenant' }, { image: 'moved', replace: true, force: true }].each do |change|
      expect(puppet_apply(volume(**change))).to exit_with(4,
                                                          "lack the data of the volume '#{name}', which is in #{image}")
    end
    expect([ceph.query('ls', pool), ceph.query('namespace', 'ls', pool)]).to eq([[name], []])

    hint = puppet_apply(volume(image: 'moved')).output[/moved_from => '(.*?)'/, 1]
    expect(puppet_apply(volume(image: 'moved', moved_from: hint))).to exit_with(2)
    expect(ceph.export("#{pool}/#{live.dig('spec', 'csi', 'volumeHandle')}")).to start_with('precious')
  end

  context 'when it moves to another pool' do
    let(:other) { unique('pool') }
    let(:move) do
      names = { 'kube' => pool, 'ssd' => other, 'db' => name, 'ceph-a:6789' => ceph.monitor, '10Gi' => '8Mi' }
      Page.new('docs/moving.md', names).block('puppet')
    end

    before { ceph.create_pool(other) }

    after { ceph.delete_pool(other) }

    it 'waits until the volume can follow, which then keeps its claim' do
      installed << "/api/v1/namespaces/default/secrets/#{name}-ceph"
      puppet_apply(volume(secret: nil, wait: true))
      ceph.write(image, 'precious')
      claim = await_bound['metadata']['uid']
      source = { type => { name => { image: name, pool: other } } }
      moving = images("#{other}/#{name}", moved_from: image)
      refused = ->(resources, cause) { expect(tautline_apply(resources)).to exit_with(4, cause) }
      refused[moving, "leave behind the volume '#{name}'"]
      refused[moving.merge(source), "wouldn't let the volume '#{name}' write in #{other}"]
      ceph.ceph('auth', 'caps', "client.#{user}", 'mon', 'profile rbd', 'osd', 'profile rbd')
      refused[moving.merge(type => { name => { pool: other, image: name, fs_type: 'xfs' } }), "can't change fs_type"]
      create_pod(persistentVolumeClaim: { claimName: name })
      refused[images("#{other}/#{name}", moved_from: image, force: true).merge(source), 'used by the pod']
      cluster.delete('/api/v1/namespaces/default/pods')
      expect(ceph.query('ls', other)).to be_empty

      expect(writes { expect(puppet_apply(move, '--noop')).to exit_with(0).without('Error') }).to be_empty
      original = [pool, '', info['id']]
      intercept('[[ $call != *"migration prepare"* ]] || { real "$@"; kill -9 $PPID; exit; }')
      tautline_apply(moving.merge(source))
      ceph.mark_migration(original, :preparing)
      ceph.mark_migration([other, '', info("#{other}/#{name}")['id']], nil)
      blank = { driver: 'in-tree', monitors: [ceph.monitor], pool: other, image: name, capacity: '8Mi' }
      refused[{ type => { "#{name}-blank" => blank } }, 'was cut short']

      intercept('[[ $call != *"migration commit"* ]] || { real "$@"; kill -9 $PPID; exit; }')
      expect(puppet_apply(move)).to exit_with(6, '/caps: changed', 'SIGKILL')
      intercept('')
      refused[images(size: '8Mi'), "has been moved to #{other}/#{name}"]
      expect(puppet_apply(move)).to exit_with(2)
      expect(puppet_apply(move)).to be_quiet
      expect(await_bound['metadata']['uid']).to eq(claim)
      expect(live.dig('spec', 'csi', 'volumeAttributes', 'pool')).to eq(other)
      expect(ceph.export("#{other}/#{name}")).to start_with('precious')

      ceph.import("#{other}/stranger", data)
      refused[{ type => { name => { image: 'stranger' } } }, "can't change image"]
    end
  end

  it 'is never replaced, and the error leads to a new one beside it' do
    ceph.import("#{pool}/base", 'base'.ljust(8 << 20))
    %w[a b].each { |snapshot| ceph.rbd('snap', 'create', "#{pool}/base@#{snapshot}") }
    puppet_apply(volume(clone_of: "#{pool}/base@a"))
    changed = { clone_of: "#{pool}/base@b", replace: true, force: true }
    expect(puppet_apply(volume(**changed))).to exit_with(4, 'never replaces its image', 'give image another name')
    expect(puppet_apply(volume(**changed, image: 'second', restore: false))).to exit_with(2)
    expect(ceph.query('ls', pool)).to contain_exactly('base', name, 'second')
  end
end
