# frozen_string_literal: true

# What every type must do under real Puppet. The including group defines:
#
#   resources  {type => {title => attributes}}, which may hold several of each
#   drift      changes each of them on the server, behind Puppet's back
#   existing   the titles that the server holds, found without Tautline
#   writes     runs a block, and returns the writes that the server got meanwhile
#
# It may override `removals`, the same resources with `ensure => absent`.
RSpec.shared_examples 'a managed resource' do |puppet8: false|
  let(:titles) { resources.values.flat_map(&:keys) }
  let(:references) { resources.flat_map { |type, named| named.keys.map { |title| "#{type.capitalize}[#{title}]" } } }
  let(:removals) { resources.transform_values { |named| named.transform_values { { ensure: 'absent' } } } }

  def expect_no_write(&block)
    expect(writes(&block)).to be_empty
  end

  def expect_convergence(declared, event = '')
    events = references.map { |reference| /#{Regexp.escape(reference)}\S*: #{event}/ }
    expect(puppet_apply(declared)).to exit_with(2, *events)
    expect_no_write { expect(puppet_apply(declared)).to be_quiet }
  end

  def expect_preview(declared)
    events = references.map { |reference| /#{Regexp.escape(reference)}.*\(noop\)/ }
    expect_no_write { expect(puppet_apply(declared, '--noop')).to exit_with(0, *events) }
  end

  # One `puppet resource` shows that it prints what the executable does; the rest come from there.
  def export
    exports = resources.map { |type, named| tautline('get', type.to_s, *named.keys, '--output', 'puppet') }
    expect(exports).to all(exit_with(0, /ensure +=> present/))
    shown = puppet('resource', resources.keys.first.to_s, titles.first)
    expect(shown).to exit_with(0, /ensure +=> present/)
    expect(exports.first.stdout).to start_with(shown.stdout)
    exports.map(&:stdout).join
  end

  it "goes through noop, create, rerun, drift, repair, export, delete and rerun#{' under Puppet 8' if puppet8}",
     puppet8: puppet8 do
    declared = manifest(resources)
    expect_preview(declared)
    expect(existing).to be_empty
    expect_convergence(declared, 'created')
    expect(existing).to match_array(titles)

    drift
    expect_preview(declared)
    expect_convergence(declared)

    exported = export
    expect_no_write { expect(puppet_apply(exported)).to be_quiet }

    expect_convergence(manifest(removals), 'removed')
    expect(existing).to be_empty
  end
end
