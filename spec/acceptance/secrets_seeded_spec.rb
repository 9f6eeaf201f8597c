# frozen_string_literal: true

# TAUTLINE_TEST_HISTORIES is how many seeds to play, and TAUTLINE_TEST_SEED the first.
RSpec.describe 'markers in secret values' do
  include_context 'with Kubernetes objects'
  include_context 'with Nomad'
  include_context 'with a fake Spot'
  include Tasks

  let(:marker) { /MARKER|TUFSS0VS/ }

  def sensitive(value)
    { __ptype: 'Sensitive', __pvalue: value }
  end

  def puppet_value(value)
    value.is_a?(Hash) && value[:__ptype] ? "Sensitive(#{super(value[:__pvalue])})" : super
  end

  def expect_hidden(text, about = nil)
    expect(text.scrub.lines.grep(marker)).to be_empty, -> { "#{about}\n#{text.scrub.lines.grep(marker).join}" }
  end

  def forget_record(plural)
    edit(plural, { metadata: { annotations: { 'tautline/sensitive' => nil } } })
  end

  describe 'in a mistyped file' do
    let(:files) do
      secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\n"
      csi = "nomad_csi_volume:\n  a:\n    plugin_id: lab\n"
      ["#{secret}stringData:\n  user: app\n  password: MARKER-1\n", "#{secret}stringData: {password: MARKER-1}\n",
       "#{secret}data: {password: TUFSS0VSLQ==}\n",
       "kubernetes_secret:\n  a:\n    string_data:\n      password: MARKER-1\n",
       "kubernetes_secret:\n  a:\n    string_data: {user: app, password: MARKER-1}\n",
       "#{csi}    secrets: {userID: app, userKey: MARKER-1}\n", "#{csi}    secrets:\n      userKey: MARKER-1\n",
       "#{csi}    mount_options:\n      mount_flags: [password=MARKER-1]\n",
       "kubernetes_rbd_volume_source:\n  a: {monitors: [ceph-a], key: MARKER-1}\n",
       "ceph_client:\n  a:\n    key: MARKER-1\n",
       "#{type}:\n  a:\n    login: {user_name: app, password: MARKER-1}\n    custom_data: MARKER-2\n",
       "#{type}:\n  a:\n    extensions:\n      - protected_settings: {script: MARKER-1}\n"]
    end
    let(:settings) do
      ["nomad: {address: '#{nomad.url}', token: MARKER-1}",
       "nomad:\n      token: MARKER-1\n      address: #{nomad.url}"]
        .map { |section| "targets:\n  default:\n    #{section}\n" }
    end

    History.seeds(1).each do |seed|
      it "stay out of every error, with seed #{seed}" do
        random = Random.new(seed)
        files.flat_map { |text| Typos.of(text).sample(3, random: random) }.each do |text|
          file = write_file('file.yaml', text)
          # No Ceph is running.
          commands = text.include?('ceph_client') ? [%w[validate]] : [%w[apply --noop], %w[compile]]
          results = commands.map { |command| tautline(*command, file) }
          expect_hidden(results.map(&:output).join, text)
        end
        settings.flat_map { |text| Typos.of(text).sample(3, random: random) }.each do |text|
          write_file('tautline.yaml', text)
          expect_hidden(tautline('get', 'nomad_node').output, text)
        end
      end
    end

    it 'are not taken for a part of their key' do
      secret = ->(rest) { "{apiVersion: v1, kind: Secret, metadata: {name: a#{rest}}" }
      ['nomad_csi_volume: {a: {secrets: {userKey:MARKER}}}', 'nomad_csi_volume: {a: {secrets: {userKey：MARKER}}}',
       *['}, stringData: {userKey:MARKER}', '}, stringData: {userKey：MARKER}', '}, userKey:MARKER',
         ', annotations: {userKey:MARKER}}'].map(&secret)].each do |text|
        result = tautline('apply', '-', stdin: text)
        expect(result.output).to include('userKey…', 'Put a colon and a space')
        expect_hidden(result.output)
      end
      ['}, MARKER', '}, data: {userKey;MARKER}'].map(&secret).product(%w[apply convert]) do |text, command|
        expect(tautline(command, '-', stdin: text)).to exit_with(1, '[redacted]')
      end
      expect(tautline('apply', '-', stdin: '{kubernetes_secret: {}, MARKER}')).to exit_with(1, 'type [redacted]')
    end
  end

  describe 'that are changed, dropped, moved into a Secret or no longer Sensitive' do
    def variable(value)
      source = value ? { value: value } : { valueFrom: { secretKeyRef: { name: name, key: 'a' } } }
      { env: [{ name: 'PASSWORD', **source }], workingDir: value }.compact
    end

    # A value of nil is one that is dropped.
    def site(value)
      entries = { kept: 'open', a: value }.compact
      job = template({ args: entries.values }, { restartPolicy: 'Never' })
      mounts = entries.values.map { |entry| { name: 'v', mountPath: entry } }
      mounting = template({ volumeMounts: mounts }, { volumes: [{ name: 'v', emptyDir: {} }] })
      whole = { apiVersion: 'v1', kind: 'ConfigMap', metadata: { name: 'whole', namespace: namespace }, data: entries }
      tags = entries.map { |key, entry| { tag_key: key, tag_value: entry } }
      { kubernetes_deployment: { title => { spec: workload(variable(value)), metadata: { annotations: entries } } },
        kubernetes_config_map: { title => { data: entries } },
        kubernetes_service_account: { title => { metadata: { labels: entries } } },
        kubernetes_job: { title => { spec: { template: job }, replace: true } },
        kubernetes_pod_template: { title => { template: mounting } },
        kubernetes_secret: { title => { string_data: entries } },
        kubernetes_object: { widget: { content: widget(entries) } },
        tautline_bundle: { name => { resources: { kubernetes_object: { a: { content: whole } } } } },
        kubernetes_rbd_volume_source: { name => { monitors: ['ceph-a'], image: name, capacity: '1Gi',
                                                  mount_options: entries.values } },
        nomad_node_state: { 'n1' => { meta: { name => value } } },
        type => { name => essentials.merge(tags: tags, description: value || '') } }
    end

    # Noop, and then the real run, by one of three routes. Returns all that they print.
    def converge(route, resources)
      if route == :task
        answers = [true, false].map { |noop| task('apply', resources: resources, _noop: noop) }
        return answers.each { |answer| expect(answer).not_to include('_error') }.to_json
      end
      run = lambda do |*flags|
        next puppet_apply(manifest(resources), '--debug', *flags) if route == :puppet

        tautline_apply(resources, '--debug', *flags)
      end
      results = [tautline('check', '-', stdin: resources.to_json), run.call('--noop'), run.call]
      expect(results.last).to exit_with(0).or exit_with(2)
      results.map(&:output).join
    end

    after do
      tautline_apply({ nomad_node_state: { 'n1' => { meta: { name => nil } } },
                       kubernetes_rbd_volume_source: { name => { ensure: 'absent' } } })
    end

    History.seeds(1).each do |seed|
      it "stay out of all output, logs and reports, with seed #{seed}" do
        random = Random.new(seed)
        define_widgets
        routes = %i[puppet command task].shuffle(random: random)
        %i[dropped changed withdrawn].shuffle(random: random).zip(routes).each_with_index do |(ending, route), round|
          secret = "MARKER-#{round}"
          expect_hidden(converge(:task, site(sensitive(secret))))
          # As an earlier release leaves them.
          %i[deployments configmaps jobs widgets].sample(2, random: random).each { |plural| forget_record(plural) }
          expect_hidden(converge(:task, site(secret)), 'unwrapped') if ending == :withdrawn
          expect_hidden(converge(route, site(ending == :dropped ? nil : 'plain')), "#{ending}, by #{route}")
        end
        expect_hidden(puppet_records)
      end
    end

    it 'are remembered from the run that first calls them Sensitive, and cut from an echo' do
      apply(:config_map, data: { a: 'MARKER-1', b: 'one' }, metadata: { annotations: { url: 'db://MARKER-1@db' } })
      moved = { data: { a: sensitive('MARKER-1') }, metadata: { annotations: { url: 'db://db' } } }
      expect(apply(:config_map, '--noop', **moved)).to exit_with(2, 'db://[redacted]@db')
      secret = { data: { a: sensitive('MARKER-1'), b: 'one' } }
      expect(changed_paths(apply(:config_map, **secret))).to eq(['sensitive'])
      expect_quiet { apply(:config_map, **secret) }
      expect(apply(:config_map, '--noop', '-o', 'table', data: { b: 'two' }))
        .to exit_with(2, /data.b.*"one".*"two"/, /data.a.*\[redacted\]/)
      proxy_cluster { |request| [400, {}, { message: 'it was MARKER-1, one' }.to_json] if request.verb == 'PATCH' }
      expect(apply(:config_map, data: { b: 'two' })).to exit_with(4, 'it was [redacted], one')
      forget_record(:configmaps)
      expect(apply(:config_map, data: { b: 'one' })).to exit_with(4, 'it was [redacted], one')
      FileUtils.rm(File.join(home, 'tautline.yaml'))
    end

    it 'are remembered by the server where they were a name, a label or a size' do
      create_as('someone', :configmaps, metadata: { labels: { pin: 'MARKER-1' } })
      site = lambda do |word, size|
        { kubernetes_config_map: { title => { metadata: { labels: { pin: word } } } },
          kubernetes_rbd_volume_source: { name => { monitors: ['ceph-a'], image: name, labels: { pin: word } } },
          nomad_dynamic_host_volume_registration: { name => { host_path: home, capacity: size, timeout: 0 } } }
      end
      secret = site.call(sensitive('MARKER-1'), sensitive('4711MB'))
      expect(tautline_apply(secret)).to exit_with(2)
      expect_quiet { tautline_apply(secret) }
      changes = tautline_apply(site.call('plain', '5GB')).json.flat_map { |report| report['changes'] }
      expect(changes.map { |change| change.values_at('from', 'to') }).to eq(['[redacted]'].product(%w[plain plain 5GB]))
    end

    it 'are cut from an echo by a server that has no record of them' do
      node = ->(value) { tautline_apply({ nomad_node_state: { 'n1' => { meta: { name => value } } } }) }
      node.call(sensitive('MARKER-1'))
      proxy_nomad { |request| [400, {}, 'it was MARKER-1'] if request.change? && request.body.include?('plain') }
      expect(node.call('plain')).to exit_with(4, 'it was [redacted]')
    end

    it 'leave a useful diff of an object that has no record of them' do
      old = workload(variable(sensitive('MARKER-1'))).merge(replicas: 1)
      apply(:deployment, spec: old)
      apply(:config_map, data: { file: "a: 1\n#{"same\n" * 30}b: MARKER-1\n" })
      %i[deployments configmaps].each { |plural| forget_record(plural) }
      expect_quiet { apply(:deployment, spec: old) }
      changes = apply(:deployment, spec: workload(variable(nil).merge(image: 'app:2')).merge(replicas: 2)).json
      expect(changes.first['changes'].map { |change| change.values_at('from', 'to') })
        .to include([1, 2], %w[app:1 app:2], ['[redacted]', nil])
      expect(apply(:config_map, '-o', 'table', data: { file: "a: 1\n#{"same\n" * 30}b: 2\n" }))
        .to exit_with(2, /file\[line 32\].*\[redacted\].*"b: 2"/)
    end
  end
end
