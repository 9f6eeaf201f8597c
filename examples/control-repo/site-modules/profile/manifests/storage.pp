# @summary Gives each team a namespace, with claims on RBD images in it.
#
# @param monitors The Ceph monitors.
# @param pool The pool for the images.
# @param key The key of the Ceph user that mounts them.
# @param volumes For each namespace, its claims by name, with parameters of `tautline::rbd_volume`.
class profile::storage (
  Array[String[1], 1]                    $monitors,
  String[1]                              $pool,
  Sensitive[String[1]]                   $key,
  Hash[String[1], Hash[String[1], Hash]] $volumes = {},
) {
  include tautline

  ceph_client { $pool:
    caps => { 'mon' => 'profile rbd', 'osd' => "profile rbd pool=${pool}" },
    key  => $key,
  }

  $volumes.each |String $namespace, Hash $claims| {
    kubernetes_namespace { $namespace:
      metadata => { 'labels' => { 'example.com/storage' => $pool } },
    }

    $claims.each |String $claim, Hash $parameters| {
      tautline::rbd_volume { "${namespace}-${claim}":
        namespace    => $namespace,
        claim        => $claim,
        monitors     => $monitors,
        pool         => $pool,
        user         => $pool,
        key          => $key,
        manage_image => true,
        *            => $parameters,
      }
    }
  }
}
