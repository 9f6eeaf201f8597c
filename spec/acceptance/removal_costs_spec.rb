# frozen_string_literal: true

RSpec.describe 'the requests of a removal, beside many definitions', :aggregate_failures do
  include_context 'with things to lose'

  let(:definitions) { '/apis/apiextensions.k8s.io/v1/customresourcedefinitions' }
  let(:groups) { Array.new(30) { |index| "n#{index}.#{group}" } }

  after { cluster.delete("#{definitions}?labelSelector=example%3D#{name}") }

  def define_many
    groups.each do |each|
      cluster.create(definitions, metadata: { name: "widgets.#{each}", labels: { example: name } },
                                  spec: definition_spec.merge(group: each))
    end
    Lab.await('the kinds to be served') { (groups - cluster.get('/apis')['groups'].map { |it| it['name'] }).empty? }
  end

  it 'are few for one volume' do
    volume = ->(**attributes) { apply(:rbd_volume_source, as: name, **attributes) }
    expect(volume.call(monitors: ['ceph-a'], image: name, storage_class: name)).to exit_with(2)
    define_many
    expect(cluster.requests { expect(volume.call(ensure: 'absent')).to exit_with(2) }.size).to be <= 15
    expect(cluster.get("/api/v1/persistentvolumes/#{name}")).to be_nil
  end

  it 'are as few as without them, for a ConfigMap that is pruned in each of many namespaces' do
    members = Array.new(12) { document('ConfigMap', name, metadata: { namespace: new_namespace }) }
    prune = lambda do
      expect(roll_out([config('anchor'), *members])).to exit_with(2)
      cluster.requests { expect(roll_out([config('anchor')])).to exit_with(2) }
    end
    without = prune.call
    define_many
    beside = prune.call
    expect(cluster.get("/api/v1/configmaps?fieldSelector=metadata.name%3D#{name}")['items']).to be_empty
    expect(beside.grep(/#{group}/).size).to eq(0)
    # How often a request is repeated depends on time: a list grows old, or an object is slow to go.
    expect(beside.uniq.size).to be <= [without.uniq.size + members.size, 12 * members.size].min
  end
end
