# frozen_string_literal: true

require 'tmpdir'

# The suite's scripts/lab/puppet-forker, which ends with its stdin.
module PuppetForker
  @processes = {}

  # Returns the exit status, stdout and stderr of a command: `puppet` and its arguments, perhaps behind a wrapper.
  def self.run(command, env:, chdir:, stdin:)
    wrapper = command.take_while { |word| word != 'puppet' }
    arguments = command.drop(wrapper.size + 1)
    variables = env.slice('PATH', 'LANG', 'RUBYLIB', 'GEM_HOME', 'GEM_PATH').merge('HOME' => Dir.tmpdir)
    forker = [variables, *wrapper, File.join(Lab::ROOT, 'scripts/lab/puppet-forker')]
    process = @processes[wrapper] ||= IO.popen(forker, 'r+', unsetenv_others: true)
    Dir.mktmpdir do |streams|
      File.binwrite(File.join(streams, 'stdin'), stdin)
      process.puts(JSON.generate(arguments: arguments, env: env, chdir: chdir, streams: streams))
      [JSON.parse(process.readline), *%w[stdout stderr].map { |name| File.read(File.join(streams, name)) }]
    end
  end
end
