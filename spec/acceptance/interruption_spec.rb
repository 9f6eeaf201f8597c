# frozen_string_literal: true

RSpec.describe 'an interrupted run' do
  include_context 'with RBD volumes'

  let(:resources) { { type => Array.new(6) { |index| ["#{name}-#{index}", source("#{name}-#{index}")] }.to_h } }
  let(:site) { write_file('site.pp', manifest(resources)) }

  # The living processes in the group that spawn_command started, by id, with their command lines.
  def members(group)
    Dir['/proc/[0-9]*'].each_with_object({}) do |folder, found|
      state, _parent, its_group = File.read("#{folder}/stat").rpartition(') ').last.split
      found[File.basename(folder).to_i] = File.read("#{folder}/cmdline") if its_group.to_i == group && state != 'Z'
    rescue SystemCallError
      next
    end
  end

  # Starts the command, and yields while its third write is stalled.
  def interrupt(*command)
    writes = 0
    proxy_cluster { |request| :stall_after if request.write? && (writes += 1) == 3 }
    environment['TAUTLINE_REQUEST_TIMEOUT'] = '600'
    group = spawn_command(*command)
    Lab.await('the third write') { writes >= 3 }
    yield group
    Process.wait(group)
    Lab.await('every process to end') { members(group).empty? }
    expect(tautline_apply(resources)).to exit_with(0).or exit_with(2)
    expect(resources[type].keys.map { |volume| live(volume) }).to all(be_truthy)
  end

  it 'leaves no process when Puppet is killed' do
    interrupt(*puppet_command('apply', site)) { |puppet| Process.kill('KILL', puppet) }
  end

  it "fails the remaining resources when Puppet's child is killed" do
    interrupt(*puppet_command('apply', site)) do |group|
      Process.kill('KILL', members(group).key("tautline\0serve\0"))
    end
    expect(File.read("#{home}/spawned.log").scan(/Could not evaluate: .* ended unexpectedly/).size).to eq(3)
  end

  it 'leaves no process after Ctrl-C in Puppet' do
    interrupt(*puppet_command('apply', site)) { |group| Process.kill('INT', -group) }
  end

  it 'leaves no process after Ctrl-C in the executable' do
    file = write_file('resources.json', JSON.generate(resources))
    interrupt(Commands.executable, 'apply', file) { |group| Process.kill('INT', -group) }
  end

  it 'creates each volume once when several runs race' do
    declared = resources.merge('kubernetes_config_map' => { name => { data: { a: 'b' } } })
    reports = Array.new(4) { Thread.new { tautline_apply(declared).json } }.flat_map(&:value)
    expect(reports.map { |report| report['error'] }).to all(be_nil)
    created = reports.select { |report| report['outcome'] == 'created' && report['type'] == type }
    expect(created.map { |report| report['title'] }).to match_array(resources[type].keys)
  end
end
