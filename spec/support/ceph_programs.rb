# frozen_string_literal: true

# Gives each example a pool of its own, and puts a recorder in front of the real programs.
RSpec.shared_context 'with Ceph' do
  let(:ceph) { Ceph.instance }
  let(:pool) { unique('pool') }
  let(:image) { "#{pool}/db" }
  let(:data) { SecureRandom.bytes(1 << 20) }

  before do
    ceph.create_pool(pool)
    intercept('')
    %w[rbd rados ceph].each do |program|
      write_file("bin/#{program}", <<~SH, mode: 0o755)
        #!/bin/bash
        real() { #{Ceph::PROGRAMS.shellescape}/#{program} "$@"; }
        echo "#{program} ${*@Q}" >>#{home.shellescape}/calls
        call="#{program} $*"
        . #{home.shellescape}/interception
        # The wrapper is a shell script too, so this shell runs it.
        BASH_ARGV0=#{Ceph::PROGRAMS.shellescape}/#{program}
        . "$0"
      SH
    end
    environment.merge!('CEPH_CONF' => ceph.file('ceph.conf'), 'PATH' => "#{home}/bin:#{environment['PATH']}")
  end

  after { ceph.delete_pool(pool) }

  # Shell code to run before each call. It has the call's words in $call, and the program as `real`.
  def intercept(script)
    write_file('interception', script)
  end

  # Kills each run of the block once it has made a call with these words, a regular expression. Locks don't count.
  def killing_after(words)
    intercept(<<~SH)
      words=#{" (#{words}) ".shellescape}
      if [[ "$call " =~ $words && $call != *tautline.lock* ]]; then real "$@"; kill -9 $PPID; exit; fi
    SH
    yield.tap { intercept('') }
  end

  # Applies the resources in such a run.
  def kill_after(words, resources)
    expect(killing_after(words) { tautline_apply(resources) }.status).to be_nil
  end

  # The calls that were made during the block, without their options and quotes.
  def calls(&block)
    command_lines(&block).map { |line| line.gsub(/ '--[^']*'/, '').delete("'") }
  end

  def command_lines
    log = write_file('calls', '')
    yield
    File.readlines(log, chomp: true)
  end

  # A lock is no write, as it leaves nothing but an empty object. Nor is a watch on one that doesn't exist.
  def writes(&block)
    calls(&block).grep_v(/\Arbd (info|du|diff|status|children|(\S+ )?ls|image-meta (list|get)|mirror pool info)\b/)
                 .grep_v(/\Aceph (auth (get|ls)|mon dump|mgr stat|df|tell \S+ (sessions|config get))\b/)
                 .grep_v(/\Aceph osd (pool ls|crush dump|erasure-code-profile (ls|get))\b/)
                 .grep_v(/\Arados (ls|get|getomapval|listomapkeys|listwatchers|\S+ tautline\.lock|watch \S+\.none)\b/)
  end

  # What a run says of a wrong key. Ceph 20's programs sometimes wait for their timeout instead.
  def wrong_key(user)
    denial = ['"kind": "denied"', "client.#{user} can't sign in"]
    ceph.key_types == ['aes'] ? denial : [Regexp.union(denial.last, 'A wrong one can look the same')]
  end

  def images(title = image, **attributes)
    { ceph_rbd_image: { title => attributes } }
  end

  def snapshots(title, **attributes)
    { ceph_rbd_snapshot: { title => attributes } }
  end

  def info(title = image)
    ceph.query('info', '--', title)
  end

  def trash(place = pool)
    ceph.query('trash', 'ls', '--long', place)
  end

  # Expects the same refusal under noop and for real, with no write.
  def expect_refusal(resources, *fragments)
    made = writes do
      expect([tautline_apply(resources, '--noop'), tautline_apply(resources)]).to all(exit_with(4, *fragments))
    end
    expect(made).to be_empty
  end

  # Expects noop to plan what the run then does, and a second run to do nothing. Returns the run.
  def expect_change(resources, *fragments)
    preview = nil
    expect(writes { preview = tautline_apply(resources, '--noop') }).to be_empty
    run = tautline_apply(resources)
    expect([preview, run]).to all(exit_with(2, *fragments))
    expect(plan_of(preview)).to eq(plan_of(run))
    expect_no_change(resources)
    run
  end

  def plan_of(run)
    run.json.map { |report| report.except('noop') }
  end

  def expect_no_change(resources)
    expect(writes { expect(tautline_apply(resources)).to exit_with(0) }).to be_empty
  end
end
