# frozen_string_literal: true

require_relative 'kubernetes_lab'

# Removals on a cluster that has many kinds.
class Removals < KubernetesLab
  comparison 'removals volume' do
    volume = ->(**attributes) { apply({ kubernetes_rbd_volume_source: { 'db' => attributes } }) }
    grow(20) do |count|
      once(count) { define(count) }
      volume.call(monitors: ['ceph-a'], image: 'db')
      settle
      { 'Removing one volume, beside that many definitions' => volume.call(ensure: 'absent') }
    end
  end

  comparison 'removals prune' do
    define(200)
    grow(50) do |count|
      spaces = names(count, "of-#{count}")
      once(count) { create(spaces.map { |name| object('Namespace', name) }) }
      roll_out(spaces)
      { 'Pruning a ConfigMap in each of that many namespaces, beside 200 definitions' => roll_out([]) }
    end
  end

  private

  def define(count)
    definitions = names(count, 'group').map do |name|
      version = { name: 'v1', served: true, storage: true, schema: { openAPIV3Schema: { type: 'object' } } }
      spec = { group: "#{name}.example.com", scope: 'Namespaced', names: { kind: 'Widget', plural: 'widgets' },
               versions: [version] }
      object('CustomResourceDefinition', "widgets.#{spec[:group]}")
        .merge(apiVersion: 'apiextensions.k8s.io/v1', spec: spec)
    end
    tautline('apply', '--wait', file('definitions.yaml', yaml(*definitions)))
  end

  def roll_out(namespaces)
    members = ['default', *namespaces].map { |namespace| object('ConfigMap', 'member', namespace) }
    tautline('apply', '--bundle', 'all', '--prune', '--detailed-exitcodes', file('members.yaml', yaml(*members)),
             status: 2)
  end
end
