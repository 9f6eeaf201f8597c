# frozen_string_literal: true

RSpec.describe 'tautline volumes' do
  include_context 'with RBD volumes'
  include_context 'with Ceph'

  def volume_on(image, volume)
    create_volume({ rbd: { monitors: [ceph.monitor], pool: pool, image: image } }, volume: volume)
  end

  before do
    ceph.import("#{pool}/db", data)
    ceph.rbd('resize', '--size=8M', "#{pool}/db")
    %w[z-old a-new].each { |snapshot| ceph.rbd('snap', 'create', "#{pool}/db@#{snapshot}") }
    volume_on('db', name)
    bind
    create_pod(persistentVolumeClaim: { claimName: name })
    volume_on('lost', "#{name}-lost")
  end

  it 'joins each image with its volume, claim, pods and owner, with no call for each image' do
    tautline_apply({ ceph_rbd_image: { "#{pool}/tenant/spare" => { size: '4Mi', owner: 'storage' } } })
    5.times { |number| ceph.rbd('create', '--size=1M', "#{pool}/vm-#{number}") }
    create_volume({ rbd: { monitors: ['192.0.2.1'], pool: pool, image: 'db' } }, volume: 'far')

    run = nil
    made = calls { expect(cluster.writes { run = tautline('volumes', '--pool', pool) }).to be_empty }
    expect(made.grep(/vm-/)).to be_empty
    expect(run).to exit_with(0, "the image of the volume 'far' can't be seen")
    offer = include('name' => name, 'claim' => "default/#{name}", 'workloads' => ["default/#{name}"])
    expect(run.json).to include(
      include('image' => "#{pool}/db", 'size' => 8 << 20, 'used' => 4 << 20, 'snapshot' => 'a-new',
              'volumes' => [offer]),
      include('image' => "#{pool}/db", 'status' => 'unknown', 'unseen' => include('size')),
      include('image' => "#{pool}/lost", 'status' => 'missing', 'volumes' => [include('name' => "#{name}-lost")]),
      include('image' => "#{pool}/tenant/spare", 'used' => 0, 'owners' => ['storage'], 'volumes' => [], 'unseen' => []),
    )
    expect(tautline('volumes', '--pool', pool, '--namespace', 'default').json)
      .to match([include('image' => "#{pool}/db", 'used' => 4 << 20, 'snapshot' => 'a-new')])
    expect(tautline('volumes', '--pool', "#{pool}x")).to exit_with(1, "Did you mean '#{pool}'")
  end

  it "says what it can't see" do
    table = ->(**options) { tautline('volumes', '--pool', pool, '--output', 'table', **options) }
    expect(table[env: { 'CEPH_CONF' => nil }])
      .to exit_with(0, 'no Ceph is configured', %r{^#{pool}/db +#{name} +default/#{name} +#{name} +1Gi})
    expect(table[env: { 'KUBECONFIG' => nil }])
      .to exit_with(0, 'no Kubernetes or Nomad', %r{^#{pool}/db +8Mi +4Mi +a-new})

    intercept('[[ $call != *" du "* ]] || exit 5')
    proxy_cluster { [400, {}, 'no'] }
    expect(table.call).to exit_with(1, "can't be measured", "kubernetes on target 'default'",
                                    %r{^#{pool}/db +\? +\? +\? +8Mi +\? +a-new})
  end
end
