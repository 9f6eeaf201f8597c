# frozen_string_literal: true

RSpec.describe "CSI volumes under a plugin with ceph-csi's habits" do
  include Tasks
  include_context 'with a Nomad CSI volume'

  let(:type) { 'nomad_csi_volume' }
  let(:registration) { 'nomad_csi_volume_registration' }
  let(:secrets) { { userID: 'nomad', userKey: Ceph.key_for('marker') } }
  let(:place) { { clusterID: 'main', pool: 'nomad' } }
  let(:common) { { plugin_id: 'ceph', capabilities: [NomadLab::WRITER], secrets: secrets } }
  let(:required) { common.merge(parameters: place, capacity_min: '1MiB') }

  prepend_before { nomad.start_plugin('ceph') }
  before { nomad.await_plugin('ceph') }

  def disk(id = name)
    nomad.disk(nomad.csi_volume(id).fetch('ExternalID'))
  end

  def static(**attributes)
    context = place.merge(staticVolume: 'true')
    { registration => { name => common.merge(external_id: name, context: context, **attributes) } }
  end

  def snapshots(action, **parameters)
    task('nomad_snapshot', action: action, volume: name, **parameters)
  end

  it "runs the manual's volume, and its commands for snapshots" do
    environment['NOMAD_TOKEN'] = nomad.token_with(documented_policy)
    examples = File.read(File.join(Lab::ROOT, 'docs/nomad.md')).scan(/^```puppet\n(nomad_csi.*?)^```/m).join
    declared = examples.gsub("lookup('ceph_key')", "'#{secrets[:userKey]}'")
                       .sub("'db'", "'#{name}'")
    expect(puppet_apply(declared.sub('10GiB', '1MiB'))).to exit_with(2)
    expect(tautline_apply({ registration => { "#{name}-2" => static[registration][name] } })).to exit_with(2)
    expect([record, record("#{name}-2")]).to all(include('"ceph_user":"nomad"'))
    File.write(disk, 'Monday', 0)

    taken = snapshots('create', name: name)
    expect(taken).to include('changed' => true, 'snapshot' => include('external_volume_id' => live['ExternalID']))
    expect(snapshots('create', name: name)).to match(taken.merge('changed' => false, 'warnings' => [/no snapshot/]))
    expect(snapshots('create', name: name, _noop: true)).to include('changed' => false)
    expect(snapshots('list')['snapshots']).to eq([taken['snapshot']])
    id = taken.dig('snapshot', 'id')
    expect(tautline_apply(declare({ snapshot_id: id }, "#{name}-3"))).to exit_with(2)
    expect(File.read(disk("#{name}-3"), 6)).to eq('Monday')
    expect(snapshots('create', name: name, volume: "#{name}-3", _noop: true)).to error('refused', "another volume's")

    expect(snapshots('create', name: name, volume: "#{name}-2")).to error('refused', 'ceph_rbd_snapshot')
    expect(snapshots('delete', snapshot_id: id, volume: "#{name}-3", secrets: secrets)).to error('refused', 'other')
    expect(snapshots('delete', snapshot_id: id)).to error('rejected', 'Give secrets')
    expect(snapshots('delete', snapshot_id: id, secrets: secrets)).to include('changed' => true)
    expect([snapshots('list')['snapshots'], File.exist?(nomad.disk("snapshots/#{id}"))]).to eq([[], false])
  end

  it "refuses a registration that ceph-csi couldn't mount, such as a reader beside a writer" do
    reading = [{ access_mode: 'multi-node-reader-only', attachment_mode: 'block-device' }]
    writer = static
    reader = { "#{name}-2" => static(capabilities: reading)[registration][name] }
    both = { registration => writer[registration].merge(reader) }
    expect(tautline_apply(both, '--noop').json.map { |report| report['outcome'] }).to match_array(%w[created failed])
    expect(tautline_apply(static(external_id: 'a..b'))).to exit_with(4, "has '..' in it")
    expect(tautline_apply(static(mount_options: { fs_type: 'xsf' }))).to exit_with(4, "Did you mean 'xfs'?")

    expect(tautline_apply(writer)).to exit_with(2)
    expect(tautline_apply({ registration => reader })).to exit_with(4, 'already writes', 'clone_of')
    expect(tautline_apply(static(capabilities: reading))).to exit_with(2)
    expect(tautline_apply({ registration => reader })).to exit_with(2)
    expect(tautline_apply(writer)).to exit_with(4, 'reads the image')
  end

  it 'blames a wrong key on the secrets, and hides the key but not the user' do
    wrong = declare(secrets: secrets.merge(userKey: 'wrong-marker'))
    expect(tautline_apply(wrong).json.first['error']).to include('kind' => 'rejected', 'hint' => /userKey/)
    expect([live, record]).to eq([nil, nil])

    echo = "code = Internal: nomad:#{secrets[:userKey]}, ro"
    proxy_nomad { |request| [500, {}, echo] if request.path.include?('/create') }
    hidden = { __ptype: 'Sensitive', __pvalue: secrets }
    expect(tautline_apply(declare(secrets: hidden, mount_options: { mount_flags: ['ro'] })))
      .to exit_with(4, 'nomad:[redacted], ro')
    expect(tautline_apply(declare(external_id: 'a'))).to exit_with(4, registration)
  end

  it 'keeps a volume whose replacement lacks the secrets or a parameter' do
    tautline_apply(declare)
    File.write(disk, 'data', 0)
    [{ secrets: {} }, { parameters: { pool: 'fast' } }].each do |mistake|
      replaced = declare(parameters: place.merge(pool: 'fast'), replace: true, force: true, **mistake)
      expect(tautline_apply(replaced)).to exit_with(4, 'the old volume stays')
    end
    expect([File.read(disk, 4), trials]).to eq(['data', []])
  end

  it 'keeps a volume whose image or ID another volume offers' do
    tautline_apply(declare)
    removal = { type => { name => { ensure: 'absent' } } }
    by_name = static(external_id: live.dig('Context', 'imageName'))[registration].transform_keys { "#{name}-2" }
    expect(tautline_apply(removal.merge(registration => by_name))).to fail_with('its image is')
    expect_refusal(removal, "its image is offered by the volume '#{name}-2'")
    nomad.await_plugin
    nomad.delete("volume/csi/#{name}-2")
    nomad.put("volume/csi/#{name}-2", Volumes: [volume_body(ID: "#{name}-2", ExternalID: live['ExternalID'])])
    expect_refusal(removal, 'has the same storage')
    expect(tautline_apply(removal.merge(registration => { "#{name}-2" => { ensure: 'absent' } }))).to exit_with(2)
  end

  it 'goes on changing a volume that was rounded up beyond its maximum' do
    sized = ->(size, **more) { declare(capacity_min: size, capacity_max: size, **more) }
    tautline_apply(sized.call('1.5GiB'))
    expect(tautline_apply(sized.call('1.5GiB', capabilities: [NomadLab::READER]))).to exit_with(2)
    expect_no_change(sized.call('1.75GiB', capabilities: [NomadLab::READER]))
    expect(tautline_apply(sized.call('2.5GiB'))).to exit_with(2)
    expect(File.size(disk)).to eq(3 << 30)
  end

  describe 'a static image' do
    include_context 'with Ceph'

    let(:place) { { clusterID: 'main', pool: 'rbd' } }
    let(:secrets) { { userID: 'admin', userKey: ceph.admin_key } }

    def image(**attributes)
      { ceph_rbd_image: { "rbd/#{name}" => attributes } }
    end

    it 'comes before its registration, stays while that is declared, and is what grows' do
      expect(tautline_apply(static.merge(image)).json)
        .to include(include('type' => registration, 'error' => include('kind' => 'skipped')))
      expect(tautline_apply(static(capacity_min: '1MiB').merge(image(size: '1Mi')))).to exit_with(2)
      expect_refusal(static.merge(image(ensure: 'absent')), 'named by the declaration')

      grown = static(capacity_min: '2MiB')
      expect_refusal(grown, "can't resize a static volume")
      expect_refusal(grown.merge(image), 'more than the size of the image')
      expect(tautline_apply(grown.merge(image(size: '2Mi')))).to exit_with(2)
      expect_no_change(grown.merge(image(size: '2Mi')))
    end
  end
end
