# frozen_string_literal: true

require 'fileutils'
require 'forwardable'
require 'json'
require 'yaml'
require_relative 'stopwatch'

# A throwaway server, and the commands that are timed against it. A subclass says how to `start` the server,
# which `environment` reaches it, and how many `requests` it has had.
class Lab
  extend Forwardable
  def_delegators :@stopwatch, :compare, :grow

  # @return [Hash{String => Proc}] by name; each takes a folder
  def self.comparisons
    @comparisons ||= {}
  end

  # Defines a comparison, which gets a server of its own.
  def self.comparison(name, &block)
    Lab.comparisons[name] = ->(folder) { new(folder).open(&block) }
  end

  def initialize(folder)
    @folder = folder
    @server = File.join(folder, 'server')
    @confdir = File.join(folder, 'puppet')
    @stopwatch = Stopwatch.new(File.join(folder, 'memory'))
  end

  def open(&block)
    system('scripts/lab/puppet-home', @confdir, exception: true)
    start
    instance_eval(&block)
  ensure
    system('scripts/lab/down', @server, exception: true)
    FileUtils.rm_rf([@server, @confdir])
  end

  private

  # Only these variables reach a command, so that none of the user's leads it to a real server.
  def run(*command, **options)
    before = requests
    variables = ENV.slice('PATH', 'LANG', 'TAUTLINE_BIN').merge('HOME' => @folder, 'TAUTLINE_CONFDIR' => @confdir)
    sample = @stopwatch.run(variables.merge(environment), *command, **options)
    # A server logs a request after it has answered.
    sleep 0.1
    sample.tap { sample.requests = requests - before }
  end

  # How many lines of a server's log have held the text so far.
  def count_lines(name, text)
    @logged ||= 0
    (@log ||= File.open(File.join(@server, name), 'rb')).each_line { |line| @logged += 1 if line.include?(text) }
    @logged
  end

  # Prepares what the rounds of a comparison share.
  def once(key)
    (@prepared ||= {}).fetch(key) { @prepared[key] = yield }
  end

  def file(name, text)
    File.join(@folder, name).tap do |path|
      FileUtils.mkdir_p(File.dirname(path))
      File.write(path, text)
    end
  end

  # YAML without the anchors that shared Ruby objects would give it.
  def yaml(*documents)
    documents.map { |document| JSON.parse(JSON.generate(document)).to_yaml }.join
  end

  def names(count, prefix)
    Array.new(count) { |index| "#{prefix}-#{index}" }
  end

  def tautline(*arguments, **options)
    run(ENV.fetch('TAUTLINE_BIN'), *arguments, **options)
  end

  # In this and the next two, `resources` maps types to titles to attributes, and status 2 means "changed".
  def apply(resources, *flags, status: 2)
    tautline('apply', file('resources.yaml', yaml(resources)), '--detailed-exitcodes', *flags, status: status)
  end

  def puppet_resources(resources, status: 2)
    declarations = resources.flat_map do |type, titles|
      titles.map { |title, attributes| "#{type} { '#{title}': * => #{JSON.parse(JSON.generate(attributes))} }\n" }
    end
    puppet(declarations.join, status: status)
  end

  def puppet_bundle(resources, status: 2)
    puppet("tautline_bundle { 'all': content => file('#{file('bundle.yaml', yaml(resources))}') }", status: status)
  end

  def puppet(manifest, status: 0)
    run('puppet', 'apply', '--confdir', @confdir, '--detailed-exitcodes', file('site.pp', manifest), status: status)
  end
end
