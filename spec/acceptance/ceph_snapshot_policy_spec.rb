# frozen_string_literal: true

RSpec.describe 'ceph_rbd_snapshot_policy' do
  include_context 'with Ceph'

  let(:start) { Time.now.utc }

  before { ceph.import(image, data) }

  def policies(title = image, **attributes)
    { ceph_rbd_snapshot_policy: { title => attributes } }
  end

  # The name of the policy's snapshot of so many days ago.
  def aged(days)
    (start - (days * 86_400)).strftime('tautline-auto-%Y%m%dT%H%M%SZ')
  end

  def take(*names, of: image)
    names.each { |name| ceph.rbd('snap', 'create', "#{of}@#{name}") }
  end

  def taken(of = image)
    ceph.query('snap', 'ls', '--all', of).map { |entry| entry['name'] }
  end

  def a_new_one
    a_string_matching(/\Atautline-auto-/).and(be_between(aged(0.1), aged(-0.1)))
  end

  def records
    ceph.rados('--pool', pool, 'listomapkeys', 'tautline.index').lines(chomp: true).grep(/\Apolicy /)
  rescue RuntimeError => e
    e.message.include?('No such file') ? [] : raise
  end

  def findings(*files)
    tautline('check', *files).json.select { |it| it['subject'].include?(pool) && it['code'] != 'orphan-image' }
                             .map { |it| it.values_at('code', 'subject').join(' ') }
  end

  it_behaves_like 'a managed resource' do
    let(:resources) { policies(every: '24h', keep: { 'daily' => 7, 'weekly' => 0 }) }
    # A snapshot that is due is no drift.
    let(:repairs_drift) { false }

    after { expect(taken).to match([a_new_one]) }

    def existing
      records.map { |key| "#{pool}/#{JSON.parse(key.delete_prefix('policy '))['image']}" }
    end

    def drift
      ceph.rbd('snap', 'purge', image)
    end
  end

  it 'lists what a lower keep gives up, and removes only its own snapshots that nothing needs' do
    others = ['mine', "#{aged(50)}-copy", aged(50).sub('auto', 'undo')]
    needed = [aged(49), aged(48), aged(47), aged(-900)]
    take(*others, *needed, aged(42), aged(41), aged(40))
    ceph.rbd('snap', 'protect', "#{image}@#{aged(49)}")
    ceph.rbd('clone', '--rbd-default-clone-format=2', "#{image}@#{aged(48)}", "#{pool}/copy")
    ceph.rbd('trash', 'mv', "#{pool}/copy")
    declared = snapshots("#{image}@#{aged(47)}")
    expect(tautline_apply(policies(every: '1d').merge(declared))).to exit_with(2, aged(-900), 'Check the clocks')
    expect(taken).to match([*others, *needed, aged(42), aged(41), aged(40), a_new_one])

    lower = policies(every: '1d', keep: 2).merge(declared)
    steps = [42, 41].map { |days| "remove the snapshot #{aged(days)}" }
    expect(puppet_apply(manifest(lower), '--noop')).to exit_with(0, *steps)
    expect(expect_change(lower).json.flat_map { |report| report['steps'] }.compact).to eq(steps)
    expect(taken).to match([*others, *needed, aged(40), a_new_one])

    shown = tautline('get', 'ceph_rbd_snapshot').json.to_h { |state| [state['name'], state] }
    expect(shown["#{image}@#{aged(40)}"]).to include('taken_at' => (start - (40 * 86_400)).iso8601, 'size' => '1Mi')
    expect(Time.iso8601(shown["#{image}@mine"]['taken_at'])).to be_within(600).of(start)
  end

  it 'removes nothing without a new snapshot, or during a rollback or a migration' do
    take(aged(3), aged(2))
    intercept('[[ $call != *"snap create"* ]] || exit 28')
    run = tautline_apply(policies(every: '1d', keep: 1))
    expect(run).to exit_with(6, 'rbd snap create')
    expect(run.json.first['changes'].map { |change| change['path'] }).to eq(%w[ensure every keep])

    intercept('[[ $call != *"snap rollback"* ]] || { kill -9 $PPID; exit; }')
    tautline('rollback', "#{image}@#{aged(3)}")
    intercept('')
    expect_refusal(policies(every: '1d', keep: 1), "hasn't finished")
    expect(tautline('rollback', "#{image}@#{aged(3)}")).to exit_with(0)

    moved = "#{pool}/moved"
    ceph.rbd('migration', 'prepare', image, moved)
    expect(tautline_apply(policies(every: '1d', keep: 1))).to exit_with(4, "the image #{image} doesn't exist")
    expect(tautline_apply(policies(moved, every: '1d', keep: 1))).to exit_with(2, 'it is being migrated')
    expect_refusal(snapshots("#{moved}@#{aged(3)}", ensure: 'absent', force: true), 'is being migrated')
    %w[execute commit].each { |step| ceph.rbd('migration', step, moved) }
    expect(taken(moved).grep_v(/-(undo|partial)-/)).to match([aged(3), aged(2), a_new_one])
    expect(ceph.export("#{moved}@#{aged(3)}")).to eq(data)
  end

  it 'comes before a clone of the newest snapshot, spares one that a clone names, and outlives a failing clone' do
    take(aged(3))
    clones = { "#{pool}/new" => { clone_of: image },
               "#{pool}/old" => { clone_of: "#{image}@#{aged(3)}", flatten: true },
               "#{pool}/bad" => { clone_of: "#{image}@typo" } }
    all = policies(every: '1d', keep: 1).merge(ceph_rbd_image: clones)
    expect(puppet_apply(manifest(all))).to exit_with(6, "#{image}@typo doesn't exist")
    expect([info("#{pool}/new").dig('parent', 'snapshot'), taken]).to match([a_new_one, [aged(3), a_new_one]])
  end

  it 'goes on after a kill at each step, and each snapshot keeps its data' do
    take(aged(3), aged(1.5))
    expect(tautline_apply(policies(every: '1w', keep: 9))).to exit_with(2)
    ceph.write(image, later = data.reverse)
    declared = policies(every: '1d', keep: 2)
    %w[setomapval rmomapkey create rm].each do |write|
      kill_after(write, declared)
      expect(ceph.export("#{image}@#{aged(1.5)}") == data).to be(true)
    end
    expect_no_change(declared)
    expect(names = taken).to match([aged(1.5), a_new_one])
    expect(ceph.export("#{image}@#{names.last}") == later).to be(true)
    expect(records).to match([include('"every":"1d","keep":2')])

    expect(tautline_apply(policies(every: '1d'))).to exit_with(2)
    expect(records).to match([include('"keep":null')])
  end

  it "takes one snapshot between two nodes, and force to remove what it has found on another owner's image" do
    take(aged(3))
    tautline_apply(images(owner: 'a'))
    intercept('[[ $call != *"snap create"* ]] || sleep 1.1')
    declared = policies(every: '1h', keep: 1, owner: 'b')
    runs = Array.new(2) { Thread.new { tautline_apply(declared) } }.map(&:value)
    expect([runs.map(&:status).sort, before = taken]).to match([[0, 2], [aged(3), a_new_one]])

    # It is verified, though the next falls due meanwhile.
    often = { every: '1s', keep: 1, owner: 'b' }
    expect(tautline_apply(policies(**often))).to exit_with(2, 'from before this policy stay', "the owner 'a'")
    expect(taken).to match([aged(3), be > before.last])
    intercept('')
    expect(tautline_apply(policies(**often, force: true))).to exit_with(2)
    expect(taken).to match([a_new_one])
  end

  it "is shared by owners that agree, and a purge ends only one's own" do
    as = ->(owner, **attributes) { policies(every: '1d', keep: 7, owner: owner, **attributes) }
    expect([tautline_apply(as['a']), tautline_apply(as['b'])]).to all(exit_with(2))
    expect_refusal(as['b', keep: 1], "also declared by the owner 'a'", 'the same every and keep')
    expect(tautline_apply(as['b', ensure: 'absent'])).to exit_with(4, "also declared by the owner 'a'")
    purge = "resources { ['ceph_rbd_snapshot_policy', 'ceph_rbd_snapshot']: purge => true }"
    expect(puppet_apply(purge, env: { 'TAUTLINE_OWNER' => 'a' })).to exit_with(2)
    expect(records).to match([include('"owner":"b"')])
    expect(puppet_apply(purge, env: { 'TAUTLINE_OWNER' => 'b' })).to exit_with(2, 'removed')
    expect([records, taken]).to match([[], [a_new_one]])
  end

  it 'follows its image, costs three calls along with many others, and goes to the trash with it' do
    titles = (1..5).map { |number| "#{pool}/db#{number}" }
    all = { ceph_rbd_snapshot_policy: titles.to_h { |it| [it, { every: '1d', keep: 3, owner: 'a' }] },
            ceph_rbd_image: titles.to_h { |it| [it, { size: '1Mi', owner: 'a' }] } }
    expect(writes { expect(tautline_apply(all, '--noop')).to exit_with(2, 'take the snapshot') }).to be_empty
    expect(tautline_apply(all)).to exit_with(2)
    [all, all.slice(:ceph_rbd_snapshot_policy)].each do |resources|
      expect(calls { expect(tautline_apply(resources)).to exit_with(0) }.size).to eq(3)
    end
    expect(tautline('get', 'ceph_rbd_snapshot_policy').json)
      .to eq(titles.map { |it| { 'name' => it, 'ensure' => 'present', 'every' => '1d', 'keep' => 3 } })

    removal = images(titles.first, ensure: 'absent', owner: 'a')
    expect(tautline_apply(removal.merge(policies(titles.first, keep: 3)))).to exit_with(4, 'declared present')
    expect(tautline_apply(removal)).to exit_with(2)
    expect_change(images(titles.first, restore: true, owner: 'a').merge(policies(titles.first, every: '1d', keep: 3)))
    expect(taken(titles.first)).to match([a_new_one])
  end

  it 'is no drift to check while it is only due, and then overdue until the guide is followed' do
    file = write_file('policy.json', policies(every: '1d', keep: 1).to_json)
    overdue = "snapshot-overdue image #{image}"
    take(aged(2))
    expect(findings(file)).to eq([overdue, "drift ceph_rbd_snapshot_policy[#{image}]"])
    expect(tautline('apply', file)).to exit_with(0)
    ceph.rbd('snap', 'rename', "#{image}@#{taken.last}", "#{image}@#{aged(1.01)}")
    expect(findings(file)).to be_empty
    ceph.rbd('snap', 'rename', "#{image}@#{aged(1.01)}", "#{image}@#{aged(1.2)}")
    expect([findings, findings(file)]).to all(eq([overdue]))

    guide = Page.new('docs/snapshots.md', 'kube' => pool)
    expect(puppet_apply(guide.block('puppet'))).to exit_with(2)
    expect(tautline(*guide.arguments('tautline')).json.map { |it| it['name'][/\A#{image}@(.*)/, 1] }.compact)
      .to contain_exactly(aged(1.2), a_new_one, 'before-upgrade')
  end

  it 'refuses what it could not carry out, before any write' do
    { { keep: 3 } => 'every', { every: '1M' } => 'is not a period', { every: '1d', keep: 0 } => 'keep',
      { every: '1d', keep: { daily: 0 } } => 'would keep no snapshot',
      { every: '1d', keep: { yearly: 1 } } => 'yearly' }.each do |attributes, message|
      expect(writes { expect(tautline_apply(policies(**attributes))).to exit_with(4, message) }).to be_empty
    end
  end
end
