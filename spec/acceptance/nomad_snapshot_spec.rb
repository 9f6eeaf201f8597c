# frozen_string_literal: true

RSpec.describe 'the task tautline::nomad_snapshot' do
  include Tasks
  include_context 'with a Nomad CSI volume'

  let(:type) { 'nomad_csi_volume' }

  before do
    tautline_apply(declare(capacity_min: '1MiB'))
    File.write(nomad.disk(name), 'Monday', 0)
  end

  def act(action, **parameters)
    task('nomad_snapshot', action: action, volume: name, **parameters)
  end

  def snapshot(label = 'nightly', **parameters)
    act('create', name: "#{name}-#{label}", **parameters)
  end

  def listed(**parameters)
    act('list', **parameters)['snapshots'].map { |it| it['id'] }
  end

  it 'takes a snapshot once, which snapshot_id restores, and deletes it' do
    environment['NOMAD_TOKEN'] = nomad.token_with(documented_policy)
    preview = { 'changed' => true, 'noop' => true, 'warnings' => [/only a real run can tell/] }
    expect(writes { expect(snapshot(_noop: true)).to include(preview) }).to be_empty
    taken = snapshot
    expect(taken).to include('changed' => true, 'snapshot' => include('external_volume_id' => name, 'ready' => true))
    File.write(nomad.disk(name), 'Friday', 0)
    expect(snapshot).to match(taken.merge('changed' => false, 'warnings' => [/no snapshot was taken/]))
    id = taken.dig('snapshot', 'id')
    # Recent enough for a retry, but older than the volume.
    FileUtils.touch(nomad.disk("snapshots/#{id}/#{name}"), mtime: Time.at((live['CreateTime'] / 1e9) - 2))
    expect(snapshot).to error('refused', 'no snapshot was taken')
    # A volume that someone else made has no age.
    nomad.delete("volume/csi/#{name}")
    register
    FileUtils.touch(nomad.disk("snapshots/#{id}/#{name}"), mtime: Time.now - 3600)
    expect(snapshot).to error('refused', "no snapshot was taken: the name '#{name}-nightly' is that of #{id}")

    restored = manifest(declare({ snapshot_id: id, capacity_min: '1MiB' }, "#{name}-restored"))
    expect(puppet_apply(restored)).to exit_with(2)
    expect(File.read(nomad.disk("#{name}-restored"), 6)).to eq('Monday')

    expect(writes { expect(act('delete', snapshot_id: id, _noop: true)).to include('changed' => true) }).to be_empty
    expect(Array.new(2) { act('delete', snapshot_id: id)['changed'] }).to eq([true, false])
    expect(File).not_to exist(nomad.disk("snapshots/#{id}"))
    expect(puppet_apply(restored)).to be_quiet
  end

  it "lists every page, and keeps to the volume's own" do
    other = "#{name}-other"
    tautline_apply(declare({ capacity_min: '1MiB' }, other))
    ours = %w[a b c].map { |label| snapshot(label).dig('snapshot', 'id') }
    theirs = snapshot('d', volume: "default/#{other}").dig('snapshot', 'id')
    expect(listed).to match_array(ours)
    expect(listed(volume: nil, plugin_id: 'lab')).to include(theirs, *ours)
    expect(act('delete', snapshot_id: theirs)).to error('refused', 'snapshot of other storage')
    expect(snapshot('d')).to error('rejected', 'Choose another name')
  end

  it 'waits until a snapshot is ready' do
    expect(snapshot('a', parameters: { seconds: '600' },
                         timeout: 0)).to include('snapshot' => include('ready' => false))
    expect(snapshot('a', timeout: 1)).to error('timeout', "isn't ready")
    expect(snapshot('b', parameters: { seconds: '1' })).to include('snapshot' => include('ready' => true))
  end

  it 'hands secrets to the plugin, and never shows them' do
    id = snapshot(secrets: { key: 'marker-one' }).dig('snapshot', 'id')
    expect(nomad.secrets_seen(name)).to eq('key' => 'marker-one')
    expect(act('delete', snapshot_id: id, secrets: { key: 'a,b' })).to error('invalid', 'secrets.key')
    proxy_nomad { |request| :reset_after if request.write? }
    expect(act('delete', snapshot_id: id, secrets: { key: 'marker-two' })).to include('changed' => true)
    expect(nomad.secrets_seen(id)).to eq('key' => 'marker-two')
    proxy_nomad { |request| [500, {}, 'bad key marker-three'] if request.write? }
    expect(snapshot(secrets: { key: 'marker-three' })).to error('uncertain', 'bad key [redacted]')
  end

  it 'says what a call lacks' do
    expect(act('create')).to error('invalid', 'name: is needed')
    expect(act('list', snapshot_id: 'x')).to error('invalid', "snapshot_id: doesn't go with")
    expect(act('list', volume: nil)).to error('invalid', 'volume or plugin_id')
    expect(snapshot(volume: 'typo', _noop: true)).to error('refused', "no CSI volume 'typo'")
    expect(act('list', volume: nil, plugin_id: 'typo')).to error('refused', "no CSI plugin 'typo'")
  end
end
