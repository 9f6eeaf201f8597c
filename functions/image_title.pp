# @summary The title of an RBD image, without a target.
# @api private
# @param pool The image's pool.
# @param rados_namespace Its RADOS namespace, if it is in one.
# @param image Its name.
# @return `pool/image`, or `pool/namespace/image`.
function tautline::image_title(String $pool, Optional[String] $rados_namespace, String $image) >> String {
  [$pool, $rados_namespace, $image].filter |Optional[String] $part| { $part }.join('/')
}
