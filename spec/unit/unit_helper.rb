# frozen_string_literal: true

require 'puppet'

# Real Puppet in this process, with `scripted_child` for the executable. No server is involved.
module ScriptedPuppet
  CHILD = File.join(__dir__, 'scripted_child')

  # Facts for Puppet's choice of providers, so that Facter is never asked.
  class FixedFacts < Puppet::FacterImpl
    def value(name)
      { 'kernel' => 'Linux' }[name.to_s]
    end
  end

  # Puppet's settings are global, so all examples share one confdir.
  def self.home
    @home ||= File.realpath(Dir.mktmpdir('tautline')).tap do |folder|
      at_exit { FileUtils.rm_rf(folder) }
      system(File.join(Lab::ROOT, 'scripts/lab/puppet-home'), folder, exception: true)
      Puppet.initialize_settings(['--confdir', folder, '--strict', 'error'], true, true, { facter: FixedFacts.new })
      Puppet.settings.use(:main)
      environment = Puppet::Node::Environment.create(:production, ["#{folder}/code/modules"])
      Puppet.push_context(current_environment: environment, loaders: Puppet::Pops::Loaders.new(environment),
                          environments: Puppet::Environments::Static.new(environment))
    end
  end

  def home
    ScriptedPuppet.home
  end

  # Sets the child's results, by operation, or by operation and title as in `'plan a'`.
  def script(results)
    File.write("#{home}/script.json", JSON.generate(results))
  end

  # What the child was asked. A request that names an ID also has that resource's `title`.
  def requests(*operations)
    all = File.readlines("#{home}/requests.jsonl").map { |line| JSON.parse(line) }
    all.select { |request| operations.include?(request['op']) }
  end

  # The protocol's list of reports, for one resource. Each change is `path => [from, to]`.
  def reported(outcome, changes = {}, more = {})
    fields = changes.map { |path, (from, to)| { path: path, from: from, to: to } }
    [{ outcome: outcome, changes: fields, log: stand_in_log(outcome, changes.keys, more[:title]) }.merge(more)]
  end

  # The wording is the executable's. These lines only show which of them the bridge has picked.
  def stand_in_log(outcome, paths, member)
    if member
      lines = outcome == 'failed' ? {} : { made: ["#{member} #{outcome}"], planned: ["#{member} to be #{outcome}"] }
      return lines.merge(label: "#{member}: ")
    end
    events = paths.group_by { |path| path[/\w+/] }.merge('ensure' => ['all']).transform_values do |named|
      { made: "#{outcome} #{named.join(' ')}", planned: "#{named.join(' ')} to be #{outcome}" }
    end
    { events: events }
  end

  def created(more = {})
    reported('created', { 'ensure' => %w[absent present] }, more)
  end

  def failed(message, changes = {}, more = {})
    reported('failed', changes, more.merge(error: { kind: 'timeout', message: message }))
  end

  def catalog_of(manifest)
    environment = Puppet.lookup(:current_environment)
    node = Puppet::Node.new('lab', environment: environment, facts: Puppet::Node::Facts.new('lab', {}))
    Puppet[:code] = manifest
    catalog = Puppet::Parser::Compiler.compile(node)
    Puppet::Pops::Evaluator::DeferredResolver.resolve_and_replace(node.facts, catalog, environment, false)
    catalog.to_ral.tap(&:finalize)
  end

  # Returns Puppet's report.
  def apply(manifest, settings = {})
    settings.each { |name, value| Puppet[name] = value }
    catalog_of(manifest).apply(tags: Puppet[:tags]).report.tap(&:finalize_report)
  end

  def events(report, title = 'a')
    report.resource_statuses.values.find { |status| status.title == title }.events
  end

  # Each line that Puppet has logged, without the path of the resource's class.
  def log
    @log.map { |entry| "#{entry.level}: #{entry.source.sub(%r{\A/Stage\[main\]/\w+/}, '')}: #{entry.message}" }
  end
end

RSpec.shared_context 'with a scripted child' do
  include ScriptedPuppet

  let(:type) { Puppet::Type.type(:kubernetes_config_map) }

  before do
    script({})
    File.write("#{home}/requests.jsonl", '')
    FileUtils.rm_f([Puppet[:transactionstorefile], Puppet[:statefile]])
    # As on an agent, which remembers values to tell a corrective change.
    allow_any_instance_of(Puppet::Transaction::Persistence).to receive(:enabled?).and_return(true)
    stub_const('ENV', ENV.to_h.merge('TAUTLINE_BIN' => ScriptedPuppet::CHILD))
    Puppet::Util::Log.newdestination(Puppet::Test::LogCollector.new(@log = []))
    type
  end

  after do
    PuppetX::Tautline::Run.finish
    Puppet::Util::Log.close_all
    { noop: false, tags: '' }.each { |name, value| Puppet[name] = value }
  end
end
