# @summary Turns each blank place in a removal into empty text, which is refused.
# A blank in Hiera is undef, with which the removal would act on the default place.
# @api private
# @param attributes A resource's attributes, or a hash among them.
# @return The same, with `''` for each such blank.
function tautline::keep_blanks(Hash $attributes) >> Hash {
  $places = [
    'target', 'owner', 'name', 'id', 'volume_id', 'kind', 'namespace', 'secret_namespace', 'node_id', 'node_pool',
    'pool', 'rados_namespace', 'image', 'container', 'region', 'resource_group_name',
  ]
  $attributes.reduce({}) |Hash $kept, Tuple[Any, Any] $entry| {
    [$key, $value] = $entry
    $new = $value ? {
      Undef   => if $key in $places { '' } else { undef },
      Hash    => if $key in ['content', 'metadata'] { tautline::keep_blanks($value) } else { $value },
      default => $value,
    }
    $kept + { $key => $new }
  }
}
