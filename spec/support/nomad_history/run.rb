# frozen_string_literal: true

class NomadHistory
  # One run of a catalog, through `tautline serve` as under Puppet. `declared` is `{[type, name] => attributes}`,
  # of which `bundled` are in a bundle with the attributes `bundle`.
  Run = Struct.new(:owner, :declared, :bundled, :bundle, :purge, :reports, :killed, keyword_init: true) do
    # With `kill`, the executable dies once Nomad has answered that many writes.
    def perform(world, kill)
      Thread.current.report_on_exception = false
      self.reports = []
      passed = []
      proxy = kill && killing_proxy(world.nomad, passed, kill)
      execute(world, proxy&.url || world.nomad.url)
      # A write that landed later would count as the next step's.
      Lab.await('the last requests') { passed.all?(&:status) }
    ensure
      proxy&.close
    end

    # What it asks for a volume, under either type of its kind.
    def wish(volume)
      thing = declared.keys.find { |type, name| type.start_with?(volume.kind) && name == volume.name }
      return {} unless thing

      { type: thing.first, **declared[thing], **(bundled.include?(thing) ? bundle.merge(unnamed: true) : {}) }
    end

    # The things that it reported to be there as declared.
    def achieved
      wanted = declared.reject { |thing, it| it[:ensure] || (bundle.any? && bundled.include?(thing)) }.keys
      wanted.select do |thing|
        report = reports.find do |each|
          each.values_at('type', 'title') == (bundled.include?(thing) ? %w[tautline_bundle data] : thing)
        end
        report && !report['error']
      end
    end

    def to_s
      listed = declared.map { |thing, it| "#{thing.last}#{'(bundled)' if bundled.include?(thing)} #{it.to_json}" }
      events = reports.reject { |report| report['outcome'] == 'unchanged' }.map do |report|
        "=> #{[*report.values_at('title', 'outcome'), report.dig('error', 'message')].compact.join(': ')}"
      end
      options = [('purge' if purge.any?), ("bundle #{bundle.to_json}" if bundle.any?), killed].compact
      ["#{owner} (#{options.join(', ')})", *listed, *events].join("\n      ")
    end

    private

    def resources(things)
      things.group_by(&:first).transform_values do |all|
        all.to_h do |thing|
          [thing.last, declared[thing].except(:hopeless).merge(timeout: thing.first.start_with?(CSI) ? 20 : 0)]
        end
      end
    end

    def catalog
      members = bundled.any? ? { 'tautline_bundle' => { 'data' => bundle.merge(resources: resources(bundled)) } } : {}
      resources(declared.keys - bundled).merge(members)
    end

    def killing_proxy(nomad, passed, number)
      plan = lambda do |request, _|
        next :reset_before if killed

        passed << request
        next unless passed.count(&:write?) == number

        self.killed = "killed at write #{number}"
        -> { Process.kill('KILL', @process.pid) if @process.alive? }
      end
      FaultProxy.new(URI(nomad.url), nil, plan)
    end

    def execute(world, address)
      environment = { 'HOME' => world.folder, 'TAUTLINE_CONFDIR' => world.folder, 'TAUTLINE_OWNER' => owner,
                      'NOMAD_ADDR' => address, 'NOMAD_TOKEN' => world.nomad.token, 'NOMAD_NAMESPACE' => world.id }
      Open3.popen2(environment, Commands.executable, 'serve', unsetenv_others: true) do |input, output, process|
        @process = process
        History::Agent.new(input, output).apply(catalog, purge) { |made| self.reports += made }
      rescue EOFError, Errno::EPIPE
        raise unless killed
      end
    end
  end
end
