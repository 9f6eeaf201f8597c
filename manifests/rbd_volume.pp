# @summary An RBD image that is ready for a pod: its Secret, its volume, and a claim that the volume is reserved for.
#
# The title is `NAME` or `TARGET//NAME`. The name is the volume's, and the claim's and the image's unless they are given.
# Removal deletes those three objects. It leaves the image, unless `manage_image` moves that to Ceph's trash.
# Volumes under one driver may share a Secret. It stays, also under `force`, while it is in use or it holds more than the key.
# `tautline volumes --output puppet` prints the declarations of the volumes that exist.
#
# @example
#   tautline::rbd_volume { 'db':
#     monitors         => ['ceph-a:6789', 'ceph-b:6789'],
#     pool             => 'kube',
#     key_from         => 'kube',
#     namespace        => 'shop',
#     secret_namespace => 'storage',
#     capacity         => '10Gi',
#   }
#
# @param ensure Whether the three should exist.
# @param monitors The Ceph monitors.
# @param image The RBD image.
# @param pool The pool that holds it.
# @param user The Ceph user, without `client.`. For a new volume, it is that of `key_from`, or else `admin`.
# @param key That user's key. Without it or `key_from`, the Secret is someone else's to manage.
# @param key_from The title of a `ceph_client`, whose key is read from Ceph, so that no catalog holds it.
# @param keyring Under the in-tree driver, with `secret => false`: the path of the user's keyring on each node.
# @param namespace The claim's namespace.
# @param claim The claim's name. With `false` there is none, and the volume keeps any reservation that it has.
# @param manage_claim With `false`, the volume is reserved for the claim, but someone else makes that.
# @param rebind Whether a new claim gets the data: when `claim` or `namespace` is changed, or the claim was deleted.
#   Drop it afterwards, so that a mistyped name is refused.
# @param wait Whether to wait until the claim is bound.
# @param secret The Secret's name, or `false` for none.
# @param secret_namespace The Secret's namespace, if it isn't the claim's. Whoever can read Secrets or run pods there
#   can get the key, so choose one that tenants have no access to. Changing it takes `replace`, and deletes the old Secret
#   if this catalog created it.
# @param capacity The volume's size. A new claim asks for it, and an existing one keeps its request.
# @param access_modes How the volume may be mounted.
# @param volume_mode Whether pods get a filesystem or the block device.
# @param fs_type The filesystem on the image.
# @param read_only Whether nothing may write to the image. A Block volume then needs ceph-csi.
# @param storage_class The class of the volume, and of a new claim.
# @param reclaim_policy What the cluster does with the image once the claim is deleted; `Retain` at creation.
# @param mount_options Options for mounting the filesystem, in order.
# @param labels Labels of the volume. One dropped from here is removed; those that others added stay.
# @param driver What mounts the volume. The Secret gets the form that this driver needs.
# @param cluster_id The Ceph cluster's ID in ceph-csi, if the monitors don't tell.
# @param csi_driver The name of ceph-csi's CSIDriver, where there are several.
# @param mounter Under ceph-csi: what maps the image on a node.
# @param map_options Under ceph-csi: options for mapping the image.
# @param image_features Under ceph-csi: the features that the mounter must support.
# @param snapshots The attributes of a `ceph_rbd_snapshot_policy` for the image, with or without `manage_image`. It needs `pool`.
#   `false` removes the policy, and keeps its snapshots.
# @param manage_image Whether to declare the image too, with `capacity` as its size. It needs `pool`.
# @param rados_namespace With `manage_image` or `snapshots`: the RADOS namespace that `cluster_id` stands for in ceph-csi.
# @param features With `manage_image`: all of the image's features.
# @param metadata With `manage_image`: keys and values to store with the image.
# @param clone_of With `manage_image`: the snapshot that the image starts as a clone of, or an image for its newest snapshot.
# @param clone_generation With `manage_image`: raise it to make the clone anew from `clone_of`. The old image goes to the trash.
# @param flatten With `manage_image`: whether a clone gets its own copy of all its data; `true` by default with `clone_generation`.
# @param moved_from With `manage_image`: the image's former name, as `pool/image` or `pool/namespace/image`. It is moved with
#   its data, and the volume follows.
# @param trash_days With `manage_image`: for how many days a removed image can't be purged from the trash.
# @param restore With `manage_image`: whether to bring back a missing image from the trash, or make a new one.
#   A new one takes `force` too once the volume has been bound, or if the volume has another image so far.
# @param replace Whether the volume may be replaced when it can't change in place. The image never is.
# @param force Whether it may be replaced or removed while a pod uses it. With `manage_image`, a
#   removal then also moves the image to the trash in spite of its watchers, snapshots, clones and other volumes.
# @param timeout Seconds to wait for a server to finish a change, and for `wait`.
# @param owner The name of the catalog, if it isn't the node's.
# @param target A target from `tautline.yaml`.
define tautline::rbd_volume (
  Enum['present', 'absent']                                 $ensure           = 'present',
  Optional[Array[String[1], 1]]                             $monitors         = undef,
  Optional[String[1]]                                       $image            = undef,
  Optional[String[1]]                                       $pool             = undef,
  Optional[String[1]]                                       $user             = undef,
  Optional[Variant[String[1], Sensitive[String], Deferred]] $key              = undef,
  Optional[String[1]]                                       $key_from         = undef,
  Optional[String[1]]                                       $keyring          = undef,
  String[1]                                                 $namespace        = 'default',
  Optional[Variant[String[1], Boolean[false]]]              $claim            = undef,
  Boolean                                                   $manage_claim     = true,
  Optional[Boolean]                                         $rebind           = undef,
  Optional[Boolean]                                         $wait             = undef,
  Optional[Variant[String[1], Boolean[false]]]              $secret           = undef,
  String[1]                                                 $secret_namespace = $namespace,
  Optional[Variant[String[1], Integer[1]]]                  $capacity         = undef,
  Array[String[1], 1]                                       $access_modes     = ['ReadWriteOnce'],
  Enum['Filesystem', 'Block']                               $volume_mode      = 'Filesystem',
  Optional[String[1]]                                       $fs_type          = undef,
  Optional[Boolean]                                         $read_only        = undef,
  String                                                    $storage_class    = '', # lint:ignore:params_empty_string_assignment
  Optional[Enum['Retain', 'Delete', 'Recycle']]             $reclaim_policy   = undef,
  Optional[Array[String]]                                   $mount_options    = undef,
  Optional[Hash[String[1], String]]                         $labels           = undef,
  Enum['auto', 'in-tree', 'csi']                            $driver           = 'auto',
  Optional[String[1]]                                       $cluster_id       = undef,
  Optional[String[1]]                                       $csi_driver       = undef,
  Optional[Enum['rbd', 'rbd-nbd']]                          $mounter          = undef,
  Optional[Array[String[1]]]                                $map_options      = undef,
  Optional[Array[String[1]]]                                $image_features   = undef,
  Optional[Tautline::Snapshots]                             $snapshots        = undef,
  Boolean                                                   $manage_image     = false,
  Optional[String[1]]                                       $rados_namespace  = undef,
  Optional[Array[String[1]]]                                $features         = undef,
  Optional[Hash[String[1], Scalar]]                         $metadata         = undef,
  Optional[String[1]]                                       $clone_of         = undef,
  Optional[Integer[1]]                                      $clone_generation = undef,
  Optional[Boolean]                                         $flatten          = undef,
  Optional[String[1]]                                       $moved_from       = undef,
  Optional[Integer[0]]                                      $trash_days       = undef,
  Optional[Boolean]                                         $restore          = undef,
  Boolean                                                   $replace          = false,
  Boolean                                                   $force            = false,
  Optional[Integer[0]]                                      $timeout          = undef,
  Optional[String[1]]                                       $target           = undef,
  Optional[String[1]]                                       $owner            = undef,
) {
  $common = { 'ensure' => $ensure, 'force' => $force, 'timeout' => $timeout, 'target' => $target, 'owner' => $owner }
  [$prefix, $volume_name] = tautline::split_title($title, $target)
  $image_name = $image.lest || { $volume_name }
  $claim_name = $claim.lest || { $volume_name }
  $secret_name = $secret.lest || { "${volume_name}-ceph" }
  $volume = Kubernetes_rbd_volume_source[$title]
  # Autorequires pass over an invalid resource, so the order of creation is spelled out.
  $is_present = $ensure == 'present'

  $image_parameters = {
    'rados_namespace'  => if $manage_image or $snapshots == undef { $rados_namespace },
    'features'         => $features,
    'metadata'         => $metadata,
    'clone_of'         => $clone_of,
    'clone_generation' => $clone_generation,
    'flatten'          => $flatten,
    'moved_from'       => $moved_from,
    'trash_days'       => $trash_days,
    'restore'          => $restore,
  }
  $self = "Tautline::Rbd_volume[${title}]"
  tautline::managed_image($self, $manage_image, $pool, $image_name, $image_parameters).each |String $path, Hash $attributes| {
    ceph_rbd_image { "${prefix}${path}":
      size   => $capacity,
      before => if $is_present { $volume },
      *      => $attributes + $common,
    }
  }
  tautline::snapshot_policy($self, $snapshots, $pool, $rados_namespace, $image_name).each |String $path, Hash $attributes| {
    ceph_rbd_snapshot_policy { "${prefix}${path}": * => $common + $attributes }
  }

  if $secret_name and ($key or $key_from) {
    # The volume writes the Secret, as only it knows which driver the entries must suit.
    $secret_title = "${prefix}${secret_namespace}/${secret_name}"
    unless defined(Kubernetes_secret[$secret_title]) {
      kubernetes_secret { $secret_title:
        create => false,
        *      => $common,
      }
    }
    if $is_present {
      Kubernetes_secret <| title == $secret_title |> { ensure => 'present' }
    }
  }

  # Only this mode, as the first, keeps a device read-only.
  $needs_mode = $read_only and $volume_mode == 'Block' and $access_modes[0] != 'ReadOnlyMany'

  kubernetes_rbd_volume_source { $title:
    monitors       => $monitors,
    image          => $image_name,
    pool           => $pool,
    user           => $user.lest || { if $key { 'admin' } },
    secret_ref     => if $secret_name { { 'namespace' => $secret_namespace, 'name' => $secret_name } },
    key            => $key,
    key_from       => $key_from,
    keyring        => $keyring,
    fs_type        => $fs_type,
    read_only      => $read_only,
    capacity       => $capacity,
    access_modes   => if $needs_mode { ['ReadOnlyMany'] } else { $access_modes },
    volume_mode    => $volume_mode,
    storage_class  => $storage_class,
    reclaim_policy => $reclaim_policy,
    mount_options  => $mount_options,
    labels         => $labels,
    claim          => if $claim_name { { 'namespace' => $namespace, 'name' => $claim_name } },
    rebind         => $rebind,
    driver         => $driver,
    cluster_id     => $cluster_id,
    csi_driver     => $csi_driver,
    mounter        => $mounter,
    map_options    => $map_options,
    image_features => $image_features,
    replace        => $replace,
    *              => $common,
  }

  if $claim_name and $manage_claim {
    kubernetes_persistent_volume_claim { "${prefix}${namespace}/${claim_name}":
      volume  => $volume_name,
      wait    => $wait,
      require => if $is_present { $volume },
      *       => $common,
    }
  } elsif $wait {
    warning("Tautline::Rbd_volume[${title}]: wait has no effect, as it manages no claim")
  }
}
