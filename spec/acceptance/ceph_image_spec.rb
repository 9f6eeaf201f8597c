# frozen_string_literal: true

RSpec.describe 'ceph_rbd_image' do
  include_context 'with Ceph'

  def metadata(title = image)
    ceph.query('image-meta', 'list', '--', title).except('tautline/record')
  end

  it_behaves_like 'a managed resource', puppet8: true do
    let(:resources) do
      attributes = { size: '8Mi', features: %w[layering exclusive-lock], object_size: '1Mi',
                     metadata: { tier: 'gold' } }
      { ceph_rbd_image: { image => attributes, "#{pool}/tenant/db" => attributes } }
    end

    def drift
      ceph.rbd('image-meta', 'set', image, 'tier', 'tin')
      ceph.rbd('feature', 'disable', "#{pool}/tenant/db", 'exclusive-lock')
    end

    def existing
      places = [pool] + ceph.query('namespace', 'ls', pool).map { |namespace| "#{pool}/#{namespace['name']}" }
      places.flat_map { |place| ceph.query('ls', place).map { |name| "#{place}/#{name}" } }
    end
  end

  describe 'its size' do
    it 'is read as Kubernetes spells it, and a bare number as bytes' do
      sizes = { '10Mi' => 10 << 20, '10M' => 10_000_000, '1.5Gi' => 3 << 29, 3_000_000 => 3_000_000 }
      expect_change({ ceph_rbd_image: sizes.keys.to_h { |size| ["#{pool}/#{size}", { size: size }] } })
      expect(sizes.keys.map { |size| info("#{pool}/#{size}")['size'] }).to eq(sizes.values)
      expect_no_change(images("#{pool}/10Mi", size: '10240Ki'))
      expect(tautline_apply(images(size: 1024))).to exit_with(2, 'a size of only 1024 bytes')
    end

    it 'grows while it is in use, and keeps its data' do
      ceph.import(image, data)
      ceph.watching(image) { expect_change(images(size: '2Mi'), '"from": "1Mi"', '"to": "2Mi"') }
      expect(ceph.export(image)).to eq(data + ("\0" * data.size).b)
    end

    it 'never shrinks' do
      ceph.import(image, data)
      expect_refusal(images(size: '512Ki', force: true, replace: true), 'refusing to shrink it from 1Mi to 512Ki')
    end

    it 'is needed at creation' do
      expect_refusal(images, 'size: is needed to create')
    end
  end

  describe 'its features' do
    it 'changes those that can change, with a valid object map' do
      expect_change(images(size: '8Mi', features: %w[layering deep-flatten]))
      expect_change(images(features: %w[journaling object-map exclusive-lock layering]))
      expect(info).to include('flags' => [], 'features' => %w[layering exclusive-lock object-map fast-diff journaling])
      expect_change(images(features: ['layering']))
      expect(info['features']).to eq(['layering'])
    end

    it 'takes none at all' do
      expect_change(images(size: '8Mi', features: []))
      expect(info['features']).to eq([])
      expect_refusal(images(features: ['layering']), "can't change features", 'replace => true')
      expect_refusal(images(features: ['deep-flatten']), "can't change features")
    end

    it 'takes force to drop the exclusive lock of an open image' do
      ceph.import(image, data)
      ceph.watching(image) { expect_refusal(images(features: ['layering']), 'lose its exclusive lock', 'watcher') }
    end

    it "doesn't count those that Ceph adds by itself" do
      expect_change(images(size: '8Mi', features: ['layering'], data_pool: 'rbd'))
      ceph.rbd('snap', 'create', "#{image}@s")
      ceph.rbd('clone', '--rbd-default-clone-format=2', "#{image}@s", "#{pool}/copy")
      expect(info).to include('features' => %w[layering data-pool operations], 'data_pool' => 'rbd')
      expect_no_change(images(features: ['layering']))
    end

    it 'takes force to add journaling to an image in use' do
      ceph.rbd('create', '--size=8M', '--image-feature=exclusive-lock', image)
      ceph.watching(image) do
        expect_refusal(images(features: %w[exclusive-lock journaling]), "can't map it with journaling", 'force')
      end
    end
  end

  it 'removes the metadata that was dropped, and leaves what others added' do
    expect_change(images(size: '8Mi', metadata: { a: '1', b: '2' }))
    ceph.rbd('image-meta', 'set', image, 'theirs', '3')
    expect_no_change(images)
    expect_change(images(metadata: { b: '4', c: '5' }))
    expect(metadata).to eq('b' => '4', 'c' => '5', 'theirs' => '3')
    expect_change(images(metadata: { theirs: '' }))
    expect(metadata).to eq({})

    expect_change(images(metadata: { a: '1' }))
    ceph.rbd('image-meta', 'set', image, 'a', 'now theirs')
    expect_no_change(images(metadata: {}))
  end

  it 'lists the others beside one whose metadata rbd prints wrongly' do
    %w[db odd].each { |name| ceph.rbd('create', '--size=1M', "#{pool}/#{name}") }
    ceph.rbd('image-meta', 'set', "#{pool}/odd", 'a"b', 'c')
    expect(tautline('get', 'ceph_rbd_image')).to exit_with(0, %("name": "#{image}"), "#{pool}/odd: its output")
  end

  describe 'as a clone' do
    let(:copy) { "#{pool}/tenant/copy" }

    before { ceph.import(image, data) }

    [true, false].each do |protect|
      it "starts with the data of a#{'n un' unless protect}#{' ' if protect}protected snapshot of the same run" do
        expect_change(images(copy, clone_of: "#{image}@s",
                                   size: '2Mi').merge(snapshots("#{image}@s", protected: protect)))
        expect(ceph.export(copy)).to eq(data + ("\0" * data.size).b)
      end
    end

    it 'stays in sync once it is flattened' do
      ceph.rbd('snap', 'create', "#{image}@s")
      expect_change(images(copy, clone_of: "#{image}@s"))
      ceph.rbd('flatten', copy)
      expect_no_change(images(copy, clone_of: "#{image}@s"))
      expect_refusal(images(copy, clone_of: "#{image}@other"), "can't change clone_of")
    end

    it 'stays in sync once it is flattened, though it was cloned by hand' do
      ceph.rbd('snap', 'create', "#{image}@s")
      ceph.rbd('clone', '--rbd-default-clone-format=2', "#{image}@s", "#{pool}/copy")
      expect_refusal(images("#{pool}/copy", clone_of: "#{image}@other"), "can't change clone_of")
      ceph.rbd('flatten', "#{pool}/copy")
      expect_no_change(images("#{pool}/copy", clone_of: "#{image}@s", replace: true))
      expect(tautline_apply(images("#{pool}/copy", clone_of: "#{image}@s"))).to exit_with(0, 'passes for a flattened')
    end

    it 'needs its snapshot, and room for all of it' do
      expect_refusal(images(copy, clone_of: "#{image}@s"), "the snapshot #{image}@s doesn't exist")
      ceph.rbd('snap', 'create', "#{image}@s")
      expect_refusal(images(copy, clone_of: "#{image}@s", size: '4Ki'), "would cut off its parent's 1Mi")
    end
  end

  describe 'names' do
    it 'reach Ceph as they are, whatever they look like' do
      names = ['-v', '--help', '--pool=rbd', 'a b', "é'\"$(x)", '--']
      values = names.to_h { |name| [name.delete('"'), name] }
      expect_change({ ceph_rbd_image: names.to_h { |name| ["#{pool}/-n/#{name}", { size: '1Mi', metadata: values }] } })
      expect(ceph.query('ls', "--pool=#{pool}", '--namespace=-n')).to match_array(names)
      expect(metadata("#{pool}/-n/-v")).to eq(values)
      expect(ceph.query('ls', 'rbd')).to be_empty
    end

    it 'never become another pool or a snapshot' do
      titles = ['db', "#{pool}/db@s", "#{pool}/a/rbd/db", "#{pool}/", "#{pool}/tautline-draft.db"]
      made = calls do
        titles.each { |title| expect(tautline_apply(images(title, size: '1Mi'))).to exit_with(4, 'name: ') }
        expect(tautline_apply(images(size: '1Mi', data_pool: 'rbd/x'))).to exit_with(4, 'data_pool: ')
      end
      expect(made).to be_empty
    end
  end

  it 'refuses what Ceph would bend or show, before any call' do
    secret = { '__ptype' => 'Sensitive', '__pvalue' => 'hunter2' }
    faults = { { object_size: '3Mi' } => 'power of two', { size: '10MB' } => 'is not a size',
               { features: ['object-map'] } => 'needs exclusive-lock', { features: ['layerin'] } => "mean 'layering'",
               { metadata: { 'tautline/record' => 'x' } } => "Tautline's own",
               { metadata: { 'a"b' => 'x' } } => 'has a quote',
               { metadata: { password: secret } } => "can't be Sensitive" }
    made = calls do
      faults.each { |fault, text| expect(tautline_apply(images(size: '1Mi', **fault))).to exit_with(4, text) }
    end
    expect(made).to be_empty
  end

  describe 'when it is not found' do
    it 'is absent in a missing namespace, but an error in a missing pool' do
      expect_no_change(images("#{pool}/nowhere/db", ensure: 'absent'))
      %w[present absent].product(['nowhere/db', 'nowhere/tenant/db']).each do |state, title|
        expect_refusal(images(title, ensure: state, size: '1Mi'), "the pool 'nowhere' doesn't exist")
      end
      expect_refusal(images(size: '1Mi', data_pool: 'nowhere'), "the pool 'nowhere' doesn't exist")
    end

    it 'is an error if only its header is lost, which its neighbours survive' do
      declared = (1..6).to_h { |number| ["#{pool}/db#{number}", { size: '1Mi' }] }
      expect(tautline_apply({ ceph_rbd_image: declared })).to exit_with(2)
      ceph.rados('--pool', pool, 'rm', "rbd_header.#{info("#{pool}/db1")['id']}")
      expect_refusal({ ceph_rbd_image: declared }, "#{pool}/db1 is listed, but can't be opened")
      expect(tautline_apply({ ceph_rbd_image: declared }).json.map { |report| report['outcome'] }.tally)
        .to eq('failed' => 1, 'unchanged' => 5)
      expect_refusal(images("#{pool}/db1", ensure: 'absent', force: true), "can't be opened")
      expect(tautline('get', 'ceph_rbd_image')).to exit_with(0, "#{pool}/db2", "can't be opened")
    end
  end

  it 'reads many that declare only a size with three calls' do
    declared = (1..12).to_h { |number| ["#{pool}/db#{number}", { size: '1Mi' }] }
    expect(tautline_apply({ ceph_rbd_image: declared })).to exit_with(2)
    expect(calls { expect(puppet_apply(manifest(ceph_rbd_image: declared))).to be_quiet })
      .to eq(['rbd ls', 'rbd ls', 'rados listomapkeys tautline.index'])
    expect(tautline('get', 'ceph_rbd_image', *declared.keys).json).to all(include('features', 'object_size'))
  end
end
