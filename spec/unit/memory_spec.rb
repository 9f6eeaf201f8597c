# frozen_string_literal: true

require_relative 'unit_helper'

RSpec.describe 'what Puppet keeps for the executable' do
  include_context 'with a scripted child'

  let(:map) { "kubernetes_config_map { 'a': }\n" }

  def baselines
    requests('plan', 'set').map { |request| request['baseline'] }
  end

  it 'has the latest baseline, through a dead child and a skipped turn, and under a key that only root can read' do
    [[{ plan: created(baseline: 'planned'), set: created(baseline: 'made') }, map], [{ plan: 'die' }, map],
     [{}, "exec { '/bin/false': } -> #{map}"], [{ set: reported('updated', {}, baseline: 'restarted') },
                                                "notify { 'n': } ~> kubernetes_deployment { 'b': } #{map}"],
     [{}, "kubernetes_deployment { 'b': }"], [{}, map]].each do |results, site|
      script(results)
      apply(site)
    end
    expect(baselines.map { |it| it['last'] }).to eq([nil, 'planned', 'made', nil, nil, 'made', 'restarted', nil])
    key = File.join(Puppet[:statedir], 'tautline.key')
    expect([baselines.map { |it| it['key'] }.uniq, File.stat(key).mode & 0o777]).to eq([[File.read(key)], 0o600])
  end

  it 'has where things were Sensitive, also outside an agent and once they are dropped' do
    allow_any_instance_of(Puppet::Transaction::Persistence).to receive(:enabled?).and_return(false)
    script(plan: reported('unchanged', {}, sensitive: { thing: ['data.k'] }))
    apply(map)
    Puppet::Util::Storage.clear
    apply(map.sub("'a'", "'b'"))
    expect([requests('declare').last['sensitive'], baselines]).to eq([{ 'thing' => ['data.k'] }, [nil, nil]])
  end
end
