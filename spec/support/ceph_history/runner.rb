# frozen_string_literal: true

class CephHistory
  # Gives a catalog to the executable as Puppet would, with a purge of images.
  class Runner
    def initialize(ceph, cluster, folder)
      @folder = folder
      @environment = { 'HOME' => folder, 'TAUTLINE_CONFDIR' => folder, 'CEPH_CONF' => ceph.file('ceph.conf'),
                       'KUBECONFIG' => cluster.file('kubeconfig.observer'), 'PATH' => ENV.fetch('PATH') }
    end

    # Returns the reports. With `kill`, the executable dies after that write to an image.
    def call(catalog, kill: nil)
      reports = []
      path = [(killer(kill) if kill), Ceph::PROGRAMS, @environment['PATH']].compact.join(':')
      environment = @environment.merge('TAUTLINE_OWNER' => catalog.owner, 'PATH' => path)
      Open3.popen2(environment, Commands.executable, 'serve', unsetenv_others: true, chdir: @folder) do |input, output|
        History::Agent.new(input, output).apply(catalog.resources, ['ceph_rbd_image'], 60) { |made| reports += made }
      end
      reports
    rescue EOFError, Errno::EPIPE
      kill ? reports : raise
    end

    private

    def killer(number)
      folder = Dir.mktmpdir('bin', @folder)
      File.write("#{folder}/rbd", <<~SH, perm: 0o755)
        #!/bin/bash
        if [[ " $* " =~ \\ (create|set|resize|rename|mv|restore|rm)\\  ]]; then
          echo >>#{folder}/count
          [ "$(wc -l <#{folder}/count)" != #{number} ] || kill -9 $PPID
        fi
        exec #{Ceph::PROGRAMS.shellescape}/rbd "$@"
      SH
      folder
    end
  end
end
