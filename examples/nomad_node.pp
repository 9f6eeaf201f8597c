# Fails unless the node is ready, so that whatever requires it is skipped.
nomad_node { 'worker-1':
  filter => 'Status == "ready"',
}

# A file with the address of each node in a pool.
$nodes = tautline::nomad_nodes({ 'filter' => 'NodePool == "default"' })

file { '/srv/nomad-nodes':
  content => $nodes.map |$node| { "${node['address']} ${node['name']}\n" }.join,
}
