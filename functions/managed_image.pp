# @summary The image that a volume's defined type declares, if it has `manage_image`.
# @api private
# @param volume The defined type's reference, for messages.
# @param is_managed The parameter `manage_image`.
# @param pool The image's pool.
# @param image Its name.
# @param parameters The parameters that only `manage_image` acts on.
# @return The attributes of its `ceph_rbd_image`, by the title without a target. Empty without `manage_image`.
function tautline::managed_image(
  String            $volume,
  Boolean           $is_managed,
  Optional[String]  $pool,
  String            $image,
  Hash[String, Any] $parameters,
) >> Hash[String, Hash] {
  unless $is_managed {
    $parameters.filter |String $parameter, Any $value| { $value != undef }.keys.each |String $parameter| {
      warning("${volume}: ${parameter} has no effect without manage_image => true")
    }
    return({})
  }
  # Without it, the volume would keep whatever pool it has, and the image be another.
  unless $pool {
    fail("${volume}: manage_image needs pool")
  }
  $path = tautline::image_title($pool, $parameters['rados_namespace'], $image)
  $metadata = $parameters['metadata'].then |Hash $all| { Hash($all.map |String $entry, Scalar $value| { [$entry, String($value)] }) }
  $attributes = $parameters - 'rados_namespace' + { 'metadata' => $metadata }
  Hash([$path, $attributes])
}
