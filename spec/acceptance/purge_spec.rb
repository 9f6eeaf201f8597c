# frozen_string_literal: true

RSpec.describe 'purging volumes' do
  include_context 'with RBD volumes'

  let(:purge) { "resources { '#{type}': purge => true }\n" }
  let(:stray) { "#{name}-stray" }

  before do
    environment['TAUTLINE_OWNER'] = unique('owner')
    tautline_apply({ type => { name => source, stray => source(stray) } })
  end

  it 'removes only what Tautline created and nothing declares, however that is spelled' do
    copied = { 'tautline/created' => "PersistentVolume #{stray}" }
    create_volume({ rbd: { monitors: ['a'], image: 'theirs' } }, volume: "#{name}-theirs", annotations: copied)
    write_targets(same: { kubernetes: { kubeconfig: cluster.file('kubeconfig') } })
    site = "#{purge}#{type} { 'another title': name => Deferred('downcase', ['#{name}']), target => 'same' }"
    expect(puppet_apply(site, '--no-preprocess_deferred')).to exit_with(2, "[#{stray}]/ensure: removed")
    expect([name, stray, "#{name}-theirs"].select { |volume| live(volume) }).to eq([name, "#{name}-theirs"])
  end

  it 'removes nothing while a declaration is invalid' do
    expect(puppet_apply(purge + manifest(type => { typo: { name: name,
                                                           capacity: 'big' } }))).to exit_with(4, 'not purged')
    expect([live, live(stray)]).to all(be_truthy)
  end
end
