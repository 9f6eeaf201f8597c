# frozen_string_literal: true

class History
  # Gives a Run to the executable, and kills that if asked to.
  class Runner
    def initialize(cluster, folder)
      @cluster = cluster
      @folder = folder
    end

    # `kill` is `[:write, N]` or `[:request, N]`: the executable dies once the server has answered that one.
    def call(run, kill: nil)
      Thread.current.report_on_exception = false
      run.reports = []
      return execute(run) unless kill

      passed = []
      proxy = killing_proxy(run, passed, *kill)
      execute(run, 'TAUTLINE_CONFIG' => settings_for(proxy))
      # A write that landed later would count as the next step's.
      Lab.await('the last requests') { passed.all?(&:status) }
    ensure
      proxy&.close
    end

    private

    def killing_proxy(run, passed, unit, number)
      plan = lambda do |request, _|
        next :reset_before if run.killed

        passed << request
        next unless (unit == :write ? passed.count(&:write?) : passed.size) == number

        run.killed = "killed at #{unit} #{number}"
        -> { kill_process }
      end
      FaultProxy.new(URI(@cluster.url), @cluster.file('ca.crt'), plan)
    end

    def kill_process
      Process.kill('KILL', @process.pid) if @process.alive?
    end

    def settings_for(proxy)
      target = { kubernetes: { server: proxy.url, token: @cluster.token('observer') } }
      File.join(@folder, 'proxied.yaml').tap { |path| File.write(path, JSON.generate(targets: { default: target })) }
    end

    # As the observer, or the audit log would grow with every history.
    def execute(run, more = {})
      environment = { 'HOME' => @folder, 'TAUTLINE_CONFDIR' => @folder, 'TAUTLINE_OWNER' => run.catalog.owner,
                      'KUBECONFIG' => @cluster.file('kubeconfig.observer') }.merge(more).compact
      command = [Commands.executable, *(run.served ? %w[serve] : %w[apply -])]
      Open3.popen3(environment, *command, unsetenv_others: true, chdir: @folder) do |input, output, errors, process|
        @process = process
        complaints = Thread.new { errors.read }
        converse(run, input, output) { complaints.value }
        input.close
        complaints.join
      end
    end

    def converse(run, input, output)
      return Agent.new(input, output).apply(run.resources, run.purge) { |made| run.reports += made } if run.served

      input.write(JSON.generate(run.resources))
      input.close
      run.reports = JSON.parse(output.read)
    rescue EOFError, Errno::EPIPE, JSON::ParserError
      raise "no answer to #{run}: #{yield}" unless run.killed
    end
  end
end
