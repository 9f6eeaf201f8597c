# frozen_string_literal: true

require_relative '../../../puppet_x/tautline'

# @summary Lists Nomad's client nodes.
#
# It asks Nomad from wherever it runs: the machine that compiles the catalog or, when Deferred, the agent.
Puppet::Functions.create_function(:'tautline::nomad_nodes') do
  # @param query `filter`, `prefix`, `os`, `resources` and `target`, as the type `nomad_node` takes them.
  # @return The nodes by name, each with its `name` and the read-only attributes of `nomad_node`.
  # @example The addresses of a pool
  #   tautline::nomad_nodes({ 'filter' => 'NodePool == "web"' }).map |$node| { $node['address'] }
  # @example On the agent
  #   Deferred('tautline::nomad_nodes', [{ 'target' => 'prod' }])
  dispatch :nomad_nodes do
    optional_param 'Hash[Enum[filter, prefix, os, resources, target], Optional[Variant[String, Boolean]]]', :query
    return_type 'Array[Hash[String, Data]]'
  end

  def nomad_nodes(query = {})
    # Not the run's own process, which nothing would stop on a compiler.
    result = PuppetX::Tautline::Child.open { |child| child.call(:get, type: 'nomad_node', query: query.compact) }
    result['resources'].map { |node| node.merge('name' => node['node_name'], 'ensure' => nil).compact }
  end
end
