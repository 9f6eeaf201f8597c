# frozen_string_literal: true

# What every type must do under real Puppet. The including group defines:
#
#   resources  {type => {title => attributes}}, which may hold several of each
#   drift      changes each of them on the server, behind Puppet's back
#   existing   the titles that the server holds, found without Tautline
#   writes     runs a block, and returns the writes that the server got meanwhile
#
# It may override `removals`, the same resources with `ensure => absent`, and `repairs_drift`.
RSpec.shared_examples 'a managed resource' do |puppet8: false|
  let(:titles) { resources.values.flat_map(&:keys) }
  let(:references) { resources.flat_map { |type, named| named.keys.map { |title| "#{type.capitalize}[#{title}]" } } }
  let(:repairs_drift) { true }
  let(:removals) { resources.transform_values { |named| named.transform_values { { ensure: 'absent' } } } }

  def expect_no_write(&block)
    expect(writes(&block)).to be_empty
  end

  def expect_events(result, status, text, corrective)
    suffix = corrective ? '.* \(corrective\)$' : ''
    expect(result).to exit_with(status, *references.map { |it| %r{#{Regexp.escape(it)}/\w+: #{text}#{suffix}} })
    expect(result.output).not_to include('(corrective)') unless corrective
  end

  # A baseline that moved by itself would pass for drift.
  def expect_convergence(declared, event = '', corrective: false)
    expect_events(puppet_apply(as_agent(declared)), 2, event, corrective)
    written = baselines
    expect_no_write { expect(puppet_apply(as_agent(declared))).to be_quiet }
    expect(baselines).to eq(written) unless event == 'removed'
  end

  def baselines
    stored = YAML.load_file("#{home}/var/state/transactionstore.yaml")['resources']
    references.map { |reference| stored.dig(reference, 'parameters').fetch('tautline baseline') }
  end

  def expect_preview(declared, corrective: false)
    expect_no_write { expect_events(puppet_apply(as_agent(declared), '--noop'), 0, '.*\(noop\)', corrective) }
  end

  def print_manifest
    exports = resources.map { |type, named| tautline('get', type.to_s, *named.keys, '--output', 'puppet') }
    expect(exports).to all(exit_with(0, /ensure +=> present/))
    exports.map(&:stdout).join
  end

  # One `puppet resource` shows that it prints what the executable does; the rest come from there.
  def export
    earlier = print_manifest
    shown = puppet('resource', resources.keys.first.to_s, titles.first)
    expect(shown).to exit_with(0, /ensure +=> present/)
    return earlier if earlier.start_with?(shown.stdout)

    # The server may have moved on meanwhile, as when a new volume gets ready.
    print_manifest.tap { |later| expect(later).to start_with(shown.stdout) }
  end

  def expect_yaml_to_apply_unchanged
    printed = resources.map { |type, named| tautline('get', type.to_s, *named.keys, '--output', 'yaml').printed }
    applied = tautline('apply', '-', stdin: printed.join)
    expect(applied.json).to match([include('outcome' => 'unchanged')] * titles.size)
  end

  it "goes through noop, create, rerun, drift, repair, export, delete and rerun#{' under Puppet 8' if puppet8}",
     puppet8: puppet8 do
    declared = manifest(resources)
    expect_preview(declared)
    expect(existing).to be_empty
    expect_convergence(declared, 'created')
    expect(existing).to match_array(titles)

    drift
    expect_preview(declared, corrective: repairs_drift)
    expect_convergence(declared, corrective: repairs_drift)

    exported = export
    expect_no_write do
      expect(puppet_apply(exported)).to be_quiet
      expect_yaml_to_apply_unchanged
    end

    expect_convergence(manifest(removals), 'removed')
    expect(existing).to be_empty
  end
end
