# frozen_string_literal: true

require 'open3'
require 'securerandom'

# Runs Puppet and the executable as a user would: each example has its own home and confdir, and an
# environment that holds nothing but what it sets.
module Commands
  Result = Struct.new(:status, :stdout, :stderr) do
    def output
      stdout + stderr
    end

    def json
      JSON.parse(stdout)
    end

    # The stdout of a command that has to succeed.
    def printed
      status&.zero? ? stdout : raise("expected status 0, but got #{status.inspect}:\n#{output[0, 4000]}")
    end
  end

  def self.executable
    ENV.fetch('TAUTLINE_BIN') { raise 'TAUTLINE_BIN is not set: run the specs through scripts/test' }
  end

  # Copying it is much cheaper than making each home.
  def self.model_home
    @model_home ||= Lab.start('puppet-home')
  end

  # The example's folder, which is also Puppet's confdir.
  def home
    @home ||= File.realpath(Dir.mktmpdir('tautline')).tap do |folder|
      model = Commands.model_home
      FileUtils.copy_entry(model, folder)
      File.write("#{folder}/puppet.conf", File.read("#{model}/puppet.conf").gsub(model) { folder })
    end
  end

  def remove_home
    FileUtils.rm_rf(@home) if @home
  end

  # Variables for every command of the example. Add a server's address to it.
  def environment
    @environment ||= ENV.slice('PATH', 'RUBYLIB', 'GEM_HOME', 'GEM_PATH').merge(
      'HOME' => home, 'LANG' => 'C.UTF-8', 'TAUTLINE_BIN' => Commands.executable, 'TAUTLINE_CONFDIR' => home,
    )
  end

  def unique(prefix = 't')
    "#{prefix}-#{SecureRandom.hex(4)}"
  end

  def write_file(name, content, mode: 0o644)
    File.join(home, name).tap do |path|
      FileUtils.mkdir_p(File.dirname(path))
      File.binwrite(path, content, perm: mode)
    end
  end

  def write_targets(targets)
    write_file('tautline.yaml', JSON.generate(targets: targets))
  end

  def run_command(program, *arguments, stdin: '', env: {})
    options = { stdin_data: stdin, unsetenv_others: true, chdir: home }
    # Given alone, a path would be split at its spaces.
    stdout, stderr, status = Open3.capture3(environment.merge(env).compact, [program, program], *arguments, **options)
    Result.new(status.exitstatus, stdout, stderr)
  end

  # Starts a command in its own process group, and returns the process id.
  def spawn_command(*command)
    log = [File.join(home, 'spawned.log'), 'a']
    spawn(environment.compact, *command, unsetenv_others: true, chdir: home, pgroup: true, in: File::NULL,
                                         %i[out err] => log)
  end

  def tautline(*arguments, **options)
    run_command(Commands.executable, *arguments, **options)
  end

  # Applies `{type => {title => attributes}}` with the executable, with Puppet's exit codes.
  def tautline_apply(resources, *arguments, **options)
    tautline('apply', '-', '--detailed-exitcodes', *arguments, stdin: JSON.generate(resources), **options)
  end

  # An example that is tagged `:puppet8` gets Debian 13's.
  def puppet_program
    [(File.join(Lab::ROOT, 'scripts/lab/puppet8') if @puppet8), 'puppet'].compact
  end

  def puppet_command(subcommand, *arguments)
    [*puppet_program, subcommand, '--confdir', home, '--color=false', '--strict=error', *arguments]
  end

  def puppet(*arguments, stdin: '', env: {})
    options = { env: environment.merge(env).compact, chdir: home, stdin: stdin }
    Result.new(*PuppetForker.run(puppet_command(*arguments), **options))
  end

  def puppet_apply(manifest, *arguments, **options)
    raise 'the manifest is empty, so its run would be quiet whatever is wrong' if manifest.strip.empty?

    puppet('apply', '--detailed-exitcodes', *arguments, write_file('site.pp', manifest), **options)
  end

  # Has `puppet apply` keep the transaction store, by which an agent tells corrective changes.
  def as_agent(manifest)
    enable = 'Puppet::Transaction::Persistence.define_method(:enabled?) { |catalog| catalog.host_config? }'
    "$as_agent = inline_template('<% #{enable} %>')\n#{manifest}"
  end

  # Everything that Puppet stored about its runs: reports and state.
  def puppet_records
    raise 'Puppet has stored no report' unless File.exist?(File.join(home, 'var/state/last_run_report.yaml'))

    Dir[File.join(home, 'var/**/*')].select { |path| File.file?(path) }.map { |path| File.read(path) }.join
  end

  # A manifest for `{type => {title => attributes}}`.
  def manifest(resources)
    resources.flat_map do |type, titles|
      titles.map { |title, attributes| "#{type} { #{puppet_value(title)}: * => #{puppet_value(attributes)} }\n" }
    end.join
  end

  def puppet_value(value)
    case value
    when Hash then "{#{value.map { |key, entry| "#{puppet_value(key)} => #{puppet_value(entry)}" }.join(', ')}}"
    when Array then "[#{value.map { |item| puppet_value(item) }.join(', ')}]"
    when String, Symbol then "'#{value.to_s.gsub(/['\\]/) { |special| "\\#{special}" }}'"
    when nil then 'undef'
    else value.to_s
    end
  end
end
