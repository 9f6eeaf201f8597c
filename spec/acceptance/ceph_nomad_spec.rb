# frozen_string_literal: true

RSpec.describe 'Ceph together with Nomad' do
  include_context 'with Nomad'
  include_context 'with Ceph'

  let(:name) { unique('db') }
  let(:user) { pool }
  let(:key) { Ceph.new_key }
  let(:absent) { { ensure: 'absent' } }
  let(:guide) do
    Page.new('docs/ceph-under-nomad.md', 'nomad' => pool, 'archive' => name, 'ceph' => 'lab', '10Gi' => '4Mi')
  end

  before { nomad.await_plugin }

  def registration(with = key, **attributes)
    context = { clusterID: 'main', pool: pool, staticVolume: 'true', imageFeatures: 'layering' }
    volume = { plugin_id: 'lab', capabilities: [NomadLab::WRITER], external_id: 'db', context: context,
               secrets: { userID: user, userKey: with } }
    { nomad_csi_volume_registration: { name => volume.merge(attributes) } }
  end

  def client(**attributes)
    { ceph_client: { user => { caps: { mon: 'profile rbd', osd: "profile rbd pool=#{pool}" }, **attributes } } }
  end

  # The guide's manifest, with other parameters for its volume.
  def guide_with(**parameters)
    "#{guide.block('puppet')}Tautline::Nomad_rbd_volume <| |> { * => #{puppet_value(parameters)} }"
  end

  it 'has a registration follow its image, though a job names it' do
    expect(tautline_apply(registration.merge(images(size: '1Mi'), client(key: key)))).to exit_with(2)
    ceph.write(image, data)
    nomad.name_volume(name, name, type: 'csi')
    moving = images("#{pool}/new", moved_from: image)
    expect_refusal(moving.merge(registration), "leave behind the volume '#{name}' in Nomad")
    expect_change(moving.merge(registration(external_id: 'new')), '"replaced"')
    expect(ceph.export("#{pool}/new")).to eq(data)
    nomad.delete("job/#{name}")
    expect(tautline_apply(registration(external_id: 'new', **absent))).to exit_with(2)
  end

  it "makes a registration's image and user first, keeps them for it, and removes them last" do
    expect_refusal(registration.merge(images(size: '1Mi', restore: true)), 'the trash holds no', '"skipped"')
    expect_change(registration.merge(images(size: '1Mi'), client(key: key)))
    [images(**absent), client(**absent)].each { |it| expect_refusal(it, "named by the volume '#{name}' in Nomad") }

    newer = Ceph.new_key
    expect_refusal(client(key: newer), "would lock out the volume '#{name}' in Nomad")
    expect_refusal(client(key: key).merge(registration(newer)), 'has another key')
    expect(tautline_apply(client(key: newer, noop: true).merge(registration(newer)))).to fail_with('has another key')
    expect_change(client(key: newer).merge(registration(newer)))

    elsewhere = { clusterID: 'other', pool: pool, staticVolume: 'true' }
    nomad.name_volume(name, name, type: 'csi')
    expect_refusal(registration(newer, context: elsewhere), "would stay behind in the image #{image}")
    expect(tautline('volumes', '--pool', pool, '--namespace', 'default').json)
      .to match([include('image' => image, 'volumes' => [include('kind' => 'nomad', 'workloads' => [name])])])
    expect(tautline('volumes', '--output', 'puppet', '--pool', pool)).to exit_with(0, "volume '#{name}': left out")
    nomad.delete("job/#{name}")

    ceph.rbd('cp', image, "#{pool}/moved")
    ceph.rbd('rm', image)
    expect_refusal(images(size: '1Mi'), "would lack the data of the volume '#{name}' in Nomad")
    policy = Page.new('docs/monitoring.md').block('hcl')
    findings = tautline('check', env: { 'NOMAD_TOKEN' => nomad.token_with(policy) }).json
    expect(findings.select { |it| it['subject'].end_with?(name) }).to match([include('code' => 'image-missing')])
    expect(findings).to include(include('code' => 'orphan-image', 'subject' => "image #{pool}/moved"))
    ceph.rbd('rename', "#{pool}/moved", image)
    removals = images(**absent).merge(client(**absent), nomad_csi_volume_registration: { name => absent })
    expect(puppet_apply(manifest(removals), '--noop')).to exit_with(0).without('Error: /')
    expect_change(removals)
  end

  it "keeps a registration's former user and image until it has left them" do
    ceph.rbd('create', '--size=1M', "#{pool}/new")
    expect(tautline_apply(registration.merge(images(size: '1Mi'), client(key: key)))).to exit_with(2)
    moved = registration(external_id: 'new', secrets: { userID: 'admin', userKey: ceph.admin_key }, replace: true)
    nomad.name_volume(name, name, type: 'csi')
    [client(**absent), client(key: Ceph.new_key)].each { |it| expect_refusal(it.merge(moved), '"skipped"') }
    nomad.get('vars', prefix: "tautline/volumes/csi/#{name}~").each { |record| nomad.delete("var/#{record['Path']}") }
    expect_refusal(client(**absent).merge(moved), '"skipped"')
    nomad.delete("job/#{name}")
    expect_change(images(**absent).merge(client(**absent), moved))
    expect(tautline_apply({ nomad_csi_volume_registration: { name => absent } })).to exit_with(2)
  end

  it 'registers a new image with the key that Ceph has, follows a rotation, and removes both' do
    site = ->(**more) { guide_with(rados_namespace: 'jobs', **more) }
    expect(puppet_apply(site.call, '--noop')).to exit_with(0, /(ensure: [^\n]*noop.*){3}/m)
    expect(puppet_apply(site.call)).to exit_with(2)
    expect([info("#{pool}/jobs/#{name}")['size'], nomad.secrets_seen(name)])
      .to eq([4 << 20, { 'userID' => user, 'userKey' => ceph.user(user)['key'] }])
    expect(ceph.query('snap', 'ls', "#{pool}/jobs/#{name}").size).to eq(1)
    job = nomad.post('jobs/parse', JobHCL: %(job "app" {\ngroup "app" {\n#{guide.block('hcl')}}\n}))
    expect(job.dig('TaskGroups', 0, 'Volumes', 'data'))
      .to include('Type' => 'csi', 'Source' => name, **nomad.csi_volume(name)['RequestedCapabilities'].first)
    expect(puppet_apply(site.call)).to be_quiet

    expect(tautline_apply(client(key: key, force: true))).to exit_with(2)
    expect(puppet_apply(site.call(capacity: '8Mi'))).to exit_with(2, '/size: changed', '{key_from.key => [redacted]}')
    expect([nomad.secrets_seen(name)['userKey'], puppet_records]).to match([key, not_include(key)])
    { { key_from: nil, user: user, key: Ceph.new_key } => 'has another key',
      { access_modes: ['ReadWriteMany'] } => 'corrupt the filesystem' }.each do |mistake, refusal|
      expect(puppet_apply(site.call(capacity: nil, **mistake))).to exit_with(4, refusal)
    end
    expect(puppet_apply(site.call(ensure: 'absent'))).to exit_with(2)
    expect([nomad.csi_volume(name), trash("#{pool}/jobs").size]).to eq([nil, 1])
  end

  it "sees what a narrow token lets it see, and takes an unrecorded volume's user to be any that fits" do
    expect(tautline_apply(images(size: '1Mi').merge(client(key: key)))).to exit_with(2)
    rules = 'namespace "default" { capabilities = ["csi-read-volume", "csi-write-volume"] } plugin { policy = "read" }'
    write_targets(jobs: { nomad: { address: nomad.url, token: nomad.token_with(rules) } })
    environment.merge!('NOMAD_ADDR' => nil, 'NOMAD_TOKEN' => nil)
    both = registration(target: 'jobs').merge(images(**absent))
    expect([tautline_apply(both, '--noop'), tautline_apply(both)]).to all(exit_with(6, 'named by the declaration'))
    expect_refusal(images(**absent), "'#{name}' in Nomad on target 'jobs'", 'only in the namespaces')
    expect(tautline('check').json).to include(include('code' => 'unseen', 'message' => /only in the namespaces/))
    ceph.ceph('auth', 'add', "client.#{user}-idle", 'mon', 'profile rbd')
    %w[spare final].each { |title| ceph.rbd('create', '--size=1', "#{pool}/#{title}") }
    ceph.rbd('snap', 'create', "#{image}@s")
    removals = { ceph_client: { user => absent, "#{user}-idle" => absent }, **snapshots("#{image}@s", **absent),
                 ceph_rbd_image: { "#{pool}/spare" => absent, "#{pool}/final" => { trash_days: 0, **absent } } }
    errors = tautline_apply(removals).json.to_h { |it| [it['title'], it.dig('error', 'message')] }
    blind = ["#{user}-idle", "#{pool}/final"].to_h { |it| [it, /undone, and .*only in the namespaces/] }
    expect(errors).to match(user => /be the hidden user of the/, "#{pool}/spare" => nil, "#{image}@s" => nil, **blind)
    expect(tautline_apply({ ceph_client: { "#{user}-idle" => { key: key } } })).to exit_with(4, "can't be undone")

    write_targets(jobs: { nomad: { address: nomad.url, token: nomad.token_with('node { policy = "read" }') } })
    expect_refusal(images(**absent), "nomad on target 'jobs' can't be asked")
  end
end
