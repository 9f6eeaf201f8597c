# frozen_string_literal: true

require 'tmpdir'

# The suite's scripts/lab/puppet-forker, which ends with its stdin.
module PuppetForker
  # Returns the exit status, stdout and stderr of `puppet` with those arguments.
  def self.run(arguments, env:, chdir:, stdin:)
    @process ||= IO.popen([env.slice('PATH', 'LANG', 'RUBYLIB', 'GEM_HOME', 'GEM_PATH').merge('HOME' => Dir.tmpdir),
                           File.join(Lab::ROOT, 'scripts/lab/puppet-forker')], 'r+', unsetenv_others: true)
    Dir.mktmpdir do |streams|
      File.binwrite(File.join(streams, 'stdin'), stdin)
      @process.puts(JSON.generate(arguments: arguments, env: env, chdir: chdir, streams: streams))
      [JSON.parse(@process.readline), *%w[stdout stderr].map { |name| File.read(File.join(streams, name)) }]
    end
  end
end
