# frozen_string_literal: true

RSpec.describe 'ceph_rbd_snapshot' do
  include_context 'with Ceph'

  let(:snapshot) { "#{image}@nightly" }

  before { ceph.import(image, data) }

  def existing
    ceph.query('snap', 'ls', image).map { |entry| "#{image}@#{entry['name']}" }
  end

  it_behaves_like 'a managed resource' do
    let(:resources) { snapshots(snapshot, protected: true) }
    let(:removals) { snapshots(snapshot, ensure: 'absent', force: true) }

    def drift
      ceph.rbd('snap', 'unprotect', snapshot)
    end
  end

  it 'holds the data of its moment, and is not taken again' do
    expect_change(snapshots(snapshot))
    ceph.rbd('bench', '--io-type=write', '--io-total=64K', image)
    expect_no_change(snapshots(snapshot, protected: false))
    expect(ceph.export(image)).not_to eq(data)
    expect(ceph.export(snapshot)).to eq(data)
  end

  it 'follows an image of the same run' do
    expect_change(snapshots("#{pool}/new@-v", protected: true).merge(images("#{pool}/new", size: '1Mi')))
    expect(ceph.query('snap', 'ls', "#{pool}/new")).to match([include('name' => '-v', 'protected' => 'true')])
  end

  it 'needs its image, and layering to be protected' do
    expect_refusal(snapshots("#{pool}/none@s"), "the image #{pool}/none doesn't exist")
    expect_no_change(snapshots("#{pool}/none@s", ensure: 'absent'))
    expect_refusal(snapshots('nowhere/none@s', ensure: 'absent'), "the pool 'nowhere' doesn't exist")
    ceph.rbd('create', '--size=1M', '--image-feature=exclusive-lock', "#{pool}/plain")
    expect_refusal(snapshots("#{pool}/plain@s", protected: true), 'lacks the feature layering')
  end

  [1, 2].each do |format|
    it "is not removed, even with force, while it has a clone of format #{format}, in the trash or not" do
      removal = snapshots(snapshot, ensure: 'absent', force: true)
      expect_change(snapshots(snapshot, protected: format == 1))
      ceph.rbd('clone', "--rbd-default-clone-format=#{format}", snapshot, "#{pool}/copy")
      expect_refusal(removal, "it has the clone #{pool}/copy")
      expect_refusal(snapshots(snapshot, protected: false), 'refusing to unprotect') if format == 1

      both = removal.merge(images("#{pool}/copy", ensure: 'absent'))
      expect([tautline_apply(both, '--noop'), tautline_apply(both)])
        .to all(exit_with(4, "it has the clone #{pool}/copy"))
      expect(tautline_apply(images("#{pool}/copy", ensure: 'absent'))).to exit_with(2)
      expect_refusal(removal, 'in the trash, with ID')
      ceph.rbd('trash', 'rm', '--force', "#{pool}/#{trash.first['id']}")
      expect_change(removal)
    end
  end

  it 'is removed from a cluster that is full' do
    ceph.rbd('snap', 'create', snapshot)
    ceph.script(%w[nearfull backfillfull full].map { |level| ['osd', "set-#{level}-ratio", '0.0001'] })
    Lab.await('the OSD to be full') { ceph.ceph('osd', 'dump').match?(/^osd\.0 .*\bfull\b/) }
    expect(tautline_apply(snapshots(snapshot, ensure: 'absent'), '--request-timeout=30')).to exit_with(2)
  ensure
    ceph.script(%w[full backfillfull nearfull].map { |level| ['osd', "set-#{level}-ratio", '0.95'] })
  end

  it 'is not removed from under a clone that the same run makes' do
    ceph.rbd('snap', 'create', snapshot)
    both = snapshots(snapshot, ensure: 'absent').merge(images("#{pool}/copy", clone_of: snapshot))
    expect([tautline_apply(both, '--noop'), tautline_apply(both)]).to all(exit_with(6, 'it has the clone'))
    expect(existing).to eq([snapshot])
  end

  it 'reads many with three calls, lists them all, and is never purged' do
    declared = { ceph_rbd_snapshot: (1..6).to_h { |number| ["#{image}@s#{number}", { protected: number.even? }] } }
    expect(tautline_apply(declared)).to exit_with(2)
    expect(calls { expect(tautline_apply(declared)).to exit_with(0) }.size).to eq(3)
    expect(tautline('get', 'ceph_rbd_snapshot').json.map { |state| state['name'] }).to match_array(existing)
    expect(puppet_apply("resources { 'ceph_rbd_snapshot': purge => true }")).to exit_with(4, 'purge is refused')
    expect(existing.size).to eq(6)
  end
end
