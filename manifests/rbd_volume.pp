# @summary An RBD image that is ready for a pod: its Secret, its volume, and a claim that the volume is reserved for.
#
# The title names the volume, and the claim and the image unless they are given.
# Removal deletes those three objects. It leaves the image, unless `manage_image` moves that to Ceph's trash.
# Volumes under one driver may share a Secret, which stays until all of them are absent.
#
# @example
#   tautline::rbd_volume { 'db':
#     monitors => ['ceph-a:6789', 'ceph-b:6789'],
#     pool     => 'kube',
#     user     => 'kube',
#     key      => Sensitive(lookup('ceph_key')),
#     capacity => '10Gi',
#   }
#
# @param ensure Whether the three should exist.
# @param monitors The Ceph monitors.
# @param image The RBD image.
# @param pool The pool that holds it.
# @param user The Ceph user, without `client.`.
# @param key That user's key. Without it, the Secret is someone else's to manage.
# @param namespace The namespace of the claim and the Secret.
# @param claim The claim's name.
# @param secret The Secret's name.
# @param capacity The volume's size. A claim can't change, so it asks for the least that there is.
# @param access_modes How the volume may be mounted.
# @param volume_mode Whether pods get a filesystem or the block device.
# @param fs_type The filesystem on the image.
# @param read_only Whether nothing may write to the image. A Block volume then needs ceph-csi.
# @param storage_class The class of both the volume and the claim.
# @param driver What mounts the volume. The Secret gets the form that this driver needs.
# @param cluster_id The Ceph cluster's ID in ceph-csi, if the monitors don't tell.
# @param csi_driver The name of ceph-csi's CSIDriver, where there are several.
# @param mounter Under ceph-csi: what maps the image on a node.
# @param map_options Under ceph-csi: options for mapping the image.
# @param image_features Under ceph-csi: the image's features.
# @param manage_image Whether to declare the image too, with `capacity` as its size. It needs `pool`.
# @param rados_namespace With `manage_image`: the RADOS namespace that `cluster_id` stands for in ceph-csi.
# @param clone_of With `manage_image`: the snapshot that the image starts as a clone of.
# @param trash_days With `manage_image`: for how many days a removed image can't be purged from the trash.
# @param restore With `manage_image`: whether to bring back a missing image from the trash, or make a new one.
#   Once the volume has been bound, a new one takes `force` too.
# @param replace Whether the volume may be replaced when it can't change in place. The image never is.
# @param force Whether it may be replaced or removed while a pod uses it. With `manage_image`, a removal then also
#   moves the image to the trash in spite of its watchers, snapshots, clones and other volumes.
# @param owner The name of the catalog, if it isn't the node's.
# @param target A target from `tautline.yaml`.
define tautline::rbd_volume (
  Enum['present', 'absent']                                 $ensure          = 'present',
  Optional[Array[String[1], 1]]                             $monitors        = undef,
  String[1]                                                 $image           = $title,
  Optional[String[1]]                                       $pool            = undef,
  String[1]                                                 $user            = 'admin',
  Optional[Variant[String[1], Sensitive[String], Deferred]] $key             = undef,
  String[1]                                                 $namespace       = 'default',
  String[1]                                                 $claim           = $title,
  String[1]                                                 $secret          = "${title}-ceph",
  Optional[Variant[String[1], Integer[1]]]                  $capacity        = undef,
  Array[String[1], 1]                                       $access_modes    = ['ReadWriteOnce'],
  Enum['Filesystem', 'Block']                               $volume_mode     = 'Filesystem',
  Optional[String[1]]                                       $fs_type         = undef,
  Optional[Boolean]                                         $read_only       = undef,
  String                                                    $storage_class   = '', # lint:ignore:params_empty_string_assignment
  Enum['auto', 'in-tree', 'csi']                            $driver          = 'auto',
  Optional[String[1]]                                       $cluster_id      = undef,
  Optional[String[1]]                                       $csi_driver      = undef,
  Optional[Enum['rbd', 'rbd-nbd']]                          $mounter         = undef,
  Optional[Array[String[1]]]                                $map_options     = undef,
  Optional[Array[String[1]]]                                $image_features  = undef,
  Boolean                                                   $manage_image    = false,
  Optional[String[1]]                                       $rados_namespace = undef,
  Optional[String[1]]                                       $clone_of        = undef,
  Optional[Integer[0]]                                      $trash_days      = undef,
  Optional[Boolean]                                         $restore         = undef,
  Boolean                                                   $replace         = false,
  Boolean                                                   $force           = false,
  Optional[String[1]]                                       $target          = undef,
  Optional[String[1]]                                       $owner           = undef,
) {
  $common = { 'ensure' => $ensure, 'force' => $force, 'target' => $target, 'owner' => $owner }
  $prefix = $target.then |String $name| { "${name}//" }

  $image_attributes = { 'clone_of' => $clone_of, 'trash_days' => $trash_days, 'restore' => $restore }
  if $manage_image {
    # Without it, the volume would keep whatever pool it has, and the image be another.
    unless $pool {
      fail("Tautline::Rbd_volume[${title}]: manage_image needs pool")
    }
    $image_path = [$pool, $rados_namespace, $image].filter |Optional[String] $part| { $part }
    ceph_rbd_image { "${prefix}${image_path.join('/')}":
      size => $capacity,
      *    => $image_attributes + $common,
    }
  } else {
    ($image_attributes + { 'rados_namespace' => $rados_namespace }).each |String $parameter, Any $value| {
      if $value != undef {
        warning("Tautline::Rbd_volume[${title}]: ${parameter} has no effect without manage_image => true")
      }
    }
  }

  if $key {
    # The volume writes the Secret's entries, as only it knows which driver they must suit.
    $secret_title = "${prefix}${namespace}/${secret}"
    unless defined(Kubernetes_secret[$secret_title]) {
      kubernetes_secret { $secret_title:
        * => $common,
      }
    }
    if $ensure == 'present' {
      Kubernetes_secret <| title == $secret_title |> { ensure => 'present' }
    }
  }

  # Only this mode keeps a device read-only. The claim binds all the same, as each names the other.
  $volume_modes = if $read_only and $volume_mode == 'Block' { ['ReadOnlyMany'] } else { $access_modes }

  kubernetes_rbd_volume_source { $title:
    monitors       => $monitors,
    image          => $image,
    pool           => $pool,
    user           => $user,
    secret_ref     => { 'namespace' => $namespace, 'name' => $secret },
    key            => $key,
    fs_type        => $fs_type,
    read_only      => $read_only,
    capacity       => $capacity,
    access_modes   => $volume_modes,
    volume_mode    => $volume_mode,
    storage_class  => $storage_class,
    claim          => { 'namespace' => $namespace, 'name' => $claim },
    driver         => $driver,
    cluster_id     => $cluster_id,
    csi_driver     => $csi_driver,
    mounter        => $mounter,
    map_options    => $map_options,
    image_features => $image_features,
    replace        => $replace,
    *              => $common,
  }

  kubernetes_persistent_volume_claim { "${prefix}${namespace}/${claim}":
    spec => {
      'volumeName'       => $title,
      'accessModes'      => $access_modes,
      'volumeMode'       => $volume_mode,
      'storageClassName' => $storage_class,
      'resources'        => { 'requests' => { 'storage' => '1' } },
    },
    *    => $common,
  }
}
