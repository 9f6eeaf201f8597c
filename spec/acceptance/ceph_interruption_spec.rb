# frozen_string_literal: true

RSpec.describe 'a write to Ceph that is cut short' do
  include_context 'with Ceph'

  # Runs the shell code once the nth write has been made.
  def after_write(number, code)
    write_file('count', '')
    intercept(<<~SH)
      if [[ $call != rados* && $call =~ \\ (create|clone|set|remove|resize|rename|mv|restore|enable|disable|rm|protect|add|caps|import)\\  ]]; then
        echo >>#{home}/count
        if [ "$(wc -l <#{home}/count)" = #{number} ]; then real "$@"; #{code}; fi
      fi
    SH
  end

  # Kills the executable after each write in turn, and yields once the next run has finished the job.
  def kill_at_each_step(prepare = proc {})
    (1..).each do |step|
      name = "#{pool}/ns#{step}/db"
      prepare.call(name)
      after_write(step, 'kill -9 $PPID; exit')
      break step - 1 if tautline_apply(declared(name)).status

      intercept('')
      expect(tautline_apply(declared(name)).status).to eq(0).or eq(2)
      expect_no_change(declared(name))
      expect(ceph.query('ls', File.dirname(name))).to eq(['db'])
      yield name
    end
  end

  def create_in_namespace(name)
    ceph.rbd('namespace', 'create', File.dirname(name))
    ceph.import(name, data)
  end

  def record(name)
    JSON.parse(ceph.query('image-meta', 'list', name).fetch('tautline/record'))
  end

  context 'when it creates an image' do
    def declared(name)
      images(name, clone_of: "#{image}@s", size: '2Mi', metadata: { a: 'b' })
    end

    before do
      ceph.import(image, data)
      ceph.rbd('snap', 'create', "#{image}@s")
    end

    it 'is finished by the next run, with the mark and nothing left over' do
      steps = kill_at_each_step do |name|
        expect(record(name)).to include('created' => true, 'id' => info(name)['id'])
        expect(ceph.export(name)).to start_with(data)
        expect(trash(File.dirname(name))).to be_empty
      end
      expect(steps).to eq(6)
    end

    it 'leaves a draft that doctor names, that is not listed, and that a removal discards' do
      after_write(1, 'kill -9 $PPID; exit')
      tautline_apply(declared("#{pool}/copy"))
      intercept('')
      expect(tautline('doctor')).to exit_with(0, "#{pool}/tautline-draft.copy: it is left")
      expect(tautline('get', 'ceph_rbd_image').printed).not_to include('copy')
      expect_change(images("#{pool}/copy", ensure: 'absent'))
      expect(ceph.query('ls', pool)).to eq(['db'])
    end

    it "keeps someone else's image that took the name meanwhile, and doesn't claim it" do
      intercept("[[ $call != *rename* ]] || real cp #{image} #{pool}/new")
      expect(tautline_apply(images("#{pool}/new", size: '1Mi'))).to exit_with(2)
      expect(ceph.export("#{pool}/new")).to eq(data)
      expect(ceph.query('image-meta', 'list', "#{pool}/new")).to be_empty
      expect(ceph.query('ls', pool)).to eq(%w[db new])
    end
  end

  context 'when it replaces an image' do
    def declared(name)
      images(name, object_size: '1Mi', replace: true)
    end

    it 'is finished by the next run, with only the old image in the trash' do
      steps = kill_at_each_step(method(:create_in_namespace)) do |name|
        expect(info(name)).to include('object_size' => 1 << 20, 'size' => data.size)
        expect(trash(File.dirname(name)).size).to eq(1)
      end
      expect(steps).to eq(4)
    end

    it 'is not finished against a declaration that no longer asks for it' do
      ceph.import(image, data)
      after_write(3, 'kill -9 $PPID; exit')
      tautline_apply(declared(image))
      intercept('')
      expect_refusal(images(object_size: '1Mi'), 'refusing to create it blank')
      expect_refusal(images(object_size: '2Mi', replace: true), 'refusing to create it blank')
      expect_change(images(restore: true, replace: true))
      expect([ceph.export(image), ceph.query('ls', pool)]).to eq([data, ['db']])
    end
  end

  it 'rebuilds the object map that a killed run enabled' do
    ceph.rbd('create', '--size=8M', '--image-feature=exclusive-lock', image)
    declared = images(features: %w[exclusive-lock object-map])
    after_write(1, 'kill -9 $PPID; exit')
    tautline_apply(declared)
    intercept('')
    expect(info['flags']).to include('object map invalid')
    expect_change(declared, 'rebuilt')
    expect(info['flags']).to be_empty
  end

  context 'when it passes its deadline' do
    let(:options) { ['--request-timeout', '12'] }

    it 'is looked up, and counts if it landed' do
      ceph.import(image, data)
      after_write(1, 'exec sleep 60')
      made = writes { expect(tautline_apply(images(size: '2Mi'), *options)).to exit_with(2) }
      expect(made).to eq(["rbd resize #{image}"])
    end

    it 'is uncertain otherwise, and is not repeated' do
      intercept('[[ $call != *"auth add"* ]] || exec sleep 60')
      run = nil
      made = writes { run = tautline_apply({ ceph_client: { unique => { timeout: 1 } } }, *options) }
      expect(run).to exit_with(4, '"kind": "uncertain"', 'no answer within 12 s')
      expect(made.size).to eq(1)
    end
  end

  it 'leaves no draft of an image that Ceph turns down' do
    expect(tautline_apply(images(size: '1Mi', metadata: { conf_nothing: '1' }))).to exit_with(4)
    expect(ceph.query('ls', pool)).to be_empty
  end

  it 'reports the changes that were made before one failed' do
    ceph.import(image, data)
    run = tautline_apply(images(size: '2Mi', metadata: { conf_rbd_cache: 'perhaps' }))
    expect(run).to exit_with(6, 'rbd image-meta set')
    expect(run.json.first['changes'].map { |change| change['path'] }).to eq(['size'])
  end
end
